"""Decoding: one more token for each running sequence, in buffers and shapes that seldom change."""

import torch
from torch import Tensor, inference_mode

from reframe_agents.engines.lean import compute_dtype, lean
from reframe_agents.engines.prefixes import Prefix, as_row, layers_by_kind
from reframe_agents.engines.step_attention import BLOCK, BagAttention, FusedAttention, Reads
from reframe_agents.models.model import Model
from reframe_agents.scoring.delta_rule import delta_rule

_MIN_BAG_LENGTH = 256  # a shorter context is quicker through torch's own kernel


def row_bucket(rows: int) -> int:
    """Round up to 1, to an even number as far as 16, and then to a multiple of 8."""
    return _round_up(rows, min(rows, 2) if rows <= 16 else 8)


def length_bucket(length: int) -> int:
    """Round up to 64, 96, 128, and then to a multiple of 256, or of a 16th of a power of two."""
    if length <= 128:
        return max(64, _round_up(length, 32))
    return _round_up(length, max(256, _power_of_two(length) // 16))


class Decoding:
    """The sequences that are running, each in a row. It is made and used in `Model.running`.

    The rows in use are always the first, so a step covers only as many as run, and only as much
    length as the longest has, each rounded up to a bucket. The buffers move only when a larger
    bucket is first needed.

    Attributes:
        inputs: [3, rows]: each row's token, its position, and its place among the row's keys.
        keys: [layers, rows, heads, capacity, size]: the attention layers', and `values` likewise.
        reads: The blocks that `BagAttention` reads. It is None until a step needs them anew.
        tails: [layers, rows, width - 1, channels], as in a `Prefix`, and `states` likewise.
    """

    def __init__(self, model: Model, like: Prefix) -> None:
        dtype = compute_dtype(model.network)
        self.decoder = lean(model.adapter.decoder, dtype)
        self.head = lean(model.network.get_output_embeddings(), dtype)
        self.grid_positions = model.adapter.grid_positions
        attention, recurrent = layers_by_kind(model)
        self.attention_layers = {layer: place for place, layer in enumerate(attention)}
        self.recurrent_layers = {layer: place for place, layer in enumerate(recurrent)}
        self.prefixes: list[Prefix] = []
        self.decoded: list[list[int]] = []

        *_, heads, size = like.chunks[0].shape
        self.inputs = torch.zeros(3, 0, dtype=torch.int64, device=model.device)
        self.keys = like.chunks[0].new_zeros(len(attention), 0, heads, 0, size)
        self.values = torch.zeros_like(self.keys)
        is_cpu_float32 = self.keys.is_cpu and dtype == torch.float32
        self.uses_bags = is_cpu_float32 and like.length >= _MIN_BAG_LENGTH
        self.group = model.adapter.decoder.config.num_attention_heads // heads
        self.reads: Reads | None = None
        self.tails = like.tails.new_zeros(len(like.tails), 0, *like.tails.shape[1:])
        self.states = like.states.new_zeros(len(like.states), 0, *like.states.shape[1:])

    def add(self, prefixes: list[Prefix]) -> None:
        """Start a sequence from each prefix, in the next rows."""
        longest = max(prefix.length for prefix in prefixes)
        self._reserve(row_bucket(len(self.prefixes) + len(prefixes)), length_bucket(longest + 1))
        for row, prefix in enumerate(prefixes, start=len(self.prefixes)):
            held = torch.cat(prefix.chunks, dim=1).transpose(1, 2)
            self.keys[:, row, :, : prefix.length] = held[: len(self.keys)]
            self.values[:, row, :, : prefix.length] = held[len(self.keys) :]
            if self.recurrent_layers:
                self.tails[:, row] = prefix.tails
                self.states[:, row] = prefix.states
            self.prefixes.append(prefix)
            self.decoded.append([])
        self.reads = None

    def remove(self, row: int) -> None:
        """End a row's sequence. The last row's takes its place."""
        last = len(self.prefixes) - 1
        if row < last:
            length = self._length(last)
            for held in (self.keys, self.values):
                held[:, row, :, :length] = held[:, last, :, :length]
            if self.recurrent_layers:
                self.tails[:, row] = self.tails[:, last]
                self.states[:, row] = self.states[:, last]
            self.prefixes[row] = self.prefixes[last]
            self.decoded[row] = self.decoded[last]
        self.prefixes.pop()
        self.decoded.pop()
        self.reads = None

    def carry(self, row: int) -> list[Prefix]:
        """Return what a row's next turn may continue: its context, without and with its reply."""
        prefix = self.prefixes[row]
        decoded = tuple(self.decoded[row])
        if not decoded:
            return [prefix]
        length = self._length(row)
        new = [held[:, row, :, prefix.length : length] for held in (self.keys, self.values)]
        replied = Prefix(
            row=as_row((*prefix.row, decoded)),
            length=length,
            position=prefix.position + len(decoded),
            chunks=(*prefix.chunks, torch.cat(new).transpose(1, 2).contiguous()),
            tails=self.tails[:, row].clone() if self.recurrent_layers else prefix.tails,
            states=self.states[:, row].clone() if self.recurrent_layers else prefix.states,
        )
        return [prefix, replied]

    def advance(self, tokens: list[int]) -> Tensor:
        """Give each row a token, and return the final hidden states [rows, hidden]."""
        positions = []
        places = []
        for token, prefix, decoded in zip(tokens, self.prefixes, self.decoded, strict=True):
            positions.append(prefix.position + len(decoded))
            places.append(prefix.length + len(decoded))
            decoded.append(token)
        rows = row_bucket(len(tokens))
        length = length_bucket(max(places) + 1)
        self._reserve(rows, length)
        spare = [0] * (rows - len(tokens))  # these rows are computed too, and nothing reads them
        self.inputs[:, :rows] = torch.tensor([tokens + spare, positions + spare, places + spare])
        if self.uses_bags and (self.reads is None or any(place % BLOCK == 0 for place in places)):
            self.reads = Reads(self.prefixes, places, rows, self.keys.shape, self.group)
        with inference_mode():  # which spares each operation autograd's bookkeeping
            return self.step(rows, length)[: len(tokens)]

    def step(self, rows: int, length: int) -> Tensor:
        """Run the decoder on the first `rows` of `inputs`, which read `length` places.

        It changes only the buffers, and never waits for the device. Its shapes follow from the
        arguments, so a CUDA graph or `torch.compile` can capture it once for each bucket. On a CPU
        they also follow `reads`, whose sizes `torch.compile` takes as symbols.
        """
        tokens, positions, places = self.inputs[:, :rows].unbind()
        hidden = self.decoder.embed_tokens(tokens)[None]
        axes = positions.expand(3, 1, rows) if self.grid_positions else positions[None]
        rotation = self.decoder.rotary_emb(hidden, axes)
        mixer = _Step(self, places, length)
        for layer in self.decoder.layers:
            hidden = layer(hidden, position_embeddings=rotation, attention_mask=None, mixer=mixer)
        return self.decoder.norm(hidden[0])

    def _length(self, row: int) -> int:
        return self.prefixes[row].length + len(self.decoded[row])

    def _reserve(self, rows: int, length: int) -> None:
        if self.uses_bags:
            # An odd number of blocks, or a key's coordinates would compete for the CPU's cache.
            length = BLOCK * (-(-length // BLOCK) | 1)
        more_rows = max(0, rows - self.keys.shape[1])
        more_length = max(0, length - self.keys.shape[3])
        # Zeros, since a masked key or value must still be a number.
        if more_rows or more_length:
            self.values = _grown(self.values, {1: more_rows, 3: more_length})
            if self.uses_bags:
                self.keys = _grown(self.keys.mT, {1: more_rows, 4: more_length}).mT
            else:
                self.keys = _grown(self.keys, {1: more_rows, 3: more_length})
        if more_rows:
            self.inputs = _grown(self.inputs, {1: more_rows})
            self.tails = _grown(self.tails, {1: more_rows})
            self.states = _grown(self.states, {1: more_rows})


class _Step:
    """The `Mixer` in which the tokens of one step meet those before them.

    The lean twin of a recurrent layer computes for itself, from `window` and `states`.
    """

    attention: BagAttention | FusedAttention

    def __init__(self, decoding: Decoding, places: Tensor, length: int) -> None:
        self.decoding = decoding
        self.rows = len(places)
        keys = decoding.keys
        _, _, heads, _, size = keys.shape
        self.places = places.view(-1, 1, 1, 1).expand(-1, heads, 1, size)
        if decoding.reads:
            self.attention = BagAttention(places, decoding.reads)
        else:
            self.attention = FusedAttention(places, length, keys.dtype)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        place = self.decoding.attention_layers[layer]
        keys = self.decoding.keys[place].scatter_(2, self.places, key[:, :, None])
        values = self.decoding.values[place].scatter_(2, self.places, value[:, :, None])
        # The heads that share a key head become its queries, so that the keys are not copied.
        grouped = query.unflatten(1, (key.shape[1], -1))
        return self.attention(grouped, keys, values, scale).flatten(1, 2)

    def window(self, layer: int, inputs: Tensor) -> Tensor:
        tails = self.decoding.tails[self.decoding.recurrent_layers[layer], : self.rows]
        window = torch.cat([tails, inputs[:, None]], dim=1)
        tails.copy_(window[:, 1:])
        return window

    def states(self, layer: int) -> Tensor:
        return self.decoding.states[self.decoding.recurrent_layers[layer], : self.rows]

    def convolve(self, layer: int, inputs: Tensor, weight: Tensor) -> Tensor:
        return (self.window(layer, inputs) * weight.T).sum(1).to(inputs.dtype)

    def recur(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, log_decay: Tensor, beta: Tensor
    ) -> Tensor:
        states = self.states(layer)
        query, key, value, log_decay, beta = (
            x[:, None] for x in (query, key, value, log_decay, beta)
        )
        output, last = delta_rule(query, key, value, log_decay, beta, states)
        states.copy_(last)
        return output[:, 0]


def _grown(buffer: Tensor, more: dict[int, int]) -> Tensor:
    """Return a copy that has `more` zeros at the end of some axes."""
    grown = buffer.new_zeros([size + more.get(axis, 0) for axis, size in enumerate(buffer.shape)])
    grown[tuple(slice(size) for size in buffer.shape)] = buffer
    return grown


def _power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step
