"""Every lesson runs, draws its picture, and finds what the tutorial says that it finds."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def lesson(tmp_path, monkeypatch):
    """Runs a lesson in an empty folder, as on a fresh clone, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(number):
        (script,) = EXAMPLES.glob(f"{number:02}_*.py")
        monkeypatch.setattr(sys, "argv", [str(script)])
        found = runpy.run_path(str(script), run_name="__main__")
        assert np.asarray(Image.open(f"runs/lessons/{script.stem}.png").convert("L")).std() > 10
        return SimpleNamespace(**found)

    return run


def test_each_lesson_is_in_the_tutorial():
    scripts = sorted(EXAMPLES.glob("0*.py"))
    tutorial = (EXAMPLES.parent / "docs" / "tutorial.md").read_text("utf-8")
    assert len(scripts) == 7
    for script in scripts:
        assert script.name in tutorial


def test_a_failed_call_is_fined(lesson):
    found = lesson(1)
    assert found.clumsy == pytest.approx(
        {"answer": 1, "call": 0.3, "observation": 0.34, "penalty": -1.4, "total": 0.24}
    )
    assert found.clean["total"] == pytest.approx(1.7)
    assert (len(found.obs["originals"]), len(found.obs["returned"])) == (0, 1)


def test_the_tool_helps_only_while_the_frames_are_small(lesson):
    scores = lesson(2).scores
    assert {found["accuracy"] for found in scores.values()} == {100}
    assert scores[32]["tool_gain"] > 25
    assert scores[128]["tool_gain"] == 0


def test_hypothesis_finds_the_planted_bug_and_no_other(lesson):
    found = lesson(3)
    assert max(found.widen(found.culprits["widen"])) == 1001
    assert found.culprits["widen_mended"] is None


def test_the_lessons_that_train(lesson, capsys):
    """One test, so that they share one pretrained base however tests are spread over workers."""
    from reframe_algos import GdGrpo

    neglect = lesson(4)
    plain, planted = neglect.dependence.values()
    assert plain > 85
    assert planted < plain - 15
    assert planted == pytest.approx(neglect.scores["dependence"])

    loop = lesson(5)
    assert loop.held_out[0]["accuracy"] < 75 and loop.held_out[loop.STEPS]["accuracy"] > 85
    # The flat loop weighs its last batch's tokens exactly as the shipped algorithm does.
    targets = GdGrpo(kl_weight=0, token_divisor=loop.TOKEN_DIVISOR).targets(loop.trajectories, None)
    assert any(loop.token_advantages)
    for name, own in {"advantage": loop.token_advantages, "weight": loop.token_weights}.items():
        assert own == pytest.approx([t.values[name] for t in targets for _ in t.turn.ids], abs=1e-6)

    gated = lesson(6)
    assert gated.teachers["image"].endswith(str(Path("05_specialist", "model")))
    assert gated.verdicts["call kept"] and gated.verdicts["call added"]
    assert all(accuracy[gated.STEPS] > accuracy[0] + 12 for accuracy in gated.accuracy.values())
    first, *_, last = gated.repairs.values()
    assert last < first - 25

    own = lesson(7).scores
    assert (own["base"]["call_rate"], own["taught"]["call_rate"]) == (0, 100)
    assert own["taught"]["accuracy"] > own["base"]["accuracy"] + 15
    assert capsys.readouterr().out.count("Making the base model") == 1


@pytest.mark.parametrize("planted", [False, True])
def test_a_demos_models_are_reused(lesson, tmp_path, monkeypatch, planted):
    from course import Course

    for name in ("base", "image_rl", "before_neglect")[: 2 + planted]:
        (tmp_path / "demo" / name / "model").mkdir(parents=True)
        (tmp_path / "demo" / name / "model" / "config.json").touch()
    monkeypatch.setattr(sys, "argv", ["lesson", "--demo", "demo", "--out", "mine"])
    course = Course("")
    found = [course.specialist(), course.base(), *([course.neglectful()] if planted else [])]
    assert [Path(model).parent.name for model in found] == [
        "image_rl",
        *["before_neglect"] * planted,
        "base",
    ]
    assert not any((tmp_path / "mine").iterdir())
