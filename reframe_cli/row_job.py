"""What `predict` and `ground` share: a JSON line out for each row in, resumably.

Each line carries a key made of the job's conditions and its row's content. So the output alone
says whether we wrote it, under what model and settings, and which rows are done.
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import tee
from pathlib import Path
from typing import Any, Protocol

from reframe_agents.engines.spec import PolicySpec
from reframe_agents.jobs import batched
from reframe_agents.runtime.failures import (
    ENGINE_ERRORS,
    FailureStreak,
    describe,
)
from reframe_agents.runtime.progress import progress_bar, stderr
from reframe_cli import options
from reframe_cli.output import INCOMPLETE
from reframe_env import ContextTooLongError, InputError, MediaError, Sample, Settings, load_dataset
from reframe_env.datasets import fields
from reframe_env.datasets.files import FileDataset
from reframe_env.dialects.registry import load_dialect
from reframe_env.errors import StorageError
from reframe_env.files.fingerprint import fingerprint, sample_fingerprint
from reframe_env.files.journal import append_lines
from reframe_env.files.writing import hold_lock, write_whole
from reframe_env.rules.settings import Scope, keys_of

VERSION = 1
KEY = "reframe_key"
_FAILED = "failed"
_DIGITS = 16
_OTHER_FORMATS = (".csv", ".tsv", ".parquet", ".xlsx")
_CAUSES_SHOWN = 3
ROW_ERRORS: tuple[type[Exception], ...] = (InputError, *ENGINE_ERRORS)
_ROWS_OWN_ERRORS = (MediaError, ContextTooLongError)

Line = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Row:
    """One row of the data, as far as it could be read.

    Attributes:
        columns: As the file has them. Empty for a drawn task, or a line that cannot be parsed.
        sample: None if the row is bad, and `error` then says why.
    """

    id: str
    columns: Mapping[str, Any]
    sample: Sample | None
    error: str = ""


class Job(Protocol):
    """What a command does to each row.

    Attributes:
        name: The command's name.
        conditions: All that decides a line, apart from its row.
    """

    name: str
    conditions: object

    def lines(self, rows: Iterable[Row]) -> Generator[Line | Exception]:
        """Load the model, and yield each sound row's line, or one of `ROW_ERRORS`, in order."""

    def failed(self, row: Row, cause: str) -> Line:
        """Return the line of a row that could not be done."""


class Rows:
    """The first rows of `--data`. A bad one is returned with its error, and raises nothing.

    Args:
        check: Raises `InputError` for a sample that the command cannot use.
    """

    def __init__(
        self,
        arguments: argparse.Namespace,
        settings: Settings,
        check: Callable[[Sample], None] | None = None,
    ) -> None:
        self.check = check
        self.file: FileDataset | None = None
        if arguments.data.startswith("drawn:"):
            self.samples = load_dataset(arguments.data, settings)
        else:
            path = Path(arguments.data).expanduser()
            root = Path(arguments.media_root).expanduser() if arguments.media_root else None
            self.samples = self.file = FileDataset(path, settings, root, keep_bad_rows=True)
            self.file.require_known_layout()
        if not len(self.samples):
            raise InputError(f"{arguments.data} has no rows. Give at least one question.")
        self.count = min(len(self.samples), arguments.limit or len(self.samples))

    def read(self, index: int) -> Row:
        columns: Mapping[str, Any] = {}
        row_id = str(index + 1)
        try:
            if self.file is not None:
                columns = self.file.rows[index][1]
                row_id = fields.text(columns, "id") or fields.text(columns, "qid") or row_id
            sample = self.samples[index]
            if self.check:
                self.check(sample)
        except StorageError:
            raise
        except InputError as error:
            return Row(row_id, columns, None, describe(error))
        return Row(sample.id, columns, sample)


@dataclass(slots=True)
class Report:
    """How a job went.

    Attributes:
        lines: The output's lines, in the rows' order.
        reused: How many of them an earlier run had made.
        causes: How many rows failed for each cause.
        status: The exit status. A bad row leaves it 0, since running again would not help.
    """

    lines: list[str] = field(default_factory=list)
    reused: int = 0
    causes: Counter[str] = field(default_factory=Counter)
    status: int = 0

    def parsed(self) -> Iterator[Line]:
        return map(json.loads, self.lines)

    def counts(self) -> dict[str, int]:
        return {"rows": len(self.lines), "reused": self.reused, "failed": self.causes.total()}


def add_arguments(parser: argparse.ArgumentParser, batch_size: int) -> None:
    parser.add_argument("--data", required=True, metavar="FILE", help="rows, or drawn tasks")
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="JSON Lines; the same command resumes it"
    )
    options.add_media_root(parser)
    parser.add_argument("--limit", type=options.positive, metavar="N", help="the first N rows")
    parser.add_argument(
        "--batch-size",
        type=options.positive,
        default=batch_size,
        metavar="N",
        help="rows at a time (%(default)s)",
    )
    options.add_settings(parser)


def conditions_of(spec: PolicySpec, settings: Settings) -> dict[str, Any]:
    """Return the model, settings and code that can change a line. Prompts count by wording."""
    chosen = settings.model_dump(mode="json", include=keys_of(Scope.MODEL, Scope.RUN))
    prompts = dict(load_dialect(settings).prompts)
    return spec.identity() | spec.code_identity(settings) | chosen | {"prompts": prompts}


def output_path(given: str) -> Path:
    out = Path(given).expanduser().resolve()
    if out.exists() and not out.is_file():
        raise InputError(
            f"--out is {given}, which is not a plain file. Give a name like out.jsonl."
        )
    if out.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"--out is {given}, but JSON Lines are written. End its name in .jsonl.")
    return out


