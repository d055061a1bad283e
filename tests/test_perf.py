"""Each benchmark, scaled down, so that none can rot. Nothing here looks at a time."""

from tests.perf_scripts import run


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


def test_ten_times_the_rows_take_no_more_memory():
    assert run("growth")["memory_growth"] < 1.2


def test_the_papers_recipes_take_a_step_with_lora():
    results = run("paper_step")
    assert all(
        results[name]["grad_norm"] > 0 and results[name]["call_rate"] == 1
        for name in ("gd_grpo", "og_mopd")
    )
