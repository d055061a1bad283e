"""A table of rows, in any known layout, as samples."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from reframe_env.datasets import fields, own_rows, reframe_100k
from reframe_env.datasets.evidence import refuse_misnamed
from reframe_env.datasets.layouts.columns import proposed_map
from reframe_env.datasets.layouts.rows import QuestionRows
from reframe_env.datasets.lazy import Lazy
from reframe_env.datasets.parquet_table import ParquetTable
from reframe_env.datasets.questions import AnswerStyle, LetterOrTextError, answer_style
from reframe_env.datasets.records import Rows
from reframe_env.datasets.table_name import Reading, split_name
from reframe_env.datasets.tables import open_table
from reframe_env.errors import InputError, error_context
from reframe_env.files.fingerprint import fingerprint
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings

# The columns that a sample holds in its own fields. All others go into `Sample.extra`.
READ = {"id", "qid", "question", "answer", "image", "images", *own_rows.MARKS, *reframe_100k.MARKS}
_ROWS_FOR_STYLE = 1000
_ROWS_FOR_LAYOUT = 1000


class _LayoutError(InputError):
    """A row has no column that is known to hold its question, or its media."""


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
            self._check_fields(row)
            sample = self._read(row, str(index + 1))
            refuse_misnamed(row, sample.modality)
            extra = {name: value for name, value in row.items() if name not in READ}
            if "curation" in row:
                extra.pop("other_columns", None)
                extra |= reframe_100k.other_columns(row)
        return replace(sample, extra=extra)

    def _check_fields(self, row: Mapping[str, Any]) -> None:
        question = fields.text(row, "question")
        columns = f"The row has: {', '.join(row):.200}."
        if "question" not in row:
            raise _LayoutError(f"question is missing. {columns} {self._how_to_map(row)}")
        if not question:
            raise InputError(f"question is missing. {columns} Add a question.")
        if not row.keys() & set(fields.MEDIA):
            raise _LayoutError(f"it has neither image nor video. {columns} {self._how_to_map(row)}")
        if len(question) > self.settings.max_turn_chars:
            raise InputError(
                f"question is over {self.settings.max_turn_chars} characters (max_turn_chars)."
            )

    def _how_to_map(self, row: Mapping[str, Any]) -> str:
        return "Call the columns question, answer, and image or video."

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
    """The samples of a file. `split_name` says what may follow its name."""

    rows: QuestionRows

    def __init__(
        self,
        path: Path,
        settings: Settings,
        media_root: Path | None = None,
        *,
        keep_bad_rows: bool = False,
    ) -> None:
        self.name = split_name(path)
        self.path = self.name.path.absolute()
        self.encoding = self.name.encoding
        root = (media_root or self.path.parent).absolute()
        records = open_table(path, keep_bad_rows=keep_bad_rows).records
        outline = records.without_bytes() if isinstance(records, ParquetTable) else None
        with error_context(str(self.name.path)):
            rows = QuestionRows(records, root, self.name.reading, outline)
        super().__init__(rows, settings, root)

    def describe(self) -> tuple[object, Iterable[str]]:
        # Embedded media, which may be most of the file, count with the file itself.
        table: tuple[object, ...] = (self.path, self.encoding)
        if self.name.reading != Reading():
            table += (self.name.reading,)
        return table, fields.named_files(self.rows.media(), self.root)

    def require_known_layout(self) -> None:
        """Raise if no row has the columns of a question, for a caller that would skip them all."""
        first = None
        for index in range(min(len(self), _ROWS_FOR_LAYOUT)):
            try:
                place, row = self.rows[index]
                with error_context(place):
                    self._check_fields(row)
                return
            except _LayoutError as error:
                first = first or error
            except InputError:
                return
        if first:
            raise first

    def _how_to_map(self, row: Mapping[str, Any]) -> str:
        return proposed_map(self.name.path, row, self.name.reading)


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
