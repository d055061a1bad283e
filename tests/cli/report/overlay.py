"""One report on three runs: a group of rollouts, a repair, curves and an evaluation's scores."""

import pytest

from reframe_cli.report import write_report
from tests.cli.report.runs import IMAGES, VIDEOS, WRONG, fetch, log, play, write_lines
from tests.helpers import crop, select

BOX = (100, 200, 400, 700)


def missing_the_evidence(sample):
    x = 0 if sample.evidence.boxes[0][0] > 300 else 800
    return x, 0, x + 200, 200


@pytest.fixture(scope="module")
def overlay(tmp_path_factory):
    """The report's file, written once for all the tests that only read it."""
    root = tmp_path_factory.mktemp("runs")
    first = IMAGES[0]
    video = VIDEOS[0]
    group = [
        play(first, WRONG),
        play(first, crop(*BOX), first.answers[0], drop=True),
        play(first, crop(0, 0, 1000, 1000), first.answers[0]),
    ]
    log(root / "rl", 1, [*group, play(video, select(2, 3), WRONG)])
    log(root / "rl", 11, [play(IMAGES[1], fetch(IMAGES[1]), IMAGES[1].answers[0])])
    log(
        root / "distil",
        1,
        [play(first, "Hm. " + crop(*missing_the_evidence(first)), first.answers[0], gate=True)],
    )
    for name, slope in (("rl", 0.1), ("distil", 0.05)):
        rows = [
            {"version": 1, "step": step, "reward/answer": slope * step, "lr": 1e-6}
            for step in range(1, 11)
        ]
        write_lines(root / name / "metrics.jsonl", rows)
        (root / name / "recipe.yaml").write_text(f"seed: 0\nalgorithm: {{name: {name}}}")
    benchmark = {"n": 50, "accuracy": 40.0, "intervals": {"accuracy": [26.0, 54.0]}}
    results = {
        "version": 1,
        "model": "m",
        "n": 100,
        "failed": 3,
        "accuracy": 60.0,
        "tool_gain": -2.5,
        "call_rate": 12.5,
        "conditions": {"n": 9, "gt": 90.0, "blank": 25.0},
        "intervals": {
            "accuracy": [50.0, 70.0],
            "tool_gain": [-6.0, 1.0],
            "conditions.gt": [80.0, 99.0],
        },
        "benchmarks": {"one": benchmark, "two": benchmark},
    }
    write_lines(root / "scored" / "results.json", [results])
    return write_report([root / name for name in ("rl", "distil", "scored")])
