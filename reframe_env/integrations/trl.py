"""Our questions, tools and shaped reward, for TRL's `GRPOTrainer`.

TRL only appends to a conversation, and trains on what was sampled. So it cannot drop the original
pictures, as GD-GRPO does, or repair a call, as OG-MOPD does.
"""

import inspect
import json
import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from reframe_env.datasets import Data
from reframe_env.errors import InputError
from reframe_env.graders.registry import with_grades
from reframe_env.integrations.session import Content, Session, last_move, make_task
from reframe_env.plugins import require_extra
from reframe_env.rules.attempt import Call
from reframe_env.rules.episode import step
from reframe_env.rules.rewards import reward_of
from reframe_env.rules.sample import Sample
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import preview
from reframe_env.rules.view import Source
from reframe_env.task import Task

__all__ = ["grpo_arguments"]

Message = Mapping[str, Any]

_HINTS = {"integer": int, "number": float, "string": str, "boolean": bool, "object": dict}
_HEADING = re.compile(r"(Args|Returns|Raises):")
_NOT_TOOLS = ("reset", "get_reward")  # TRL gives these methods other meanings


def grpo_arguments(data: Data, **options: Any) -> dict[str, Any]:
    """Return `train_dataset`, `environment_factory` and `reward_funcs`, for a `GRPOTrainer`.

    Args:
        data: Anything that `load_dataset` reads. Each row is read when TRL asks for it.
        options: As for `gym.make`, such as `tools`, `grader` or `image_tokens`.
    """
    require_extra("trl", "Training in TRL", "trl", "datasets")
    import datasets

    task = make_task(data, options)
    _session(task, 0)  # a file that is wrong throughout should not wait for the model to load

    def reframe(
        completions: Sequence[Sequence[Message]],
        environments: Sequence[_Environment],
        trainer_state: Any,
        log_metric: Callable[[str, float], None],
        **_: Any,
    ) -> list[float]:
        progress = trainer_state.global_step / max(1, trainer_state.max_steps)
        played = zip(environments, completions, strict=True)
        episodes = [_finished(environment, turns, progress) for environment, turns in played]
        graded = with_grades(episodes, task.grader)
        outcomes = [reward_of(episode, episode.grade) for episode in graded]
        for term in ("answer", "call", "observation", "penalty"):
            mean = statistics.fmean(outcome.terms()[term] for outcome in outcomes)
            log_metric(f"reframe/{term}", mean)
        return [outcome.total for outcome in outcomes]

    indices = datasets.Dataset.from_dict({"index": range(len(task.samples))})
    sessions = [Session(task, sample) for sample in _one_of_each_kind()]
    return {
        "train_dataset": indices.with_transform(_Prompts(task, data, options)),
        "environment_factory": {_kind(session): _environment(session) for session in sessions},
        "reward_funcs": [reframe],
    }


class _Prompts:
    """Makes TRL's rows from their indices, when they are asked for."""

    def __init__(self, task: Task, data: Data, options: Mapping[str, Any]) -> None:
        self.task = task
        self.data = data
        self.options = options

    def __call__(self, batch: Mapping[str, list[int]]) -> dict[str, list[Any]]:
        rows = [_row(self.task, index) for index in batch["index"]]
        return {name: [row[name] for row in rows] for name in rows[0]}

    def __reduce__(self) -> tuple[Any, ...]:
        """`datasets` pickles a transform to hash it, which should not take in every row."""
        settings = self.task.settings  # which name a user's tools, and do not hold them
        options = {**self.options, "settings": settings, "tools": settings.tools}
        return _prompts_of, (self.data, options)


def _prompts_of(data: Data, options: Mapping[str, Any]) -> _Prompts:
    return _Prompts(make_task(data, options), data, options)


class _Environment:
    """TRL offers every public method but `reset` as a tool. A subclass has one set of them."""

    _task: Task

    def reset(self, sample: Sample, **_: Any) -> None:
        self._session = Session(self._task, sample)
        self._error: Exception | None = None

    def _call(self, name: str, arguments: Mapping[str, Any]) -> list[dict[str, Any]]:
        try:
            return _blocks(self._session.call(name, arguments))
        except Exception as error:
            # TRL would show a damaged video to the model as its own mistake, and train on.
            self._error = error
            raise


def _session(task: Task, index: int) -> Session:
    sample = task.samples[index]
    if not sample.answers:
        raise InputError(f"Question {sample.id!r} has no answer to train on. Fill it in.")
    return Session(task, sample)


