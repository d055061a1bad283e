"""Choosing which logged episodes a report shows, and in what order, however many there are."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from pathlib import Path
from typing import TypeVar

from reframe_agents.records.schema import VERSION
from reframe_cli.report.runs import Run
from reframe_env.errors import error_context
from reframe_env.files.versions import check_version
from reframe_env.rules.rewards import RIGHT_FROM

T = TypeVar("T")
MAX_LOGS = 16
MAX_ROLLOUTS = 32
_STEP = re.compile(r"step-(\d+)")


@dataclass(frozen=True, slots=True)
class Group:
    """The rollouts of one question, as the lines that start at line `number` of `path`."""

    path: Path
    number: int
    lines: tuple[bytes, ...]

    @property
    def step(self) -> int | None:
        found = _STEP.fullmatch(self.path.stem)
        return int(found[1]) if found else None


def _list_logs(run: Run) -> list[Path]:
    return sorted([*run.path.glob("trajectory.jsonl"), *run.path.glob("trajectories/*.jsonl")])


def offer_groups(run: Run, max_bytes: int) -> Iterator[Group]:
    """Yield groups so that any first few cover the run's steps, and each kind of outcome.

    About `max_bytes` are read, from the starts of the files.
    """
    logs = _list_logs(run)
    spread = [logs[place] for place in _coarse_to_fine(len(logs))[:MAX_LOGS]]
    return take_turns(_by_kind(run, path, max_bytes // len(spread)) for path in spread)


def is_whole(run: Run, shown: int) -> bool:
    """Return whether `shown` episodes, of those offered, are all that the run logged."""
    return shown == run.records_read and len(_list_logs(run)) <= MAX_LOGS


def take_turns(queues: Iterable[Iterable[T]]) -> Iterator[T]:
    """Yield the first of each, then the second of each, and so on."""
    return (item for items in zip_longest(*queues) for item in items if item is not None)


def _coarse_to_fine(count: int) -> Sequence[int]:
    """Return places in an order that halves the gaps: last, first, middle, quarters and so on."""
    order = [count - 1, 0][:count]
    gaps = [(0, count - 1)]
    for low, high in gaps:
        if high - low > 1:
            middle = (low + high) // 2
            order.append(middle)
            gaps += [(low, middle), (middle, high)]
    return order


def _by_kind(run: Run, path: Path, max_bytes: int) -> Iterator[Group]:
    kinds: dict[tuple[bool, ...], list[Group]] = defaultdict(list)
    read = 0
    for _, members in groupby(_records(run, path), key=lambda record: record[0]):
        _, numbers, lines, traits = zip(*members, strict=True)
        kind = tuple(map(any, zip(*traits, strict=True)))
        kinds[kind].append(Group(path, numbers[0], lines[:MAX_ROLLOUTS]))
        read += sum(map(len, lines))
        if read > max_bytes:
            break
    yield from take_turns(kinds.values())


def _records(run: Run, path: Path) -> Iterator[tuple[object, int, bytes, tuple[bool, ...]]]:
    """Yield each record's question, line number, line and traits, such as being wrong or fined."""
    with path.open("rb") as file, error_context(str(path)):
        for number, line in enumerate(file, 1):
            try:
                record = json.loads(line)
                version = record["version"]
                if version in range(1, VERSION + 1):
                    sample = record["sample"]
                    reward = record["reward"]
                    repaired = any("injected" in turn for turn in record["turns"])
                    traits = (
                        reward["answer"] < RIGHT_FROM,
                        reward["penalty"] < 0,
                        repaired,
                        sample.get("modality") == "video",
                    )
            except (ValueError, KeyError, TypeError, AttributeError):
                if line.strip() and line.endswith(b"\n"):  # a last line may still be being written
                    run.note(f"Line {number} of {path.name} is damaged, and is left out.")
                continue
            check_version(version, VERSION)
            run.records_read += 1
            yield sample, number, line, traits
