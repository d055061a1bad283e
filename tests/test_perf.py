"""Each benchmark, scaled down, so that none can rot. Nothing here looks at a time."""

import json
import subprocess
import sys
from pathlib import Path


def run(script, *words):
    command = [
        sys.executable,
        Path(__file__).parents[1] / "perf" / f"{script}.py",
        "--quick",
        "--json",
        *words,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_both_trainers_get_prompts_of_one_length(tmp_path):
    results = run("step_vs_trl", "--keep", tmp_path)
    assert results["prompt_tokens"]["trl"] == results["prompt_tokens"]["ours"]
    assert min(results["generated_tokens"].values()) > 0


def test_both_scorers_get_the_same_gradient():
    results = run("scoring")
    assert results["gradient_error"] < 1e-4
    assert results["bound"] > 4


def test_both_environments_give_the_same_pictures():
    assert run("env")["levels_from_pillow"] <= 2


def test_growth_reports_both_ratios():
    assert {"time_growth", "memory_growth"} < run("growth").keys()


def test_the_papers_recipes_take_a_step_with_lora():
    results = run("paper_step")
    assert all(
        results[name]["grad_norm"] > 0 and results[name]["call_rate"] == 1
        for name in ("gd_grpo", "og_mopd")
    )


def test_the_memory_estimate_is_near_the_measured_peak():
    assert 0.6 < run("memory")["full"]["ratio"] < 1.6
