"""Choosing which logged episodes a report shows, and in what order, however many there are."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, TypeVar

from reframe_agents.records.schema import VERSION, Record, read_record
from reframe_cli.report.runs import Run
from reframe_env import InputError
from reframe_env.errors import error_context
from reframe_env.files.versions import check_version
from reframe_env.rules.rewards import RIGHT_FROM

T = TypeVar("T")
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
"""What a record that was edited or cut can raise when it is played."""
_STEP = re.compile(r"step-(\d+)")


@dataclass(slots=True)
class Group:
    """The rollouts of one question: the lines of `path` from line `number` on.

    Attributes:
        offsets: Where each rollout's line starts. Lines are read again when they are wanted, since
            a long evaluation's would not fit in memory.
        traits: What is remarkable in any of them, such as being wrong or fined.
    """

    path: Path
    number: int
    id: str
    offsets: list[int] = field(default_factory=list)
    traits: set[str] = field(default_factory=set)

    @property
    def step(self) -> int | None:
        return step_of(self.path)

    def records(self, most: int | None = None) -> list[Record]:
        records = []
        with self.path.open("rb") as file:
            for offset in self.offsets[:most]:
                file.seek(offset)
                records.append(read_record(json.loads(file.readline())))
        return records

    def why_left_out(self, error: Exception) -> str:
        cause = str(error) if isinstance(error, InputError) else "It is damaged."
        return f"Line {self.number} of {self.path.name} is left out. {cause}"


@dataclass(frozen=True, slots=True)
class Log:
    """A file of trajectories, as far as it was read."""

    path: Path
    groups: list[Group]
    is_whole: bool


@dataclass(frozen=True, slots=True)
class Logs:
    """The logs of a run that were read, the most telling first.

    Attributes:
        is_whole: Whether that is all of every log that the run has.
    """

    read: list[Log]
    is_whole: bool

    @property
    def num_episodes(self) -> int:
        return sum(len(group.offsets) for log in self.read for group in log.groups)

    def offer(self, ids: Collection[str] = ()) -> Iterator[Group]:
        """Yield groups so that any first few cover the run's steps, and each kind of outcome.

        Args:
            ids: The only questions that are wanted, if any are named.
        """
        groups = take_turns(_by_kind(log.groups) for log in self.read)
        return (group for group in groups if not ids or group.id in ids)


def read_logs(run: Run, *, max_steps: int | None = None, max_bytes: float = math.inf) -> Logs:
    """Find a run's groups. An evaluation's are all found, and the limits are for training logs."""
    paths = sorted([*run.path.glob("trajectory.jsonl"), *run.path.glob("trajectories/*.jsonl")])
    steps = [path for path in paths if step_of(path) is not None]
    spread = [steps[place] for place in _coarse_to_fine(len(steps))[:max_steps]]
    logs = [_read_log(run, path, math.inf) for path in paths if step_of(path) is None]
    logs += [_read_log(run, path, max_bytes / len(spread)) for path in spread]
    return Logs(logs, len(logs) == len(paths) and all(log.is_whole for log in logs))


def step_of(path: Path) -> int | None:
    found = _STEP.fullmatch(path.stem)
    return int(found[1]) if found else None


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


def _by_kind(groups: Sequence[Group]) -> Iterator[Group]:
    kinds: dict[frozenset[str], list[Group]] = defaultdict(list)
    for group in groups:
        kinds[frozenset(group.traits)].append(group)
    return take_turns(kinds.values())


def _read_log(run: Run, path: Path, max_bytes: float) -> Log:
    """Read up to the first question that starts beyond `max_bytes`."""
    groups: list[Group] = []
    sample = None
    for number, offset, record, traits in _records(run, path):
        if record["sample"] != sample:
            if offset > max_bytes:
                return Log(path, groups, is_whole=False)
            sample = record["sample"]
            groups.append(Group(path, number, str(sample.get("id"))))
        groups[-1].offsets.append(offset)
        groups[-1].traits |= traits
    return Log(path, groups, is_whole=True)


def _records(run: Run, path: Path) -> Iterator[tuple[int, int, dict[str, Any], set[str]]]:
    """Yield each record with its line's number and offset, and its traits."""
    end = 0
    with path.open("rb") as file, error_context(str(path)):
        for number, line in enumerate(file, 1):
            offset = end
            end += len(line)
            try:
                record = json.loads(line)
                version = record["version"]
                traits = _traits(record) if version in range(1, VERSION + 1) else set()
            except DAMAGE:
                if line.strip() and line.endswith(b"\n"):  # a last line may still be being written
                    run.note(f"Line {number} of {path.name} is damaged, and is left out.")
                continue
            check_version(version, VERSION)
            yield number, offset, record, traits


def _traits(record: dict[str, Any]) -> set[str]:
    reward = record["reward"]
    traits = {
        "wrong": reward["answer"] < RIGHT_FROM,
        "fined": reward["penalty"] < 0,
        "repaired": any("injected" in turn for turn in record["turns"]),
        "video": record["sample"].get("modality") == "video",
    }
    return {name for name, is_so in traits.items() if is_so}
