"""What cameras, phones and editors produce, through the environment."""

import json
import subprocess
import sys
from importlib.util import find_spec

import av
import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from reframe_env import CropImage, MediaError, SelectFrames, Settings, View
from reframe_env.media import decord_reader, images, pyav_reader, videos
from reframe_env.media.renderer import PillowRenderer
from tests import awkward_media
from tests.awkward_media import pixel, read_card, read_frames

needs_decord = pytest.mark.skipif(
    find_spec("decord") is None, reason="the decord extra is not installed"
)
needs_heic = pytest.mark.skipif(
    find_spec("pillow_heif") is None, reason="the heic extra is not installed"
)


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    awkward_media.main(folder)
    return folder


def listed(folder, kind, outcome="ok"):
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    return {
        name: facts
        for name, facts in expected.items()
        if (facts["kind"], facts.get("outcome", "ok")) == (kind, outcome)
    }


@pytest.fixture
def start(tmp_path):
    """Return the environment, its first observation and its sources, for one file."""

    def start(path, kind, **settings):
        rows = tmp_path / "rows.jsonl"
        rows.write_text(
            json.dumps({"question": "?", "answer": "A", kind: str(path)}), encoding="utf-8"
        )
        env = gym.make(
            "reframe_env:Reframe-v0",
            data=rows,
            cache_dir=tmp_path / "cache",
            cache_mb=0,
            **settings,
        )
        return env, env.reset(seed=0)[0], env.unwrapped.task.samples[0].sources

    return start


def test_every_video_gives_the_frames_that_it_names_and_again_from_the_disk(
    media, start, caplog, monkeypatch
):
    found = listed(media, "video")
    assert len(found) == 35
    for name, facts in found.items():
        env, seen, sources = start(media / name, "video")
        assert len(seen["originals"]) == min(64, len(facts["ids"])), name
        assert (sources[0].frame, sources[-1].frame) == (0, len(facts["ids"]) - 1), name
        for source, picture in zip(sources, seen["originals"], strict=True):
            card = read_card(picture)
            assert (card["number"], card["upright"], source.size) == (
                facts["ids"][source.frame],
                True,
                tuple(facts["size"]),
            ), name
            assert card["colour_error"] <= 12, name
            assert source.time_s == pytest.approx(facts["times"][source.frame], abs=2e-3), name
        if len(sources) > 1:
            with monkeypatch.context() as patch:
                patch.setattr(pyav_reader, "decode", None)
                again = env.step(SelectFrames((2, len(sources))))[0]
            assert all(map(np.array_equal, again["originals"], seen["originals"])), name
            numbers = [read_card(picture)["number"] for picture in again["returned"]]
            assert numbers == [facts["ids"][sources[1].frame], facts["ids"][-1]], name
    assert not caplog.messages


def test_frames_reached_by_a_seek_are_the_ones_named(media):
    for name, facts in listed(media, "video").items():
        index = videos.index_video(media / name, Settings())
        wanted = [number for number in (29, 88, 91, 149) if number < len(facts["ids"])]
        numbers = [read_card(image)["number"] for _, image in read_frames(index, wanted)]
        assert numbers == [facts["ids"][number] for number in wanted], name


def test_every_image_is_seen_as_a_person_sees_it(media, start, caplog):
    found = listed(media, "image")
    assert len(found) >= 38
    for name, facts in found.items():
        caplog.clear()
        if name == "two_pages.tiff":
            with pytest.raises(MediaError, match="has several pages"):
                start(media / name, "image")
            continue
        _, seen, (source,) = start(media / name, "image")
        (picture,) = seen["originals"]
        assert (source.size, picture.dtype, picture.shape[2]) == (
            tuple(facts["size"]),
            np.uint8,
            3,
        ), name
        if facts["card"]:
            card = read_card(picture)
            assert card["number"] == facts["number"], name
            assert not facts["colour"] or (card["upright"] and card["colour_error"] <= 12), name
        for x, y, colour in facts["probes"]:
            assert np.abs(pixel(picture, x, y) - colour).max() <= 3, name
        assert ("only the first" in caplog.text) == (
            "frames" in facts and name != "two_views.mpo"
        ), name


