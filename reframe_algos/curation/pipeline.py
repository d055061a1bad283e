"""The whole of curation, in two passes over the rows: one that builds the pool, and one that audits and writes it."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from reframe_agents.runtime.cluster import ray_session
from reframe_agents.runtime.progress import progress_bar
from reframe_algos.curation.auditor import Auditor
from reframe_algos.curation.criteria import STEPS, Criteria
from reframe_algos.curation.funnel import Funnel
from reframe_algos.curation.layout import VERSION, Json, direct, parquet_rows, with_media_copied
from reframe_algos.curation.pool import RowReader, Seen
from reframe_algos.curation.sources import DataSource
from reframe_algos.curation.verifier import Verifier
from reframe_algos.curation.workers import gpus_each, run_job
from reframe_env import InputError
from reframe_env.datasets import Data
from reframe_env.files.writing import flush, hold_lock
from reframe_env.rules.settings import Scope, keys_of

_TABLES = ("image", "video", "mix")
_OUTPUTS = (*(f"{name}.parquet" for name in _TABLES), "dropped.jsonl", "funnel.json")
_ROWS_PER_READ = 64


def curate(
    sources: Sequence[DataSource | Data],
    verifier: Verifier,
    out: str | os.PathLike[str],
    *,
    criteria: Criteria | None = None,
    reviewer: Verifier | None = None,
    copy_media: bool = False,
    batch_size: int = 64,
    workers: int | None = None,
    ray_address: str | None = None,
) -> Json:
    """Write the rows that pass to `out`, and return what `funnel.json` holds. Cached replies in `out` are reused.

    Args:
        sources: A list of sources. Among duplicates, the row of the earliest is kept.
        reviewer: Who confirms a diagnosis; by default the verifier, with fresh samples.
        copy_media: Copy the kept rows' media under `out`, in place of naming them where they are.
        batch_size: Replies asked for at a time.
        workers: Run on Ray Data, with this many copies of the models.
    """
    if isinstance(sources, str | os.PathLike | DataSource) or not sources:
        raise InputError('Give the sources as a list of at least one, such as ["questions.jsonl"].')
    if not all(isinstance(each, Verifier) for each in (verifier, reviewer or verifier)):
        raise InputError(
            'Give a model as Verifier("path"), and a policy of your own as Verifier("a name", policy).'
        )
    if batch_size < 1 or (workers is not None and workers < 1):
        raise InputError(
            f"batch_size is {batch_size} and workers is {workers}. Give whole numbers above 0."
        )
    if ray_address and not workers:
        raise InputError("A Ray address was given, but no workers. Say how many with --workers.")
    criteria = criteria or Criteria()
    settings = verifier.resolve_settings()
    folder = direct(Path(out).expanduser().absolute())
    named = [source if isinstance(source, DataSource) else DataSource(source) for source in sources]
    sizes = [(source.name, len(source.open(settings))) for source in named]
    reader = RowReader([source.anchored() for source in named], settings, folder)
    verifiers = [verifier, *filter(None, [reviewer])]
    total = sum(size for _, size in sizes)
    with _claimed(folder, named) as scratch, ExitStack() as stack:
        gpus = 0
        if workers:
            ray = stack.enter_context(ray_session(ray_address, cpus=workers + 1))
            gpus = gpus_each(ray.cluster_resources(), workers, verifiers)

        auditor = stack.enter_context(
            closing(Auditor(scratch / "pool.jsonl", folder, verifiers, criteria, batch_size))
        )
        stretches = [
            (n, *rows)
            for n, (_, size) in enumerate(sizes)
            for rows in _stretches(size, _ROWS_PER_READ)
        ]
        is_first_run = not (workers or (folder / "funnel.json").exists())
        with closing(run_job(reader, stretches, workers)) as entries:
            read = _loading_early(entries, auditor) if is_first_run else entries
            funnel = Funnel(sizes, criteria.max_unreadable)
            _write_pool(_shown(read, "pool", total), scratch / "pool.jsonl", criteria, funnel)

        stretches = _stretches(
            total, max(1, batch_size // min(criteria.rollouts, criteria.review_rollouts))
        )
        judges = {"verifier": str(verifier.model), "reviewer": str(verifiers[-1].model)}
        stamp = {"version": VERSION, "verdicts": "model-labelled", **judges}
        with closing(run_job(auditor, stretches, workers, gpus)) as entries:
            funnel = Funnel(sizes, criteria.max_unreadable)
            _write_rows(
                _shown(entries, "audit", total),
                scratch,
                stamp,
                funnel,
                folder if copy_media else None,
            )

        report = stamp | funnel.report() | {"criteria": criteria.model_dump()}
        report["env"] = settings.model_dump(exclude_defaults=True, exclude=keys_of(Scope.MACHINE))
        (scratch / "funnel.json").write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
        for name in _OUTPUTS:
            flush(scratch / name)
        for name in _OUTPUTS:
            (scratch / name).replace(folder / name)
        (scratch / "pool.jsonl").unlink()
    return report


@contextmanager
def _claimed(out: Path, sources: Sequence[DataSource]) -> Iterator[Path]:
    """Hold `out` for this run alone, and yield a scratch folder. Only an earlier run's results may be replaced."""
    scratch = out / "cache" / "curating"
    outputs = [(out / name).resolve() for name in _OUTPUTS]
    for source in sources:
        if source.file and source.file.resolve() in outputs:
            raise InputError(
                f"{source.name} would be overwritten by its own curation. Give another --out."
            )
    if not scratch.is_dir() and (taken := [path.name for path in outputs if path.exists()]):
        raise InputError(
            f"{out} holds {taken[0]}, and no cache to show that curation made it. Give another --out."
        )
    scratch.mkdir(parents=True, exist_ok=True)
    with hold_lock(
        scratch / "lock", f"Another run is curating into {out}. Wait for it, or give another --out."
    ):
        yield scratch


