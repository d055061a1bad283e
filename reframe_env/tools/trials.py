"""A quick trial of each tool in `env.tools`, for `reframe check`."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.episode import begin
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import EpisodeSpec
from reframe_env.rules.tools import known
from reframe_env.tools.function import FAULTS
from reframe_env.tools.running import ToolRunner

_CALLS = 4


@dataclass(frozen=True)
class Trial:
    """What a few random calls to a tool gave.

    Attributes:
        calls: How many were made. There are none if no row suits the tool.
        faults: Why each call that raised or ran out of time did so.
    """

    name: str
    description: str
    parameters: Mapping[str, Any]
    calls: int
    succeeded: int
    faults: tuple[str, ...]

    @property
    def passed(self) -> bool:
        """Whether it can work. Random arguments may be refused, or trip it now and then."""
        return bool(self.succeeded) or not self.faults

    def __str__(self) -> str:
        signature = f"{self.name}({', '.join(self.parameters['properties'])})"
        if not self.calls:
            return f"{signature} suits none of the rows that were tried."
        counted = f"{signature}: {self.succeeded} of {self.calls} random calls succeeded."
        return " ".join([counted, *self.faults[:1]])


def try_tools(samples: Sequence[Sample], settings: Settings) -> list[Trial]:
    """Return a trial of each tool that `env.tools` names, on the samples that it suits."""
    if settings.tools is None:
        return []
    run = ToolRunner(PillowRenderer(settings))
    episodes = [begin(EpisodeSpec(sample), settings) for sample in samples]
    rng = random.Random(0)
    trials = []
    for name, tool in known(settings).items():
        suited = [episode for episode in episodes if name in episode.tools]
        attempts = [
            run(episode, tool.example(rng, episode).as_call())
            for episode in islice(cycle(suited), _CALLS)
        ]
        succeeded = sum(attempt.error is None for attempt in attempts)
        faults = tuple(attempt.reason for attempt in attempts if attempt.error in FAULTS)
        trials.append(
            Trial(name, tool.description, tool.parameters, len(attempts), succeeded, faults)
        )
    return trials
