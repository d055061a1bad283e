"""Distillation over the whole vocabulary, against TRL's functions."""

from itertools import accumulate

import pytest
import torch
from torch.profiler import profile

from reframe_agents import Mark, Reply, Scorer, load_model
from reframe_agents.models.frozen import load_frozen
from reframe_agents.models.loading import Lora
from reframe_agents.models.onednn import OneDnnLinear
from reframe_agents.scoring import scorer as scoring
from reframe_algos import Algorithm, Loss, Mopd, OgMopd, Target, Teacher
from reframe_algos.algorithms.mopd import mean_weights
from reframe_algos.team import ALONE
from reframe_algos.training.teachers import Comparison, TeacherModels
from reframe_algos.training.update import Update, score_turns
from reframe_env import EpisodeSpec, InputError
from reframe_env.rules.gate import routes
from tests.checkpoints import write_qwen
from tests.families import write_family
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

pytestmark = pytest.mark.filterwarnings("ignore:You are importing from 'trl.experimental'")
NAMES = {"image": "a", "video": "b"}
BETAS = {"reverse-kl": 1.0, "jsd": 0.5}


def mixed_batch(model, algorithm):
    plays = [
        (EpisodeSpec(IMAGES[0], "mix"), ["\\boxed{A}", "\\boxed{B}"]),
        (EpisodeSpec(VIDEOS[0], "mix"), [select(1), crop(0, 0, 500, 500, target=2), "\\boxed{A}"]),
    ]
    return play(model, plays, intervene=algorithm.intervene)


def plain_logits(model, turn):
    """Return the logits of the ids that may be sampled, row by row and by the model's own head."""
    logits = Scorer(tree=False).read(model, [turn], lambda logits, *_: logits)
    return logits[:, logits[0].isfinite()]


def trl_loss(student, teachers, batch, kind, temperature):
    from trl.experimental.sdpo.loss_utils import compute_full_logit_self_distillation_loss

    routed = [route for trajectory in batch for route in routes(trajectory.episode)]
    assert set(routed) == set(NAMES)
    weights = mean_weights(batch, Mark.SAMPLED, len(batch))
    loss = 0
    for turn, route, weight in zip(turns_of(batch), routed, weights, strict=True):
        with torch.no_grad():
            theirs = plain_logits(teachers[route], turn) / temperature
        ours = plain_logits(student, turn) / temperature
        share = weight @ compute_full_logit_self_distillation_loss(
            ours, theirs, distillation_alpha=BETAS[kind]
        )
        share.backward()
        loss += share.item()
    return loss, take_gradient(student)


def assert_equals_trls(student, teachers, algorithm, cases, temperature=1.0):
    batch = mixed_batch(student, algorithm)
    loss, gradient = trl_loss(student, teachers, batch, algorithm.divergence, temperature)
    models = TeacherModels(student, teachers)
    for scorer, max_tokens in cases:
        update = Update(algorithm.targets(batch, None), scorer, max_tokens, teachers=models)
        for _ in range(2):  # the second time, from the teachers' kept states
            found = update.backward(student, algorithm)
            assert found["loss/teacher"] == pytest.approx(loss, rel=1e-4)
            assert relative_error(take_gradient(student), gradient) < 2e-4


@pytest.mark.parametrize(
    "algorithm",
    [
        Mopd(teachers=NAMES, divergence="reverse-kl"),
        OgMopd(teachers=NAMES, divergence="jsd", nll_weight=0),
    ],
    ids=lambda algorithm: algorithm.divergence,
)
def test_values_and_gradients_equal_trls_however_the_work_is_cut(
    checkpoints, tmp_path, monkeypatch, algorithm
):
    student = load_model(checkpoints["qwen3_vl"], SMALL, device="cpu", train=True)
    # One teacher is wider than the student, and has more spare rows in its head.
    folders = {
        "image": write_qwen(tmp_path / "a", "qwen3_vl", seed=1, hidden=48, spare_rows=50),
        "video": write_qwen(tmp_path / "b", "qwen3_vl", seed=2, spare_rows=0),
    }
    teachers = {name: load_frozen(folder, student) for name, folder in folders.items()}
    rows = student.network.get_output_embeddings().out_features
    monkeypatch.setattr(scoring, "LOGITS_PER_CHUNK", 50 * rows)
    monkeypatch.setattr("reframe_algos.training.teachers._SMALLEST_BLOCK", 3 * rows)
    cases = [(Scorer(0.7, checkpointing=True), 10**6), (Scorer(0.7, tree=False), 1)]
    assert_equals_trls(student, teachers, algorithm, cases, temperature=0.7)


