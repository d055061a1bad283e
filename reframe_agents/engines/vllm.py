"""The vLLM engine: a second copy of a model's weights in this process, as a policy."""

import gc
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import torch
from torch import Tensor

from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.vllm_lora import LoraSlot
from reframe_agents.engines.vllm_prompts import Prompts
from reframe_agents.engines.vllm_route import Route, choose_route
from reframe_agents.engines.vllm_start import start_vllm
from reframe_agents.models.model import Model
from reframe_agents.models.segments import num_tokens
from reframe_agents.policy import Context, ReplyOrError, Request, replies_in_order
from reframe_env import ContextTooLongError, InputError, Reply

_VLLM_DEVICE = torch.device("cuda", 0)


class VllmSampler:
    """Plays a model's base, until it is given weights to `load`. The model need not hold any.

    Args:
        options: Further arguments of `vllm.LLM`.
        route: The form in which weights will come.
        shared_gpu: Whether a trainer uses vLLM's GPU too.
    """

    def __init__(
        self,
        model: Model,
        sampling: Sampling,
        options: Mapping[str, Any],
        route: Route,
        *,
        shared_gpu: bool = False,
    ) -> None:
        self.model = model
        self.chat = model.chat
        self.settings = model.settings
        self.sampling = sampling
        self.route = route
        self.llm = start_vllm(model, sampling, options, route, shared_gpu=shared_gpu)
        self._prompts = Prompts(model)
        self._lora = LoraSlot(self.llm.llm_engine, route.lora) if route.lora else None
        self._request_ids = map(str, count())
        # By request id. A caller may `act` while its own `as_completed` is suspended, so a step can
        # finish the requests of either.
        self._finished: dict[str, Any] = {}

    def load(self, weights: Iterable[tuple[str, Tensor]], version: int) -> None:
        """Play with these weights from now on, and with nothing that the old ones computed."""
        engine = self.llm.llm_engine
        if engine.has_unfinished_requests():
            raise RuntimeError("vLLM was given new weights while requests still run.")
        try:
            if self._lora:
                self._lora.load(weights)
            elif self.route.reloads:
                self._reload(weights)
        except (ValueError, KeyError) as error:
            cause = str(error).partition(". ")[0]
            raise InputError(
                f"vLLM cannot take the weights of {self.model.name}: {cause:.300}. "
                "Use the transformers engine for this model."
            ) from None
        engine.set_weight_version(str(version))

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        return replies_in_order(self, contexts, seeds)

    def as_completed(
        self, waiting: deque[Request], *, slots: int
    ) -> Generator[tuple[Request, ReplyOrError]]:
        """Yield each result as it comes. vLLM's prefix cache carries an episode's earlier turns."""
        running: dict[str, Request] = {}
        try:
            while waiting or running:
                self._abort([key for key, request in running.items() if request.cancelled], running)
                yield from self._admit(waiting, running, slots)
                self._step()
                for key in [key for key in running if key in self._finished]:
                    request = running.pop(key)
                    output = self._finished.pop(key)
                    if not request.cancelled:
                        yield request, self._result(request.context, output)
        finally:
            self._abort(list(running), running)

    def close(self) -> None:
        from vllm.distributed import cleanup_dist_env_and_memory

        self.llm.llm_engine.engine_core.shutdown()
        if self._lora:
            self._lora.close()
        self._lora = None
        del self.llm
        cleanup_dist_env_and_memory()
        gc.collect()

    def _reload(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        if not torch.cuda.is_available():
            self.llm.apply_model(_forget_expert_kernels)
        self.llm.collective_rpc("reload_weights", kwargs={"weights_iterator": weights})
        # No cache's key holds the weights, and no reset implies another.
        if not self.llm.reset_prefix_cache():
            raise RuntimeError("vLLM kept its prefix cache, which the old weights filled.")
        self.llm.reset_mm_cache()
        self.llm.llm_engine.reset_encoder_cache()

    def _admit(
        self, waiting: deque[Request], running: dict[str, Request], slots: int
    ) -> Iterator[tuple[Request, Exception]]:
        """Hand waiting requests to vLLM while there is room, and yield those that cannot start."""
        engine = self.llm.llm_engine
        while waiting and len(running) < slots:
            request = waiting.popleft()
            if request.cancelled:
                continue
            key = next(self._request_ids)
            try:
                self._require_fit(request.context, engine.model_config.max_model_len)
                engine.add_request(
                    key,
                    self._prompts.build(request.context, self.llm.renderer),
                    self._parameters(request.context, request.seed),
                    lora_request=self._lora.request if self._lora else None,
                )
            except Exception as error:
                yield request, error
            else:
                running[key] = request

    def _step(self) -> None:
        engine = self.llm.llm_engine
        if not engine.has_unfinished_requests():
            return
        for output in engine.step():
            if output.finished:
                self._finished[output.request_id] = output.outputs[0]

    def _abort(self, keys: list[str], running: dict[str, Request]) -> None:
        if keys:
            self.llm.llm_engine.abort_request(keys)
        for key in keys:
            del running[key]
            self._finished.pop(key, None)

    def _require_fit(self, context: Context, limit: int) -> None:
        length = num_tokens(context.segments)
        if length >= limit:
            raise ContextTooLongError(
                f"Question {context.episode.sample.id!r} has reached {length} tokens, but vLLM "
                f"runs {self.model.name} with {limit} at most. Set env.context_tokens={limit}, and "
                "lower the pictures' budgets to fit."
            )

    def _parameters(self, context: Context, seed: int) -> Any:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        return SamplingParams(
            temperature=self.sampling.temperature,
            top_p=self.sampling.top_p,
            seed=seed,
            max_tokens=context.max_tokens,
            logprobs=0,
            ignore_eos=True,  # so that both engines stop at the same ids
            stop_token_ids=sorted(self.chat.stop_ids),
            stop=list(filter(None, (*context.stop, *self.sampling.stop))),
            skip_special_tokens=False,
            spaces_between_special_tokens=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )

    def _result(self, context: Context, output: Any) -> ReplyOrError:
        if output.finish_reason not in ("stop", "length"):
            return RuntimeError(
                f"vLLM ended a reply to {context.episode.sample.id!r} with "
                f"{output.finish_reason!r}."
            )
        ids = tuple(output.token_ids)
        return Reply(
            context.answer_start + self.chat.decode_reply(ids),
            output.finish_reason,
            ids,
            tuple(step[token].logprob for token, step in zip(ids, output.logprobs, strict=True)),
            min(int(span.version) for span in output.weight_versions),
        )


def _forget_expert_kernels(network: Any) -> None:
    """Have the next weights packed: on a CPU, vLLM packs experts only as it makes their kernel."""
    for module in network.modules():
        if hasattr(module, "moe_kernel"):
            module.moe_kernel = None


class VllmPolicy(VllmSampler):
    """Plays with the model's weights as version 0, until `playing` names another version.

    Args:
        train: Whether the model is still needed. If so, and it is on vLLM's GPU, vLLM sleeps
            whenever it is not `playing`. If not, the model gives its weights up.
    """

    def __init__(
        self, model: Model, sampling: Sampling, options: Mapping[str, Any], *, train: bool
    ) -> None:
        route = choose_route(model, options, train=train)
        self._sleeps = train and model.network.device == _VLLM_DEVICE
        self._asleep = False
        if not train:
            model.network.to("cpu")
        torch.cuda.empty_cache()
        super().__init__(model, sampling, options, route, shared_gpu=self._sleeps)
        self.sync(0)
        if not train:
            model.network.to("meta")
        self._sleep()

    @contextmanager
    def playing(self, version: int, sampling: Sampling) -> Iterator[None]:
        self.sampling = sampling
        if self._asleep:
            torch.cuda.empty_cache()  # vLLM cannot use what the trainer's allocator has kept
            self.llm.wake_up(["weights"])
            self.sync(version)
            self.llm.wake_up()
            self._asleep = False
        elif self.llm.llm_engine.get_weight_version() != str(version):
            self.sync(version)
        yield
        self._sleep()

    def sync(self, version: int) -> None:
        self.load(self.route.weights(self.model), version)

    def _sleep(self) -> None:
        if self._sleeps:
            # Level 2 drops the weights, which are about to be replaced. Under an adapter they
            # never are, so level 1 keeps them in the host's memory.
            self.llm.sleep(level=2 if self.route.reloads else 1)
            self._asleep = True
