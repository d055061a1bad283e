"""A policy by name."""

from collections.abc import Mapping
from typing import Any

from reframe_agents.baselines import OraclePolicy, RandomPolicy
from reframe_agents.engines.endpoint_client import Endpoint, is_endpoint
from reframe_agents.engines.endpoint_policy import EndpointPolicy
from reframe_agents.engines.engine import ENGINES, EngineName, check_engine
from reframe_agents.models.notes import read_notes
from reframe_agents.policy import Policy
from reframe_agents.runtime.progress import stderr
from reframe_env import InputError, Settings

DEFAULT_MODEL = "Qwen/Qwen3.5-9B"
BASELINES: dict[str, type[Policy]] = {"oracle": OraclePolicy, "random": RandomPolicy}


def evaluation_settings(model: str, **changes: Any) -> Settings:
    """Return the paper's evaluation budgets, overridden by the model's own, then by `changes`."""
    return Settings.for_evaluation(**read_notes(model) | changes)


def load_policy(
    model: str = DEFAULT_MODEL,
    *,
    settings: Settings | None = None,
    temperature: float = 0.0,
    device: str = "auto",
    adapter: str | None = None,
    engine: EngineName = "transformers",
    engine_options: Mapping[str, Any] | None = None,
    served_model: str | None = None,
) -> Policy:
    """Return "oracle", "random", or the model at a hub id, in a folder or behind an address.

    A model is greedy by default.

    Args:
        engine: What runs a model in this process.
        engine_options: Arguments of `vllm.LLM`, or an endpoint's options.
        served_model: The model's name at an endpoint that serves several.
    """
    if is_endpoint(str(model)):
        if engine != "transformers":
            raise InputError(
                f"The model is an endpoint, which the {engine} engine cannot run. "
                "Leave --engine out."
            )
        endpoint = Endpoint(model, served_model, engine_options)
        return EndpointPolicy(endpoint, settings or Settings.for_evaluation(), temperature)
    if served_model:
        raise InputError(
            f"--served-model is for an endpoint, and {model} is not one. Give its http(s) address."
        )
    if model in BASELINES:
        return BASELINES[model]()
    # The baselines need no torch, which takes seconds to import.
    from reframe_agents.engines.sampling import Sampling
    from reframe_agents.models.loading import load_model

    sampling = Sampling(temperature=temperature)
    options = engine_options or {}
    check_engine(engine, sampling, options)
    loaded = load_model(
        str(model),
        settings or evaluation_settings(str(model)),
        device=device,
        adapter=adapter,
        merge=not ENGINES[engine].copies_weights,  # the copy may be in bfloat16
    )
    stderr.print(f"Running {model} on {loaded.hardware}.")
    return ENGINES[engine].start(loaded, sampling, options, train=False)
