"""Data that a program holds: lists of samples or rows, and Hugging Face datasets."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from reframe_env.datasets.files import RowDataset
from reframe_env.datasets.layouts.rows import QuestionRows
from reframe_env.datasets.lazy import Lazy
from reframe_env.datasets.parquet_table import name_answer
from reframe_env.datasets.records import Record
from reframe_env.datasets.table_name import Reading
from reframe_env.errors import InputError
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings


def from_object(data: Any, settings: Settings, root: Path) -> Sequence[Sample]:
    """Return the samples of anything but a name. A sequence of samples is returned as it is."""
    datasets = sys.modules.get("datasets")  # whoever holds a Dataset has imported it
    if isinstance(data, getattr(datasets, "Dataset", ())):
        return RowDataset(QuestionRows(_HuggingFaceRecords(data), root, Reading()), settings, root)
    if type(data).__name__ == "DatasetDict":
        splits = list(data)
        raise InputError(
            f"data holds the splits {', '.join(splits)}. Give one of them, like data{splits[:1]}."
        )
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        raise InputError('data is a DataFrame. Give its rows: data.to_dict("records").')
    if (
        isinstance(data, Mapping)
        or not hasattr(data, "__len__")
        or not hasattr(data, "__getitem__")
    ):
        raise InputError(
            f"data is a {type(data).__name__}, whose rows cannot be counted and picked by number. "
            "Give a file, a list of samples or rows, or a datasets.Dataset that is not streamed."
        )
    if not isinstance(data, list | tuple) or all(isinstance(item, Sample) for item in data):
        return data
    return _Listed(data, settings, root)


class _Listed(RowDataset):
    """A list of rows, among which there may be finished samples."""

    rows: QuestionRows

    def __init__(self, items: Sequence[Any], settings: Settings, root: Path) -> None:
        for number, item in enumerate(items):
            if not isinstance(item, Sample | Mapping):
                raise InputError(
                    f"data[{number}] is {item!r:.60}. Give a Sample, or a row like "
                    '{"question": ..., "image": ..., "answer": ...}.'
                )
        self.items = tuple(items)
        super().__init__(QuestionRows(_ListedRecords(self.items), root, Reading()), settings, root)

    def describe(self) -> tuple[object, Iterable[str]]:
        rows, files = super().describe()
        samples = {n: item for n, item in enumerate(self.items) if isinstance(item, Sample)}
        return (rows, samples), files

    def _get(self, index: int) -> Sample:
        item = self.items[self.rows.locate(index)[0]]
        return item if isinstance(item, Sample) else super()._get(index)


class _ListedRecords(Lazy[Record]):
    def __init__(self, records: Any) -> None:
        self.records = records

    def __len__(self) -> int:
        return len(self.records)

    def _get(self, index: int) -> Record:
        return f"data[{index}]", _plain(self._record(index))

    def _record(self, index: int) -> Any:
        return self.records[index]


class _HuggingFaceRecords(_ListedRecords):
    """Reads what is stored, so that an image arrives undecoded. A transform is left in place."""

    def __init__(self, dataset: Any) -> None:
        self.is_transformed = dataset.format["type"] == "custom"
        self.answer_names = getattr(dataset.features.get("answer"), "names", None)
        super().__init__(dataset if self.is_transformed else dataset.with_format("arrow"))

    def _record(self, index: int) -> Any:
        record = self.records[index]
        fields = record if self.is_transformed else record.to_pylist()[0]
        return name_answer(fields, self.answer_names)


def _plain(value: Any) -> Any:
    """Return a value with its paths, tuples and NumPy or torch values as JSON would give them."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if getattr(value, "ndim", 0) == 3 and str(value.dtype) == "uint8" and value.shape[2] in (3, 4):
        return Image.fromarray(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return os.fspath(value) if isinstance(value, os.PathLike) else value
