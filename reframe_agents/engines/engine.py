"""What a trainer needs of the policy that runs its model."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Protocol

from reframe_agents.policy import Policy
from reframe_env import InputError

if TYPE_CHECKING:
    from reframe_agents.engines.sampling import Sampling
    from reframe_agents.models.model import Model

EngineName = Literal["transformers", "vllm"]


class Engine(Policy, Protocol):
    def playing(self, version: int, sampling: "Sampling") -> AbstractContextManager[None]:
        """Play with the model's weights as they are now, which replies will call `version`, and then free memory.

        `sampling` is the one that the engine was started with, or greedy.
        """

    def close(self) -> None:
        """Give back all that the engine holds."""


def check_engine(name: str, sampling: "Sampling", options: Mapping[str, Any]) -> None:
    """Refuse what `start_engine` would, without waiting for a model to load."""
    if name == "vllm":
        from reframe_agents.engines.vllm_start import check_request

        check_request(sampling, options)
    elif name != "transformers":
        raise InputError(f"There is no engine {name!r}. Choose transformers or vllm.")
    elif options:
        raise InputError(
            f"The transformers engine takes no options, but {', '.join(options)} was given. "
            "Remove it, or choose the vllm engine."
        )


def start_engine(
    name: str, model: "Model", sampling: "Sampling", options: Mapping[str, Any], *, train: bool
) -> Engine:
    """Return an engine for `model`. Unless it is to `train`, the model may be left without its weights."""
    if name == "vllm":
        from reframe_agents.engines.vllm import VllmPolicy

        return VllmPolicy(model, sampling, options, train=train)
    from reframe_agents.engines.transformers_engine import TransformersPolicy

    return TransformersPolicy(model, sampling)
