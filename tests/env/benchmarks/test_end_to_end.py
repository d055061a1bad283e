"""All 14 through `reframe eval --benchmark`."""

import json
from statistics import fmean

import pytest

from reframe_agents import Reply
from reframe_agents.engines.registry import BASELINES
from reframe_cli.main import main
from reframe_env.benchmarks import SUITES


@pytest.fixture
def run(downloads, tmp_path, capsys):
    def run(model, name):
        words = ["--model", model, "--benchmark", name, "--root", str(downloads[0]), "--json"]
        assert main(["eval", *words, "env.image_tokens=64", f"env.cache_dir={tmp_path}"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_the_oracle_scores_full_marks_on_all_14(run, downloads):
    found = run("oracle", "all")["benchmarks"]
    assert {name: scores["accuracy"] for name, scores in found.items()} == pytest.approx(
        dict.fromkeys(SUITES["all"], 100)
    )
    assert {name: scores["n"] for name, scores in found.items()} == {
        name: len(replies) for name, (replies, _) in downloads[1].items()
    }
    assert [name for name, scores in found.items() if scores["call_rate"]] == [
        "vstar",
        "zoombench",
        "v-star",
    ]


@pytest.mark.parametrize("name", SUITES["all"])
def test_a_careless_model_scores_what_was_worked_out_for_it(name, run, downloads, monkeypatch):
    replies, expected = downloads[1][name]

    class Careless:
        def act(self, contexts, *, seeds):
            return [Reply(replies[context.episode.sample.id]) for context in contexts]

    monkeypatch.setitem(BASELINES, "careless", Careless)
    assert run("careless", name)["benchmarks"][name]["accuracy"] == pytest.approx(expected)


def test_a_suite_is_the_plain_mean_of_its_seven(run):
    found = run("random", "all")
    scores = {name: entry["accuracy"] for name, entry in found["benchmarks"].items()}
    assert len(set(scores.values())) > 3
    for suite in ("image", "video"):
        assert found[f"{suite}_accuracy"] == pytest.approx(
            fmean(scores[name] for name in SUITES[suite])
        )
