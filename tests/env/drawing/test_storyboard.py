from dataclasses import replace

import numpy as np
import pytest
from PIL import ImageChops

from reframe_env import (
    Answer,
    CropImage,
    Evidence,
    ReframeEnv,
    SelectFrames,
    Settings,
    load_dataset,
)
from reframe_env.drawing.contact_sheet import contact_sheet
from reframe_env.drawing.storyboard import SIZE, side_by_side, storyboard
from reframe_env.media.renderer import PillowRenderer
from tests.deep import DEEP, deep_plays

SETTINGS = Settings(max_calls=4)
IMAGE, VIDEO = (load_dataset(f"drawn:{task},size=tiny", SETTINGS)[0] for task in ("image", "video"))
RED = (0xC6, 0x28, 0x28)


def played(sample, *actions):
    env = ReframeEnv([sample], settings=SETTINGS)
    env.reset()
    for action in actions:
        env.step(action)
    return env.episode


def test_a_row_has_a_card_for_each_episode_and_only_a_wrong_answer_is_red():
    episodes = [
        played(VIDEO, SelectFrames([1, 2]), turn) for turn in (VIDEO.answers[0], Answer("Z"))
    ]
    row = np.asarray(side_by_side(episodes, PillowRenderer(SETTINGS)).convert("RGB"))
    assert [(card[640:] == RED).all(-1).any() for card in np.split(row, 2, axis=1)] == [False, True]


@pytest.mark.parametrize(
    "question", ["", "x" * 5000, "word " * 500 + "\nA. one" * 200, "\u56fe\ud800\x00?\n\n"]
)
def test_any_question_and_the_most_calls_fit_the_frame(question):
    thin = CropImage(1, bboxes_2d=[(0, 0, 1000, 20), (0, 0, 20, 1000), (5, 5, 25, 25)])
    episode = played(
        replace(IMAGE, question=question),
        thin,
        CropImage(9, (0, 0, 1, 1)),
        thin,
        thin,
        Answer(question),
    )
    picture = storyboard(episode, PillowRenderer(SETTINGS))
    assert picture.size == SIZE
    assert (np.asarray(picture)[100:540, 490:] == RED).all(-1).any()  # why the second call failed


def test_a_videos_boxes_are_drawn_on_the_frames_of_its_event_alone():
    def changed(frames):
        plain = replace(VIDEO, evidence=Evidence("select", frames=frames, original_frames=frames))
        boxed = replace(plain, evidence=replace(plain.evidence, boxes=((200, 200, 800, 800),)))
        renderer = PillowRenderer(SETTINGS)
        boards = [storyboard(played(sample), renderer) for sample in (plain, boxed)]
        sheets = [contact_sheet({1: sample}, SETTINGS)[0] for sample in (plain, boxed)]
        assert sheets[0] != sheets[1]
        return ImageChops.difference(*boards).getbbox()

    assert changed((1,))[2] < changed((2,))[0]


def test_a_sheet_shows_a_row_that_has_no_answer():
    sheet, errors = contact_sheet({1: replace(IMAGE, answers=())}, SETTINGS)
    answered, _ = contact_sheet({1: IMAGE}, SETTINGS)
    _, top, _, bottom = ImageChops.difference(sheet, answered).getbbox()
    assert not errors and bottom - top < 18  # they differ in the answer's line alone


@pytest.mark.parametrize("play", range(3))
def test_each_of_sixteen_calls_is_drawn(play):
    spec, turns = deep_plays()[play]
    env = ReframeEnv([spec.sample], settings=DEEP, render_mode="rgb_array")
    env.reset(options={"drop_original": spec.drop_original})
    for turn in turns:
        env.step(turn)
    cells = env.render()[98:562, 498:946].reshape(4, 116, 4, 112, 3)[:, :92, :, :100]
    assert (cells < 255).any((1, 3, 4)).all()
