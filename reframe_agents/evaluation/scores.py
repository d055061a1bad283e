"""Scoring a policy on a dataset, in memory. `run.py` does the same with a folder, benchmarks and workers."""

from collections.abc import Callable, Sequence
from typing import Any

from reframe_agents.evaluation.judge import Judge
from reframe_agents.evaluation.measures import Sheet, summarise
from reframe_agents.evaluation.parts import DATASET, Part
from reframe_agents.evaluation.predictions import Asker, Prediction
from reframe_agents.policy import Policy
from reframe_agents.rollout import Rollouts
from reframe_agents.trajectory import Trajectory
from reframe_env import InputError, Sample, Settings, load_dataset
from reframe_env.datasets import Data

VERSION = 1


def evaluate(
    policy: Policy,
    data: Data,
    *,
    settings: Settings | None = None,
    tool_gain: bool = False,
    dependence: bool = False,
    limit: int | None = None,
    seed: int = 0,
    batch_size: int = 64,
    on_batch: Callable[[Sequence[Trajectory]], None] | None = None,
    judge: Policy | None = None,
    intervals: bool = False,
) -> dict[str, Any]:
    """Play each question once with its modality's tool, and return the scores, in percent.

    A score with nothing to average is None. `docs/evaluation.md` lists them.

    Args:
        settings: By default the policy's own, if it has any, or else the paper's evaluation budgets.
        tool_gain: Also play each question without tools.
        dependence: Also run the five-condition study on the questions whose evidence one call can fetch.
        limit: Use only the first so many questions.
        on_batch: Called with the trajectories of each batch, as played with tools.
        judge: Also report the scores with this policy's verdicts on the answers that do not match.
        intervals: Add a 95% bootstrap interval for each score.
    """
    if batch_size < 1 or (limit is not None and limit < 1):
        raise InputError(f"limit is {limit} and batch_size is {batch_size}. Give numbers above 0.")
    settings = settings or getattr(policy, "settings", None) or Settings.for_evaluation()
    rollouts = Rollouts(policy, settings, batch_size=batch_size)
    samples = load_dataset(data, settings)
    asker = Asker(rollouts, tool_gain=tool_gain, dependence=dependence, seed=seed)
    predictions = ask_rows(asker, samples, range(len(samples))[:limit], on_batch)
    wanted = {"tool_gain": tool_gain, "dependence": dependence, "intervals": intervals}
    return scores_of(predictions, settings, judge, **wanted)


def ask_rows(
    asker: Asker,
    samples: Sequence[Sample],
    indices: Sequence[int],
    on_batch: Callable[[Sequence[Trajectory]], None] | None = None,
) -> list[Prediction]:
    """Return the predictions for some of a dataset's rows. Those of several processes can be joined in any order."""
    predictions = []
    for start in range(0, len(indices), size := asker.rollouts.batch_size):
        batch = indices[start : start + size]
        answered, played = asker.ask(
            [samples[i] for i in batch], [Prediction(DATASET, i) for i in batch]
        )
        predictions += answered
        if on_batch:
            on_batch(played)
    return predictions


def scores_of(
    predictions: Sequence[Prediction],
    settings: Settings,
    judge: Policy | None = None,
    *,
    tool_gain: bool = False,
    dependence: bool = False,
    intervals: bool = False,
) -> dict[str, Any]:
    """Return what `evaluate` does, from a dataset's predictions."""
    marker = None if judge is None else Judge("", lambda: judge)
    sheet = Sheet(
        Part((), len(predictions)), predictions, tool_gain, dependence, settings.dialect, marker
    )
    scores: dict[str, Any] = {"version": VERSION, "n": len(predictions)}
    if settings.dialect != "qwen":
        scores["dialect"] = settings.dialect
    if marker:
        marker.mark(marker.unmarked(sheet.cases()))
        scores["judge_failed"] = sheet.judge_failures()
        if scores["judge_failed"]:
            scores["judge_failure"] = marker.last_failure
    return scores | summarise([sheet], intervals=intervals)
