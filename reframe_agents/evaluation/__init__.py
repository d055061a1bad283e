"""Scoring a policy, in four parts.

A plan (`plan.py`) says what is asked. Predictions (`predictions.py`) are the graded replies, which
`asking.py` gets. A journal (`journal.py`) keeps them. A pure function (`scores.py`) turns them into
scores. `run.py` joins the four, for `evaluate` and for `reframe eval`.
"""

from reframe_agents.evaluation.asking import predict
from reframe_agents.evaluation.predictions import Prediction, require_answer
from reframe_agents.evaluation.run import evaluate
from reframe_agents.evaluation.scores import score

__all__ = ["Prediction", "evaluate", "predict", "require_answer", "score"]
