"""Each benchmark, scaled down, so that none can rot. Nothing here looks at a time."""

import pytest

from tests.perf_scripts import run, run_apart


def assert_same_prompts(case):
    assert case["prompt_tokens"]["trl"] == case["prompt_tokens"]["ours"]
    assert min(case["generated_tokens"].values()) > 0


def test_both_trainers_get_the_same_work(tmp_path):
    results = run("step_vs_trl", "--keep", tmp_path)
    assert_same_prompts(results)
    long = results["long"]
    assert_same_prompts(long)
    assert long["call_rate"] == {"trl": 1, "ours": 1}
    assert long["failed_call_rate"] == {"trl": 0, "ours": 0}
    # TRL also draws the end of the turn after a call.
    assert long["generated_tokens"]["trl"] == long["generated_tokens"]["ours"] + 1


@pytest.mark.slow
def test_both_trainers_get_the_same_receipt(real, smolvlm):
    results = run("step_vs_trl", "--case", "receipt", "--receipts", real / "receipts")
    assert_same_prompts(results["receipt"])


def test_both_scorers_get_the_same_gradient():
    results = run("scoring")
    assert results["gradient_error"] < 1e-4
    assert results["bound"] > 4


def test_both_environments_give_the_same_pictures():
    assert run("env")["levels_from_pillow"] <= 2


def test_ten_times_the_rows_take_no_more_memory():
    assert run_apart("growth")["memory_growth"] < 1.2


def test_the_papers_recipes_take_a_step_with_lora():
    results = run("paper_step")
    assert all(
        results[name]["grad_norm"] > 0 and results[name]["call_rate"] == 1
        for name in ("gd_grpo", "og_mopd")
    )


def test_continuous_rollouts_do_the_lockstep_work_in_fewer_steps():
    results = run("rollout")  # which checks that each contender sampled every turn's length
    steps = results["steps"]
    assert steps["ours"] < steps["lockstep"] == steps["ours_in_lockstep"]
    assert results["occupancy"] > results["lockstep_occupancy"]


def test_a_decoded_token_takes_fewer_operations_and_shapes_than_it_did():
    results = run("decode")
    released = results["released"]
    assert results["operations_per_token"] < 0.7 * released["operations_per_token"]
    assert results["casts_per_token"] < 10 < released["casts_per_token"]
    assert (results["shapes"], released["shapes"]) == (3, results["tokens"]["decoded"] - 1)
