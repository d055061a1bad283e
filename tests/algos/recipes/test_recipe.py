import pytest

from reframe_algos import load_recipe
from reframe_algos.recipes.schema import shipped_recipes
from reframe_env import InputError


@pytest.mark.parametrize("name", shipped_recipes())
def test_shipped_recipes_load(name):
    teachers = ["algorithm.teachers={image: a, video: b}"] * name.endswith("mopd")
    assert load_recipe(name, ["data=rows.jsonl", *teachers]).data == "rows.jsonl"


def test_the_papers_recipes_have_its_numbers():
    video, student = (load_recipe(f"paper/{name}", data="x") for name in ("video-rl", "og-mopd"))
    assert (video.model, video.questions, video.algorithm.rollouts, video.algorithm.mode) == (
        "Qwen/Qwen3.5-9B",
        128,
        8,
        "video",
    )
    assert (video.optimizer.lr, video.sampling.top_p, video.algorithm.kl_weight, video.lora) == (
        1e-6,
        0.95,
        0.03,
        None,
    )
    assert (student.questions, student.algorithm.updates_per_batch, student.env.episode_tokens) == (
        224,
        4,
        2048,
    )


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
        ("engine_workers=2", "Set engine=vllm"),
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