def _row(task: Task, index: int) -> dict[str, Any]:
    session = _session(task, index)
    prompt = [{"role": "user", "content": _blocks(session.question())}]
    if session.instructions():
        prompt.insert(0, {"role": "system", "content": _blocks([session.instructions()])})
    # With its sample in it, a row of another file can serve as `eval_dataset`.
    return {"sample": session.episode.sample, "prompt": prompt, "environment": _kind(session)}


def _blocks(content: Content) -> list[dict[str, Any]]:
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image", "image": part}
        for part in content
    ]


def _finished(environment: _Environment, turns: Sequence[Message], progress: float) -> Episode:
    """Return the episode that TRL kept, which may not be the one that its tools saw.

    TRL answers a call to an unknown tool itself, and takes back a result that is too long.
    """
    if environment._error:
        raise environment._error
    played = environment._session.episode
    attempts = iter(played.attempts)
    episode = Episode(replace(played.spec, progress=progress), played.settings)
    for place, turn in enumerate(turns):
        if turn["role"] != "assistant":
            continue
        calls = [call["function"] for call in turn.get("tool_calls") or ()]
        was_answered = place + 1 < len(turns)
        if not calls or not was_answered or len(calls) > episode.calls_left:
            return step(episode, last_move(turn["content"], calls=bool(calls)))
        for call in calls:
            is_offered = call["name"] in episode.tools
            attempt = next(attempts) if is_offered else preview(episode, Call(call["name"], {}))
            episode = replace(episode, attempts=(*episode.attempts, attempt))
    return step(episode, last_move("", "length"))  # a result used up the last of the tokens


def _one_of_each_kind() -> Iterator[Sample]:
    """Yield an image, a video of separate frames and a video file, whose tools may differ."""
    still = Source("grey", "", (64, 64))
    yield Sample("", "", (), (still,))
    yield Sample("", "", (), (still, still), "video")
    yield Sample("", "", (), (replace(still, time_s=0.0), replace(still, time_s=1.0)), "video")


def _kind(session: Session) -> str:
    return "+".join(session.episode.tools) or "direct"


def _environment(session: Session) -> type[_Environment]:
    methods = {schema["name"]: _method(schema) for schema in session.schemas()}
    return type("Reframe", (_Environment,), {"_task": session.task, **methods})


def _method(schema: Mapping[str, Any]) -> Callable[..., Any]:
    """Return a method with the signature and docstring from which TRL makes this schema."""
    name = schema["name"]
    if name in _NOT_TOOLS or name.startswith("_"):
        raise InputError(f"TRL cannot offer a tool called {name!r}. Rename it: @tool(name=...).")

    # It takes any arguments, so that our rules, and not Python's, judge a bad call.
    def method(self: _Environment, /, **arguments: Any) -> list[dict[str, Any]]:
        return self._call(name, arguments)

    properties = schema["parameters"]["properties"]
    required = schema["parameters"].get("required", ())
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
    # TRL would end the description at a heading of the tool's own docstring.
    description = _HEADING.sub(r"\1 -", " ".join(schema["description"].split()))
    lines = [description or name, "", "Args:"]
    for key, about in properties.items():
        default = inspect.Parameter.empty if key in required else None
        kind = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(key, kind, default=default, annotation=_hint(about)))
        lines.append(f"    {key}: {_description(about) or key}")
    method.__name__ = name
    method.__doc__ = "\n".join(lines) if properties else lines[0]
    method.__annotations__ = {key: _hint(about) for key, about in properties.items()}
    vars(method)["__signature__"] = inspect.Signature(parameters)
    return method


def _hint(schema: Mapping[str, Any]) -> Any:
    for choice in schema.get("anyOf", ()):
        if choice.get("type") != "null":
            return _hint(choice)
    if schema.get("type") == "array":
        return list[_hint(schema["items"])] if schema.get("items") else list  # type: ignore[misc]
    return _HINTS.get(str(schema.get("type")), Any)


def _description(schema: Mapping[str, Any]) -> str:
    """Return a parameter's description, with whatever of its schema a type hint cannot say."""
    said = {"type", "description", "title"}
    if schema.get("type") == "array" and "properties" not in json.dumps(schema.get("items")):
        said.add("items")
    rest = {key: value for key, value in schema.items() if key not in said}
    return " ".join([*schema.get("description", "").split(), json.dumps(rest) if rest else ""])