@pytest.mark.parametrize(("kind", "count"), [("image", 6), ("video", 4)])
def test_every_broken_file_is_refused_by_name(media, start, kind, count):
    found = listed(media, kind, "error")
    assert len(found) == count
    for name in found:
        with pytest.raises(MediaError, match=name):
            start(media / name, kind)


def test_a_video_that_is_cut_short_is_a_bad_row(media, start):
    found = listed(media, "video", "partial")
    assert len(found) == 2
    for name in found:
        with pytest.raises(MediaError, match=f"line 1: .*{name} is cut short after"):
            start(media / name, "video")


@pytest.mark.parametrize(
    "name",
    [
        "h264_faststart.mp4",
        "h264_fragmented.mp4",
        "h264.mkv",
        "mpeg4_bframes.avi",
        "h264_bframes.avi",
        "h264.ts",
    ],
)
def test_wherever_a_video_is_cut_it_is_refused(media, tmp_path, name):
    data = (media / name).read_bytes()
    path = tmp_path / name
    for share in np.linspace(0.3, 0.9, 9):
        # An odd length: a transport stream that ends between two blocks shows no sign of a cut.
        path.write_bytes(data[: int(share * len(data)) | 1])
        with pytest.raises(MediaError, match="is cut short"):
            videos.index_video(path, Settings())


@pytest.mark.parametrize(
    "lost", [5, 13]
)  # it then starts between keyframes, or on one whose group is open
@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"x264-params": "open-gop=1:scenecut=0:b-adapt=0"}),
        ("libx265", {"preset": "ultrafast", "x265-params": "log-level=none:pools=1"}),
        ("mpeg2video", {"bf": "2", "sc_threshold": "1000000000"}),
    ],
)
def test_a_recording_that_joins_a_stream_starts_at_its_first_whole_frame(
    tmp_path, start, codec, options, lost
):
    with av.open(str(path := tmp_path / "a.ts"), "w") as container:
        stream = container.add_stream(codec, 25, width=64, height=64, options=options | {"g": "14"})
        for number in range(40):
            container.mux(
                stream.encode(
                    av.VideoFrame.from_ndarray(np.full((64, 64, 3), 6 * number, np.uint8))
                )
            )
        container.mux(stream.encode())
    with av.open(str(path)) as container:
        places = [packet.pos for packet in container.demux()]
    path.write_bytes(path.read_bytes()[: places[0]] + path.read_bytes()[places[lost] :])
    with av.open(str(path)) as container:
        plain = [frame.to_ndarray(format="rgb24", threads=1) for frame in container.decode(video=0)]
    _, seen, sources = start(path, "video")
    assert 0 < (count := len(plain)) < 40 - lost
    assert np.array_equal(seen["originals"], plain)
    assert [source.time_s for source in sources] == pytest.approx(np.arange(count) / 25)


def test_real_videos_give_the_frames_of_a_plain_decode(real, start, caplog):
    found = listed(real / "formats", "video")
    assert len(found) == 11
    for name, facts in found.items():
        env, seen, sources = start(path := real / "formats" / name, "video", video_frames=4)
        assert (sources[-1].frame + 1, sources[0].size) == (
            facts["frames"],
            tuple(facts["size"]),
        ), name
        again = env.step(SelectFrames((2,)))[0]
        assert all(map(np.array_equal, again["originals"], seen["originals"])), name
        with av.open(str(path)) as container:
            decoded = container.decode(container.streams.best("video"))
            frame = next(
                frame for number, frame in enumerate(decoded) if number == sources[1].frame
            )
            plain = frame.to_image(threads=1).rotate(frame.rotation, expand=True)
        ((_, ours),) = read_frames(videos.index_video(path, Settings()), [sources[1].frame])
        assert ours.size != plain.size or ours.tobytes() == plain.tobytes(), name
        assert np.abs(np.asarray(plain.resize(ours.size), float) - ours).mean() < 3, (
            name
        )  # non-square pixels
    assert not caplog.messages


