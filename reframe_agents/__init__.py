"""Who acts: policies, their rollouts and their scores. Torch is loaded only with a model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reframe_agents.agent import Agent
from reframe_agents.baselines import OraclePolicy, RandomPolicy
from reframe_agents.engines.registry import load_policy
from reframe_agents.evaluation import evaluate
from reframe_agents.evaluation.dependence import forced_contexts
from reframe_agents.judge import judge_grader
from reframe_agents.policy import Context, Policy
from reframe_agents.rollout import Rollouts
from reframe_agents.runtime.cluster import ray_session
from reframe_agents.runtime.threads import limit_spinning
from reframe_agents.trajectory import Mark, Trajectory, Turn
from reframe_env import Reply
from reframe_env.graders.registry import register_grader

if TYPE_CHECKING:
    from reframe_agents.engines.sampling import Sampling
    from reframe_agents.engines.transformers_engine import TransformersPolicy
    from reframe_agents.models.adapter import Adapter
    from reframe_agents.models.loading import load_model
    from reframe_agents.scoring.scorer import Scorer

# These need torch, so each is imported from its module when it is first asked for.
_WITH_TORCH = {
    "Adapter": "models.adapter",
    "Sampling": "engines.sampling",
    "Scorer": "scoring.scorer",
    "TransformersPolicy": "engines.transformers_engine",
    "load_model": "models.loading",
}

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
    "Sampling",
    "Scorer",
    "Trajectory",
    "TransformersPolicy",
    "Turn",
    "evaluate",
    "forced_contexts",
    "load_model",
    "load_policy",
    "ray_session",
]

register_grader("judge", judge_grader)
limit_spinning()


def __getattr__(name: str) -> Any:
    if name not in _WITH_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_WITH_TORCH[name]}"), name)
