"""Find the evidence for rows that have answers, and write the rows back with it."""

import argparse
import base64
import math
import os
import shutil
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from reframe_agents.engines.registry import DEFAULT_MODEL, evaluation_settings
from reframe_agents.engines.spec import PolicySpec
from reframe_agents.jobs import batched
from reframe_agents.runtime.failures import split_on_failure
from reframe_cli import options, row_job
from reframe_cli.output import print_json
from reframe_cli.row_job import Line, Row
from reframe_env import InputError, Sample, Settings, Source, View
from reframe_env.datasets import fields, reframe_100k
from reframe_env.datasets.files import is_reframe_100k
from reframe_env.datasets.questions import option_columns
from reframe_env.datasets.values import Cell, TypedFloat, quoted_list
from reframe_env.files.fingerprint import fingerprint
from reframe_env.files.writing import replacing
from reframe_env.media.disk import cache_root
from reframe_env.media.renderer import PillowRenderer

if TYPE_CHECKING:
    from reframe_agents.grounding import Grounding

_NOTES = "reframe_ground"  # the column that says what was found
_READ_AS_TEXT = ("id", "qid", "question", "answer", "extra_answers", "options")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a hub id or a folder (%(default)s)")
    options.add_loading(parser)
    row_job.add_arguments(parser, batch_size=4)


def run(arguments: argparse.Namespace) -> int:
    spec = PolicySpec(model=arguments.model, adapter=arguments.adapter, device=arguments.device)
    if not spec.runs_here:
        raise InputError(
            "ground needs the likelihood of an answer, which only a model in this process gives. "
            "Give --model a folder or a hub id."
        )
    settings = evaluation_settings(arguments.model, **options.read_settings(arguments.settings))
    out = row_job.output_path(arguments.out)
    rows = row_job.Rows(arguments, settings, _check)
    root = rows.file.root if rows.file else Path.cwd()
    job = _Ground(spec, settings, _RowWriter(root, out, settings), arguments.batch_size)
    report = row_job.run_job(job, rows, out, arguments.batch_size)

    notes = [line[_NOTES] for line in report.parsed()]
    checked = [note for note in notes if "holds_truth" in note]
    counts = report.counts() | {
        "found": sum(note["clear"] for note in notes),
        "with_truth": len(checked),
        "held": sum(note["holds_truth"] for note in checked),
        "found_with_truth": sum(note["clear"] for note in checked),
        "found_and_held": sum(note["clear"] and note["holds_truth"] for note in checked),
    }
    if arguments.json:
        print_json({"out": str(out), **counts})
    else:
        _print_counts(counts, arguments.out)
    return report.status


def _print_counts(counts: Mapping[str, int], out: str) -> None:
    print(f"Evidence is clear in {counts['found']} of {counts['rows']} rows, in {out}")
    if counts["with_truth"]:
        print(
            f"{counts['with_truth']} rows had evidence of their own. The best view holds it in "
            f"{counts['held']} of them, and in {counts['found_and_held']} of the "
            f"{counts['found_with_truth']} where that view is clear."
        )
    if counts["failed"]:
        print(f"{counts['failed']} failed. Their lines say why; the same command tries them again.")


class _Ground:
    name = "ground"

    def __init__(
        self, spec: PolicySpec, settings: Settings, writer: "_RowWriter", batch_size: int
    ) -> None:
        self.batch_size = batch_size
        self.spec = spec
        self.settings = settings
        self.writer = writer
        self.conditions: object = row_job.conditions_of(spec, settings)

    def lines(self, rows: Iterable[Row]) -> Generator[Line | Exception]:
        # These import torch, which a mistake in the arguments should not have to wait for.
        from reframe_agents.grounding import Grounder
        from reframe_agents.models.loading import load_model

        spec = self.spec
        model = load_model(spec.model, self.settings, device=spec.device, adapter=spec.adapter)
        grounder = Grounder(model)

        def ground(batch: Sequence[Row]) -> list[Line]:
            groundings = grounder.ground([row.sample for row in batch if row.sample])
            return [self._line(row, found) for row, found in zip(batch, groundings, strict=True)]

        for batch in batched(rows, self.batch_size):
            for _, result in split_on_failure(ground, batch, row_job.ROW_ERRORS):
                if isinstance(result, Exception):
                    yield result
                else:
                    yield from result

    def failed(self, row: Row, cause: str) -> Line:
        return self.writer.as_line(row) | {_NOTES: {"clear": False, "error": cause}}

    def _line(self, row: Row, found: "Grounding") -> Line:
        line = self.writer.as_line(row)
        evidence = _as_columns(found)
        notes = {"clear": found.clear, "gain": round(found.gain, 3), "views": found.views}
        holds = found.holds_truth(self.settings)
        if holds is not None:
            notes["holds_truth"] = holds
        has_own = holds is not None and bool(row.columns)
        if found.clear and not has_own:
            line = _in_own_layout(line, found.sample) | evidence
        return line | {_NOTES: notes | evidence}