@pytest.mark.slow
def test_lora_teachers_on_the_students_own_network(checkpoints, tmp_path):
    import peft

    base = checkpoints["qwen3_5"]

    def shaken(weights, seed):
        torch.manual_seed(seed)
        for weight in weights:
            torch.nn.init.normal_(weight, std=0.1)

    def adapted(seed):
        model = load_model(base, SMALL, device="cpu", train=True, lora=Lora(rank=2))
        shaken(model.trained_parameters().values(), seed)
        return model

    adapted(1).save(tmp_path / "image")
    on_head = peft.get_peft_model(
        load_model(base, SMALL, device="cpu").network,
        peft.LoraConfig(r=2, target_modules=["lm_head"]),
    )
    shaken([weight for weight in on_head.parameters() if weight.requires_grad], 2)
    on_head.save_pretrained(tmp_path / "video", save_embedding_layers=False)

    student = adapted(3)
    algorithm = Mopd(teachers=NAMES, divergence="reverse-kl")
    for video in (base, str(tmp_path / "video")):
        folders = {"image": str(tmp_path / "image"), "video": video}
        teachers = {name: load_frozen(folder, student) for name, folder in folders.items()}
        assert all(teacher.network is student.network for teacher in teachers.values())
        assert_equals_trls(student, teachers, algorithm, [(Scorer(checkpointing=True), 10**6)])


@pytest.mark.slow
def test_a_family_with_no_fast_path(tmp_path):
    folder = write_family(tmp_path, "gemma3")
    student = load_model(folder, SMALL, device="cpu", train=True)
    assert not student.adapter.fast
    teachers = dict.fromkeys(NAMES, load_frozen(folder, student))
    torch.manual_seed(0)
    for weight in student.trained_parameters().values():
        weight.data += 0.1 * torch.randn_like(weight)
    algorithm = Mopd(teachers=NAMES, divergence="jsd")
    assert_equals_trls(student, teachers, algorithm, [(Scorer(checkpointing=True), 10**6)])


class Divergences(Algorithm, frozen=True):
    def targets(self, trajectories, score):
        return []

    def loss(self, tokens):
        turns = tokens.turns.unique().tolist()
        return Loss({f"{turn}": tokens.divergences[tokens.turns == turn].sum() for turn in turns})


def test_a_teacher_may_be_shown_another_context_and_a_turn_may_have_none(qwen35):
    plays = [(EpisodeSpec(sample), ["\\boxed{A}"]) for sample in IMAGES[:2]]
    turn, other = turns_of(play(qwen35, plays))
    models = TeacherModels(qwen35, {"same": qwen35})

    def losses(*teachers):
        targets = [Target(turn, {}, teacher=teacher) for teacher in teachers]
        return Update(targets, Scorer(), 10**6, teachers=models).backward(qwen35, Divergences())

    found = losses(None, Teacher("same", "jsd", other.context), Teacher("same", "jsd"), None)
    assert [found[f"loss/{n}"] > 1e-4 for n in range(4)] == [False, True, False, False]
    with pytest.raises(InputError, match="asks for the model 'sane'"):
        losses(Teacher("sane", "jsd"))
    with pytest.raises(InputError, match="Give reverse-kl or jsd"):
        Teacher("same", "kl")


def test_a_head_that_runs_through_onednn_is_still_applied_a_chunk_at_a_time(qwen35, monkeypatch):
    """Or the teacher's logits of a whole micro-batch would be held at once."""
    monkeypatch.setattr(qwen35.network.get_output_embeddings(), "__class__", OneDnnLinear)
    [turn] = turns_of(play(qwen35, [(EpisodeSpec(IMAGES[0]), ["\\boxed{A}"])]))
    targets = [Target(turn, {}, teacher=Teacher("same", "jsd"))]
    models = TeacherModels(qwen35, {"same": qwen35})
    comparison = Comparison([targets], models, Scorer(), ALONE)
    with comparison.heads():
        [stretch] = comparison.stretches(0)
    assert stretch.rows.shape[1] == qwen35.network.get_output_embeddings().in_features


def peak_bytes(work):
    """Return the most that torch's allocator had handed out during some work."""
    with profile(profile_memory=True) as profiler:
        work()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())))


@pytest.mark.slow
@pytest.mark.parametrize("num_tokens", [60, 300])
def test_peak_memory_is_near_that_of_sampled_at_qwens_vocabulary(tmp_path, num_tokens):
    """The weights are tiny and are not counted, so this compares the logits alone."""
    folder = write_qwen(tmp_path, "qwen3_vl", vocab_size=248_320)
    student = load_model(folder, SMALL, device="cpu", train=True)
    teacher = load_frozen(folder, student)
    reply = Reply("?", ids=tuple(40 + n % 100 for n in range(num_tokens)))
    batch = play(student, [(EpisodeSpec(IMAGES[0]), [reply])])
    models = TeacherModels(student, dict.fromkeys(NAMES, teacher))

    def step(divergence):
        algorithm = Mopd(teachers=NAMES, divergence=divergence)
        targets = algorithm.targets(batch, lambda _, t: score_turns(Scorer(), teacher, t, 10**6))
        Update(targets, Scorer(), 10**6, teachers=models).backward(student, algorithm)
        student.network.zero_grad()

    peaks = {kind: peak_bytes(lambda kind=kind: step(kind)) for kind in ("sampled", *BETAS)}
    print(num_tokens, {kind: f"{peak / 1e6:.0f} MB" for kind, peak in peaks.items()})
    assert max(peaks.values()) < 1.2 * peaks["sampled"]
