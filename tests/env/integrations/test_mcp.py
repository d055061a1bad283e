"""The real MCP client, in this process and against `reframe mcp`."""

import base64
import io
import json
import os
import sys
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters
from PIL import Image

from reframe_env import InputError
from reframe_env.integrations.mcp import make_server
from tests.env.integrations.tiles import ON_THE_TILE, write_rows
from tests.helpers import write_video


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "media"
    (folder / "more").mkdir(parents=True)
    write_rows(folder)
    Image.new("RGB", (64, 64), "blue").save(tmp_path / "private.png")
    return folder


def talk(server, *calls):
    """Return the result of each call. A function among them is run at that point."""

    async def converse():
        results = []
        async with Client(server) as client:
            for call in calls:
                if callable(call):
                    call()
                elif call == "tools":
                    results.append([tool.name for tool in (await client.list_tools()).tools])
                else:
                    results.append(await client.call_tool(*call))
        return results

    return anyio.run(converse)


def text(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def pictures(result):
    files = [base64.b64decode(block.data) for block in result.content if block.type == "image"]
    return [Image.open(io.BytesIO(file)) for file in files]


@pytest.mark.ray  # which runs it where loopback is the only network
def test_a_client_finishes_an_episode_through_the_command(folder):
    tools = "env.tools=[crop, tests.env.integrations.tiles:colour_at]"
    command = StdioServerParameters(
        command=sys.executable,
        args=["-m", "reframe_cli", "mcp", str(folder), tools],
        env=dict(os.environ),
        cwd=Path(__file__).parents[3],
    )
    names, listed, opened, cropped, colour, closed, late = talk(
        command,
        "tools",
        ("list_media", {}),
        ("open_media", {"name": "tile.png", "question": "Which colour?"}),
        ("crop", ON_THE_TILE),
        ("colour_at", {"target_image": 2, "where": "corner"}),
        ("close_media", {}),
        ("crop", ON_THE_TILE),
    )
    assert names == ["list_media", "open_media", "close_media", "crop", "colour_at"]
    assert text(listed) == "more/\ntile.png"
    assert pictures(opened)[0].size == (256, 256)
    assert "0 to 1000" in text(opened) and "boxed" not in text(opened)
    assert pictures(cropped)[0].getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=3)
    assert text(colour).startswith("(255, 0, 0)")
    [look] = json.loads(text(closed))["looks"]
    assert look["box_px"] == [128, 128, 192, 192]
    assert late.is_error and "open_media first" in text(late)


def test_a_video_gives_timed_frames_and_new_ones_on_zoom(folder):
    write_video(folder / "more" / "a, [b].mp4", 40)
    opened, zoomed, closed = talk(
        make_server(folder, video_frames=4),
        ("open_media", {"name": "more/a, [b].mp4"}),
        ("zoom", {"start_s": 0.2, "end_s": 0.8}),
        ("close_media", {}),
    )
    assert len(pictures(opened)) == 4 and "Frame 1, at 0.0 seconds:" in text(opened)
    times_s = [look["time_s"] for look in json.loads(text(closed))["looks"]]
    assert len(times_s) == len(pictures(zoomed)) > 1
    assert all(0.1 <= time_s <= 0.9 for time_s in times_s)


def test_nothing_outside_the_folder_is_listed_or_opened(folder, tmp_path):
    (folder / "link.png").symlink_to(tmp_path / "private.png")
    (folder / "up").symlink_to(tmp_path)
    (folder / "loop.png").symlink_to(folder / "loop.png")
    (folder / "inside.png").symlink_to(folder / "tile.png")
    os.mkfifo(folder / "pipe.png")
    Image.new("RGB", (8, 8)).save(folder / ".hidden.png")
    names = ["../private.png", str(tmp_path / "private.png"), "link.png", "up/private.png"]
    names += ["loop.png", "pipe.png", ".hidden.png", "rows.jsonl", "more", "a\0.png", "x" * 9000]
    names += [(folder / "tile.png").as_uri()]
    calls = [("open_media", {"name": name}) for name in names]
    calls += [("list_media", {"folder": name}) for name in ("..", "up", str(tmp_path))]
    listed, *refused = talk(make_server(folder), ("list_media", {}), *calls)
    assert text(listed).split() == ["inside.png", "more/", "tile.png"]
    for result in refused:
        assert result.is_error and text(result).endswith("Give a name from list_media.")


def test_a_link_that_takes_an_open_files_place_is_not_followed(folder, tmp_path):
    def swap():
        (folder / "tile.png").unlink()
        (folder / "tile.png").symlink_to(tmp_path / "private.png")

    opening = ("open_media", {"name": "tile.png"})
    _, cropped = talk(make_server(folder, cache_mb=0), opening, swap, ("crop", ON_THE_TILE))
    assert cropped.is_error and not pictures(cropped)


def test_a_playlist_does_not_lead_out_of_the_folder(folder, tmp_path):
    write_video(tmp_path / "private.mp4", 10)
    (folder / "other.mp4").symlink_to(tmp_path / "private.mp4")
    (folder / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\nduration 0.4\n")
    [opened] = talk(make_server(folder), ("open_media", {"name": "list.mp4"}))
    assert opened.is_error and text(opened).startswith("list.mp4 is not an image or a video")


def test_a_mistake_is_an_error_that_says_what_to_change(folder):
    opening = ("open_media", {"name": "tile.png"})
    slip, _, bad, strict, spent = talk(
        make_server(folder, max_calls=2),
        ("open_media", {"nmae": "tile.png"}),
        opening,
        ("crop", {"target_image": 1, "bbox_2d": [5, 5, 1, 1]}),
        ("crop", ON_THE_TILE | {"bboxes_2d": None}),
        ("crop", ON_THE_TILE),
    )
    assert slip.is_error and "Did you mean 'name'" in text(slip)
    assert bad.is_error and "x1 < x2" in text(bad)
    assert not strict.is_error
    assert spent.is_error and "Open it again" in text(spent)
    with pytest.raises(InputError, match="is not a folder"):
        make_server(folder / "tile.png")


def test_a_long_list_comes_in_pages(folder):
    for number in range(250):
        (folder / "more" / f"{number:03}.png").touch()
    calls = [("list_media", {"folder": "more/", "skip": skip}) for skip in (0, 200)]
    first, second = (text(result).splitlines() for result in talk(make_server(folder), *calls))
    assert first[-1] == "There are 50 more. Give skip=200."
    assert first[:-1] + second == [f"more/{number:03}.png" for number in range(250)]
