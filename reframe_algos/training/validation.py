"""Scoring the model's own greedy play while it trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reframe_agents import Rollouts, Trajectory
from reframe_agents.evaluation import predict, score
from reframe_algos.team import Team
from reframe_algos.training.rows import ScoredRows
from reframe_env import InputError, Sample
from reframe_env.errors import StorageError

_EPISODES_KEPT = 64


@dataclass(frozen=True)
class Validation:
    """The model's scores, in percent, and on the leader the first episodes behind them."""

    metrics: dict[str, float]
    trajectories: list[Trajectory]


def validate(
    rollouts: Rollouts, rows: ScoredRows, team: Team, prepare: Callable[[Sample], object]
) -> Validation:
    """Play each row once. Scores on training rows go under `train_eval/`, others under `eval/`.

    Args:
        prepare: Raises `InputError` for a row that cannot be played, which is then left out.
    """
    own = rows.indices[team.rank :: team.size]
    if rows.from_data:
        own = [index for index in own if _is_usable(rows, index, prepare)]
    played: list[Trajectory] = []

    def keep(batch: Sequence[Trajectory]) -> None:
        played.extend(batch[: _EPISODES_KEPT - len(played)])

    asked = team.together(lambda: predict(rollouts, rows.samples, own, keep))
    predictions = [row for part in team.all_gather(asked) for row in part]
    trajectories = [trajectory for part in team.gather(played) for trajectory in part]
    if not predictions:
        return Validation({}, [])

    scores = score(predictions)
    scores.pop("seconds", None)  # times go under `seconds/`, so that all else can be reproduced
    prefix = "eval" if rows.held_out else "train_eval"
    metrics = {f"{prefix}/{k}": value for k, value in scores.items() if isinstance(value, float)}
    return Validation(metrics | {f"{prefix}/n": len(predictions)}, trajectories)


def _is_usable(rows: ScoredRows, index: int, prepare: Callable[[Sample], object]) -> bool:
    try:
        prepare(rows.samples[index])
    except StorageError:
        raise
    except InputError:
        return False
    return True
