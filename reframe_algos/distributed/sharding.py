"""Models sharded by FSDP2.

Each decoder layer is a unit, and everything else that is sharded lies in one root unit. A pass
therefore makes the same collective calls whatever it holds: pictures or none, cached features or
new ones, one chunk of logits or many.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as sharded
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor

from reframe_agents import Reply, Turn
from reframe_agents.models.model import Model
from reframe_agents.models.stored import stays_float32
from reframe_agents.scoring.scorer import Scorer
from reframe_algos.team import Layout, Team
from reframe_env import InputError


class _Root(nn.Module):
    """The module for FSDP's hooks. Our scorer calls a network's parts, never the network."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, work: Callable[[], Tensor | None]) -> Tensor | None:
        return work()


class Sharded(Layout):
    def __init__(self, team: Team, device: str) -> None:
        self.team = team
        self.mesh = init_device_mesh(device, (team.size,))
        half = torch.bfloat16 if device == "cuda" else None
        self.precision = MixedPrecisionPolicy(half, torch.float32, cast_forward_inputs=False)
        self.roots: dict[nn.Module, Any] = {}

    def shard(self, model: Model) -> None:
        """A frozen tower stays whole: it is small and shared, and a cache hit skips it."""
        tower = [weight for module in model.adapter.tower for weight in module.parameters()]
        trains_tower = any(weight.requires_grad for weight in tower)
        # The policy would round these, and vLLM, which is sent only the adapter, would not.
        named = model.network.named_parameters() if model.peft else ()
        precise = {weight for name, weight in named if stays_float32(name)}
        for layer in getattr(model.adapter.decoder, "layers", ()):
            fully_shard(layer, mesh=self.mesh, mp_policy=self.precision, ignored_params=precise)
        root: Any = fully_shard(
            _Root(model.network),
            mesh=self.mesh,
            mp_policy=self.precision,
            ignored_params=precise if trains_tower else precise | set(tower),
        )
        for unit in _units(root):
            # The losses are shares of one total, so their gradients add up.
            unit.set_gradient_divide_factor(1.0)
            unit.set_force_sum_reduction_for_comms(True)
        if trains_tower:
            root.set_reduce_scatter_unused_params(True, recurse=False)  # a rank may have no picture
            # FSDP reduces a layer's gradient sooner if its input has one, so whether it has
            # must not depend on pictures.
            model.network.enable_input_require_grads()
        with torch.no_grad():
            root(lambda: None)  # FSDP takes whichever unit runs first for the root
        root.reset_iter_state()
        self.roots[model.network] = root

    @contextmanager
    def whole(self, model: Model) -> Iterator[None]:
        root = self.roots[model.network]
        layers = _units(root)[1:]
        for unit in (root, *layers):
            unit.unshard()
        for layer in layers:
            layer.set_reshard_after_forward(False)
        try:
            yield
        finally:
            for layer in layers:
                layer.set_reshard_after_forward(True)
            # This shards again, and forgets the passes, whose number differs between the ranks.
            root.reset_iter_state()

    def scorer(self, scorer: Scorer) -> Scorer:
        # Row by row, a pass holds one turn, so checkpointing it would save nothing.
        return _InStep(replace(scorer, checkpointing=scorer.checkpointing and scorer.tree), self)

    def full(self, tensor: Tensor) -> Tensor:
        return _full(tensor)

    def to_float(self, scalar: Tensor) -> float:
        return _full(scalar).item()

    def full_weights(self, model: Model) -> dict[str, Tensor]:
        weights = (model.peft or model.network).state_dict(keep_vars=True)
        wanted = {
            name: weight
            for name, weight in weights.items()
            if model.peft is None or ".lora_" in name
        }
        copies = {}
        distinct = {id(weight): weight for weight in wanted.values()}  # tied weights stay one
        for key, weight in distinct.items():
            full = _full(weight.detach())
            if self.team.leads:
                copies[key] = full.cpu()
        return {name: copies[id(weight)] for name, weight in wanted.items() if self.team.leads}

    def save_state(self, state: dict[str, Tensor], folder: Path) -> None:
        try:
            sharded.save(
                state,
                storage_writer=sharded.HuggingFaceStorageWriter(str(folder), save_distributed=True),
            )
        except sharded.CheckpointException as error:  # raised on every rank
            cause, _ = next(iter(error.failures.values()))
            raise cause from None


class _InStep(Scorer):
    """Every rank makes as many passes as the busiest, since each pass gathers weights from all."""

    def __init__(self, scorer: Scorer, layout: Sharded) -> None:
        super().__init__(scorer.temperature, scorer.tree, scorer.checkpointing)
        self.layout = layout

    def split(self, turns: Sequence[Turn], max_tokens: int) -> Iterator[slice]:
        runs = list(super().split(turns, max_tokens if self.tree else 0))
        return iter(runs + [slice(0)] * (max(self.layout.team.all_gather(len(runs))) - len(runs)))

    def one_pass(self, model: Model, turns: Sequence[Turn], work: Callable[[], Tensor]) -> Tensor:
        if turns:
            work = partial(super().one_pass, model, turns, work)
        else:
            end = model.chat.end_of_turn
            filler = Turn(Reply(""), "", context=((end,),), ids=(end, end))
            work = partial(Scorer(self.temperature, self.tree, self.checkpointing), model, [filler])
        root = self.layout.roots[model.network]
        try:
            result = root(lambda: work().clone())
        except (InputError, OSError) as error:  # the others are mid-pass, and cannot be told
            raise RuntimeError(f"A pass failed: {error}") from error
        if not torch.is_grad_enabled():
            root.reset_iter_state()  # no backward pass will
        return result if turns else result[:0]


def _units(root: nn.Module) -> list[Any]:
    return [module for module in root.modules() if isinstance(module, FSDPModule)]


def _full(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
