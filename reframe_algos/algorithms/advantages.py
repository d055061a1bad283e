"""Group-relative advantages."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean

_EPSILON = 1e-4
_ROUNDING = 1e-9  # rewards this close differ only by how they were summed


def group_advantages(
    rewards: Sequence[float], groups: Sequence[Hashable], *, scale: bool = True
) -> list[float]:
    """Return each reward less its group's mean. Equal rewards, or a lone one, give exactly 0.

    Args:
        scale: Also divide by the group's standard deviation.
    """
    members = defaultdict(list)
    for place, group in enumerate(groups):
        members[group].append(place)
    advantages = [0.0] * len(rewards)
    for places in members.values():
        values = [float(rewards[place]) for place in places]
        if max(values) - min(values) > _ROUNDING:
            mean = fmean(values)
            deviation = math.sqrt(sum((value - mean) ** 2 for value in values) / (len(values) - 1))
            divisor = deviation + _EPSILON if scale else 1.0
            for place, value in zip(places, values, strict=True):
                advantages[place] = (value - mean) / divisor
    return advantages
