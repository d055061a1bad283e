"""A table of rows, in either layout, as samples."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from reframe_env.datasets import fields, own_rows, reframe_100k
from reframe_env.datasets.evidence import refuse_misnamed
from reframe_env.datasets.lazy import Lazy
from reframe_env.datasets.parquet_table import ParquetTable
from reframe_env.datasets.questions import AnswerStyle, LetterOrTextError, answer_style
from reframe_env.datasets.records import Rows, field_name
from reframe_env.datasets.tables import open_table, split_encoding
from reframe_env.errors import InputError, error_context
from reframe_env.files.fingerprint import fingerprint
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings

# The columns that a sample holds in its own fields. All others go into `Sample.extra`.
READ = {"id", "qid", "question", "answer", "image", "images", *own_rows.MARKS, *reframe_100k.MARKS}
_ROWS_FOR_STYLE = 1000


class RowDataset(Lazy[Sample]):
    """Samples from rows, whose relative media paths start at `root`."""

    def __init__(self, rows: Rows, settings: Settings, root: Path) -> None:
        self.rows = rows
        self.settings = settings
        self.root = root.absolute()

    def __len__(self) -> int:
        return len(self.rows)

    def describe(self) -> tuple[object, Iterable[str]]:
        """Return what `dataset_fingerprint` needs, without opening any media."""
        rows = [fingerprint(row) for row in self.rows.sound()]
        return rows, fields.named_files(self.rows.sound(), self.root)

    def _get(self, index: int) -> Sample:
        place, row = self.rows[index]
        with error_context(place):
            self._check_question(row)
            sample = self._read(row, str(index + 1))
            refuse_misnamed(row, sample.modality)
            extra = {name: value for name, value in row.items() if name not in READ}
            if "curation" in row:
                extra.pop("other_columns", None)
                extra |= reframe_100k.other_columns(row)
        return replace(sample, extra=extra)

    def _check_question(self, row: Mapping[str, Any]) -> None:
        question = fields.text(row, "question")
        if not question:
            raise InputError(
                f"question is missing. The row has: {', '.join(row):.200}. Add a question."
            )
        if len(question) > self.settings.max_turn_chars:
            raise InputError(
                f"question is over {self.settings.max_turn_chars} characters (max_turn_chars)."
            )

    def _read(self, row: Mapping[str, Any], default_id: str) -> Sample:
        if is_reframe_100k(row):
            return reframe_100k.read_row(row, default_id, self.root, self.settings)
        try:
            return own_rows.read_row(row, default_id, self.root, self.settings)
        except LetterOrTextError:
            return own_rows.read_row(row, default_id, self.root, self.settings, self._answer_style)

    @cached_property
    def _answer_style(self) -> AnswerStyle | None:
        return answer_style(islice(self.rows.sound(), _ROWS_FOR_STYLE))


class FileDataset(RowDataset):
    def __init__(
        self,
        path: Path,
        settings: Settings,
        media_root: Path | None = None,
        *,
        keep_bad_rows: bool = False,
    ) -> None:
        rows = open_table(path, keep_bad_rows=keep_bad_rows)
        super().__init__(rows, settings, media_root or path.parent)
        self.path, self.encoding = split_encoding(path.absolute())

    def describe(self) -> tuple[object, Iterable[str]]:
        rows = self.rows
        if isinstance(rows.records, ParquetTable):
            # Embedded media, which may be most of the file, count with the file itself.
            leaves = [
                leaf
                for leaf in rows.records.leaves
                if field_name(leaf.partition(".")[0]) in fields.MEDIA
                and not leaf.endswith(".bytes")
            ]
            rows = Rows(ParquetTable(self.path, leaves))
        return (self.path, self.encoding), fields.named_files(rows.sound(), self.root)


def is_reframe_100k(row: Mapping[str, Any]) -> bool:
    """Tell the layouts apart by the fields that only one has. Neither's may be lost in silence."""
    ours = [name for name in own_rows.MARKS if not fields.is_blank(row.get(name))]
    theirs = [name for name in reframe_100k.MARKS if not fields.is_blank(row.get(name))]
    if ours and theirs:
        raise InputError(
            f"it mixes our field {ours[0]} with Reframe-100K's {theirs[0]}. "
            "Use one layout's fields."
        )
    return bool(theirs) or (not ours and "qid" in row and "tool_metadata" in row)