@needs_heic
def test_real_images_are_upright_and_not_blank(real, start):
    found = listed(real / "formats", "image")
    assert len(found) == 11
    del found["multipage.tiff"]
    with pytest.raises(MediaError, match="has several pages"):
        start(real / "formats" / "multipage.tiff", "image")
    pictures = {}
    for name, facts in found.items():
        _, seen, (source,) = start(real / "formats" / name, "image", image_tokens=64)
        assert source.size == tuple(facts["size"]), name
        pictures[name] = seen["originals"][0].astype(float)
        assert pictures[name].std() > 1, name
    for name in ("Landscape_5.jpg", "Landscape_6.jpg"):
        assert np.abs(pictures[name] - pictures["Landscape_1.jpg"]).mean() < 3


@needs_heic
def test_heic_is_turned_upright_once_and_names_its_extra_when_that_is_missing(
    tmp_path, start, monkeypatch
):
    import pillow_heif

    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[274] = 6
    awkward_media.card(5).transpose(Image.Transpose.ROTATE_90).save(
        tmp_path / "a.heic", exif=exif.tobytes()
    )
    _, seen, (source,) = start(tmp_path / "a.heic", "image")
    card = read_card(seen["originals"][0])
    assert (source.size, card["number"], card["upright"]) == ((320, 180), 5, True)
    (tmp_path / "cut.heic").write_bytes((tmp_path / "a.heic").read_bytes()[:-500])
    with pytest.raises(MediaError, match=r"cut\.heic"):
        start(tmp_path / "cut.heic", "image")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(MediaError, match=r"a\.heic is a HEIC image.*\.\[heic\]"):
        start(tmp_path / "a.heic", "image")


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_crop_comes_from_the_upright_picture_on_white(media, start, device):
    for name, colour in (("exif_6.jpg", awkward_media.GREEN), ("ink_palette.png", (255, 255, 255))):
        env, _, _ = start(media / name, "image", device=device)
        (crop,) = env.step(CropImage(1, (800, 50, 950, 250)))[0]["returned"]
        assert np.abs(np.asarray(crop).astype(int) - colour).max() <= 6, name


@needs_decord
def test_decord_gives_its_own_frames_and_says_when_it_miscounts(media, start, caplog):
    _, exact, _ = start(media / "vfr.mp4", "video", video_frames=4)
    env, seen, sources = start(media / "vfr.mp4", "video", video_frames=4, video_reader="decord")
    assert [read_card(picture)["number"] for picture in seen["originals"]] == [0, 50, 99, 149]
    assert [read_card(picture)["number"] for picture in exact["originals"]] == [0, 110, 129, 149]
    assert [source.time_s for source in sources] == pytest.approx([0, 1, 1.98, 11.8])
    assert read_card(env.step(SelectFrames((2,)))[0]["returned"][0])["number"] == 50
    assert not caplog.messages
    videos.index_video(media / "edit_list_trim.mp4", Settings(video_reader="decord"))
    assert "decord sees 150 frames" in caplog.text


@needs_decord
def test_what_decord_cannot_read_or_hangs_on_is_refused(media, tmp_path, monkeypatch):
    settings = Settings(video_reader="decord", disk_cache_mb=0)
    for name, message in (
        ("av1.mp4", "decord failed on"),
        ("truncated_faststart.mp4", "is cut short"),
    ):
        with pytest.raises(MediaError, match=message):
            videos.index_video(media / name, settings)
    (tmp_path / "decord.py").write_text(
        "def VideoReader(*_, **__):\n    sum(iter(int, 1))\n"
    )  # a loop in native code
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(decord_reader, "PATIENCE_S", 0.2)
    with pytest.raises(MediaError, match=r"stalled for 0\.2 seconds"):
        videos.index_video(media / "h264.mp4", settings)


