"""Contexts as vLLM's inputs. Its processor prepares the pixels, and every id stays ours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from reframe_agents.models.families import FAMILIES
from reframe_agents.models.model import Model
from reframe_agents.models.segments import Visual, visuals_in
from reframe_agents.policy import Context
from reframe_agents.runtime.seeds import derive_seed
from reframe_env import InputError


def check_family(model: Model) -> None:
    """Refuse a model whose pictures vLLM is not known to prepare as the scorer does."""
    if model.family.vllm_pixels is None:
        known = ", ".join(name for name, family in FAMILIES.items() if family.vllm_pixels)
        raise InputError(
            f"{model.name} is a {model.network.config.model_type} model, and the vllm engine runs "
            f"{known}. Use the transformers engine, or evaluate it through `vllm serve`."
        )


class Prompts:
    """A visual of one view goes to vLLM as an image, and one of merged frames as a video."""

    def __init__(self, model: Model) -> None:
        self.name = model.name
        self.config = model.network.config
        self.pixel_options = dict(model.family.vllm_pixels or {})

    def build(self, context: Context, renderer: Any) -> dict[str, Any]:
        """Return the engine's input.

        `renderer` is vLLM's, and expects each input that it has seen to be submitted.
        """
        from vllm.multimodal.inputs import PlaceholderRange

        processed = None
        theirs = {}
        if visuals_in(context.segments):
            (processed,) = renderer.render_cmpl([self._pictures_alone(context)])
            theirs = {kind: iter(ranges) for kind, ranges in processed["mm_placeholders"].items()}
        ours: dict[str, list[Any]] = {kind: [] for kind in theirs}
        ids: list[int] = []
        for segment in context.segments:
            if not isinstance(segment, Visual):
                ids += segment
                continue
            kind = _kind(segment)
            size = len(segment)
            found = next(theirs[kind]).get_num_embeds()
            if found != size:
                raise InputError(
                    f"vLLM gives a picture of question {context.episode.sample.id!r} {found} "
                    f"tokens, not {size}. Check that the processor's files in {self.name} are its "
                    "own, or use the transformers engine."
                )
            if kind == "image":
                ours[kind].append(PlaceholderRange(len(ids), size))
            else:  # vLLM finds a video's grid by the marker before it
                ours[kind].append(
                    PlaceholderRange(len(ids) - 1, size + 1, torch.arange(size + 1) > 0)
                )
            ids += [self._placeholder(kind)] * size
        if processed is None:
            return renderer.render_cmpl([{"prompt_token_ids": ids}])[0]
        return processed | {"prompt_token_ids": ids, "mm_placeholders": ours}

    def _placeholder(self, kind: str) -> int:
        return getattr(self.config, f"{kind}_token_id")

    def _pictures_alone(self, context: Context) -> dict[str, Any]:
        visuals = visuals_in(context.segments)
        pixels = iter(context.render([view for visual in visuals for view in visual.views]))
        media: dict[str, list[Any]] = {}
        names: dict[str, list[str]] = {}  # a view is a cache key, so vLLM need not hash its pixels
        for visual in visuals:
            media.setdefault(_kind(visual), []).append(
                _medium([next(pixels) for _ in visual.views])
            )
            names.setdefault(_kind(visual), []).append(str(derive_seed(repr(visual))))
        return {
            "prompt_token_ids": [self._placeholder(_kind(visual)) for visual in visuals],
            "multi_modal_data": media,
            "multi_modal_uuids": names,
            "mm_processor_kwargs": self.pixel_options,
        }


def _kind(visual: Visual) -> str:
    return "image" if len(visual.views) == 1 else "video"


def _medium(frames: Sequence[Any]) -> Any:
    if len(frames) == 1:
        return Image.fromarray(frames[0])
    count = len(frames)  # the times only make labels, which we discard
    timing = {
        "fps": 1.0,
        "duration": count,
        "total_num_frames": count,
        "frames_indices": list(range(count)),
    }
    return np.stack(frames), timing | {"do_sample_frames": False}
