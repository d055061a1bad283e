"""A short run that must learn, from the demo's base model as the first release wrote it."""

from pathlib import Path

from reframe_agents import evaluate, load_policy
from reframe_algos import train
from tests.algos.small_runs import metrics_of

BASE = Path(__file__).parents[1] / "released" / "files" / "base"
HELD_OUT = "drawn:image,size=tiny,split=test,rows=200"


def test_gd_grpo_teaches_the_base_to_look_closer(tmp_path):
    trained = train("demo/image-rl", model=BASE, out=tmp_path, seed=0)
    before, after = (
        evaluate(load_policy(str(model), device="cpu"), HELD_OUT, tool_gain=True, batch_size=200)
        for model in (BASE, trained)
    )
    assert before["accuracy"] < 75
    assert after["accuracy"] > 90
    assert after["tool_gain"] > 15
    assert max(row["sampler_gap"] for row in metrics_of(trained)) < 1e-4
