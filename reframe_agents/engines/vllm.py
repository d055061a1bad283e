"""The vLLM engine: a second copy of a model's weights in this process, as a policy."""

import gc
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from reframe_agents.engines.sampling import Sampling
from reframe_agents.engines.vllm_prompts import Prompts
from reframe_agents.engines.vllm_start import start_vllm
from reframe_agents.engines.vllm_weights import merged_weights
from reframe_agents.models.model import Model
from reframe_agents.models.segments import num_tokens
from reframe_agents.policy import Context
from reframe_env import ContextTooLongError, InputError, Reply

_VLLM_DEVICE = torch.device("cuda", 0)


class VllmPolicy:
    """Plays with the model's weights as version 0, until `playing` names another version.

    Args:
        options: Further arguments of `vllm.LLM`.
        train: Whether the model is still needed. If so, and it is on vLLM's GPU, vLLM sleeps
            whenever it is not `playing`. If not, the model gives its weights up.
    """

    def __init__(
        self, model: Model, sampling: Sampling, options: Mapping[str, Any], *, train: bool
    ) -> None:
        self.model = model
        self.chat = model.chat
        self.settings = model.settings
        self.sampling = sampling
        self._prompts = Prompts(model)
        self._sleeps = train and model.network.device == _VLLM_DEVICE
        self._asleep = False
        if not train:
            model.network.to("cpu")
        torch.cuda.empty_cache()
        self.llm = start_vllm(model, sampling, options, shared_gpu=self._sleeps)
        self.sync(0)
        if not train:
            model.network.to("meta")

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
        if self._sleeps:
            self.llm.sleep(level=2)  # drops the weights too, since they are about to change
            self._asleep = True

    @property
    def dtype(self) -> torch.dtype:
        return self.llm.llm_engine.model_config.dtype

    def sync(self, version: int) -> None:
        self.load(merged_weights(self.model, self.dtype), version)

    def load(self, weights: Iterator[tuple[str, torch.Tensor]], version: int) -> None:
        """Copy weights into vLLM, and forget all that the old ones computed."""
        engine = self.llm.llm_engine
        try:
            self.llm.collective_rpc("reload_weights", kwargs={"weights_iterator": weights})
        except (ValueError, KeyError) as error:
            cause = str(error).partition(". ")[0]
            raise InputError(
                f"vLLM cannot take the weights of {self.model.name}: {cause:.300}. "
                "Use the transformers engine for this model."
            ) from None
        # No cache's key holds the weights, and no reset implies another.
        if not self.llm.reset_prefix_cache():
            raise RuntimeError(
                "vLLM kept its prefix cache, which the old weights filled, "
                "because requests still run."
            )
        self.llm.reset_mm_cache()
        engine.reset_encoder_cache()
        engine.set_weight_version(str(version))

    def act(self, contexts: Sequence[Context], *, seeds: Sequence[int]) -> list[Reply]:
        engine = self.llm.llm_engine
        for context in contexts:
            self._require_fit(context, engine.model_config.max_model_len)
        outputs: dict[str, Any] = {}
        try:
            for number, (context, seed) in enumerate(zip(contexts, seeds, strict=True)):
                prompt = self._prompts.build(context, self.llm.renderer)
                engine.add_request(str(number), prompt, self._parameters(context, seed))
            while engine.has_unfinished_requests():
                outputs |= {
                    output.request_id: output.outputs[0]
                    for output in engine.step()
                    if output.finished
                }
        except BaseException:  # or the next batch would be given these replies
            engine.abort_request(list(map(str, range(len(contexts)))))
            raise
        return [
            self._reply(context, outputs[str(number)]) for number, context in enumerate(contexts)
        ]

    def close(self) -> None:
        from vllm.distributed import cleanup_dist_env_and_memory

        self.llm.llm_engine.engine_core.shutdown()
        del self.llm
        cleanup_dist_env_and_memory()
        gc.collect()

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

    def _reply(self, context: Context, output: Any) -> Reply:
        if output.finish_reason not in ("stop", "length"):
            raise RuntimeError(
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