def _check(sample: Sample) -> None:
    if not sample.answers:
        raise InputError(
            f"Question {sample.id!r} has no answer whose evidence could be found. "
            "Fill in its answer field."
        )
    # A row with evidence of its own is only measured, and so needs no seconds.
    is_untimed = sample.modality == "video" and sample.sources[0].time_s is None
    if is_untimed and not sample.evidence.original_frames:
        raise InputError(
            f"Question {sample.id!r} is about separate frames, which have no times to write in "
            "spans_s. Give the video file."
        )


def _as_columns(found: "Grounding") -> Line:
    first = found.best[0]
    if first.box is not None:
        columns: Line = {"boxes_px": [list(first.view.pixel_box)]}
        if len(found.sample.sources) > 1:
            columns["box_images"] = [first.root]
        return columns
    start_s = first.view.source.time_s
    end_s = found.best[-1].view.source.time_s
    if start_s is None or end_s is None:
        return {}
    # Rounded outwards, so that the first and the last frame stay inside.
    return {"spans_s": [[math.floor(start_s * 1000) / 1000, math.ceil(end_s * 1000) / 1000]]}


def _in_own_layout(line: Line, sample: Sample) -> Line:
    """Return a row to which `boxes_px` or `spans_s` can be added, as Reframe-100K's layout bars."""
    if not is_reframe_100k(line):
        return line
    dropped = {"image", "answer", *reframe_100k.MARKS}
    kept = {name: value for name, value in line.items() if name not in dropped}
    return kept | {sample.modality: line["image"], "answer": list(sample.answers)}


class _RowWriter:
    """Turns rows into JSON that reads the same from the output's folder."""

    def __init__(self, root: Path, out: Path, settings: Settings) -> None:
        self.root = root
        self.folder = out.parent
        self.media_folder = out.with_name(f"{out.stem}-media")
        self.settings = settings
        self.renderer = PillowRenderer(settings)

    def as_line(self, row: Row) -> Line:
        if not row.columns:
            return self._drawn(row.sample) if row.sample else {"id": row.id}
        line: Line = _as_json(row.columns)
        if isinstance(line.get("answer"), Cell):  # only a cell is read as a list of answers
            line["answer"] = quoted_list(line["answer"]) or line["answer"]
        if row.sample:
            for name in line.keys() & {*_READ_AS_TEXT, *option_columns(row.columns)}:
                line[name] = _as_typed(line[name])
        if fields.is_blank(line.get("id")):
            line["id"] = row.id
        for name in row.columns.keys() & set(fields.MEDIA):
            with suppress(InputError):  # a failed row keeps the cell that it failed on
                paths = fields.paths(row.columns, name, self.root, self.settings)
                names = [self._relative(self._lasting(path)) for path in paths]
                is_one = len(names) == 1 and not isinstance(row.columns[name], list)
                line[name] = names[0] if is_one else names
        if row.sample and not fields.is_absent(row.columns.get("extra_answers")):
            # A spreadsheet's cell is split into several answers, and JSON's text is not.
            line["extra_answers"] = list(row.sample.answers[1:])
        return line

    def _drawn(self, sample: Sample) -> Line:
        pictures = [self._relative(self._save(source)) for source in sample.sources]
        return {
            "id": sample.id,
            "question": sample.question,
            "answer": sample.answers[0],
            sample.modality: pictures,
        }

    def _lasting(self, path: Path) -> Path:
        """Return a file that will stay. Embedded media were read into a cache, which does not."""
        if not path.is_relative_to(cache_root(self.settings)):
            return path
        copy = self.media_folder / path.name  # which is made from its content
        if not copy.exists():
            self.media_folder.mkdir(exist_ok=True)
            with replacing(copy) as scratch:
                shutil.copyfile(path, scratch)
        return copy

    def _save(self, source: Source) -> Path:
        path = self.media_folder / f"{fingerprint(source)}.png"
        if not path.exists():
            self.media_folder.mkdir(exist_ok=True)
            [pixels] = self.renderer.render([View(source, (0, 0, *source.size), source.size)])
            with replacing(path) as scratch:
                Image.fromarray(pixels).save(scratch, "PNG")
        return path

    def _relative(self, path: Path) -> str:
        # Folders are resolved, since ".." out of a linked one leads elsewhere. A linked file keeps
        # its own name.
        real = path.parent.resolve() / path.name
        if real.drive != self.folder.drive:
            return real.as_posix()
        return Path(os.path.relpath(real, self.folder)).as_posix()


def _as_typed(value: Any) -> Any:
    """Return a value with its decimals as text, since JSON would write 9.00 as 9.0."""
    if isinstance(value, dict):
        return {key: _as_typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_typed(item) for item in value]
    return str(value) if isinstance(value, TypedFloat) else value


def _as_json(value: Any) -> Any:
    """Return a table's value as JSON can hold it: a date as text, NaN as null, bytes in base64."""
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, str | int | float) else str(value)
