"""Samples as rows in Reframe-100K's layout: the inverse of `datasets.reframe_100k`."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from reframe_algos.curation.cache import digest
from reframe_env import Evidence, Sample, Settings, Source, View
from reframe_env.datasets import reframe_100k
from reframe_env.files.fingerprint import file_fingerprint
from reframe_env.files.writing import replacing
from reframe_env.media.embedded import is_embedded
from reframe_env.media.renderer import PillowRenderer

VERSION = 2
_ROWS_PER_GROUP = 2048
_APPLICABLE = {"beneficial": True, "non_beneficial": False, "conflicting": False}

Json = dict[str, Any]


def to_row(sample: Sample, out: Path, renderer: PillowRenderer) -> Json:
    """Return a sample's row. Drawn and embedded pictures, which do not last, go under `out`."""
    metadata = _metadata(sample.evidence)
    sources = sample.sources
    is_video = sample.modality == "video"
    is_one_file = all(s.kind == "video" and s.location == sources[0].location for s in sources)
    if is_video and is_one_file:
        metadata["video_media_format"] = "video"
        metadata["video_sampled_frame_numbers"] = [source.frame for source in sources]
        paths = [sources[0].location]
    else:
        paths = [s.location if s.kind == "image" else _save(s, out, renderer) for s in sources]
    files = []
    for path in map(Path, paths):
        if is_embedded(path):  # its name is made from its contents
            files.append(_copy(path, digest(path.name), out, is_video))
        else:
            files.append(direct(path).as_posix())
    other_columns = {
        name: value
        for name, value in sample.extra.items()
        if name != "curation" and not isinstance(value, bytes | Image.Image)
    }
    return {
        "qid": sample.id,
        "question": sample.question,
        "answer": sample.answers[0],
        "extra_answer": list(sample.answers[1:]),
        "image": files,
        "is_video": is_video,
        "tool_metadata": json.dumps(metadata),
        "other_columns": json.dumps(other_columns, default=str),
    }


def from_row(row: Json, out: Path, settings: Settings) -> Sample:
    """Return the sample that training will read from a row."""
    row = row | {"curation": ""}
    sample = reframe_100k.read_row(row, "", out, settings)
    return replace(sample, extra=reframe_100k.other_columns(row))


def with_media_copied(row: Json, out: Path) -> Json:
    """Return a row whose media are all under `out`."""
    files = []
    for path in map(Path, row["image"]):
        if path.is_absolute():
            files.append(_copy(path, file_fingerprint(path), out, row["is_video"]))
        else:
            files.append(path.as_posix())
    return row | {"image": files}


def for_sharing(row: Json, out: Path) -> Json:
    """Return a row whose paths name no home folder, and hold when the project moves."""
    return row | {"image": [_shared_path(Path(path), out.resolve()) for path in row["image"]]}


def _shared_path(path: Path, out: Path) -> str:
    if not path.is_absolute():
        return path.as_posix()
    # `..` leads up from where a folder really is, so links to folders are followed on both sides.
    path = path.parent.resolve() / path.name
    home = Path.home().resolve()
    if home.name and path.is_relative_to(home) and not out.is_relative_to(home):
        return ("~" / path.relative_to(home)).as_posix()
    if path.parts[:2] != out.parts[:2]:  # as on another disk: the two will not move together
        return path.as_posix()
    return Path(os.path.relpath(path, out)).as_posix()


def direct(path: Path) -> Path:
    """Return a path with no `..`, which ties it to the working folder. Later links stay links."""
    end = max((place for place, part in enumerate(path.parts, 1) if part == ".."), default=0)
    return Path(*path.parts[:end]).resolve().joinpath(*path.parts[end:]) if end else path


@contextmanager
def parquet_rows(path: Path) -> Iterator[Callable[[Json], None]]:
    """Yield a function that adds a row, holding one row group in memory."""
    import pyarrow as pa
    from pyarrow import parquet

    text = pa.string()
    schema = pa.schema(
        {
            "qid": text,
            "question": text,
            "answer": text,
            "extra_answer": pa.list_(text),
            "image": pa.list_(text),
            "is_video": pa.bool_(),
            "tool_metadata": text,
            "other_columns": text,
            "curation": text,
        }
    )
    held = list[Json]()
    with parquet.ParquetWriter(path, schema) as writer:

        def flush() -> None:
            if held:
                writer.write_table(pa.Table.from_pylist(held, schema))
            held.clear()

        def add(row: Json) -> None:
            held.append(row)
            if len(held) == _ROWS_PER_GROUP:
                flush()

        yield add
        flush()


def _metadata(evidence: Evidence) -> Json:
    label = evidence.applicability
    optional = {
        "tool_suitability": "neutral" if label in ("neutral", "conflicting") else None,
        "evidence_bboxes": evidence.boxes,
        "original_evidence_bboxes": evidence.original_boxes,
        "evidence_target_images": evidence.box_images,
        "evidence_frames": evidence.frames,
        "original_evidence_frames": evidence.original_frames,
        "evidence_spans_s": evidence.spans_s,
        "evidence_box_step": evidence.box_step if evidence.box_step > 1 else None,
        "composable": evidence.composable,
    }
    metadata: Json = {
        "preferred_tool": evidence.tool,
        "tool_applicable": _APPLICABLE.get(label),
        "evidence_available": label != "unannotated",
    }
    metadata |= {key: value for key, value in optional.items() if value}
    if evidence.plan is not None:
        metadata["canonical_tool_plan"] = [
            {"name": c.name, "arguments": dict(c.arguments)} for c in evidence.plan
        ]
    return metadata


def _copy(path: Path, name: str, out: Path, is_video: bool) -> str:
    copy = Path("videos" if is_video else "images", name[:2], name + path.suffix.lower())
    if not (out / copy).exists():
        (out / copy).parent.mkdir(parents=True, exist_ok=True)
        with replacing(out / copy, shared=True) as scratch:
            shutil.copyfile(path, scratch)
    return copy.as_posix()


def _save(source: Source, out: Path, renderer: PillowRenderer) -> str:
    name = digest(source)
    path = Path("images", name[:2], f"{name}.png")
    if not (out / path).exists():
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        [pixels] = renderer.render([View(source, (0, 0, *source.size), source.size)])
        with replacing(out / path, shared=True) as scratch:
            Image.fromarray(pixels).save(scratch, "PNG")
    return path.as_posix()