def run_job(job: Job, rows: Rows, out: Path, batch_size: int) -> Report:
    """Write a line for each row to `out`, doing only those that it does not hold yet."""
    out.parent.mkdir(parents=True, exist_ok=True)
    busy = f"Another command is writing {out}. Wait for it, or give another --out."
    with hold_lock(out.with_name(f".{out.name}.lock"), busy):
        report = _Run(job, rows, out).finish(batch_size)
    for cause, count in report.causes.most_common(_CAUSES_SHOWN):
        stderr.print(f"{count} row(s) failed: {cause}")
    if report.causes.total() == len(report.lines):
        raise InputError(f"Every row failed. {out} gives the causes: mend them and run again.")
    return report


class _Run:
    def __init__(self, job: Job, rows: Rows, out: Path) -> None:
        self.job = job
        self.rows = rows
        self.out = out
        self.prefix = f"{VERSION}-{fingerprint(job.name, job.conditions)[:_DIGITS]}-"
        self.lines: dict[int, str] = {}
        self.report = Report()
        self.streak = FailureStreak()

    def finish(self, batch_size: int) -> Report:
        self._reuse(self._read_output())
        self.report.reused = len(self.lines)
        pending = [index for index in range(self.rows.count) if index not in self.lines]
        bar = progress_bar(self.job.name, len(self.lines) + len(pending), len(self.lines))
        with bar as show, closing(self._make_lines(pending)) as made:
            for batch in batched(zip(pending, made, strict=True), batch_size):
                self._save(dict(batch))
                failures = self.report.causes.total()
                show(len(self.lines), f"{failures} failed" if failures else "")
                if self.streak.too_long:
                    cause = self.report.causes.most_common(1)[0][0]
                    raise InputError(
                        f"The model failed on {self.streak.length} rows in a row: {cause} "
                        f"What was done is in {self.out}, and the same command goes on from there."
                    )
        # Rows that were tried again were added at the end, after their older lines.
        self.report.lines = [self.lines[index] for index in sorted(self.lines)]
        write_whole(self.out, "".join(self.report.lines))
        return self.report

    def _read_output(self) -> dict[str, Line]:
        """Return the finished lines by key. Refuse a file that this job did not write."""
        if not self.out.exists():
            return {}
        done = {}
        is_ours = False
        with self.out.open("rb") as file:
            for text in file:
                line = _parse(text)
                was_cut_short = line is None and is_ours and not text.endswith(b"\n")
                if was_cut_short or text.isspace():
                    continue
                key = line.get(KEY) if line else None
                if not line or not isinstance(key, str):
                    raise InputError(
                        f"{self.out} holds lines that {self.job.name} did not write. "
                        "Give another --out, or remove it."
                    )
                is_ours = True
                if key.endswith(_FAILED):
                    continue
                if not key.startswith(self.prefix):
                    raise InputError(
                        f"{self.out} was made by another command, another model or other "
                        "settings. Give another --out, or remove it."
                    )
                done[key] = line
        return done

    def _reuse(self, done: Mapping[str, Line]) -> None:
        """Keep the lines whose rows are unchanged, even beyond `--limit`, and lose no others'."""
        if not done:
            return
        ids = set()
        unmatched = set(done)
        for index in range(len(self.rows.samples)):
            if index >= self.rows.count and not unmatched:
                break
            row = self.rows.read(index)
            ids.add(row.id)
            key = self._key(row)
            if key in done:
                self.lines[index] = _as_text(done[key])
                unmatched.discard(key)
        # A line is replaced only if its row is still there, and was edited. Any file has the ids
        # 1, 2 and 3 by default, so where most rows differ, it is another file.
        is_other_file = len(unmatched) > len(self.lines)
        if is_other_file or any(str(done[key].get("id")) not in ids for key in unmatched):
            raise InputError(
                f"{self.out} holds results for rows that are not in --data, or have changed. "
                "Give another --out, or remove it."
            )

    def _make_lines(self, indices: Sequence[int]) -> Generator[str]:
        """Yield each row's line. The job reads ahead, and starts only for a sound row."""
        rows, ahead = tee(map(self.rows.read, indices))
        with closing(self.job.lines(row for row in ahead if row.sample)) as results:
            for row in rows:
                if row.sample:
                    yield self._line(row, next(results))
                else:
                    yield self._fail(row, row.error)

    def _line(self, row: Row, result: Line | Exception) -> str:
        if isinstance(result, StorageError):  # no row's fault
            raise result
        if not isinstance(result, Exception):
            self.streak.succeed()
            return _as_text(result | {KEY: self._key(row)})
        if not isinstance(result, _ROWS_OWN_ERRORS):
            self.streak.fail()
            self.report.status = INCOMPLETE
        return self._fail(row, describe(result))

    def _fail(self, row: Row, cause: str) -> str:
        self.report.causes[cause] += 1
        return _as_text(self.job.failed(row, cause) | {KEY: self.prefix + _FAILED})

    def _key(self, row: Row) -> str:
        try:
            content = sample_fingerprint(row.sample) if row.sample else None
        except InputError:  # its file has gone since it was read
            content = None
        return self.prefix + (fingerprint(row.id, content)[:_DIGITS] if content else _FAILED)

    def _save(self, made: Mapping[int, str]) -> None:
        text = "".join(made[index] for index in sorted(made))
        if self.out.exists() and self.out.stat().st_size:
            append_lines(self.out, text)
        else:  # whole or absent, since half a first line could be anyone's
            write_whole(self.out, text)
        self.lines |= made


def _parse(text: bytes) -> Line | None:
    try:
        line = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return line if isinstance(line, dict) else None


def _as_text(line: Line) -> str:
    return json.dumps(line) + "\n"
