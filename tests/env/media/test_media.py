import json
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image

from reframe_env import MediaError, Settings, Source, View
from reframe_env.media import images, videos
from reframe_env.media.cache import ByteCache
from reframe_env.media.renderer import PillowRenderer
from reframe_env.media.torch_renderer import resize_by_kernel, resize_by_products
from tests.awkward_media import read_frames
from tests.helpers import frame_number, noise, write_video

SETTINGS = Settings()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
def test_a_sideways_photograph_is_upright(tmp_path, suffix):
    stored = Image.new("RGB", (40, 20))
    exif = Image.Exif()
    stored.paste("white", (0, 0, 20, 20))
    exif[274] = 6
    stored.save(path := tmp_path / f"a.{suffix}", exif=exif)
    upright = np.asarray(images.read_image(path))
    assert images.probe_image(path, SETTINGS).size == (20, 40) == upright.shape[1::-1]
    assert upright[5, 10, 0] > 200 > 50 > upright[35, 10, 0]


def test_a_png_whose_tags_follow_its_pixels_is_upright(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (40, 20)).save(path := tmp_path / "a.png", exif=exif)
    data = path.read_bytes()
    tags, pixels, end = (data.index(kind) - 4 for kind in (b"eXIf", b"IDAT", b"IEND"))
    path.write_bytes(data[:tags] + data[pixels:end] + data[tags:pixels] + data[end:])
    assert images.probe_image(path, SETTINGS).size == images.read_image(path).size == (20, 40)


def test_transparency_is_white_and_sixteen_bits_are_scaled(tmp_path):
    Image.new("RGBA", (4, 4)).save(tmp_path / "clear.png")
    Image.fromarray(np.array([[0, 2048, 4096]], np.uint16)).save(tmp_path / "deep.png")
    assert images.read_image(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)
    assert np.asarray(images.read_image(tmp_path / "deep.png"))[0, :, 0].tolist() == [0, 128, 255]


def test_unreadable_and_oversized_media_are_named(tmp_path):
    noise(tmp_path / "big.png", 1100, 1000)
    (tmp_path / "cut.png").write_bytes((tmp_path / "big.png").read_bytes()[:5000])
    (tmp_path / "page.mp4").write_text("<html>")
    write_video(tmp_path / "a.mp4", 50)
    for read, message in [
        (
            lambda: images.probe_image(tmp_path / "big.png", Settings(max_image_megapixels=1)),
            "big.png is 1100 x 1000",
        ),
        (lambda: images.read_image(tmp_path / "cut.png"), "cut.png cannot be read"),
        (lambda: images.read_image(tmp_path / "page.mp4"), "page.mp4 is not an image"),
        (
            lambda: videos.index_video(tmp_path / "page.mp4", SETTINGS),
            "page.mp4 cannot be read as a video",
        ),
        (
            lambda: videos.index_video(tmp_path / "a.mp4", Settings(max_video_side_px=32)),
            "max_video_side_px",
        ),
        (
            lambda: videos.index_video(tmp_path / "a.mp4", Settings(max_video_hours=1e-4)),
            "max_video_hours",
        ),
        (
            lambda: videos.index_video(tmp_path / "a.mp4", SETTINGS).source(50),
            "has frames 0 to 49, not 50",
        ),
    ]:
        with pytest.raises(MediaError, match=message):
            read()


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "12:30.mp4"])
def test_the_frame_returned_is_the_frame_named(tmp_path, name):
    write_video(tmp_path / name, 100)
    index = videos.index_video(tmp_path / name, SETTINGS)
    wanted = [0, 1, 11, 12, 13, 59, 99]
    assert [(n, frame_number(image)) for n, image in read_frames(index, wanted)] == [
        (n, n) for n in wanted
    ]
    assert index.source(50).time_s == pytest.approx(2)
    assert index.spread(4) == [0, 33, 66, 99]
    assert index.spread(200) == list(range(100))


