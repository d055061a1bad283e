"""What differs between model families."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from PIL import Image
from torch import Tensor, nn

from reframe_agents.models.segments import Segment, Visual
from reframe_env import Clip, InputError, Settings, View
from reframe_env.rules.geometry import Size

_TOKEN_TYPES = {"token_type_ids", "mm_token_type_ids"}
_THOUGHT_START = "<think>"


class Adapter:
    """Runs any image-text-to-text model with its own processor and forward pass, a row at a time.

    A subclass only adds speed. One that writes `encode` gets cached vision features, the prefix
    tree and batched sampling, provided that its decoder attends to the whole past, as Llama's
    does. `reframe check model` tells.

    Attributes:
        decoder: The language model.
        grid_positions: Whether positions have three axes, on which a picture is a grid.
        video_is_text: Whether the chat template spaces a video as it does text.
        processor_options: Passed to the processor with every picture.
    """

    grid_positions: ClassVar[bool] = False
    video_is_text: ClassVar[bool] = False
    processor_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, network: Any, processor: Any, settings: Settings) -> None:
        self.network = network
        self.processor = processor
        self.decoder = network.get_decoder()
        self.thinking = settings.thinking
        self._expansions: dict[Size, tuple[str, list[int], str]] = {}

    def encode(self, pictures: Sequence[Tensor]) -> list[Tensor]:
        """Return features for visuals, each given as uint8 [frames, height, width, 3].

        A result is [tokens, levels, hidden]. Level 0 is the decoder's input, and level n is added
        after its nth layer.
        """
        raise NotImplementedError

    def layout(self, picture: View | Clip) -> list[str | Visual]:
        """Return what stands for a picture or a video's frames: markers as text, and visuals."""
        pieces: list[str | Visual] = []
        for view in picture.frames if isinstance(picture, Clip) else (picture,):
            before, ids, after = self._expand(view.size)
            pieces += [before, Visual((view,), 1, len(ids)), after]
        return pieces

    @property
    def fast(self) -> bool:
        return type(self).encode is not Adapter.encode

    @cached_property
    def tower(self) -> tuple[nn.Module, ...]:
        """The modules that turn pixels into features: all beside the decoder and the head."""
        holders = [
            module
            for module in self.network.modules()
            if module is not self.decoder and self.decoder in module.modules()
        ]
        language = (*holders, self.decoder, self.network.get_output_embeddings())
        return tuple(
            child for holder in holders for child in holder.children() if child not in language
        )

    @cached_property
    def placeholder_ids(self) -> tuple[int, ...]:
        """The ids that stand for media, which are never sampled."""
        found = (
            getattr(self.network.config, f"{kind}_token_id", None)
            for kind in ("image", "video", "audio")
        )
        return tuple(token for token in found if token is not None)

    @cached_property
    def max_tokens(self) -> int | None:
        """The longest context that the model was trained for, if its configuration says."""
        config = self.network.config.get_text_config().to_dict()
        limit = config.get("max_position_embeddings")
        rope = config.get("rope_parameters") or {}
        if limit and rope.get("rope_type") == "yarn" and rope.get("factor"):
            # YaRN is switched on by these keys alone, and the other is often left as it was.
            trained = rope.get("original_max_position_embeddings") or limit
            return max(limit, int(trained * rope["factor"]))
        return limit

    @cached_property
    def image_marker(self) -> str:
        """What the chat template writes for a picture."""
        text = {"type": "text", "text": "\ue000"}
        without = self.render([{"role": "user", "content": [text]}])
        shown = self.render([{"role": "user", "content": [{"type": "image"}, text]}])
        opening = os.path.commonprefix([without, shown])  # noqa: RUF071 - text, not paths
        marker = shown.removeprefix(opening).partition("\ue000")[0].strip()
        if not marker:
            raise InputError(
                "This model's chat template drops pictures from user messages. Mend the template."
            )
        return marker

    def render(self, messages: list[Any], tools: list[Any] | None = None) -> str:
        """Return the chat template's text for these messages, up to the next reply.

        With `thinking`, that reply begins inside an open thought.
        """
        template = self.processor.chat_template
        if not template:
            raise InputError("This model has no chat template. Use its instruction-tuned version.")
        if self.thinking and _THOUGHT_START not in template:
            raise InputError(
                f"This model's chat template has no {_THOUGHT_START} block. Set env.thinking=false."
            )
        text = self.processor.tokenizer.apply_chat_template(
            messages,
            chat_template=template,
            tools=tools,
            add_generation_prompt=True,
            enable_thinking=self.thinking,
            tokenize=False,
        )
        if self.thinking and not text.rstrip().endswith(_THOUGHT_START):
            return f"{text}{_THOUGHT_START}\n"  # some templates leave that to the model
        return text

    def inputs(self, row: Sequence[Segment], pictures: Sequence[Image.Image]) -> dict[str, Tensor]:
        """Return the arguments of the network's own forward pass, for our tokens and pictures."""
        runs = (self._expand(s.views[0].size)[1] if isinstance(s, Visual) else s for s in row)
        ids = torch.tensor([[token for run in runs for token in run]])
        # One at a time, since some processors tile a picture differently once it has company.
        processed = [self._process(picture) for picture in pictures]
        keys = set(processed[0]) if processed else set()
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        inputs |= dict.fromkeys(keys & _TOKEN_TYPES, (ids == self.placeholder_ids[0]).long())
        inputs |= {key: _join([one[key] for one in processed]) for key in keys - inputs.keys()}
        device = self.network.device
        dtype = self.network.dtype
        return {
            key: x.to(device, dtype if x.is_floating_point() else None) for key, x in inputs.items()
        }

    def _process(self, picture: Image.Image) -> Any:
        options = {"add_special_tokens": False, "return_tensors": "pt", **self.processor_options}
        return self.processor(text=[self.image_marker], images=[[picture]], **options)

    def _expand(self, size: Size) -> tuple[str, list[int], str]:
        """Return the ids from a picture's first placeholder to its last, and the text around."""
        if size not in self._expansions:
            ids = self._process(Image.new("RGB", size))["input_ids"][0].tolist()
            places = [place for place, token in enumerate(ids) if token in self.placeholder_ids]
            if not places:
                raise InputError(
                    "This model's processor writes no image_token_id for a picture. "
                    "Correct config.json."
                )
            backend = self.processor.tokenizer.backend_tokenizer
            before = backend.decode(ids[: places[0]], skip_special_tokens=False)
            after = backend.decode(ids[places[-1] + 1 :], skip_special_tokens=False)
            self._expansions[size] = before, ids[places[0] : places[-1] + 1], after
        return self._expansions[size]


def _join(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate on the first axis, padding the others with zeros as processors do."""
    shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True)]
    pads = [
        [n for axis in range(x.ndim - 1, 0, -1) for n in (0, shape[axis] - x.shape[axis])]
        for x in tensors
    ]
    return torch.cat(
        [nn.functional.pad(tensor, pad) for tensor, pad in zip(tensors, pads, strict=True)]
    )
