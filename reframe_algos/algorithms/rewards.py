"""A user's own reward function."""

import math
import traceback
from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from reframe_agents import Trajectory
from reframe_env import InputError


def checked_reward(function: Callable[[Trajectory], Any], trajectory: Trajectory) -> float:
    """Return a function's reward as a float. It may give any of Python's, NumPy's or torch's."""
    question = trajectory.episode.sample.id
    try:
        reward = function(trajectory)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The reward on {question!r} raised {describe_error(error)}") from error

    if isinstance(reward, Tensor | np.ndarray | np.generic) and math.prod(reward.shape) == 1:
        reward = reward.item()
    if not isinstance(reward, Real | Decimal) or not math.isfinite(reward):
        raise InputError(f"The reward on {question!r} is {reward!r:.80}. Return a finite number.")
    return float(reward)


def describe_error(error: Exception) -> str:
    """Return an error in a user's code, with the line that raised it and what to do next."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"{type(error).__name__}: {error!s:.300} ({frame.filename}, line {frame.lineno}). "
        "Mend that, and run the same command again."
    )
