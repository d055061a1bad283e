"""Finding the grader that `env.grader` names, and grading finished episodes with it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from reframe_env.errors import InputError, suggest
from reframe_env.graders import anls, numeric, paper, standard
from reframe_env.plugins import load_object
from reframe_env.rules.rewards import prediction_of
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import UNCONFIRMED, Settings
from reframe_env.rules.state import Episode

Grader = Callable[[Sequence[Episode]], list[float]]
"""Gives each finished episode of a batch a grade from 0 to 1."""

Rule = Callable[[str, Sample], float]
"""Grades one prediction. This is what a user writes."""

RULES: dict[str, Rule] = {
    "paper": paper.grade,
    "standard": standard.grade,
    "numeric": numeric.grade,
    "anls": anls.grade,
}
_FACTORIES: dict[str, Callable[[Settings], Grader]] = {}


def register_grader(name: str, factory: Callable[[Settings], Grader]) -> None:
    """Provide a grader that lives above this package, such as one that calls a model.

    Each environment calls `factory` once, so it should share whatever is costly to load.
    """
    _FACTORIES[name] = factory


def load_grader(settings: Settings) -> Grader:
    """Return the grader that the settings name."""
    name = settings.grader
    if name.startswith(UNCONFIRMED):
        raise InputError(
            f"A stored file asks for the grader {name.removeprefix(UNCONFIRMED)!r:.100}, and "
            "importing it would run its code. If you trust it, name it with env.grader=NAME."
        )
    if name == "auto":
        return partial(_each, _by_own_rule)
    if name in RULES:
        return partial(_each, partial(_by_rule, RULES[name]))
    if name in _FACTORIES:
        return _FACTORIES[name](settings)
    if ":" not in name:
        raise InputError(f"The grader {name!r} calls a model. Import reframe_agents first.")
    function = load_object(name, "grader")
    if not callable(function):
        raise InputError(f"The grader {name!r} is not a function of (prediction, sample).")
    return partial(_each, partial(_by_rule, partial(_call_users, name, function)))


def with_grades(episodes: Sequence[Episode], grader: Grader) -> list[Episode]:
    """Return finished episodes with their grades, from one call of the grader."""
    if not episodes:
        return []
    grades = grader(episodes)
    return [replace(episode, grade=grade) for episode, grade in zip(episodes, grades, strict=True)]


def _each(grade: Callable[[Episode], float], episodes: Sequence[Episode]) -> list[float]:
    return [grade(episode) for episode in episodes]


def _by_rule(rule: Rule, episode: Episode) -> float:
    prediction = prediction_of(episode)
    return rule(prediction, episode.sample) if prediction.strip() else 0.0


def _by_own_rule(episode: Episode) -> float:
    sample = episode.sample
    if sample.benchmark_rule is not None:
        reply = episode.final.text if episode.final else ""
        return sample.benchmark_rule(prediction_of(episode), reply)
    if sample.grader not in RULES:
        raise InputError(
            f"Question {sample.id!r} names the grader {sample.grader!r:.100}. "
            f"{suggest(sample.grader, RULES)}"
        )
    return _by_rule(RULES[sample.grader], episode)


def _call_users(name: str, function: Any, prediction: str, sample: Sample) -> float:
    case = f"the answer {prediction!r:.80} to question {sample.id!r}"
    try:
        grade = function(prediction, sample)
    except Exception as error:
        raise InputError(
            f"The grader {name!r} raised {error!r:.200} on {case}. A model may write anything, "
            "so return 0 for what the grader cannot read."
        ) from error
    if not isinstance(grade, Real | np.bool_) or not 0 <= float(grade) <= 1:
        raise InputError(
            f"The grader {name!r} returned {grade!r:.60} for {case}. Return a number from 0 to 1."
        )
    return float(grade)
