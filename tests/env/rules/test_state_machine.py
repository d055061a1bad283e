"""The tools' semantics, as a state machine over the real environment and real image files."""

import tempfile
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from PIL import Image

from reframe_env import Answer, CropImage, Episode, ReframeEnv, Settings, Source, strategies
from reframe_env.dialects.qwen import QwenDialect
from reframe_env.rules.episode import step
from reframe_env.rules.geometry import fit
from reframe_env.rules.rewards import reward_of
from tests.helpers import noise

RULES = Settings(
    pixels_per_token=4,
    image_tokens=30,
    frame_tokens=6,
    crop_tokens=100,
    select_tokens=200,
    max_calls=4,
)


class Tools(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()

    def teardown(self):
        self.folder.cleanup()

    @initialize(spec=strategies.episode_specs(max_side_px=90))
    def begin(self, spec):
        paths = [Path(self.folder.name, f"{n}.bmp") for n in range(len(spec.sample.sources))]
        self.pixels = [
            noise(path, *s.size, seed=n)
            for n, (path, s) in enumerate(zip(paths, spec.sample.sources, strict=True))
        ]
        sources = tuple(
            Source("image", str(path), s.size)
            for path, s in zip(paths, spec.sample.sources, strict=True)
        )
        self.spec = replace(spec, sample=replace(spec.sample, sources=sources))
        self.env = ReframeEnv([self.spec.sample], settings=RULES, mode=spec.mode)
        self.restart()

    @precondition(lambda self: self.env.episode.done)
    @rule()
    def restart(self):
        self.obs, _ = self.env.reset(
            options={"drop_original": self.spec.drop_original, "progress": self.spec.progress}
        )
        self.regions = {}  # by id: a root, and the exact share of it that the picture shows
        self.lost_originals = False

    def act(self, action):
        before = self.obs
        self.obs, reward, terminated, truncated, info = self.env.step(action)
        count = len(before["returned_ids"])
        assert self.obs["returned_ids"][:count] == before["returned_ids"], "ids never change"
        assert all(map(np.array_equal, self.obs["returned"], before["returned"])), (
            "nor does what they show"
        )
        if terminated or truncated:
            self.check_reward(reward, info["reward"])
        elif info["error"]:
            assert self.obs["calls_left"] == before["calls_left"] - 1
            assert len(self.obs["returned"]) == count
            assert len(self.obs["originals"]) == len(before["originals"])
            assert self.obs["feedback"].startswith("Tool error")
        else:
            self.check_pictures(count)
        assert reward == 0 or terminated or truncated

    def check_reward(self, reward, terms):
        assert (
            reward
            == terms["total"]
            == terms["answer"] + terms["call"] + terms["observation"] + terms["penalty"]
        )
        assert terms["answer"] in (0, 1)
        assert -0.3 * RULES.max_calls - 1e-9 <= terms["call"] <= 0.45
        assert (
            0 <= terms["observation"] <= 0.4 * max(1, len(self.spec.sample.evidence.boxes)) + 1e-9
        )
        assert -1.4 * (RULES.max_calls + 1) - 1e-9 <= terms["penalty"] <= 0

    def check_pictures(self, earlier):
        attempt = self.env.episode.attempts[-1]
        whole = [Fraction(0), Fraction(0), Fraction(1), Fraction(1)]
        arguments = attempt.call.arguments
        if attempt.call.name == "select":
            regions = [(frame, whole) for frame in arguments["target_frames"]]
        else:
            root, outer = self.regions.get(
                arguments["target_image"], (arguments["target_image"], whole)
            )
            regions = [
                (
                    root,
                    [
                        outer[n % 2] + Fraction(int(v), 1000) * (outer[n % 2 + 2] - outer[n % 2])
                        for n, v in enumerate(box)
                    ],
                )
                for box in arguments.get("bboxes_2d") or [arguments["bbox_2d"]]
            ]
        new = zip(
            self.obs["returned_ids"][earlier:],
            self.obs["returned"][earlier:],
            attempt.pictures,
            regions,
            strict=True,
        )
        for number, shown, picture, (root, share) in new:
            self.regions[number] = root, share
            source = self.pixels[root - 1]
            (x1, y1, x2, y2) = picture.view.pixel_box
            exact = [part * side for part, side in zip(share, source.shape[1::-1] * 2, strict=True)]
            assert all(
                abs(a - b) <= 0.5 + 1e-9 for a, b in zip((x1, y1, x2, y2), exact, strict=True)
            ), "crops compose"
            expected = Image.fromarray(source[y1:y2, x1:x2]).resize(
                shown.shape[1::-1], Image.Resampling.LANCZOS
            )
            assert np.array_equal(shown, expected), "a crop is exactly those source pixels"

    playing = precondition(lambda self: not self.env.episode.done)

    @playing
    @rule(data=st.data())
    def crop(self, data):
        self.act(data.draw(strategies.crops(st.sampled_from([1, *self.obs["returned_ids"]]))))

    @precondition(lambda self: not self.env.episode.done and self.obs["returned_ids"])
    @rule(box=strategies.boxes(700).filter(lambda box: min(box[2] - box[0], box[3] - box[1]) > 200))
    def crop_the_last_picture(self, box):
        self.act(CropImage(self.obs["returned_ids"][-1], box))

    @playing
    @rule(data=st.data())
    def select(self, data):
        self.act(data.draw(strategies.selections(len(self.pixels))))

    @playing
    @rule(action=strategies.actions())
    def do_anything(self, action):
        self.act(action)

    @invariant()
    def ids_count_up_from_the_originals(self):
        first = 2 if self.obs["modality"] == "video" else len(self.pixels) + 1
        assert self.obs["returned_ids"] == tuple(range(first, first + len(self.obs["returned"])))

    @invariant()
    def a_dropped_original_never_comes_back(self):
        self.lost_originals |= self.spec.drops and bool(self.obs["returned"])
        assert len(self.obs["originals"]) == (0 if self.lost_originals else len(self.pixels))

    @invariant()
    def observations_are_in_their_space(self):
        assert self.obs in self.env.observation_space


TestTools = Tools.TestCase
TestTools.settings = settings(max_examples=120, stateful_step_count=15)
DIALECT = QwenDialect(Settings())


@settings(max_examples=300)
@given(strategies.episode_specs(), st.lists(strategies.texts(), min_size=3, max_size=3))
def test_no_text_makes_a_step_raise_and_three_turns_end_any_episode(spec, texts):
    episode = Episode(spec, DIALECT.settings)
    for text in texts:
        episode = episode if episode.done else step(episode, DIALECT.read(text))
        assert len(DIALECT.feedback(episode)) < 2000
    assert episode.done
    assert np.isfinite(reward_of(episode, 1.0).total)


@given(strategies.episode_specs(), strategies.crops() | strategies.selections())
def test_a_typed_action_and_its_text_are_the_same_move(spec, action):
    assert DIALECT.read(action).call == action.as_call()
    assert (
        DIALECT.read("Let me look. " + DIALECT.write(action.as_call()) + " ignored").call
        == action.as_call()
    )


@given(strategies.episode_specs(), st.text("ab{}\\ ", max_size=6))
def test_a_typed_answer_is_always_well_formed(spec, text):
    assert (
        reward_of(step(Episode(spec, DIALECT.settings), DIALECT.read(Answer(text))), 0.0).faults
        == ()
    )


@given(st.integers(1, 20000), st.integers(1, 20000), st.integers(1, 500), st.integers(1, 4))
def test_every_view_fits_its_budget_and_the_processors_limit_on_shape(width, height, budget, floor):
    columns, rows = (side / 32 for side in fit(width, height, budget=budget, floor=floor, unit=32))
    assert columns.is_integer() and rows.is_integer()
    assert min(floor, budget) <= columns * rows <= budget
    assert max(columns / rows, rows / columns) <= 200
