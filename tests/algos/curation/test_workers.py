"""How the work is dealt out: to slots, and to workers on Ray."""

import pytest
import torch

from reframe_agents import Reply
from reframe_algos.curation import Criteria, Verifier, curate
from reframe_algos.curation.workers import gpus_each
from reframe_env import InputError
from tests.algos.curation.pools import QUIZ, Told, contents, kept, run, write_rows
from tests.helpers import SMALL


def test_a_slow_reply_holds_back_no_other(tmp_path):
    class OneSlow(Told):
        """Keeps the first request of each probe back for as long as there is any other."""

        overtaken = 0

        def as_completed(self, waiting, *, slots):
            while waiting:
                slow = waiting.popleft()
                count = 0
                while waiting:
                    request = waiting.popleft()
                    count += 1
                    yield request, Reply(self.reply(request.context))
                self.overtaken = max(self.overtaken, count)
                yield slow, Reply(self.reply(slow.context))

    data = write_rows(tmp_path, ["a", "b", "full=0", "look=disagree", "c", "d", "e", "f"])
    policy = OneSlow()
    run(data, policy, options={"batch_size": 4})
    assert policy.overtaken == 2 * 8 - 1  # a stretch of two rows, through four slots
    run(data, out=tmp_path / "plain")
    assert contents(tmp_path / "out") == contents(tmp_path / "plain")


def test_a_model_that_runs_out_of_memory_gets_smaller_batches(tmp_path):
    class Small(Told):
        room = 0

        def act(self, contexts, *, seeds):
            if len(contexts) > self.room:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return super().act(contexts, seeds=seeds)

    data = write_rows(tmp_path, ["a"])
    with pytest.raises(InputError, match=r"CUDA out of memory.*lower env\.image_tokens"):
        run(data, Small())
    Small.room = 4
    assert run(data, Small())["kept"] == 1


def test_a_worker_gets_a_gpu_if_either_model_needs_one():
    def gpus(device, count):
        verifiers = [
            Verifier("mine", Told()),
            Verifier("random"),
            Verifier("a/b", options={"device": device}),
        ]
        return gpus_each({"CPU": 3} | ({"GPU": count} if count else {}), 2, verifiers)

    assert (gpus("auto", 2), gpus("auto", 0), gpus("cpu", 2)) == (1, 0, 0)
    for device, count, message in [
        ("auto", 1, "GPU each"),
        ("cuda", 0, "GPU each"),
        ("cuda:1", 2, "names one GPU"),
    ]:
        with pytest.raises(InputError, match=message):
            gpus(device, count)


@pytest.mark.ray
def test_ray_data_gives_the_same_files_and_shares_the_cache(checkpoints, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    from reframe_agents.runtime.cluster import ray_session

    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path, [*QUIZ, QUIZ[0], {"image": "gone.png"}])
    sources = ["rows.jsonl", "drawn:mix,size=tiny,rows=4"]
    settings = SMALL.replace(turn_tokens=2)
    model = Verifier(str(checkpoints["qwen3_5"]), settings=settings, options={"device": "cpu"})
    keys = {"reviewer": model, "batch_size": 8, "criteria": Criteria(review_rollouts=1, rollouts=4)}
    random = Verifier("random", settings=settings)
    alone = curate(sources, random, "alone", **keys)
    with ray_session(cpus=3) as ray:
        assert curate(sources, random, "ray", workers=2, **keys) == alone
        with pytest.raises(InputError, match="the cluster has"):
            curate(sources, random, "ray", workers=int(ray.cluster_resources()["CPU"]))
        with pytest.raises(InputError, match=r"^--served-model is for an endpoint"):
            curate(sources, Verifier("random", options={"served_model": "x"}), "broken", workers=1)
    assert contents(tmp_path / "ray") == contents(tmp_path / "alone")
    assert any("review" in row["curation"] for row in kept(tmp_path / "ray"))
    assert curate(sources, random, "ray", **keys)["model_calls"] == 0
