"""Running logged turns through the rules again. No model is needed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from reframe_agents.records.schema import Log, Record, StoredTurn, read_log, read_record
from reframe_env import Call, Episode, InputError, Move, Reply, Settings
from reframe_env.datasets.files import FileDataset
from reframe_env.dialects.base import Dialect
from reframe_env.dialects.registry import load_dialect
from reframe_env.errors import error_context
from reframe_env.graders.registry import load_grader
from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules import gate
from reframe_env.rules.attempt import Attempt
from reframe_env.rules.episode import begin
from reframe_env.rules.rewards import prediction_of, reward_of
from reframe_env.tools.running import ToolRunner
from reframe_env.turns import Played, Runner, play_turn

RAN_OUT = "the turns ran out after a call, so it is scored as cut off"


def replay(
    path: Path, changes: Mapping[str, Any], media_root: Path | None = None
) -> Iterator[dict[str, Any]]:
    """Yield the reward and the calls of each row that has `turns`, or of each stored trajectory.

    Turns left over when the episode ends are not used. If they run out first, it is scored as cut
    off, and its result says so. A stored trajectory keeps its grade, unless `changes` name a
    grader or alter its answer.
    """
    base = Settings().replace(**changes)
    dialect_for = cache(load_dialect)
    grader_for = cache(load_grader)
    dialect_for(base)  # a bad name is no row's fault
    runner = ToolRunner(PillowRenderer(base))
    dataset = FileDataset(path, base, media_root)
    if not len(dataset):
        raise InputError(f"{path} has no rows. Give rows with `turns`, or a run's trajectories.")
    for index, (place, row) in enumerate(dataset.rows):
        with error_context(place):
            log = read_record(row) if isinstance(row.get("sample"), dict) else read_log(row)
            settings = log.played_under(changes) if isinstance(log, Record) else base
        sample = log.sample if isinstance(log, Record) else dataset[index]
        with error_context(place):
            played = play_log(begin(log.spec(sample), settings), log, dialect_for(settings), runner)
            ended = played[-1].after
            grade = None if "grader" in changes else _stored_grade(log, ended)
            if grade is None:
                [grade] = grader_for(settings)([ended])
        yield _summary(played, grade)


def play_log(episode: Episode, log: Log, dialect: Dialect, run: Runner) -> list[Played]:
    """Return the logged turns as they play. `run` gets the calls that have no stored result."""
    if log.gate and not dialect.repairs:
        raise InputError(
            f"Row {episode.sample.id!r} asks for the gate, but the {episode.settings.dialect} "
            "dialect cannot put a call into a turn. Set the row's gate to false."
        )
    played = []
    for turn in _turns(log, dialect):
        move = dialect.read(Reply(turn.text, turn.finish), episode)
        if turn.result and not turn.injected:
            # Reading a call may take its tool's schema, which a record does not have.
            move = replace(move, call=turn.result.call)
        runner = partial(_result, turn, run)
        played.append(play_turn(episode, move, dialect, runner, partial(_replacement, log, turn)))
        episode = played[-1].after
        if episode.done:
            break
    return played


def _turns(log: Log, dialect: Dialect) -> list[StoredTurn]:
    """Return a log's turns. Another harness may have logged several as its last message."""
    *earlier, last = log.turns
    if isinstance(log, Record):
        return log.turns
    *calls, final = dialect.split_logged(last.text)
    within = [StoredTurn(text=text) for text in calls]
    return [*earlier, *within, last.model_copy(update={"text": final})]


def _result(turn: StoredTurn, run: Runner, episode: Episode, call: Call) -> Attempt:
    return turn.result or run(episode, call)


def _replacement(log: Log, turn: StoredTurn, episode: Episode, move: Move) -> Call | None:
    if turn.injected or not log.gate:
        return turn.injected
    return gate.review(episode, move).replacement


def _stored_grade(log: Log, episode: Episode) -> float | None:
    """Return a record's grade, if it has one and it is for the answer that `episode` gives."""
    if isinstance(log, Record) and log.reward and log.prediction == prediction_of(episode):
        return log.reward.answer
    return None


def _summary(played: Sequence[Played], grade: float) -> dict[str, Any]:
    episode = played[-1].after
    calls = [
        _call_summary(attempt, turn)
        for attempt, turn in zip(episode.attempts, played, strict=False)
    ]
    summary = {"id": episode.sample.id, "reward": reward_of(episode, grade).terms(), "calls": calls}
    return summary if episode.done else summary | {"unfinished": RAN_OUT}


def _call_summary(attempt: Attempt, turn: Played) -> dict[str, Any]:
    views = []
    for picture in attempt.pictures:
        view = picture.view
        shown = {"id": picture.id, "pixel_box": list(view.pixel_box), "size": list(view.size)}
        if view.degrees:
            shown["degrees"] = view.degrees
        if not attempt.pure and view.source.time_s is not None:
            shown["time_s"] = view.source.time_s
        views.append(shown)
    summary = {"error": attempt.error, "repaired": turn.repair is not None, "views": views}
    if not attempt.pure:
        summary["output"] = attempt.text
    return summary
