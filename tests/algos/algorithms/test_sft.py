import random
from dataclasses import replace

import pytest
import torch

from reframe_agents import Rollouts
from reframe_agents.scoring.scorer import Scorer
from reframe_algos import Sft
from reframe_algos.algorithms.sft import Role
from reframe_env import CropImage, Evidence, Sample, Source, load_dataset
from reframe_env.rules.sample import box_evidence
from tests.helpers import SMALL, VIDEOS

BANDS = SMALL.replace(min_box=(1000, 300), box_step=100, beneficial_coverage=0.5)
PAGE = (Source("grey", "page", (200, 400)),)
LINE = Sample(
    "line", "Total?", ("7",), PAGE, "image", box_evidence([(9, 170, 90, 178)], [1], PAGE, BANDS)
)


def demonstrate(algorithm, model, samples=(LINE,), seed=0):
    specs = algorithm.episodes(samples, progress=0, rng=random.Random(seed))
    trajectories = list(Rollouts(algorithm.demonstrator, BANDS, chat=model.chat).play(specs))
    return trajectories, algorithm.targets(trajectories, None)


def test_a_row_without_evidence_teaches_its_answer_and_hardly_the_choice_not_to_call(qwen35):
    bare = replace(LINE, id="bare", evidence=Evidence())
    whole_page = box_evidence([(0, 0, 200, 400)], [1], PAGE, BANDS)
    needless = replace(LINE, id="needless", evidence=whole_page)
    _, targets = demonstrate(Sft(no_call_weight=0.1, direct_share=1), qwen35, [bare, needless])
    weights = [target.values["weight"] for target in targets]
    assert [float(one[0] / one[-1]) for one in weights] == pytest.approx([0.1, 1, 1, 1])


def test_where_no_row_has_evidence_the_choice_to_answer_keeps_its_whole_weight():
    def weight(percent):
        rows = load_dataset(f"drawn:image,size=tiny,rows=1000,evidence={percent}")
        return Sft(no_call_weight=0.1).for_rows(rows, SMALL).no_call_weight

    assert [weight(percent) for percent in (0, 5, 100)] == [1, 0.1, 0.1]


def test_jitter_draws_different_crops_that_each_hold_the_evidence():
    def tops(jitter, seed=0):
        specs = Sft(jitter=jitter).episodes([LINE], progress=0, rng=random.Random(seed))
        return sorted(spec.sample.evidence.boxes[0][1] for spec in specs)

    assert tops(0) == [300]
    assert tops(8) == [200, 300, 400]
    assert {tops(1, seed)[0] for seed in range(20)} == {200, 300, 400}


@torch.no_grad()
def test_jittered_calls_cost_the_mean_of_their_losses_until_they_all_differ(qwen35):
    trajectories, targets = demonstrate(Sft(jitter=8, answer_after_calls=False), qwen35)
    weights = torch.cat([target.values["weight"] for target in targets]).float()
    found = weights @ Scorer()(qwen35, [target.turn for target in targets])

    calls = [trajectory.turns[0] for trajectory in trajectories]
    end = next(n for n in range(200) if len({call.ids[:n] for call in calls}) == 3)
    whole = torch.stack([Scorer(tree=False)(qwen35, [call]) for call in calls])
    expected = (whole[:, :end].mean(0).sum() + whole[0, end:].sum()) / whole.shape[1]
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    assert len(weights) < 2 * whole.shape[1]


def test_the_numbers_of_a_call_weigh_more_and_those_of_an_answer_do_not(qwen35):
    _, (call, answer) = demonstrate(Sft(aim_weight=5), qwen35)
    unit = answer.values["weight"][0]
    heavy = torch.isclose(call.values["weight"], 5 * unit).tolist()
    aimed = [piece for piece, is_heavy in zip(call.turn.pieces, heavy, strict=True) if is_heavy]
    assert "".join(aimed).replace(" ", "") == "1" + "0" + "300" + "1000" + "600"
    assert set(answer.values["weight"].tolist()) == {unit.item()}
    assert set(answer.values["role"].tolist()) == {Role.ANSWER}
    assert call.values["weight"].sum() + answer.values["weight"].sum() == pytest.approx(1)


def test_tool_free_episodes_are_added_and_keep_their_answers_when_calls_stand_alone(qwen35):
    algorithm = Sft(direct_share=1, jitter=1, answer_after_calls=False)
    trajectories, targets = demonstrate(algorithm, qwen35, [LINE, VIDEOS[0]])
    assert [one.episode.mode for one in trajectories] == ["image", "direct", "video", "direct"]
    assert ["boxed" in target.turn.text for target in targets] == [False, True, False, True]
    specs = Sft(direct_share=0.25).episodes([LINE] * 400, progress=0, rng=random.Random(0))
    assert 70 < sum(spec.mode == "direct" for spec in specs) < 130


def test_jitter_changes_nothing_where_a_plan_decides_the_call(qwen35):
    plan = (CropImage(1, (0, 0, 500, 500)).as_call(),)
    planned = replace(LINE, evidence=replace(LINE.evidence, plan=plan))

    def taught(jitter):
        _, targets = demonstrate(Sft(jitter=jitter), qwen35, [planned])
        return [(target.turn.ids, target.values["weight"].tolist()) for target in targets]

    assert taught(8) == taught(0)
