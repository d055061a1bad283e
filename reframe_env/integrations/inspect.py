"""Our questions, tools and grader as a task for Inspect.

inspect eval reframe_env/reframe -T data=questions.jsonl --model openai/MODEL
"""

from typing import Any

from inspect_ai import Task, task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import (
    ChatMessageSystem,
    ChatMessageTool,
    ChatMessageUser,
    ContentImage,
    ContentText,
    get_model,
)
from inspect_ai.scorer import Score, Scorer, Target, accuracy, scorer, stderr
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import ToolInfo

from reframe_env.errors import InputError
from reframe_env.graders.registry import with_grades
from reframe_env.integrations.session import Content, Session, as_base64, make_task
from reframe_env.rules.rewards import reward_of

_CUT_OFF = ("max_tokens", "model_length")


def _reframe(data: Any = "drawn:image,split=test,rows=100", **options: Any) -> Task:
    """Answer questions about images and videos, with tools to look closer.

    Args:
        data: Anything that `load_dataset` reads.
        options: As for `gym.make`, such as `tools`, `grader` or `media_root`.
    """
    if isinstance(data, list) and all(isinstance(part, str) for part in data):
        data = ",".join(data)  # Inspect's command line cuts a value at its commas
    ours = make_task(data, options)
    sessions: dict[str, Session] = {}  # from the solver to the scorer, by the sample's run

    def start(state: TaskState) -> Session:
        return Session(ours, ours.samples[int(state.sample_id) - 1])

    @solver
    def look_closer() -> Solver:
        async def solve(state: TaskState, generate: Generate) -> TaskState:
            sessions[state.uuid] = start(state)
            await _play(sessions[state.uuid], state)
            return state

        return solve

    @scorer(metrics=[accuracy(), stderr()])
    def grade() -> Scorer:
        async def score(state: TaskState, target: Target) -> Score:
            # Another solver leaves no session, and one of Inspect's limits an unfinished one.
            session = sessions.pop(state.uuid, None) or start(state)
            session.finish(state.output.completion)
            [episode] = with_grades([session.episode], ours.grader)
            outcome = reward_of(episode, episode.grade)
            about = {"reward": outcome.terms(), "calls": len(episode.attempts)}
            return Score(value=outcome.answer, answer=outcome.prediction, metadata=about)

        return score

    samples = []
    for number, sample in enumerate(ours.samples, 1):
        if not sample.answers:
            raise InputError(f"Question {sample.id!r} has no answer to score against. Fill it in.")
        # Inspect's ids must differ, and a file's need not.
        answers = list(sample.answers)
        samples.append(Sample(sample.question, None, answers, number, {"id": sample.id}))
    return Task(dataset=MemoryDataset(samples), solver=look_closer(), scorer=grade())


reframe = task(name="reframe")(_reframe)
# Inspect puts the package's name before a task's only in site-packages. This is for a checkout.
task(name="reframe_env/reframe")(_reframe)


async def _play(session: Session, state: TaskState) -> None:
    """Inspect's own loop would judge a call's arguments itself, so this one runs the tools."""
    tools = [ToolInfo(**schema) for schema in session.schemas()]
    state.messages = [ChatMessageUser(content=_parts(session.question()))]
    if session.instructions():
        state.messages.insert(0, ChatMessageSystem(content=session.instructions()))
    while not session.episode.done:
        state.output = await get_model().generate(state.messages, tools=tools)
        state.messages.append(state.output.message)
        calls = state.output.message.tool_calls or []
        if not calls or len(calls) > session.episode.calls_left:
            is_cut_off = state.output.stop_reason in _CUT_OFF
            text = state.output.completion
            session.finish(text, "length" if is_cut_off else "stop", calls=bool(calls))
            return
        for call in calls:
            result = _parts(session.call(call.function, call.arguments))
            message = ChatMessageTool(content=result, tool_call_id=call.id, function=call.function)
            state.messages.append(message)


def _parts(content: Content) -> list[Any]:
    return [
        ContentText(text=part)
        if isinstance(part, str)
        else ContentImage(image=f"data:image/png;base64,{as_base64(part, 'PNG')}")
        for part in content
    ]
