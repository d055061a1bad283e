"""The folder that curation writes to, in which no finished set of other inputs is ever lost."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path, PurePath

from reframe_agents.runtime.progress import stderr
from reframe_algos.curation.layout import VERSION, Json
from reframe_algos.curation.sources import DataSource
from reframe_env import InputError
from reframe_env.errors import error_context
from reframe_env.files.versions import check_version
from reframe_env.files.writing import flush, hold_lock, write_whole

TABLES = ("image", "video", "mix")
_REPORT = "funnel.json"
_OUTPUTS = (*(f"{name}.parquet" for name in TABLES), "dropped.jsonl", _REPORT)


@contextmanager
def claimed(out: Path, sources: Sequence[DataSource]) -> Iterator[Path]:
    """Hold `out` for this run alone, and yield a scratch folder in it."""
    scratch = out / "cache" / "curating"
    outputs = [(out / name).resolve() for name in _OUTPUTS]
    for source in sources:
        if source.file and source.file.resolve() in outputs:
            raise InputError(
                f"{source.name} would be overwritten by its own curation. Give another --out."
            )
    taken = [path.name for path in outputs if path.exists()]
    if taken and not scratch.parent.is_dir():
        raise InputError(
            f"{out} holds {taken[0]}, and no cache to show that curation made it. "
            "Give another --out."
        )
    scratch.mkdir(parents=True, exist_ok=True)
    refusal = f"Another run is curating into {out}. Wait for it, or give another --out."
    with hold_lock(scratch / "lock", refusal):
        yield scratch


def finished_report(out: Path) -> Json | None:
    """Return the report of the set that `out` holds, if it holds one."""
    path = out / _REPORT
    if not path.exists():
        return None
    with error_context(str(path)):
        try:
            report = json.loads(path.read_bytes())
            version = report["version"]
        except (ValueError, TypeError, KeyError):
            raise InputError("it is damaged. Give another --out, or remove that file.") from None
        check_version(version, VERSION)
    return dict(report)


def refuse_other_set(out: Path, finished: Json, sources: Sequence[Json]) -> None:
    """Raise unless every source of the finished set is here again, by its name or its content."""
    names = {PurePath(source["name"]).name for source in sources}
    contents = {source["fingerprint"] for source in sources}
    for source in finished.get("sources", ()):
        if PurePath(source["name"]).name not in names and source.get("fingerprint") not in contents:
            raise InputError(
                f"{out} holds a finished set made from {source['name']}, which this would replace. "
                "Give another --out, or name that source too."
            )


def publish(scratch: Path, out: Path, report: Json) -> None:
    """Move the new results into `out`. Those of other rows or models are kept beside them."""
    write_whole(scratch / _REPORT, json.dumps(report, indent=2) + "\n")
    for name in _OUTPUTS:
        flush(scratch / name)
    finished = finished_report(out) or {}
    present = [name for name in _OUTPUTS if (out / name).exists()]
    if present and finished.get("inputs") != report["inputs"]:
        # They stay in this folder, since their media's paths start from it.
        prefixes = (f"earlier-{number}-" for number in count(1))
        prefix = next(prefix for prefix in prefixes if not any(out.glob(f"{prefix}*")))
        for name in present:
            (out / name).rename(out / f"{prefix}{name}")
        stderr.print(f"reframe: the set that was there is kept as {out / prefix}mix.parquet.")
    for name in _OUTPUTS:
        (scratch / name).replace(out / name)
