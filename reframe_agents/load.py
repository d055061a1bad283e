"""A policy by name."""

from typing import Any

from reframe_agents.baselines import OraclePolicy, RandomPolicy
from reframe_agents.models.notes import read_notes
from reframe_agents.policy import Policy
from reframe_env import Settings

DEFAULT_MODEL = "Qwen/Qwen3.5-9B"
BASELINES: dict[str, type[Policy]] = {"oracle": OraclePolicy, "random": RandomPolicy}


def evaluation_settings(model: str, **changes: Any) -> Settings:
    """Return the paper's evaluation budgets, under the settings saved with `model`, under `changes`."""
    return Settings.for_evaluation(**read_notes(model) | changes)


def load_policy(
    model: str = DEFAULT_MODEL,
    *,
    settings: Settings | None = None,
    temperature: float = 0.0,
    device: str = "auto",
    adapter: str | None = None,
) -> Policy:
    """Return "oracle", "random", or the model at a hub id or in a folder, which is greedy by default."""
    if model in BASELINES:
        return BASELINES[model]()
    # The baselines need no torch, which takes seconds to import.
    from reframe_agents.engines.local import TransformersPolicy
    from reframe_agents.engines.sampling import Sampling
    from reframe_agents.models.loading import load_model

    loaded = load_model(str(model), settings or evaluation_settings(str(model)), device=device, adapter=adapter)
    return TransformersPolicy(loaded, Sampling(temperature=temperature))
