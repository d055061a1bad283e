import json
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

from reframe_env import (
    Answer,
    CropImage,
    EpisodeSpec,
    InputError,
    Reply,
    SelectFrames,
    Settings,
    View,
    load_dataset,
)
from tests.helpers import crop, noise, select

ID = "reframe_env:Reframe-v0"
TINY = "drawn:mix,size=tiny"
BOX = CropImage(target_image=1, bbox_2d=(350, 150, 650, 450))


@pytest.fixture
def questions(tmp_path):
    noise(tmp_path / "a.png", 1920, 1080), noise(tmp_path / "b.png", 90, 200)
    row = {"question": "这是什么?", "options": ["x", "y"], "answer": "y"}
    rows = [row | {"image": "a.png", "boxes_px": [[768, 216, 1152, 432]]}, row | {"image": "b.png"}]
    (tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(tmp_path / "questions.jsonl")


def test_an_episode_from_start_to_finish(questions):
    env = gym.make(ID, data=questions)
    obs, _ = env.reset(seed=0, options={"index": 0, "drop_original": True})
    assert (obs["question"], obs["modality"], obs["tools"]) == (
        "这是什么?\nA. x\nB. y",
        "image",
        ("crop",),
    )
    assert [picture.shape for picture in obs["originals"]] == [(1088, 1920, 3)]

    obs, reward, terminated, truncated, _ = env.step(BOX)
    assert (reward, terminated, truncated, obs["calls_left"]) == (0, False, False, 1)
    assert (obs["originals"], obs["returned_ids"], obs["returned"][0].shape) == (
        (),
        (2,),
        (320, 576, 3),
    )
    assert "[350, 150, 650, 450]" in obs["feedback"]
    assert "removed" in obs["feedback"]

    _, reward, terminated, truncated, info = env.step(Answer(text="B"))
    assert info["reward"] == pytest.approx(
        {"answer": 1, "call": 0.3, "observation": 0.4, "penalty": 0, "total": 1.7}
    )
    assert (reward, terminated, truncated) == (info["reward"]["total"], True, False)
    with pytest.raises(InputError, match="has ended"):
        env.step(BOX)


@pytest.mark.parametrize(
    "options", [{}, {"data": TINY, "pictures": "views"}, {"data": TINY, "drop_probability": 0.5}]
)
def test_gymnasiums_checker_has_nothing_to_say(options):
    with warnings.catch_warnings(action="error"):
        check_env(gym.make(ID, render_mode="rgb_array", **options).unwrapped)


def test_importing_and_playing_loads_no_torch():
    code = f"import gymnasium, sys, reframe_agents; gymnasium.make({ID!r}).reset()"
    code += "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_turn_cut_off_by_length_truncates():
    env = gym.make(ID, data=TINY)
    env.reset(seed=0)
    _, _, terminated, truncated, info = env.step(Reply("I think", "length"))
    assert (terminated, truncated, set(info["faults"])) == (False, True, {"length", "boxed_count"})


@pytest.mark.parametrize(("probability", "low", "high"), [(0, 0, 0), (0.5, 35, 65), (1, 100, 100)])
def test_dropout_follows_its_probability(probability, low, high):
    env = gym.make(ID, data="drawn:image", pictures="views", drop_probability=probability)
    env.reset(seed=0)
    assert low <= sum((env.reset(), env.step(BOX))[1][4]["dropped"] for _ in range(100)) <= high


def test_changing_an_observation_does_not_change_the_next(questions):
    env = gym.make(ID, data=questions)
    env.reset(options={"index": 1})[0]["originals"][0][:] = 0
    assert env.reset(options={"index": 1})[0]["originals"][0].any()


def test_numpy_numbers_are_good_arguments():
    env = gym.make(ID, data="drawn:video", mode="mix", pictures="views")
    env.reset(seed=0)
    assert env.step(SelectFrames(np.array([2, 3])))[0]["returned_ids"] == (2, 3)
    returned = env.step(CropImage(np.int64(2), tuple(np.array([0, 0, 500, 500]))))[0]["returned"]
    assert isinstance(returned[-1], View)
    assert returned[-1].pixel_box == (0, 0, 128, 128)


@pytest.mark.parametrize(
    "value",
    [
        "[1, 2,",
        "null",
        "[]",
        "[NaN, 0, 5, 5]",
        "[0, 0, 1e999, 5]",
        "[true, 0, 5, 5]",
        "[" * 9999,
        "9" * 5000,
        "x" * 10**6,
    ],
    ids=lambda value: value[:16],
)
def test_a_call_with_malformed_arguments_costs_an_attempt_and_says_what_to_change(value):
    env = gym.make(ID, data="drawn:image", pictures="views")
    env.reset(seed=0)
    obs, _, terminated, _, info = env.step(crop(1, 2, 3, 4).replace("[1, 2, 3, 4]", value))
    assert (terminated, obs["calls_left"], info["error"]) == (False, 1, "bad_boxes")
    assert "Give" in obs["feedback"]
    assert len(obs["feedback"]) < 300


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "crop", "argu',
        "<tool_call>null</tool_call>",
        "<tool_call>[1]</tool_call>",
        *(
            piece * (10**6 // len(piece))
            for piece in ("<tool_call>", "\\boxed{", "<answer>", "\\boxed ", "x")
        ),
        "\\boxed{" + "(" + " " * 10**6 + "1}.",
        "x" * 2**20 + select(1),
    ],
    ids=lambda text: text[:20],
)
def test_text_that_holds_no_call_ends_the_episode_as_invalid(text):
    env = gym.make(ID, data="drawn:video", pictures="views")
    env.reset(seed=0)
    _, reward, terminated, truncated, _ = env.step(text)
    assert (reward, terminated or truncated) == (-1.2, True)


