from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from reframe_env import Answer, CropImage, InputError, SelectFrames, load_dataset
from reframe_env.wrappers import FixedShape, make_fixed_shape

IMAGES = {"data": "drawn:image,size=tiny"}
VIDEOS = {"data": "drawn:video,size=tiny", "frames": 8}


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
@pytest.mark.parametrize(
    "config", [IMAGES, VIDEOS, {"data": "drawn:mix,size=tiny", "frames": 3, "mode": "mix"}]
)
def test_it_passes_gymnasiums_checker_and_its_mask_tells_which_calls_succeed(config):
    env = make_fixed_shape(config | {"drop_probability": 0.5})
    check_env(env, skip_render_check=True)
    env.action_space.seed(0)
    outcomes = set()
    for seed in range(60):
        (seen, _) = env.reset(seed=seed)
        done = False
        while not done:
            allowed = seen["action_mask"][action := env.action_space.sample()]
            seen, _, done, _, info = env.step(action)
            assert seen in env.observation_space
            assert allowed == (action < 4 or (not done and info["error"] is None))
            outcomes.add((action < 4, allowed))
    assert len(outcomes) == 3


def test_pixels_and_rewards_are_the_environments_own():
    options = IMAGES | {"image_tokens": 1, "crop_tokens": 1}
    fixed = make_fixed_shape(options)
    plain = gym.make("Reframe-v0", **options)
    (seen, _) = fixed.reset(seed=0)
    (expected, _) = plain.reset(seed=0)
    assert np.array_equal(seen["originals"], expected["originals"]) and not seen["returned"].any()
    x, y = (
        int(v) // 250
        for v in np.reshape(plain.unwrapped.episode.sample.evidence.boxes[0], (2, 2)).mean(0)
    )
    seen = fixed.step(4 + 4 * y + x)[0]
    expected = plain.step(CropImage(1, (250 * x, 250 * y, 250 * x + 250, 250 * y + 250)))[0]
    assert np.array_equal(seen["returned"], expected["returned"][0]) and seen["calls_left"] == [1]
    terms = fixed.step(1)[4]["reward"]
    assert terms == plain.step(Answer("B"))[4]["reward"] and terms["observation"] > 0.15


def test_a_slot_selects_the_frame_that_it_shows_and_a_crop_then_looks_into_it():
    env = make_fixed_shape(VIDEOS | {"frames": 4, "mode": "mix", "min_tokens": 1})
    originals = env.reset(seed=0)[0]["originals"]
    assert [env.action(20 + slot) for slot in range(4)] == [
        SelectFrames((frame,)) for frame in (2, 4, 6, 8)
    ]
    assert np.array_equal(env.step(21)[0]["returned"], originals[1])
    env.step(4)
    assert [picture.root for picture in env.unwrapped.episode.returned] == [4, 4]


def test_the_shapes_follow_the_options_and_dropped_originals_are_black():
    env = make_fixed_shape(IMAGES | {"side_px": 8, "grid": 3, "choices": 2, "word_slots": 99})
    seen = env.reset(seed=0, options={"drop_original": True})[0]
    assert (seen["originals"].shape, seen["question"].shape, env.action_space.n) == (
        (1, 8, 8, 3),
        (99,),
        11,
    )
    assert (env.action(1), env.action(7)) == (Answer("B"), CropImage(1, (667, 333, 1000, 667)))
    assert seen["originals"].any() and not env.step(7)[0]["originals"].any()


def test_the_questions_about_six_colours_can_be_told_apart():
    env = make_fixed_shape(IMAGES)
    assert len({env.reset(seed=seed)[0]["question"].tobytes() for seed in range(60)}) == 6


def test_it_batches_in_shared_memory():
    envs = gym.vector.AsyncVectorEnv([lambda: make_fixed_shape(IMAGES)] * 2)
    try:
        assert np.array_equal(
            envs.reset(seed=0)[0]["originals"][1],
            make_fixed_shape(IMAGES).reset(seed=1)[0]["originals"],
        )
    finally:
        envs.close()


def test_mistakes_get_messages():
    in_words = replace(load_dataset(IMAGES["data"])[0], question="Which?", answers=("red",))
    for make, message in [
        (lambda: make_fixed_shape({"grid": 1}), "grid is 1"),
        (lambda: make_fixed_shape({"gird": 2}), "unknown key 'gird'"),
        (lambda: FixedShape(gym.make("Reframe-v0", pictures="views")), "NumPy pixels"),
        (lambda: make_fixed_shape(VIDEOS | {"frames": 0}).reset(), "frames is 0"),
        (lambda: make_fixed_shape({"data": [in_words]}).reset(), "only answer A to D"),
        (lambda: make_fixed_shape(IMAGES).step(20), r"not in Discrete\(20\)"),
    ]:
        with pytest.raises(InputError, match=message):
            make()
