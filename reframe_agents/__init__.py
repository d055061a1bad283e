"""Who acts in Reframe: policies, their rollouts and their scores. Torch is loaded only with a model."""

from reframe_agents.baselines import OraclePolicy, RandomPolicy
from reframe_agents.evaluation.scores import evaluate
from reframe_agents.load import load_policy
from reframe_agents.policy import Context, Policy
from reframe_agents.rollout import Rollouts
from reframe_agents.trajectory import Mark, Trajectory, Turn
from reframe_env import Reply

__all__ = [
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
