"""What a stored evaluation is of, and which later runs may add to it."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from reframe_agents.engines.spec import PolicySpec
from reframe_agents.evaluation.plan import Plan
from reframe_agents.evaluation.predictions import Extras
from reframe_agents.evaluation.question_sets import BenchmarkSet
from reframe_agents.judge import judge_spec
from reframe_agents.runtime.released_hashes import digest
from reframe_env import InputError
from reframe_env.dialects.registry import load_dialect
from reframe_env.files.fingerprint import fingerprint
from reframe_env.rules.settings import Scope, keys_of

VERSION = 2  # `released.py` has the rules of 1
START_AGAIN = "Give another --out, or remove that folder to start again."


class OtherInputsError(InputError):
    """A folder holds an evaluation that this run must not add to."""


class Questions(BaseModel):
    """One set of questions.

    Attributes:
        digest: Of a benchmark's annotations. A dataset's rows are each checked by themselves.
        count: How many of its first questions the evaluation takes.
    """

    digest: str
    count: int


class JudgeNote(BaseModel):
    model: str
    served_model: str | None
    identity: str

    @property
    def name(self) -> str:
        return self.served_model or self.model


class Manifest(BaseModel):
    """What evaluation.json holds.

    Attributes:
        labels: The model and the data as the user named them, for the results.
        conditions: What a later run must share with this one, by the names that a user knows.
        judge: The latest one, whose kept verdicts are used when no other is given.
    """

    version: int = VERSION
    labels: dict[str, str]
    conditions: dict[str, Any]
    parts: dict[str, Questions]
    root: str = ""
    tool_gain: bool = False
    dependence: bool = False
    judge: JudgeNote | None = None

    @property
    def extras(self) -> Extras:
        return Extras(self.tool_gain, self.dependence)

    @property
    def other_grader(self) -> str | None:
        """The grader that took the place of each question's own rule, if one did."""
        grader: str = self.conditions.get("env.grader", "auto")
        # In 0.1.0 the paper's grader was the only one, and gave way to a benchmark's rule.
        is_own = grader == "auto" or (self.version < VERSION and grader == "paper")
        return None if is_own else grader

    def graded_by(self, grader: str) -> "Manifest":
        conditions = self.conditions | {"env.grader": grader}
        return self.model_copy(update={"version": VERSION, "conditions": conditions})

    def other_questions(self, folder: Path) -> OtherInputsError:
        before = self.labels.get("data") or ",".join(self.parts)
        return OtherInputsError(
            f"{folder} holds an evaluation on {before}, and these are other questions, or they "
            f"have changed since. {START_AGAIN}"
        )

    def require_continued_by(self, new: "Manifest", limit: int | None, folder: Path) -> None:
        """A later run may ask for more, but for nothing less, and under the same conditions."""
        for name, questions in self.parts.items():
            if name not in new.parts or new.parts[name].digest != questions.digest:
                raise self.other_questions(folder)
            if limit and limit <= new.parts[name].count < questions.count:
                raise OtherInputsError(
                    f"{folder} holds an evaluation on {questions.count} questions. "
                    "Raise --limit, or change --out."
                )
        for key, value in self.conditions.items():
            now = new.conditions.get(key)
            if now != value:
                raise OtherInputsError(
                    f"{folder} holds an evaluation in which {key} is {value}, not {now}. "
                    f"{START_AGAIN}"
                )
        for flag in ("tool_gain", "dependence"):
            if getattr(self, flag) and not getattr(new, flag):
                option = "--" + flag.replace("_", "-")
                raise OtherInputsError(
                    f"{folder} holds an evaluation with {option}. Add that, or give another --out."
                )


def manifest_of(plan: Plan, policy: PolicySpec) -> Manifest:
    labels = {"model": policy.model, "served_model": policy.served_model, "data": plan.data}
    parts = {}
    for questions in plan.sets:
        annotations = benchmark_digest(questions) if isinstance(questions, BenchmarkSet) else ""
        parts[questions.name] = Questions(digest=annotations, count=questions.count)
    return Manifest(
        labels={key: str(label) for key, label in labels.items() if label},
        conditions=_conditions(plan, policy),
        parts=parts,
        root=plan.portable().root,
        tool_gain=plan.extras.tool_gain,
        dependence=plan.extras.dependence,
    )


def benchmark_digest(questions: BenchmarkSet) -> str:
    return digest((item.id, item.text, item.answer) for item in questions.whole.questions)


def _conditions(plan: Plan, policy: PolicySpec) -> dict[str, Any]:
    settings = plan.settings
    conditions = policy.identity() | {"--seed": plan.seed}
    free = {*keys_of(Scope.LIMIT, Scope.MACHINE), "judge_key_variable"}
    for key, value in settings.model_dump(mode="json", exclude=free).items():
        conditions[f"env.{key}"] = value
    conditions["env.prompts"] = f"the wording {fingerprint(load_dialect(settings).prompts)}"
    if settings.grader == "judge":
        conditions["env.judge_model"] = judge_spec(settings).identity()["the model"]
    conditions |= policy.code_identity(settings)
    return json.loads(json.dumps(conditions, default=str))  # as they will be when read back
