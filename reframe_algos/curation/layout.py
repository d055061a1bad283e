"""Writing samples as rows in Reframe-100K's layout: the inverse of `reframe_env.datasets.reframe_100k`."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from PIL import Image

from reframe_algos.curation.cache import digest
from reframe_env import Evidence, Sample, Source, View
from reframe_env.media.disk import cache_root
from reframe_env.media.renderer import PillowRenderer

VERSION = 1
_ROWS_PER_GROUP = 2048
_APPLICABLE = {"beneficial": True, "non_beneficial": False, "conflicting": False}

Json = dict[str, Any]


def to_row(sample: Sample, out: Path, renderer: PillowRenderer) -> Json:
    """Return a sample's row. Pictures with no lasting file, which are drawn or embedded, are saved under `out`."""
    metadata = _metadata(sample.evidence)
    sources = sample.sources
    if sample.modality == "video" and {(s.kind, s.location) for s in sources} == {
        ("video", sources[0].location)
    }:
        metadata |= {
            "video_media_format": "video",
            "video_sampled_frame_numbers": [s.frame for s in sources],
        }
        paths = [sources[0].location]
    else:
        paths = [
            source.location if source.kind == "image" else _save(source, out, renderer)
            for source in sources
        ]
    is_video = sample.modality == "video"
    passing = cache_root(renderer.settings) / "embedded"
    # An embedded file is named by its contents. Its date tells only when it last entered that cache.
    files = [
        _copy(path, digest(path.name), out, is_video)
        if path.is_relative_to(passing)
        else direct(path).as_posix()
        for path in map(Path, paths)
    ]
    return {
        "qid": sample.id,
        "question": sample.question,
        "answer": sample.answers[0],
        "extra_answer": list(sample.answers[1:]),
        "image": files,
        "is_video": is_video,
        "tool_metadata": json.dumps(metadata),
    }


def with_media_copied(row: Json, out: Path) -> Json:
    """Return a row whose media are all under `out`."""

    def copied(path: Path) -> str:
        return _copy(path, digest(str(path), path.stat().st_mtime_ns), out, row["is_video"])

    return row | {
        "image": [copied(Path(path)) if Path(path).is_absolute() else path for path in row["image"]]
    }


def direct(path: Path) -> Path:
    """Return a path with no `..`, which would tie it to the working folder. Links after the last one stay links."""
    end = max((place for place, part in enumerate(path.parts, 1) if part == ".."), default=0)
    return Path(*path.parts[:end]).resolve().joinpath(*path.parts[end:]) if end else path


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a scratch file that then takes `path`'s place. Unlike with `replacing`, workers may write one at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid4().hex}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def parquet_rows(path: Path) -> Iterator[Callable[[Json], None]]:
    """Yield a function that adds a row, holding one row group in memory."""
    import pyarrow as pa
    from pyarrow import parquet

    text = pa.string()
    texts = pa.list_(pa.string())
    columns = {"qid": text, "question": text, "answer": text, "extra_answer": texts, "image": texts}
    columns |= {"is_video": pa.bool_(), "tool_metadata": text, "curation": text}
    schema = pa.schema(columns)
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
        "composable": evidence.composable,
    }
    metadata: Json = {"preferred_tool": evidence.tool, "tool_applicable": _APPLICABLE.get(label)}
    metadata |= {"evidence_available": label != "unannotated"} | {
        key: v for key, v in optional.items() if v
    }
    if evidence.plan is not None:
        metadata["canonical_tool_plan"] = [
            {"name": c.name, "arguments": dict(c.arguments)} for c in evidence.plan
        ]
    return metadata


def _copy(path: Path, name: str, out: Path, is_video: bool) -> str:
    copy = Path("videos" if is_video else "images", name[:2], name + path.suffix.lower())
    if not (out / copy).exists():
        with whole_file(out / copy) as scratch:
            shutil.copyfile(path, scratch)
    return copy.as_posix()


def _save(source: Source, out: Path, renderer: PillowRenderer) -> str:
    name = digest(source)
    path = Path("images", name[:2], f"{name}.png")
    if not (
        out / path
    ).exists():  # writing it again would change its date, and so void the replies about it
        [pixels] = renderer.render([View(source, (0, 0, *source.size), source.size)])
        with whole_file(out / path) as scratch:
            Image.fromarray(pixels).save(scratch, "PNG")
    return path.as_posix()