def test_candidates_are_even_in_time_when_the_frame_rate_is_not(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", width=64, height=32, time_base=Fraction(1, 100))
        for stamp in [*range(20), *range(100, 1001, 100)]:
            frame = av.VideoFrame(64, 32, "yuv420p")
            frame.pts = stamp
            frame.time_base = Fraction(1, 100)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    index = videos.index_video(tmp_path / "a.mp4", SETTINGS)
    assert [index.times_s[frame] for frame in index.spread(6)] == pytest.approx([0, 2, 4, 6, 8, 10])


def test_real_files_have_their_expected_sizes(real):
    expected = json.loads((real / "formats" / "expected.json").read_text())
    checked = 0
    for name, facts in expected.items():
        path = real / "formats" / name
        if facts["kind"] == "video":
            index = videos.index_video(path, SETTINGS)
            sizes = {
                index.size,
                *(image.size for _, image in read_frames(index, index.spread(2))),
            }
        elif path.suffix != ".heic":
            sizes = {images.probe_image(path, SETTINGS).size, images.read_image(path).size}
        else:
            continue
        assert sizes == {tuple(facts["size"])}, name
        checked += 1
    assert checked > 15


def test_a_source_is_decoded_once_even_without_a_cache(tmp_path, monkeypatch):
    noise(tmp_path / "a.png", 64, 64)
    reads = []
    read = images.read_image
    monkeypatch.setattr(images, "read_image", lambda path: (reads.append(path), read(path))[1])
    source = Source("image", str(tmp_path / "a.png"), (64, 64))
    views = [View(source, (0, 0, side, side), (32, 32)) for side in (10, 20, 10)]
    assert len(PillowRenderer(Settings(cache_mb=0)).render(views)) == 3
    assert len(reads) == 1


def test_two_rows_on_a_video_that_was_touched_between_them_both_get_their_frame(tmp_path):
    write_video(tmp_path / "a.mp4", 9)
    source = videos.index_video(tmp_path / "a.mp4", SETTINGS).source(7)
    views = [
        View(each, (0, 0, 64, 32), (64, 32)) for each in (replace(source, modified_ns=1), source)
    ]
    assert list(map(frame_number, PillowRenderer(SETTINGS).render(views))) == [7, 7]


def test_a_file_that_changed_size_is_not_cropped_as_if_it_had_not(tmp_path):
    noise(tmp_path / "a.png", 64, 64)
    with pytest.raises(MediaError, match=r"a\.png decodes to"):
        PillowRenderer(SETTINGS).render(
            [View(Source("image", str(tmp_path / "a.png"), (99, 99)), (0, 0, 9, 9), (32, 32))]
        )


def test_the_cache_stays_within_its_bytes_and_drops_the_stalest():
    cache = ByteCache(35_000)
    for key in "abc":
        cache.put(key, key, 10_000)
    cache.get("a"), cache.put("d", "d", 10_000), cache.put("huge", "huge", 50_000)
    assert [cache.get(key) for key in ("a", "b", "c", "d", "huge")] == ["a", None, "c", "d", None]
    assert cache.used_bytes <= 35_000


@pytest.mark.parametrize(
    ("resize", "device"),
    [
        (resize_by_kernel, "cpu"),
        (resize_by_products, "cpu"),
        pytest.param(resize_by_products, "cuda", marks=pytest.mark.gpu),
    ],
)
def test_torch_resizes_a_batch_within_two_levels_of_pillow(tmp_path, resize, device):
    pixels = noise(tmp_path / "a.bmp", 640, 480)
    rng = np.random.default_rng(0)
    source = Source("image", str(tmp_path / "a.bmp"), (640, 480))
    shapes = [
        (640, 480, 96, 64),
        (90, 200, 96, 192),
        (1, 1, 64, 64),
        (300, 9, 288, 32),
        (64, 64, 64, 64),
    ]
    shapes += rng.integers(
        33, 129, (40, 4)
    ).tolist()  # many of like size, which share a padded batch
    views = [View(source, (0, 0, width, height), tuple(size)) for width, height, *size in shapes]
    regions = [
        torch.from_numpy(pixels[:height, :width]).to(device) for width, height, _, _ in shapes
    ]
    found = resize(regions, [view.size for view in views])
    for picture, expected in zip(found, PillowRenderer(SETTINGS).render(views), strict=True):
        assert np.abs(picture.cpu().numpy().astype(int) - expected).max() <= 2
