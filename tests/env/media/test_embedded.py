import base64
import io
import os
import pickle
import tempfile
import time

import numpy as np
import pytest
from PIL import Image

from reframe_env import MediaError, Settings
from reframe_env.errors import StorageError
from reframe_env.media import embedded, images, videos
from reframe_env.media.embedded import store_embedded
from reframe_env.rules.settings import from_storage
from tests.awkward_media import read_frames
from tests.helpers import frame_number, noise, write_video


@pytest.fixture
def settings(tmp_path):
    return Settings(cache_dir=tmp_path / "cache")


def png(seed):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (200, 200, 3), np.uint8)).save(
        file, "PNG"
    )
    return file.getvalue()


def test_every_form_of_an_image_gives_its_pixels_and_a_small_source(tmp_path, settings):
    pixels = noise(tmp_path / "a.png", 41, 30)
    data = (tmp_path / "a.png").read_bytes()
    text = base64.b64encode(data).decode()
    forms = [data, bytearray(data), text, text.rstrip("="), f"data:image/png;base64,{text}"]
    forms += [base64.encodebytes(data).decode(), base64.urlsafe_b64encode(data).decode()]
    (path,) = {store_embedded(form, settings) for form in forms}
    assert (path.suffix, path.read_bytes()) == (".png", data)
    assert len(pickle.dumps(images.probe_image(path, settings))) < 500
    assert np.array_equal(
        images.read_image(store_embedded(Image.fromarray(pixels), settings)), pixels
    )


def test_a_pillow_image_is_turned_upright_once_and_left_as_it_was(tmp_path, settings):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("CMYK", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as image:
        assert images.read_image(store_embedded(image, settings)).size == (20, 40)
        assert (image.size, image.mode) == ((40, 20), "CMYK")


def test_a_video_can_be_embedded(tmp_path, settings):
    write_video(tmp_path / "a.mp4", 20)
    index = videos.index_video(
        store_embedded((tmp_path / "a.mp4").read_bytes(), settings), settings
    )
    assert [frame_number(image) for _, image in read_frames(index, [3, 19])] == [3, 19]


def test_bad_embedded_media_are_refused_before_anything_is_written(tmp_path, settings, monkeypatch):
    monkeypatch.setattr(embedded, "MAX_EMBEDDED_BYTES", 2**20)
    for media, message in [
        (b"", "not an image or a video"),
        (b"<html>404</html>", "starting b'<html>"),
        ("a cat, probably", "is not base64"),
        ("图", "is not base64"),
        (png(0), "max_image_megapixels"),
        (Image.new("1", (200, 200)), "max_image_megapixels"),
        (bytes(2**20 + 1), "over 1 MB"),
    ]:
        with pytest.raises(MediaError, match=message):
            store_embedded(media, settings.replace(max_image_megapixels=0.01))
    assert not (tmp_path / "cache").exists()


def test_a_full_cache_spares_files_in_use_and_a_dropped_one_comes_back_the_same(settings):
    settings = settings.replace(disk_cache_mb=0.3)
    paths = [store_embedded(png(seed), settings) for seed in range(5)]
    source = images.probe_image(paths[0], settings)
    assert all(path.exists() for path in paths)
    for path in paths:
        os.utime(path, ns=(time.time_ns() - 8 * 86400 * 10**9, source.modified_ns))
    store_embedded(png(4), settings), store_embedded(png(5), settings)
    assert [path.exists() for path in paths] == [False] * 4 + [True]
    assert images.probe_image(store_embedded(png(0), settings), settings) == source


def test_a_cache_that_cannot_be_written_costs_no_row(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    blocked = Settings(cache_dir=tmp_path / "file")
    assert store_embedded(png(0), blocked).read_bytes() == png(0)

    embedded._temporary_folder.cache_clear()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "file"))
    with pytest.raises(StorageError, match="Set cache_dir"):
        store_embedded(png(0), blocked)


def test_a_stored_file_does_not_choose_the_cache():
    assert from_storage({"cache_dir": "/elsewhere", "disk_cache_mb": 1e9, "max_calls": 3}) == {
        "max_calls": 3
    }
