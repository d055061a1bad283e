"""Who acts in Reframe: policies, their rollouts and their scores. Torch is loaded only with a model."""

from typing import TYPE_CHECKING, Any

from reframe_agents.agent import Agent
from reframe_agents.baselines import OraclePolicy, RandomPolicy
from reframe_agents.engines.registry import load_policy
from reframe_agents.evaluation.scores import evaluate
from reframe_agents.policy import Context, Policy
from reframe_agents.rollout import Rollouts
from reframe_agents.trajectory import Mark, Trajectory, Turn
from reframe_env import Reply

if TYPE_CHECKING:
    from reframe_agents.models.adapter import Adapter

__all__ = [
    "Adapter",
    "Agent",
    "Context",
    "Mark",
    "OraclePolicy",
    "Policy",
    "RandomPolicy",
    "Reply",
    "Rollouts",
    "Trajectory",
    "Turn",
    "evaluate",
    "load_policy",
]


def __getattr__(name: str) -> Any:
    if name != "Adapter":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from reframe_agents.models.adapter import Adapter  # which needs torch

    return Adapter
