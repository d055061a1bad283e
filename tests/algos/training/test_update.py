"""Gradients of whole batches on real models: accumulation, and teachers."""

import shutil
from dataclasses import replace

import pytest
import torch

from perf.tokenizer import real_template
from reframe_agents import Reply
from reframe_agents.models.frozen import load_frozen
from reframe_agents.models.loading import Lora, load_model
from reframe_agents.models.segments import Visual
from reframe_agents.scoring.scorer import Scorer
from reframe_algos import GdGrpo, OgMopd, Sft, Target, load_recipe
from reframe_algos.training.update import Update, score_turns
from reframe_env import EpisodeSpec, InputError
from tests.checkpoints import edit_weights, write_qwen
from tests.helpers import (
    IMAGES,
    SMALL,
    VIDEOS,
    crop,
    play,
    relative_error,
    select,
    take_gradient,
    turns_of,
)

DISTIL = OgMopd(teachers={"image": "a", "video": "b"})
TWO_CROPS = [crop(0, 0, 500, 500), crop(0, 0, 500, 500, target=2), "\\boxed{A}"]


def scoring_with(model):
    return lambda name, turns: score_turns(Scorer(), model, turns, 10**6)


def copy_of(folder, destination, edit):
    edit_weights(shutil.copytree(folder, destination), edit)
    return str(destination)


@pytest.mark.parametrize(
    "algorithm", [GdGrpo(), DISTIL, Sft()], ids=lambda algorithm: type(algorithm).__name__
)
def test_the_gradient_does_not_depend_on_micro_batches(qwen35, tmp_path, algorithm):
    other = load_frozen(write_qwen(tmp_path, seed=1), qwen35)
    short = Reply(IMAGES[0].answers[0], ids=(5, 6))
    long = Reply("?", ids=tuple(range(100, 300)))
    plays = [(EpisodeSpec(IMAGES[0]), [reply, reply]) for reply in (short, long)]
    plays += [
        (EpisodeSpec(VIDEOS[0]), turns)
        for turns in ([select(1), "\\boxed{A}"], ["\\boxed{B}", "\\boxed{B}"])
    ]
    targets = algorithm.targets(
        play(qwen35, plays, intervene=algorithm.intervene), scoring_with(other)
    )
    targets.insert(1, Target(replace(targets[0].turn, ids=()), {}))
    results = {}
    for budget in (10**6, 400, 1):
        update = Update(targets, Scorer(), budget)
        results[len(update.micro_batches)] = (
            update.backward(qwen35, algorithm)["loss"],
            take_gradient(qwen35),
        )
    assert len(results) == 3
    for loss, gradient in results.values():
        assert loss == pytest.approx(results[1][0], rel=1e-4)
        assert relative_error(gradient, results[1][1]) < 1e-4


def test_a_teacher_identical_to_the_student_gives_zero_advantage(model):
    plays = [
        (EpisodeSpec(IMAGES[0], "mix", drop_original=True), TWO_CROPS),
        (EpisodeSpec(IMAGES[1]), ["\\boxed{A}"] * 2),
    ]
    trajectories = play(model, plays, intervene=DISTIL.intervene)
    targets = DISTIL.targets(trajectories, scoring_with(load_frozen(model.name, model)))
    metrics = Update(targets, Scorer(), 10**6).backward(
        model, DISTIL.model_copy(update={"nll_weight": 0})
    )
    assert (metrics["kl"], metrics["loss"], take_gradient(model).abs().max()) == (0, 0, 0)


def test_a_teachers_scores_move_when_only_the_pixels_do(model):
    turn = play(model, [(EpisodeSpec(IMAGES[0], drop_original=True), TWO_CROPS)])[0].turns[-1]

    def repainted(segment):
        if not isinstance(segment, Visual):
            return segment
        return replace(segment, views=(replace(segment.views[0], source=IMAGES[1].sources[0]),))

    before, after = scoring_with(load_frozen(model.name, model))(
        "", [turn, replace(turn, context=tuple(map(repainted, turn.context)))]
    )
    assert (before - after).abs().min() > 1e-4


def test_a_teacher_with_another_end_of_turn_is_refused(qwen35, tmp_path):
    teacher = write_qwen(
        tmp_path, template=real_template("qwen3_5").replace("<|im_end|>", "<|endoftext|>")
    )
    with pytest.raises(InputError, match=r"ends a turn with <\|endoftext\|>"):
        load_frozen(teacher, qwen35)


def test_a_teacher_with_spare_rows_in_its_head_gives_the_same_scores(qwen35, tmp_path):
    padded = load_model(qwen35.name, SMALL, device="cpu")
    padded.network.resize_token_embeddings(
        padded.network.lm_head.out_features + 128, mean_resizing=False
    )
    padded.save(tmp_path)
    turns = turns_of(play(qwen35, [(EpisodeSpec(IMAGES[0]), TWO_CROPS)]))
    assert torch.allclose(
        Scorer()(load_frozen(str(tmp_path), qwen35), turns), Scorer()(qwen35, turns), atol=1e-5
    )


def test_a_route_without_a_teacher_is_refused_at_the_start():
    with pytest.raises(InputError, match=r"'algorithm\.teachers\.video' is missing"):
        load_recipe(
            {"data": "drawn:mix", "algorithm": {"name": "mopd", "teachers": {"image": "a"}}}
        )


def test_features_are_shared_only_between_equal_frozen_towers(qwen35, tmp_path):
    language = copy_of(
        qwen35.name,
        tmp_path / "a",
        lambda name, weight: weight.mul_(2) if "mlp.up" in name else None,
    )
    vision = copy_of(
        qwen35.name,
        tmp_path / "b",
        lambda name, weight: weight.mul_(2) if "merger.norm" in name else None,
    )
    assert load_frozen(language, qwen35).vision is qwen35.vision
    assert load_frozen(vision, qwen35).vision is not qwen35.vision
    learner = load_model(qwen35.name, SMALL, device="cpu", train=True, train_vision=True)
    assert load_frozen(qwen35.name, learner).vision is not learner.vision


@pytest.mark.parametrize("train_vision", [False, True])
def test_lora_models_share_one_base_and_score_as_if_loaded_alone(qwen35, tmp_path, train_vision):
    def adapted(seed):
        model = load_model(
            qwen35.name,
            SMALL,
            device="cpu",
            train=True,
            lora=Lora(rank=2),
            train_vision=train_vision,
        )
        torch.manual_seed(seed)
        for weight in model.trained_parameters().values():
            torch.nn.init.normal_(weight, std=0.1)
        return model

    adapted(1).save(tmp_path)
    student = adapted(2)
    turns = turns_of(play(student, [(EpisodeSpec(IMAGES[0]), TWO_CROPS)]))
    trained = student.trained_parameters().keys()
    own = Scorer()(student, turns)
    for name in (qwen35.name, str(tmp_path)):
        frozen = load_frozen(name, student)
        shared = torch.cat(scoring_with(frozen)("", turns))
        assert frozen.network is student.network
        assert torch.allclose(
            shared, Scorer()(load_model(name, SMALL, device="cpu"), turns), atol=1e-4
        )
        assert not torch.allclose(shared, own, atol=1e-2)
    assert student.trained_parameters().keys() == trained
    assert torch.equal(Scorer()(student, turns), own)
