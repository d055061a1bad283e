"""From predictions to scores. No model and no picture is needed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reframe_agents.evaluation.dependence import CONDITIONS, dependence_formula
from reframe_agents.evaluation.intervals import Measure, mean_interval, mean_value
from reframe_agents.evaluation.judge import Case, Judge
from reframe_agents.evaluation.parts import Part
from reframe_agents.evaluation.predictions import Prediction

Measures = dict[str, Measure | None]  # None where a score does not apply to the part
MODALITIES = {"image": "", "video": "video_"}  # with the prefix of the study's keys
_UNFORCED = {"direct": "no_tools", "natural": "tools"}
_CONTRASTS = (
    *product(["natural"], ["direct", "random", "blank"]),
    *product(["gt"], ["natural", "random", "blank"]),
)


@dataclass(frozen=True)
class Sheet:
    """The answered questions of one part, and which scores are wanted of them."""

    part: Part
    predictions: Sequence[Prediction]
    tool_gain: bool = False
    dependence: bool = False
    dialect: str = "qwen"
    judge: Judge | None = None

    def cases(self) -> Iterator[Case]:
        """Yield each answer on which the judge has a say."""
        for prediction in self.predictions:
            for condition in ("tools", "no_tools")[: 1 + self.tool_gain]:
                if case := self._case(prediction, condition):
                    yield case

    def judge_failures(self) -> int:
        return sum(self.judge.accepts(case) is None for case in self.cases()) if self.judge else 0

    def studied(self, modality: str) -> list[Prediction]:
        return [p for p in self.predictions if p.modality == modality and "gt" in p.said]

    def marks(self, condition: str, *, judged: bool = False) -> dict[int, float]:
        """Return each question's score from 0 to 1. One that the judge failed on keeps its strict score."""
        marks = {}
        for prediction in self.predictions:
            case = self._case(prediction, condition) if judged else None
            verdict = self.judge.accepts(case) if self.judge and case else None
            marks[prediction.index] = (
                self.part.score(prediction, condition) if verdict is None else float(verdict)
            )
        return marks

    @cached_property
    def measures(self) -> Measures:
        """The scores, with the verdicts given so far. A key with a dot is nested in the results."""
        predictions = self.predictions
        mean = self.part.mean
        measures = self._accuracies(judged=False)
        measures["call_rate"] = mean({p.index: bool(p.calls) for p in predictions})
        ious = {p.index: p.iou for p in predictions if p.iou is not None}
        measures["iou"] = mean(ious) if ious else None
        measures["invalid_rate"] = mean({p.index: p.invalid for p in predictions})
        measures["visual_tokens"] = mean({p.index: p.visual_tokens for p in predictions}, scale=1)
        if self.dialect != "qwen":  # whose calls need no reading beyond their layout
            calls = {
                (p.index, n): (n < p.unreadable_calls,) for p in predictions for n in range(p.calls)
            }
            measures["unreadable_rate"] = (
                Measure(calls, lambda means: 100 * means[..., 0]) if calls else None
            )
        if self.judge:
            measures |= {
                f"judged_{key}": measure for key, measure in self._accuracies(judged=True).items()
            }
        for modality, prefix in MODALITIES.items() if self.dependence else ():
            measures |= {prefix + key: measure for key, measure in self._study(modality).items()}
        return measures

    def _case(self, prediction: Prediction, condition: str) -> Case | None:
        role = self.part.judge_role(prediction)
        if role is None or (role == "verdict" and self.part.score(prediction, condition) == 1):
            return None
        return Case.of(prediction, condition, role)

    def _accuracies(self, *, judged: bool) -> Measures:
        marks = self.marks("tools", judged=judged)
        accuracy = self.part.metric(marks)
        measures: Measures = {"accuracy": accuracy}
        for modality in MODALITIES:
            own = {p.index: marks[p.index] for p in self.predictions if p.modality == modality}
            is_all = self.part.modality == modality or 0 < len(own) == len(marks)
            measures[f"{modality}_accuracy"] = (
                accuracy if is_all else self.part.metric(own) if own else None
            )
        if self.tool_gain:
            direct = self.part.metric(self.marks("no_tools", judged=judged))
            measures |= {"direct_accuracy": direct, "tool_gain": accuracy.minus(direct)}
        return measures

    def _study(self, modality: str) -> Measures:
        usable = self.studied(modality)
        marks = {
            name: {
                p.index: self.part.score(p, name if name in p.said else _UNFORCED[name])
                for p in usable
            }
            for name in (*_UNFORCED, *CONDITIONS)
        }
        rows = {index: tuple(marks[name][index] for name in CONDITIONS) for index in marks["gt"]}
        measures = {"dependence": self.part.pool(rows, _dependence)}
        measures |= {f"conditions.{name}": self.part.mean(values) for name, values in marks.items()}
        for first, second in _CONTRASTS:
            difference = measures[f"conditions.{first}"].minus(measures[f"conditions.{second}"])
            measures[f"contrasts.{first}-{second}"] = difference
        return {key: measure if usable else None for key, measure in measures.items()}


def summarise(sheets: Sequence[Sheet], *, intervals: bool) -> dict[str, Any]:
    """Return each score's equal-weight mean over the parts that it applies to."""
    scores: dict[str, Any] = {}
    ranges = {}
    for key, measures in gather([sheet.measures for sheet in sheets]).items():
        group, _, name = key.rpartition(".")
        (scores.setdefault(group, {}) if group else scores)[name] = mean_value(measures)
        if intervals and (ends := mean_interval(measures)):
            ranges[key] = ends
    for modality, prefix in MODALITIES.items() if sheets[0].dependence else ():
        count = sum(len(sheet.studied(modality)) for sheet in sheets)
        scores[f"{prefix}conditions"] = {"n": count} | scores[f"{prefix}conditions"]
    return scores | {"intervals": ranges} if intervals else scores


def gather(parts: Sequence[Mapping[str, Measure | None]]) -> dict[str, list[Measure]]:
    return {key: [measure for part in parts if (measure := part[key])] for key in parts[0]}


def _dependence(means: NDArray[np.float64]) -> Any:
    return dependence_formula(*(100 * means.T))
