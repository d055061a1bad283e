"""A table of rows, in either format, as samples."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from reframe_env.datasets import fields, own_rows, reframe_100k
from reframe_env.datasets.lazy import Lazy
from reframe_env.datasets.tables import Row, open_table, split_encoding
from reframe_env.errors import InputError, error_context
from reframe_env.files.fingerprint import fingerprint
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings

# The columns that a sample holds in its own fields. All others go into `Sample.extra`.
_READ = {"id", "qid", "question", "answer", "image", "images", *own_rows.MARKS, *reframe_100k.MARKS}


class RowDataset(Lazy[Sample]):
    """Samples from rows, whose relative media paths start at `root`."""

    def __init__(self, rows: Sequence[Row], settings: Settings, root: Path) -> None:
        self.rows = rows
        self.settings = settings
        self.root = root.absolute()

    def __len__(self) -> int:
        return len(self.rows)

    def describe(self) -> tuple[object, Iterable[str]]:
        """Return what `dataset_fingerprint` needs, without opening any media."""
        return [fingerprint(row) for row in self._sound_rows()], self._media_files()

    def _sound_rows(self) -> Iterator[Mapping[str, Any]]:
        for index in range(len(self)):
            with suppress(InputError):
                yield self.rows[index][1]

    def _media_files(self) -> Iterator[str]:
        return fields.named_files(
            (row.get(name) for row in self._sound_rows() for name in fields.MEDIA), self.root
        )

    def _get(self, index: int) -> Sample:
        place, row = self.rows[index]
        with error_context(place):
            question = fields.text(row, "question")
            if not question:
                raise InputError(
                    f"question is missing. The row has: {', '.join(row):.200}. Add a question."
                )
            if len(question) > self.settings.max_turn_chars:
                raise InputError(
                    f"question is over {self.settings.max_turn_chars} characters (max_turn_chars)."
                )
            layout = reframe_100k if _is_reframe_100k(row) else own_rows
            sample = layout.read_row(row, str(index + 1), self.root, self.settings)
        extra = {name: value for name, value in row.items() if name not in _READ}
        return replace(sample, extra=extra)


class FileDataset(RowDataset):
    def __init__(
        self,
        path: Path,
        settings: Settings,
        media_root: Path | None = None,
        *,
        keep_bad_rows: bool = False,
    ) -> None:
        super().__init__(
            open_table(path, keep_bad_rows=keep_bad_rows), settings, media_root or path.parent
        )
        self.path, self.encoding = split_encoding(path.absolute())

    def describe(self) -> tuple[object, Iterable[str]]:
        return (self.path, self.encoding), self._media_files()


def _is_reframe_100k(row: Mapping[str, Any]) -> bool:
    """Tell the layouts apart by the fields that only one has. Neither's may be dropped in silence."""
    ours, theirs = (
        [name for name in m.MARKS if not fields.is_blank(row.get(name))]
        for m in (own_rows, reframe_100k)
    )
    if ours and theirs:
        raise InputError(
            f"it mixes our field {ours[0]} with Reframe-100K's {theirs[0]}. Use one layout's fields."
        )
    if ours or theirs or "qid" not in row:
        return bool(theirs)
    return not (
        ("images" in row and fields.is_blank(row.get("image"))) or own_rows.read_options(row)
    )
