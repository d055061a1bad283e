import pytest

from reframe_algos import load_recipe
from reframe_algos.recipes.reading import shipped_recipes
from reframe_algos.recipes.schema import recipe_text
from reframe_env import InputError


def shipped(name, checkpoints):
    teachers = ["algorithm.teachers={image: a, video: b}"] * name.endswith("mopd")
    return load_recipe(name, ["data=rows.jsonl", f"model={checkpoints['qwen3_5']}", *teachers])


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_shipped_recipe_is_stored_as_text_that_reads_back_the_same(name, checkpoints, tmp_path):
    recipe = shipped(name, checkpoints)
    for run in list(recipe.planned_stages().values()) or [recipe]:
        (tmp_path / "recipe.yaml").write_text(recipe_text(run))
        assert load_recipe(tmp_path / "recipe.yaml").model_dump() == run.model_dump()


@pytest.mark.parametrize(
    ("baseline", "method", "differences"),
    [
        ("paper/grpo", "paper/image-rl", {"shaping", "drop_probability"}),
        ("paper/mix-rl", "paper/image-rl", {"mode"}),
        ("paper/video-rl", "paper/image-rl", {"mode"}),
        ("paper/mopd", "paper/og-mopd", {"name", "nll_weight"}),
    ],
)
def test_a_baseline_differs_from_the_method_only_in_what_it_ablates(
    baseline, method, differences, checkpoints
):
    ours, theirs = (shipped(name, checkpoints).model_dump() for name in (baseline, method))
    assert {key for key in theirs if ours[key] != theirs[key]} == {"out", "algorithm"}
    changed = {k for k, value in theirs["algorithm"].items() if ours["algorithm"].get(k) != value}
    assert changed == differences


def test_a_recipe_as_people_type_it(tmp_path):
    (tmp_path / "r.yaml").write_bytes(
        "data: é.csv\r\nout: 2024\r\nalgorithm: GRPO\r\noptimizer:\r\n  lr: 1e-5\r\n".encode(
            "utf-16"
        )
    )
    recipe = load_recipe(
        tmp_path / "r.yaml", ["algorithm.rollouts=4", "lora.rank=8", "optimizer.betas=[0.5, 0.6]"]
    )
    assert (recipe.data, recipe.out, recipe.optimizer.lr, recipe.optimizer.betas) == (
        "é.csv",
        "2024",
        1e-5,
        (0.5, 0.6),
    )
    assert (type(recipe.algorithm).__name__, recipe.algorithm.rollouts, recipe.lora.rank) == (
        "Grpo",
        4,
        8,
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stpes=3", "unknown key 'stpes'. Did you mean 'steps'"),
        ("env.crop_token=3", "Did you mean 'env.crop_tokens'"),
        ("algorithm.rollout=3", "Did you mean 'algorithm.rollouts'"),
        ("algorithm=gd-gpro", "Did you mean 'gd-grpo'"),
        ("steps=many", "steps is 'many'"),
        ("workers=0", "workers is .*greater than 0"),
        ("overlap=true", "Set engine_workers=1"),
        ("sampling.temperature=0", "every rollout would be the same"),
        ("steps", "Write it as key=value"),
    ],
)
def test_a_mistake_in_a_recipe_is_named_with_its_fix(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("paper/image-rl", ["data=x", override])


def test_keys_on_top_of_a_loaded_recipe_keep_the_rest_of_it():
    loaded = load_recipe("paper/og-mopd", data="x", lora={"rank": 4, "alpha": 1})
    changed = load_recipe(dict(loaded), algorithm={"updates_per_batch": 2}, lora={"rank": 8})
    assert changed.algorithm == loaded.algorithm.model_copy(update={"updates_per_batch": 2})
    assert (changed.lora.alpha, changed.env, changed.sampling) == (1, loaded.env, loaded.sampling)
    assert load_recipe("paper/video-rl", ["algorithm=grpo", "data=x"]).algorithm.mode == "video"
