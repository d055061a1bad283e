"""Rollouts that overlap the update, on an engine with its own copy of the weights but no Ray."""

import threading
import time
from collections import deque
from contextlib import closing, contextmanager

import pytest

from reframe_agents import TransformersPolicy, load_model
from reframe_agents.policy import Request
from reframe_algos import Grpo, load_recipe
from reframe_algos.training.stopping import Stoppable, Stopped
from reframe_algos.training.trainer import Trainer
from reframe_env import InputError
from tests.algos.runs.test_survival import chance
from tests.algos.small_runs import metrics_of, same_weights, steady


class Copy:
    """Plays on from the weights that it was last handed, as engine workers do.

    Args:
        before_reply: Is told the version of those weights.
    """

    def __init__(self, recipe, model, before_reply):
        self.trained = model
        self.chat = model.chat
        self.own = load_model(recipe.model, recipe.env, device="cpu", train=True)
        self.before_reply = before_reply

    @contextmanager
    def playing(self, version, sampling):
        self.own.network.load_state_dict(self.trained.network.state_dict())
        self.handed = version, sampling
        yield

    def act(self, contexts, *, seeds):
        self.before_reply(self.handed[0])
        policy = TransformersPolicy(self.own)
        with policy.playing(*self.handed):
            return policy.act(contexts, seeds=seeds)

    def close(self):
        pass


@pytest.fixture
def recipe(recipe):
    recipe["env"]["turn_tokens"] = 3
    algorithm = Grpo(rollouts=2, reward=f"{chance.__module__}:chance", kl_weight=0)
    keys = {"steps": 4, "questions": 1, "engine_workers": 1, "overlap": True}
    return recipe | keys | {"algorithm": algorithm}


def run(recipe, before_reply=lambda version: None, stop=lambda: False, **keys):
    recipe = load_recipe(recipe, **keys)
    trainer = Trainer(recipe, start_sampler=lambda _, model, __: Copy(recipe, model, before_reply))
    with closing(trainer):
        trainer.run(stop)
    return trainer.recorder.folder.model


def test_the_next_batch_is_played_during_the_update_by_weights_one_step_old(recipe, monkeypatch):
    meeting = threading.Barrier(2, timeout=60)  # which breaks unless the two run at once
    seen = []
    loss = Grpo.loss

    def meeting_loss(self, tokens):
        seen.append(tokens.stale)
        if len(seen) < 4:
            meeting.wait()
        return loss(self, tokens)

    versions = []

    def before_reply(version):
        versions.append(version)
        if threading.current_thread() is not threading.main_thread():
            meeting.wait()

    monkeypatch.setattr(Grpo, "loss", meeting_loss)
    log = metrics_of(run(recipe, before_reply))
    assert versions == [0, 0, 1, 2]
    assert seen == [False, True, True, True]
    assert log[0]["sampler_gap"] < 1e-4 < min(row["sampler_gap"] for row in log[1:])


def test_a_stop_and_an_error_during_the_overlap_both_resume_exactly(recipe, tmp_path):
    unbroken = run(recipe, out=tmp_path / "unbroken")
    stop = threading.Event()

    def stop_at_one(version):
        if version == 1:
            stop.set()
            time.sleep(0.5)  # so that the batch is still being played when the request is seen

    def fail_at_two(version):
        if version == 2:
            raise InputError("The engine has failed.")

    run(recipe, stop_at_one, stop.is_set)
    with pytest.raises(InputError, match="The engine has failed"):
        run(recipe, fail_at_two)
    saved = sorted(path.parent.name for path in recipe["out"].glob("checkpoints/*/replies.json"))
    assert saved == ["step-0000001", "step-0000002"]
    model = run(recipe)
    assert same_weights(model, unbroken)
    assert steady(metrics_of(model)) == steady(metrics_of(unbroken))


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        ({"name": "sft"}, "does not correct for that"),
        ({"name": "tests.algos.training.test_trainer:Unlikelihood"}, "does not correct for that"),
        ({"name": "grpo", "updates_per_batch": 2}, "more than one step old"),
    ],
)
def test_overlap_is_refused_where_it_cannot_work(recipe, algorithm, message):
    with pytest.raises(InputError, match=message):
        load_recipe(recipe | {"algorithm": algorithm})


def test_a_stop_cancels_replies_that_would_never_end():
    started = threading.Event()

    class Endless:
        def as_completed(self, waiting, *, slots):
            yield waiting.popleft(), "a first turn"
            running = waiting.popleft()
            started.set()
            for _ in range(6000):
                if running.cancelled:
                    return
                time.sleep(0.01)
            pytest.fail("The request was not cancelled.")

    waiting = deque([Request(None, 0)])
    with pytest.raises(Stopped):
        for _ in Stoppable(Endless(), started.is_set).as_completed(waiting, slots=1):
            waiting.append(Request(None, 1))
