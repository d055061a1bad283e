"""The whole of curation, in three passes over the rows.

The first builds the pool, the second finds the verifier's favourite guesses, and the third audits
the rows and writes them.
"""

import json
import math
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from reframe_agents.runtime.cluster import ray_session
from reframe_agents.runtime.progress import progress_bar
from reframe_agents.runtime.secrets import hide_secrets
from reframe_algos.curation.auditor import Auditor
from reframe_algos.curation.criteria import STEPS, Criteria
from reframe_algos.curation.folder import (
    TABLES,
    claimed,
    finished_report,
    publish,
    refuse_other_set,
)
from reframe_algos.curation.funnel import Funnel
from reframe_algos.curation.guesses import Guesses
from reframe_algos.curation.layout import (
    VERSION,
    Json,
    direct,
    for_sharing,
    parquet_rows,
    with_media_copied,
)
from reframe_algos.curation.pool import RowReader, without_repeats
from reframe_algos.curation.sources import DataSource
from reframe_algos.curation.verifier import Verifier
from reframe_algos.curation.workers import Job, gpus_each, run_job
from reframe_env import InputError, Settings
from reframe_env.datasets import Data
from reframe_env.files.fingerprint import dataset_fingerprint, fingerprint
from reframe_env.files.privacy import without_home
from reframe_env.rules.settings import Scope, keys_of

_ROWS_PER_READ = 64
_FEWEST_STRETCHES = 4  # for each worker
_MOST_ROWS_PER_SLOT = 4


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
    """Write the rows that pass to `out`, and return what `funnel.json` holds.

    Replies that are cached in `out` are reused.

    Args:
        sources: A list of sources. Among duplicates, the row of the earliest is kept.
        reviewer: Who confirms a diagnosis; by default the verifier, with fresh samples.
        copy_media: Copy the kept rows' media under `out`.
        batch_size: Replies under way at a time.
        workers: Run on Ray Data, with this many copies of the models.
    """
    _check_arguments(sources, [verifier, reviewer or verifier], batch_size, workers, ray_address)
    criteria = criteria or Criteria()
    settings = verifier.resolve_settings()
    folder = direct(Path(out).expanduser().absolute())
    named = [source if isinstance(source, DataSource) else DataSource(source) for source in sources]
    about = [_about(source, settings) for source in named]
    total = sum(source["rows"] for source in about)
    verifiers = [verifier, reviewer] if reviewer else [verifier]
    stamp = {"version": VERSION, "verdicts": "model-labelled"}
    stamp["verifier"] = _public_name(verifier)
    stamp["reviewer"] = _public_name(verifiers[-1])

    with claimed(folder, named) as scratch, ExitStack() as stack:
        finished = finished_report(folder)
        if finished:
            refuse_other_set(folder, finished, about)
        gpus = 0
        if workers:
            ray = stack.enter_context(ray_session(ray_address, cpus=workers + 1))
            gpus = gpus_each(ray.cluster_resources(), workers, verifiers)

        def run(job: Job, work: Sequence[tuple[int, ...]], label: str, gpus: int) -> Iterator[Json]:
            entries = stack.enter_context(closing(run_job(job, work, workers, gpus)))
            return stack.enter_context(closing(_shown(entries, label, total)))

        pool = scratch / "pool.jsonl"
        auditor = Auditor(pool, folder, verifiers, criteria, batch_size)
        stack.callback(auditor.close)
        reader = RowReader([source.anchored() for source in named], settings, folder)
        reads = [
            (number, *stretch)
            for number, source in enumerate(about)
            for stretch in _stretches(source["rows"], _ROWS_PER_READ)
        ]
        entries = run(reader, reads, "pool", 0)
        if not workers and not finished:
            entries = _loading_early(entries, auditor)
        entries = without_repeats(entries, folder, settings, criteria.duplicate_levels)
        funnel = Funnel(about, criteria.max_unreadable)
        media = ""  # of every row, where a large source's own fingerprint reads only some
        with pool.open("w", encoding="ascii") as file:
            for entry in entries:
                media = fingerprint(media, entry.get("media"))
                funnel.add(entry)
                print(json.dumps(entry), file=file)

        audits = _stretches(total, _rows_per_audit(total, batch_size, workers, criteria))
        calls = 0
        if criteria.text_shortcut_at is not None:
            guesses = Guesses(criteria.text_shortcut_at)
            funnel = Funnel(about, criteria.max_unreadable)  # it stops if most rows are refused
            for entry in run(auditor.guess, audits, "text alone", gpus):
                funnel.add(entry)
                guesses.add(entry)
            auditor.favourites = guesses.favourites()
            calls = funnel.totals["model_calls"]

        funnel = Funnel(about, criteria.max_unreadable)
        funnel.totals["model_calls"] = calls
        entries = run(auditor.audit, audits, "audit", gpus)
        _write_rows(entries, scratch, folder, stamp, funnel, copy_media)

        report = stamp | funnel.report()
        report["criteria"] = criteria.model_dump()
        report["env"] = without_home(
            settings.model_dump(mode="json", exclude=keys_of(Scope.MACHINE))
        )
        report["inputs"] = fingerprint(
            [source["fingerprint"] for source in about],
            media,
            [each.identity() for each in verifiers],
        )
        publish(scratch, folder, report)
        pool.unlink()
    return report