def test_decord_names_its_extra_when_that_is_missing(media, start, monkeypatch):
    monkeypatch.setitem(sys.modules, "decord", None)
    with pytest.raises(ValueError, match=r"\.\[decord\]"):
        start(media / "h264.mkv", "video", video_reader="decord")


CAPPED = """
import json, resource, sys, time
import gymnasium as gym
import reframe_env

gym.make("reframe_env:Reframe-v0").reset()
idle = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (idle + 2**30,) * 2)
for rows in sys.argv[1:]:
    began = time.process_time()
    try:
        gym.make("reframe_env:Reframe-v0", data=rows).reset()
    except reframe_env.InputError as error:
        print(json.dumps([str(error), time.process_time() - began]))
"""


def still_video(path, png, size):
    with av.open(str(path), "w") as container:
        stream = container.add_mux_stream("png", rate=1, width=size[0], height=size[1])
        for number in range(3):
            packet = av.Packet(png.read_bytes())
            packet.stream = stream
            packet.pts = number
            packet.dts = number
            packet.is_keyframe = True
            container.mux(packet)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is set from /proc")
def test_input_past_a_limit_is_refused_within_two_seconds_and_a_gigabyte(media, tmp_path):
    days = [0, 40, *range(3_600_000, 90_000_000, 3_600_000)]
    awkward_media.encode(tmp_path / "long.mkv", ms=days)
    awkward_media.encode(
        tmp_path / "long_unstated.webm", ms=days, codec="libvpx-vp9", mux={"live": "1"}
    )
    awkward_media.encode(tmp_path / "wide.ts", n=2, size=(8200, 64))
    awkward_media.encode(
        tmp_path / "stretched.mp4", n=2, size=(8400, 64), sar=awkward_media.Fraction(4)
    )
    still_video(tmp_path / "huge.mov", media / "huge_400mp.png", (20000, 20000))
    gif = bytearray((media / "clip.gif").read_bytes())
    gif[6:10] = (16300).to_bytes(2, "little") * 2
    (tmp_path / "huge.gif").write_bytes(gif)
    cases = [
        ({"image": media / "huge_289mp.png"}, "max_image_megapixels"),
        ({"image": media / "huge_400mp.png"}, "max_image_megapixels"),
        ({"image": tmp_path / "huge.gif"}, "max_image_megapixels"),
        *(
            ({"video": tmp_path / name}, "max_video_hours")
            for name in ("long.mkv", "long_unstated.webm")
        ),
        *(
            ({"video": tmp_path / n}, "max_video_side_px")
            for n in ("wide.ts", "stretched.mp4", "huge.mov", "huge.gif")
        ),
        ({"image": media / "plain.png", "question": "?" * 2**21}, "max_turn_chars"),
    ]
    files = [tmp_path / f"{number}.jsonl" for number in range(len(cases))]
    for file, (row, _) in zip(files, cases, strict=True):
        file.write_text(json.dumps({"question": "?", "answer": "A"} | row, default=str))
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, *files], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    for line, (_, setting) in zip(done.stdout.splitlines(), cases, strict=True):
        message, cpu_s = json.loads(line)
        assert setting in message
        assert cpu_s < 2, message


def test_an_image_that_grew_past_the_limit_after_its_row_was_read_is_not_decoded(media, tmp_path):
    (path := tmp_path / "a.png").write_bytes((media / "plain.png").read_bytes())
    view = View(images.probe_image(path, Settings()), (0, 0, 320, 180), (64, 32))
    path.write_bytes((media / "huge_400mp.png").read_bytes())
    with pytest.raises(MediaError, match="max_image_megapixels"):
        PillowRenderer(Settings()).render([view])


def test_a_video_that_outgrows_the_limit_half_way_is_refused_there(media):
    index = videos.index_video(media / "size_change.ts", Settings(max_video_side_px=320))
    assert len(list(read_frames(index, [10]))) == 1
    with pytest.raises(MediaError, match=r"size_change\.ts"):
        list(read_frames(index, [140]))
