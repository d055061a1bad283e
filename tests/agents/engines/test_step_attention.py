"""Attention that reads shared blocks from one row, against torch's own."""

import math
import random

import pytest
import torch

from reframe_agents.engines.decoding import Decoding
from reframe_agents.engines.prefixes import Prefiller, as_row
from reframe_agents.engines.step_attention import _sources
from tests.agents.engines.steps import ROWS, TOKENS, decoded, scored, started


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr("reframe_agents.engines.decoding._MIN_BAG_LENGTH", 0)
    for module in ("decoding", "step_attention"):
        monkeypatch.setattr(f"reframe_agents.engines.{module}.BLOCK", 4)


def both_kinds(model, like, monkeypatch):
    bags = Decoding(model, like)
    monkeypatch.setattr("reframe_agents.engines.decoding._MIN_BAG_LENGTH", math.inf)
    fused = Decoding(model, like)
    assert bags.uses_bags and not fused.uses_bags
    return bags, fused


@torch.no_grad()
def test_reading_shared_blocks_from_one_row_gives_what_torchs_attention_does(model, monkeypatch):
    prefiller = Prefiller(model, 8)
    question = tuple(range(20, 320))
    (asked,) = prefiller.prefill([(question,)], [()])
    turns = [(question + tuple(range(400, 400 + length)),) for length in (1, 83, 211)]
    prefixes = [asked, *prefiller.prefill(turns, [[asked]] * 3)]
    bags, fused = both_kinds(model, asked, monkeypatch)

    def on_both(action):
        """Return the tokens that all rows read in common, and the blocks that they read apart."""
        action(bags)
        action(fused)
        for token in (40, 41):
            tokens = [token + row for row in range(len(bags.prefixes))]
            assert torch.allclose(bags.advance(tokens), fused.advance(tokens), atol=1e-4)
        for ours, theirs in zip(bags.carry(0)[1].chunks, fused.carry(0)[1].chunks, strict=True):
            assert torch.allclose(ours, theirs, atol=1e-4)
        heads = model.adapter.decoder.config.num_attention_heads
        return bags.reads.common, len(bags.reads.blocks) / heads

    # The last row outgrows 512 tokens, so the buffers move.
    assert on_both(lambda own: own.add(prefixes)) == (256, 1 + 1 + 2 + 3)
    assert _sources(bags.prefixes, 3).tolist() == [[0, 0, row] for row in range(4)]
    assert on_both(lambda own: own.remove(0)) == (256, 3 + 1 + 2)
    assert _sources(bags.prefixes, 3).tolist() == [[0, 0, row] for row in range(3)]
    strangers = prefiller.prefill([(question[::-1],), ROWS[0]], [(), ()])
    assert on_both(lambda own: own.add(strangers)) == (0, 5 + 3 + 4 + 3 + 1)
    assert _sources(bags.prefixes, 3).tolist()[3:] == [[3, 3, 3], [4, 4, 4]]
    for _ in range(4):  # until the short row runs alone
        alone = on_both(lambda own: own.remove(int(len(own.prefixes) < 5)))
    assert alone == (128, 0)
    assert [prefix.row for prefix in bags.prefixes] == [ROWS[0]]


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_both_kinds_agree_however_rows_come_and_go(model, short_blocks, monkeypatch, seed):
    rng = random.Random(seed)
    prefiller = Prefiller(model, 8)
    known = prefiller.prefill([(tuple(range(20, 30)),)], [()])
    bags, fused = both_kinds(model, known[0], monkeypatch)
    for _ in range(60):
        if not bags.prefixes or rng.random() < 0.3:
            start = rng.choice(known)
            row = as_row((*start.row, tuple(rng.choices(range(20, 90), k=rng.randint(1, 9)))))
            known += prefiller.prefill([row], [[start]])
            group = [known[-1]] * rng.randint(1, 2)
            bags.add(group)
            fused.add(group)
        tokens = rng.choices(range(20, 90), k=len(bags.prefixes))
        assert torch.allclose(bags.advance(tokens), fused.advance(tokens), atol=1e-4)
        if rng.random() < 0.4:
            leaving = rng.randrange(len(tokens))
            known += bags.carry(leaving)
            bags.remove(leaving)
            fused.remove(leaving)


@torch.no_grad()
def test_questions_that_are_prefilled_together_share_their_opening(model):
    opening = tuple(range(20, 320))
    questions = [(opening + (token,) * 9,) for token in (400, 401)]
    decoding = started(model, questions)
    first, second = decoding.prefixes
    assert first.chunks[0] is second.chunks[0]
    assert [chunk.shape[1] for chunk in second.chunks] == [300, 9]
    alone = started(model, [second.row])
    assert torch.allclose(decoding.advance([40, 41])[1], alone.advance([41])[0], atol=1e-4)
    assert decoding.reads.common == 256
    _, first, second = started(model, [(opening[:30],), *questions]).prefixes
    assert first.chunks[0] is second.chunks[0] and first.chunks[0].shape[1] == 300


def test_a_step_that_reads_blocks_and_packed_weights_is_captured_whole(
    model, short_blocks, monkeypatch
):
    monkeypatch.setattr("reframe_agents.engines.cpu_linear._CALLS_BEFORE_PACKING", 1)
    torch.compiler.reset()

    def capture(decoding):
        other = started(model)
        other.advance(TOKENS[0])
        decoding.decoder = other.decoder  # whose weights that step has packed
        assert decoding.uses_bags and decoding.decoder.layers[0].mlp.to_output.packed
        decoding.step = torch.compile(decoding.step, backend="eager", fullgraph=True)

    assert torch.allclose(decoded(model, capture), scored(model), atol=1e-4)
