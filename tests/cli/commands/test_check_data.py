import json

import numpy as np
import pytest
from PIL import Image

from reframe_agents.models.segments import num_tokens, visuals_in
from reframe_cli.main import main
from reframe_env import EpisodeSpec, load_dataset
from reframe_env.dialects.qwen_calls import write_block
from tests.env.benchmarks import downloads
from tests.helpers import SMALL, canonical, noise, play, write_video

HEADER = "id,image,video,question,answer,boxes_px,spans_s\n"
SOUND = """a,spot.png,,Which colour?,blue,400 200 464 264,
b,spot.png,,Wide?,yes,0 0 600 300,
c,spot.png,,Plain?,yes,,
d,,clip.mp4,When?,now,,"0,4-0,5"
"""
BAD = """e,gone.png,,Missing?,x,,
f,spot.png,,One, two?,x,,,more
g,spot.png,,,x,,
h,cut.png,,Cut short?,x,1 1 20 20,
i,spot.png,,Outside?,x,0 0 900 900,
j,\x1b[31m.png,,Red?,x,,
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    picture = Image.new("RGB", (640, 320), "white")
    picture.paste((0, 0, 255), (400, 200, 464, 264))
    picture.save("spot.png")
    write_video(tmp_path / "clip.mp4", 50)
    noise(tmp_path / "cut.png", 64, 64)
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:4000])
    (tmp_path / "sound.csv").write_text(HEADER + SOUND)
    (tmp_path / "mixed.csv").write_text(HEADER + SOUND + BAD)

    def check(*words, status=0, as_json=True):
        assert main(["check", *words, *["--json"] * as_json]) == status
        printed = capsys.readouterr()
        return printed.err if status == 2 else json.loads(printed.out) if as_json else printed.out

    return check


def test_every_bad_row_is_reported_at_once(check):
    result = check("data", "mixed.csv", status=1)
    causes = [
        "does not exist",
        "more cells",
        "question is missing",
        "cut.png",
        "outside the 640 x 320",
        "does not exist",
    ]
    assert [bad["row"] for bad in result["bad_rows"]] == [5, 6, 7, 8, 9, 10]
    for bad, cause in zip(result["bad_rows"], causes, strict=True):
        assert (
            bad["error"].startswith(f"mixed.csv, line {bad['row'] + 1}") and cause in bad["error"]
        )
    assert (result["rows"], result["missing_media"], result["modalities"]) == (
        10,
        3,
        {"image": 3, "video": 1},
    )
    text = check("data", "mixed.csv", status=1, as_json=False)
    assert text.count("BAD ") == 6 and "4 of 10 rows can be used" in text and "\x1b" not in text


def test_counts_and_costs(check):
    result = check("data", "sound.csv", "env.video_frames=50")
    assert result["counts"] == {
        "image": {"beneficial": 1, "non_beneficial": 1, "unannotated": 1},
        "video": {"beneficial": 1},
    }
    assert result["applicability"] == {"beneficial": 2, "non_beneficial": 1, "unannotated": 1}
    image = result["visual_tokens"]["image"]
    video = result["visual_tokens"]["video"]
    assert image == {
        "originals": {"mean": 200, "max": 200, "total": 600},
        "evidence": {"mean": 9, "max": 9, "total": 9},
    }
    assert (video["originals"]["max"], video["evidence"]["max"]) == (25 * 6, 5 * 6)
    assert (
        check("data", "sound.csv", "image_tokens=50")["visual_tokens"]["image"]["originals"]["max"]
        == 50
    )
    assert (
        "need 200 tokens"
        in check("data", "sound.csv", "context_tokens=200", status=1)["bad_rows"][0]["error"]
    )


@pytest.mark.parametrize("modality", ["image", "video"])
def test_the_expected_cost_is_what_the_model_is_given(check, qwen35, modality):
    name = f"drawn:{modality},rows=1"
    changes = [f"{key}={value}" for key, value in SMALL.model_dump(exclude_defaults=True).items()]
    costs = check("data", name, *changes)["visual_tokens"][modality]
    sample = load_dataset(name, SMALL)[0]
    (trajectory,) = play(qwen35, [(EpisodeSpec(sample), [write_block(canonical(sample)[0]), "A"])])
    first, second = (num_tokens(visuals_in(turn.context)) for turn in trajectory.turns)
    assert (costs["originals"]["total"], costs["evidence"]["total"]) == (first, second - first)


def test_the_sheet_shows_the_evidence_from_close_up(check, tmp_path):
    def blue_pixels(*words):
        sheet = np.asarray(Image.open(check("data", "one.csv", *words)["sheet"]))
        return (sheet == (0, 0, 255)).all(-1).sum()

    (tmp_path / "one.csv").write_text(HEADER + SOUND.splitlines()[0])
    assert blue_pixels() > 10_000 and (tmp_path / "runs/check/one.png").exists()
    (tmp_path / "one.csv").write_text(
        HEADER + SOUND.splitlines()[0].replace("400 200 464 264", "40 20 104 84")
    )
    assert (
        blue_pixels("--sheet", "elsewhere/a.png") < 500 and (tmp_path / "elsewhere/a.png").exists()
    )
    result = check("data", "one.csv", "--sheet", "spot.png/a.png")
    assert result["sheet"] is None and "cannot be saved" in result["notices"][0]


def test_quick_limit_and_media_root(check, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.csv").write_text(HEADER + SOUND + "h,cut.png,,Cut short?,x,,")
    assert check("data", "sub/a.csv", status=1)["missing_media"] == 5
    assert check("data", "--media-root", ".", "sub/a.csv", status=1)["missing_media"] == 1
    assert check("data", "sub/a.csv", "--media-root", ".", "--quick")["passed"]
    assert "4 of the first 4 of 10 rows" in check(
        "data", "mixed.csv", "--limit", "4", as_json=False
    )
    assert 8 in [
        bad["row"] for bad in check("data", "mixed.csv", "--quick", status=1)["bad_rows"]
    ]  # on the sheet


def test_what_a_run_would_pass_over_in_silence_is_noted(check, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (64, 32)).save("turned.jpg", exif=exif)
    write_video(tmp_path / "long.mp4", 101)
    row = {"question": "?", "answer": "x", "image": "spot.png"}
    frames = {"preferred_tool": "select", "tool_applicable": True, "original_evidence_frames": [9]}
    boxes = {"evidence_bboxes": [[0, 0, 90, 90]]}
    cases = {
        "The field 'label' is not read. Did you mean 'answer'?": {"label": "x", "answer": None},
        "The call that fetches the evidence fails": {
            "boxes_px": [[n, 1, n + 40, 40] for n in (10, 110, 210, 310)]
        },
        "The evidence is on an image or a frame": {"is_video": True, "tool_metadata": frames},
        "env.min_box": {"boxes_px": [[100, 100, 300, 106]]},
        "No candidate frame shows": {"image": None, "video": "long.mp4", "spans_s": [0.9, 1.1]},
        "EXIF orientation": {"image": "turned.jpg", "tool_metadata": boxes},
        "An id is used more": {"id": "6"},
    }
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps(row | case) for case in cases.values()))
    notices = check("data", "a.jsonl", "env.video_frames=3")["notices"]
    assert len(notices) == len(cases) + 1
    assert notices[1].startswith("Row 1: There is no answer. That suits `reframe predict`")
    for number, words in enumerate(cases, 1):
        (notice,) = [notice for notice in notices if words in notice]
        assert notice.partition(":")[0].endswith(str(number))
    assert "min_box" not in str(check("data", "a.jsonl", "env.min_box=[200,100]")["notices"])


def test_a_code_page_that_was_found_is_named(check, tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + "a,spot.png,,Wie groß ist die Tür?,x,,", "cp1252")
    assert "read as cp1252" in check("data", "a.csv")["notices"][0]
    assert not check("data", "a.csv,encoding=cp1252")["notices"]


@pytest.mark.parametrize("name", ["sheet.png", "sheet.jpg"])
def test_a_sheet_replaces_only_a_sheet(check, name):
    for _ in range(2):
        assert check("data", "sound.csv", "--limit", "1", "--sheet", name)["sheet"] == name
    assert "is no contact sheet" in check("data", "sound.csv", "--sheet", "spot.png", status=2)


def test_a_benchmark_is_counted_without_a_model(check, tmp_path):
    for name in ("vstar", "mlvu"):
        downloads.write(name, tmp_path / "all")
    whole = check("data", "--benchmark", "vstar", "--root", "all")
    assert whole["rows"] > 1 and whole["missing_media"] == 0
    (tmp_path / "all/vstar/direct_attributes/sa_7.jpg").unlink()
    assert check("data", "--benchmark", "vstar", "--root", "all", status=1)["missing_media"] == 1
    both = check("data", "--benchmark", "vstar,mlvu", "--root", "all", status=1)
    assert (both["rows"], both["missing_media"]) == (
        whole["rows"] + both["benchmarks"]["mlvu"]["rows"],
        1,
    )
    assert "without media" in check(
        "data", "--benchmark", "vstar", "--root", "all", status=1, as_json=False
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("data", "no data to check"),
        ("model", "no model to check"),
        ("data gone.csv", "is not a file"),
        ("data sound.csv --sheet a.csv", "ends in .png"),
        ("data sound.csv --benchmark vstar --root .", "either a file"),
        ("data --benchmark vstar", "--root DIR"),
        ("data sound.csv --device cuda", "loads no model"),
        ("model m --quick", "--quick does not apply"),
    ],
)
def test_a_mistake_in_the_command(check, words, message):
    assert message in check(*words.split(), status=2)
