"""What the trainer logs of a real model is what the page shows."""

# ruff: noqa: F811
import math

import pytest

from reframe_algos import train
from reframe_cli.report import write_report
from tests.browser import browser, page  # noqa: F401
from tests.checkpoints import write_qwen
from tests.cli.report.runs import read_lines
from tests.helpers import SMALL


def first_token(trajectory):
    return trajectory.turns[0].ids[0]


@pytest.fixture
def one_step(page, checkpoints, tmp_path):
    """Train for a step, open its first question, and return the step's records."""

    def run(**algorithm):
        keys = {
            "model": checkpoints["qwen3_vl"],
            "data": "drawn:image,size=tiny,rows=1",
            "steps": 1,
            "questions": 1,
        }
        env = SMALL.model_dump(exclude_defaults=True)
        out = tmp_path / "run"
        train(keys | {"algorithm": algorithm, "env": env, "out": out, "device": "cpu"})
        page.goto(f"{write_report([out]).as_uri()}#episodes")
        return read_lines(out / "trajectories" / "step-0000001.jsonl")

    return run


def test_a_groups_rollouts_stand_in_their_subgroups_with_their_advantages(page, one_step):
    records = one_step(
        name="gd-grpo", rollouts=8, reward="tests.cli.report.test_training:first_token"
    )
    for subgroup, drop in zip(page.locator(".subgroup").all(), (False, True), strict=True):
        shown = [
            float(text.replace("\u2212", "-"))
            for text in subgroup.locator(".advantage").all_inner_texts()
        ]
        trained = [
            record["turns"][0]["values"]["advantage"]
            for record in records
            if record["drop"] == drop
        ]
        assert shown == pytest.approx(trained, abs=0.006) and min(shown) < 0
        given = [record["turns"][0]["ids"][0] for record in records if record["drop"] == drop]
        assert list(map(float, subgroup.locator(".earned").all_inner_texts())) == given


def test_each_sampled_token_is_coloured_by_its_teachers_score_and_injected_ones_stand_apart(
    page, one_step, tmp_path
):
    teacher = write_qwen(tmp_path / "teacher", "qwen3_vl", seed=1)
    (record,) = one_step(
        name="og-mopd", updates_per_batch=1, teachers={"image": teacher, "video": teacher}
    )
    turn = record["turns"][-1]
    tokens = page.locator(".tokens").last.locator(".token")
    gaps = [
        theirs - own
        for theirs, own in zip(turn["values"]["teacher"], turn["logprobs"], strict=True)
    ]
    assert tokens.all_text_contents() == turn["pieces"]
    assert [token.get_attribute("class") for token in tokens.all()] == [
        f"token {'up' if g > 0 else 'down'}" for g in gaps
    ]
    colours = tokens.evaluate_all(
        "tokens => tokens.map(token => getComputedStyle(token).backgroundColor)"
    )
    assert colours[gaps.index(max(gaps))] != colours[gaps.index(min(gaps))]
    tokens.first.dispatch_event("pointerenter")
    chance = 100 * math.exp(round(turn["values"]["teacher"][0], 3))
    assert f"image teacher {chance:.3g}%" in page.locator(".readout").last.inner_text()
