"""Embedded media, and data that a program holds."""
# ruff: noqa: F811

import base64
import io
import pickle

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from reframe_agents import evaluate
from reframe_env import InputError, MediaError, Reply, Settings, load_dataset
from tests.env.datasets.saved import (
    ROW,
    pixels,  # noqa: F401
    save,
)
from tests.helpers import write_video


@pytest.fixture
def settings(tmp_path):
    return Settings(cache_dir=str(tmp_path / "cache"))


def shown(data, settings):
    env = gym.make(
        "reframe_env:Reframe-v0",
        data=data,
        settings=settings,
        pixels_per_token=1,
        image_tokens=20000,
    )
    return env.reset(options={"index": 0})[0]["originals"]


def test_embedded_images_give_their_pixels(tmp_path, pixels, settings):
    data = (tmp_path / "pics" / "a.png").read_bytes()
    text = base64.b64encode(data).decode()
    for number, cell in enumerate(
        [data, {"bytes": data, "path": "gone.png"}, [{"bytes": None, "path": "pics/a.png"}]]
    ):
        parquet.write_table(pa.Table.from_pylist([ROW | {"image": cell}]), f"{number}.parquet")
        assert np.array_equal(shown(f"{number}.parquet", settings), [pixels])
    for cell in (text, f"data:image/png;base64,{text}"):
        assert np.array_equal(shown(save([ROW | {"image": cell}]), settings), [pixels])
    for cell in (Image.fromarray(pixels), pixels, tmp_path / "pics" / "a.png"):
        assert np.array_equal(shown([ROW | {"image": cell}], settings), [pixels])
    with pytest.raises(MediaError, match=r"data\[0\]: the embedded file"):
        shown([ROW | {"image": b"not a picture"}], settings)


def test_an_embedded_video_is_a_video(tmp_path, settings):
    write_video(tmp_path / "a.mp4", 5)
    row = ROW | {"image": None, "video": {"bytes": (tmp_path / "a.mp4").read_bytes(), "path": None}}
    assert [source.frame for source in load_dataset([row], settings)[0].sources] == [0, 1, 2, 3, 4]


class AlwaysDog:
    def act(self, contexts, *, seeds):
        return [Reply("\\boxed{dog}") for _ in contexts]


def test_a_hugging_face_dataset_is_data(pixels, settings):
    datasets = pytest.importorskip("datasets")
    upside_down = io.BytesIO()
    Image.fromarray(pixels[::-1]).save(upside_down, "PNG")
    columns = {
        "question": ["a?", "b?"],
        "answer": [1, 0],
        "image": [Image.fromarray(pixels), upside_down.getvalue()],
    }
    kinds = {
        "question": datasets.Value("string"),
        "answer": datasets.ClassLabel(names=["cat", "dog"]),
    }
    data = datasets.Dataset.from_dict(
        columns, datasets.Features(kinds | {"image": datasets.Image()})
    )
    data.to_parquet("hub.parquet")

    samples = load_dataset(data, settings)
    assert [sample.answers for sample in samples] == [("dog",), ("cat",)]
    assert (
        list(samples)
        == list(load_dataset("hub.parquet", settings))
        == list(pickle.loads(pickle.dumps(samples)))
    )
    assert np.array_equal(shown(data, settings), [pixels])
    assert evaluate(AlwaysDog(), data, settings=settings)["accuracy"] == 50
    assert np.array_equal(shown(data.select([1]).with_format("numpy"), settings), [pixels[::-1]])
    halved = data.with_transform(
        lambda rows: rows | {"image": [image.crop((0, 0, 100, 100)) for image in rows["image"]]}
    )
    assert np.array_equal(shown(halved, settings), [pixels[:, :100]])
    for wrong, message in [
        (datasets.DatasetDict(test=data), r"like data\['test'\]"),
        (data.to_iterable_dataset(), "not streamed"),
        (data.to_pandas(), "to_dict"),
    ]:
        with pytest.raises(InputError, match=message):
            load_dataset(wrong)


def test_a_list_holds_rows_or_samples(tmp_path):
    sample = load_dataset(save([ROW | {"boxes_px": [[40, 20, 60, 40]]}]))[0]
    row = ROW | {"image": "a.png", "boxes_px": np.array([[40, 20, 60, 40]])}
    assert list(load_dataset([sample, row], media_root="pics")) == [sample, sample]
    assert (
        evaluate(
            AlwaysDog(), [sample, {"question": "?", "images": ["pics/a.png"], "answer": "dog"}]
        )["accuracy"]
        == 50
    )
    for wrong, message in [
        ([], "data has no rows"),
        ([sample, "a.png"], r"data\[1\] is 'a.png'"),
        (ROW, "is a dict"),
    ]:
        with pytest.raises(InputError, match=message):
            load_dataset(wrong)
