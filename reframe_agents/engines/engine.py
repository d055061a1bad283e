"""The engines that run a model in this process, and what a trainer needs of one.

An engine's code is imported when it is used, since that loads torch.
"""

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
        """Play with the model's weights as they are now, and then free memory.

        Args:
            version: What replies will call these weights.
            sampling: The one that the engine was started with, or greedy.
        """

    def close(self) -> None:
        """Give back all that the engine holds."""


class EngineKind(Protocol):
    """What is known of an engine before it starts.

    Attributes:
        copies_weights: Whether it plays from a copy of the weights. If so it can have GPUs of its
            own, and the trainer's need not stay gathered while it plays.
        slots: How many episodes an evaluation plays at a time, by default.
    """

    copies_weights: bool
    slots: int

    def check_request(self, sampling: "Sampling", options: Mapping[str, Any]) -> None:
        """Refuse what `start` would, without waiting for a model to load."""

    def check_model(self, model: "Model") -> None:
        """Refuse a model that it cannot run, which need not have its weights."""

    def start(
        self, model: "Model", sampling: "Sampling", options: Mapping[str, Any], *, train: bool
    ) -> Engine:
        """Return an engine. Unless it is to `train`, the model may be left without its weights."""


class _Transformers:
    copies_weights = False
    slots = 16

    def check_request(self, sampling: "Sampling", options: Mapping[str, Any]) -> None:
        if options:
            raise InputError(
                f"The transformers engine takes no options, but {', '.join(options)} was given. "
                "Remove it, or choose the vllm engine."
            )

    def check_model(self, model: "Model") -> None:
        """It runs every model that loads."""

    def start(
        self, model: "Model", sampling: "Sampling", options: Mapping[str, Any], *, train: bool
    ) -> Engine:
        from reframe_agents.engines.transformers_engine import TransformersPolicy

        return TransformersPolicy(model, sampling)


class _Vllm:
    copies_weights = True
    slots = 128  # it holds back any that its cache has no room for

    def check_request(self, sampling: "Sampling", options: Mapping[str, Any]) -> None:
        from reframe_agents.engines.vllm_start import check_request

        check_request(sampling, options)

    def check_model(self, model: "Model") -> None:
        from reframe_agents.engines.vllm_prompts import check_family

        check_family(model)

    def start(
        self, model: "Model", sampling: "Sampling", options: Mapping[str, Any], *, train: bool
    ) -> Engine:
        from reframe_agents.engines.vllm import VllmPolicy

        return VllmPolicy(model, sampling, options, train=train)


ENGINES: Mapping[str, EngineKind] = {"transformers": _Transformers(), "vllm": _Vllm()}


def check_engine(name: str, sampling: "Sampling", options: Mapping[str, Any]) -> None:
    """Refuse an unknown engine, or what it would refuse, without waiting for a model to load."""
    if name not in ENGINES:
        raise InputError(f"There is no engine {name!r}. Choose {' or '.join(ENGINES)}.")
    ENGINES[name].check_request(sampling, options)