def _check_arguments(
    sources: object,
    verifiers: Sequence[object],
    batch_size: int,
    workers: int | None,
    ray_address: str | None,
) -> None:
    if isinstance(sources, str | os.PathLike | DataSource) or not sources:
        raise InputError('Give the sources as a list of at least one, such as ["questions.jsonl"].')
    if not all(isinstance(each, Verifier) for each in verifiers):
        raise InputError(
            'Give a model as Verifier("path"), and a policy of your own as '
            'Verifier("a name", policy).'
        )
    if batch_size < 1 or (workers is not None and workers < 1):
        raise InputError(
            f"batch_size is {batch_size} and workers is {workers}. Give whole numbers above 0."
        )
    if ray_address and not workers:
        raise InputError("A Ray address was given, but no workers. Say how many with --workers.")


def _about(source: DataSource, settings: Settings) -> Json:
    samples = source.open(settings)
    return {
        "name": without_home(source.name),
        "rows": len(samples),
        "fingerprint": dataset_fingerprint(samples),
    }


def _public_name(verifier: Verifier) -> str:
    return str(without_home(hide_secrets(str(verifier.model))))


def _rows_per_audit(total: int, slots: int, workers: int | None, criteria: Criteria) -> int:
    """Return how many rows go through the probes together.

    Slots stand idle only while a probe's last replies finish, so a long stretch wastes least. But
    progress is shown, and rows are dealt to workers, a stretch at a time.
    """
    fills_the_slots = math.ceil(slots / min(criteria.rollouts, criteria.review_rollouts))
    share = math.ceil(total / (workers or 1) / _FEWEST_STRETCHES)
    return max(fills_the_slots, min(share, _MOST_ROWS_PER_SLOT * slots))


def _stretches(count: int, size: int) -> list[tuple[int, ...]]:
    return [(start, min(start + size, count)) for start in range(0, count, size)]


def _loading_early(entries: Iterable[Json], auditor: Auditor) -> Iterator[Json]:
    """Load the models at the first sound row, so that a wrong name or folder is quick to show."""
    for entry in entries:
        if "row" in entry:
            auditor.load()
        yield entry


def _shown(entries: Iterable[Json], label: str, total: int) -> Generator[Json, None, None]:
    with progress_bar(label, total) as report:
        dropped = 0
        for done, entry in enumerate(entries, 1):
            yield entry
            dropped += "reason" in entry
            report(done, f"{dropped} dropped")


def _write_rows(
    entries: Iterable[Json], scratch: Path, out: Path, stamp: Json, funnel: Funnel, copy_media: bool
) -> None:
    with ExitStack() as stack:
        tables = {
            name: stack.enter_context(parquet_rows(scratch / f"{name}.parquet")) for name in TABLES
        }
        dropped = stack.enter_context((scratch / "dropped.jsonl").open("w", encoding="ascii"))
        for entry in entries:
            funnel.add(entry)
            notes = dict(stamp) if "audit" in entry else {"version": VERSION}
            notes["source"] = funnel.sources[entry["source"]]["name"]
            notes |= {key: entry[key] for key in ("source_row", "audit") if entry.get(key)}
            if entry.get("original"):
                notes["original"] = without_home(entry["original"])
            if "reason" in entry:
                reason = entry["reason"]
                detail = without_home(entry["detail"])
                why = {"step": STEPS[reason], "reason": reason, "detail": detail}
                row = for_sharing(entry["row"], out) if "row" in entry else {}
                print(json.dumps(why | row | {"curation": notes}), file=dropped)
                continue
            row = with_media_copied(entry["row"], out) if copy_media else entry["row"]
            row = for_sharing(row, out) | {"curation": json.dumps(notes)}
            tables["video" if row["is_video"] else "image"](row)
            tables["mix"](row)