def test_crops_come_from_the_full_resolution_source(tmp_path):
    from PIL import Image

    source = Image.new("RGB", (4000, 3000), "white")
    source.paste("red", (3600, 2700, 3800, 2850))
    source.putpixel((3999, 2999), (0, 0, 255))
    source.save(tmp_path / "big.bmp")
    (tmp_path / "rows.jsonl").write_text(json.dumps({"question": "?", "image": "big.bmp"}))
    env = gym.make(
        ID, data=tmp_path / "rows.jsonl", pixels_per_token=10, image_tokens=4800, crop_tokens=30000
    )
    assert env.reset()[0]["originals"][0].shape == (600, 800, 3)
    assert np.array_equal(
        env.step(CropImage(1, (800, 800, 1000, 1000)))[0]["returned"][0],
        source.crop((3200, 2400, 4000, 3000)),
    )
    square = env.step(CropImage(2, (500, 500, 750, 750)))[0]["returned"][1]
    assert square.shape == (150, 200, 3)
    assert (square == (255, 0, 0)).all()
    env.reset()
    assert np.array_equal(
        env.step(CropImage(1, (500, 500, 1000, 1000)))[0]["returned"][0],
        source.crop((2000, 1500, 4000, 3000)),
    )


def test_the_rendered_episode_shows_the_call_the_evidence_and_the_crop(questions):
    env = gym.make(ID, data=questions, render_mode="rgb_array", pictures="views")
    env.reset(options={"index": 0})
    before = env.render()
    env.step(CropImage(1, (0, 500, 400, 900)))
    after = env.render()

    def count(picture, colour):
        return (picture[100:540, :530] == colour).all(-1).sum()

    assert before.shape == after.shape == (600, 960, 3)
    assert count(before, (240, 109, 0)) == 0 < count(after, (240, 109, 0))
    assert count(before, (10, 155, 75)) > 500
    assert (before[110:300, 550:900] == 255).all()
    assert after[110:300, 550:900].std() > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "imag"}, "Did you mean 'image'"),
        ({"image_token": 5}, "Did you mean 'image_tokens'"),
        ({"crop_tokens": 0}, "crop_tokens is 0"),
        ({"drop_probability": 2}, "from 0 to 1"),
        ({"data": "missing.jsonl"}, "missing.jsonl is not a file"),
        ({"data": "drawn:imge"}, "'image', 'video', 'mix', 'crowded' or 'brief'"),
        ({"prompts": "shrot"}, "Did you mean 'short'"),
    ],
)
def test_a_bad_option_is_named_with_its_fix(options, message):
    with pytest.raises(InputError, match=message):
        gym.make(ID, **options)