def _stretches(count: int, size: int) -> list[tuple[int, ...]]:
    return [(start, min(start + size, count)) for start in range(0, count, size)]


def _loading_early(entries: Iterable[Json], auditor: Auditor) -> Iterator[Json]:
    """Load the models at the first sound row, so that neither a wrong name nor a wrong folder is slow to show."""
    for entry in entries:
        if "row" in entry:
            auditor.load()
        yield entry


def _shown(entries: Iterable[Json], label: str, total: int) -> Iterator[Json]:
    with progress_bar(label, total) as report:
        dropped = 0
        for done, entry in enumerate(entries, 1):
            yield entry
            dropped += "reason" in entry
            report(done, f"{dropped} dropped")


def _write_pool(entries: Iterable[Json], path: Path, criteria: Criteria, funnel: Funnel) -> None:
    with closing(Seen(criteria.duplicate_levels)) as seen, path.open("w", encoding="utf-8") as file:
        for entry in entries:
            if row := entry.get("row"):
                row["qid"] = seen.unique_id(row["qid"])
                if earlier := seen.earlier_copy(
                    row["qid"], entry.pop("gist"), entry.pop("thumbnails")
                ):
                    entry |= {"reason": "duplicate", "detail": f"It repeats {earlier!r}."}
            funnel.add(entry)
            print(json.dumps(entry), file=file)


def _write_rows(
    entries: Iterable[Json], folder: Path, stamp: Json, funnel: Funnel, media: Path | None
) -> None:
    with ExitStack() as stack:
        add = {
            name: stack.enter_context(parquet_rows(folder / f"{name}.parquet")) for name in _TABLES
        }
        dropped = stack.enter_context((folder / "dropped.jsonl").open("w", encoding="utf-8"))
        for entry in entries:
            funnel.add(entry)
            notes = stamp if "audit" in entry else {"version": VERSION}
            notes = notes | {"source": funnel.sources[entry["source"]][0]}
            notes |= {
                key: entry[key] for key in ("source_row", "audit", "original") if entry.get(key)
            }
            if reason := entry.get("reason"):
                why = {"step": STEPS[reason], "reason": reason, "detail": entry["detail"]}
                print(json.dumps(why | entry.get("row", {}) | {"curation": notes}), file=dropped)
                continue
            row = with_media_copied(entry["row"], media) if media else entry["row"]
            for name in ("video" if row["is_video"] else "image", "mix"):
                add[name](row | {"curation": json.dumps(notes)})