@pytest.mark.parametrize("vectorization_mode", ["sync", "async", "vector_entry_point"])
def test_vector_environments_give_what_plain_ones_do(questions, vectorization_mode):
    extra = {"vector_kwargs": {"shared_memory": False}} if vectorization_mode == "async" else {}
    envs = gym.make_vec(ID, 2, vectorization_mode, data=questions, **extra)
    plain = [gym.make(ID, data=questions) for _ in range(2)]
    steps = [(envs.reset(seed=0)[0], [env.reset(seed=seed)[0] for seed, env in enumerate(plain)])]
    steps.append((envs.step((BOX, BOX))[0], [env.step(BOX)[0] for env in plain]))
    envs.close()
    assert len({obs["originals"][0].shape for obs in steps[0][1]}) == 2
    for batch, singles in steps:
        assert batch in envs.observation_space
        for slot, obs in enumerate(singles):
            assert all(
                data_equivalence(batch[key][slot], obs[key]) for key in obs if key != "calls_left"
            )
            assert batch["calls_left"][slot] == obs["calls_left"]


def test_shared_memory_is_refused_with_the_fix():
    with pytest.raises(ValueError, match="shared_memory=False"):
        gym.make_vec(ID, 2, "async", data=TINY)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_native_vector_environment_autoresets_like_gymnasiums(mode):
    options = {"data": TINY, "drop_probability": 0.5, "mode": "mix"}
    native = gym.make_vec(ID, 3, autoreset_mode=mode, **options)
    theirs = gym.make_vec(ID, 3, "sync", vector_kwargs={"autoreset_mode": mode}, **options)
    assert data_equivalence(native.reset(seed=5), theirs.reset(seed=5))
    native.action_space.seed(0)
    for _ in range(30):
        actions = native.action_space.sample()
        (*ours, our_info) = native.step(actions)
        (*expected, info) = theirs.step(actions)
        assert data_equivalence(ours, expected)
        assert our_info.keys() == info.keys()
        assert data_equivalence(
            list(our_info.get("final_obs", ())), list(info.get("final_obs", ()))
        )


def test_the_step_after_an_episode_ignores_its_action_and_carries_no_picture_over():
    envs = gym.make_vec(ID, 2, data="drawn:image,size=tiny")
    envs.reset(seed=0)
    envs.step([BOX, BOX])
    assert envs.step([Answer("A"), BOX])[2].tolist() == [True, False]
    obs, rewards, terminated, _, _ = envs.step([BOX, Answer("A")])
    assert (terminated.tolist(), rewards[0], obs["returned"][0], obs["calls_left"][0]) == (
        [False, True],
        0,
        (),
        2,
    )


def test_a_trainer_fills_the_slots_and_finished_ones_wait():
    samples = load_dataset(TINY, Settings(beneficial_coverage=0.5))
    envs = gym.make_vec(ID, 2, autoreset_mode=AutoresetMode.DISABLED, pictures="views")
    obs, _ = envs.reset(
        options={"episodes": [EpisodeSpec(samples[0]), EpisodeSpec(samples[1], "mix", True, 1.0)]}
    )
    assert obs["tools"] == (("crop",), ("select", "crop"))
    envs.step([Answer("A"), SelectFrames([1])])
    with pytest.raises(InputError, match="Slot 0 has finished"):
        envs.step([Answer("A"), Answer("A")])
    obs, rewards, terminated, _, info = envs.step([None, Answer("A")])
    assert (rewards[0], terminated.tolist(), obs["originals"][1], info["reward"]["call"][1]) == (
        0,
        [False, True],
        (),
        0,
    )
    obs, _ = envs.reset(options={"reset_mask": np.array([False, True])})
    assert [episode.done for episode in envs.episodes] == [True, False]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_device_gives_tensors_within_two_levels_of_pillow(questions, device):
    ours, pillow = (
        gym.make_vec(ID, 2, data=questions, image_tokens=300, device=where)
        for where in (device, None)
    )
    ours.reset(seed=0), pillow.reset(seed=0)
    tensors = ours.step([BOX, BOX])[0]
    arrays = pillow.step([BOX, BOX])[0]
    assert tensors in ours.observation_space
    for key in ("originals", "returned"):
        for (tensor,), (array,) in zip(tensors[key], arrays[key], strict=True):
            assert tensor.device.type == device
            assert np.abs(tensor.cpu().numpy().astype(int) - array).max() <= 2
