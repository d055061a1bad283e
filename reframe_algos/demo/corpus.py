"""What the stand-in base model is pretrained on.

Like a real base model, it comes out able to read a picture and to write a call, but it seldom
calls and aims roughly. Nothing here says when a call is worth making or where exactly to aim: that
is left for the algorithms to teach.
"""

import random
from itertools import count

from reframe_agents import Reply, Turn
from reframe_agents.models.chat import Chat
from reframe_agents.models.segments import Segment
from reframe_env import (
    Call,
    CropImage,
    Episode,
    EpisodeSpec,
    Message,
    Sample,
    SelectFrames,
    Settings,
)
from reframe_env.datasets.drawn import BOX_STEP, QUESTION, ask_about, round_box
from reframe_env.dialects.qwen import QwenDialect
from reframe_env.dialects.qwen_calls import write_block
from reframe_env.media.renderer import PillowRenderer
from reframe_env.media.scenes import COLOURS, scene
from reframe_env.rules.answers import extract_answer
from reframe_env.rules.geometry import GRID
from reframe_env.tools.running import ToolRunner
from reframe_env.turns import play_turn

_CALL_SHARE = 0.3  # how often a first turn is a call, whatever the question
_ALONE_SHARE = 0.25  # how often a close-up is the only picture


def phrases() -> list[str]:
    """Return the vocabulary: each question, number and time label, and a call's fixed parts."""
    crop, select = (
        write_block(action.as_call()) for action in (CropImage(1, ()), SelectFrames(()))
    )
    numbers = [*range(0, GRID + 1, BOX_STEP), *range(1, 9)]
    return [
        *(QUESTION.format(colour=colour) for colour in COLOURS),
        *(call[: call.index("]")] for call in (crop, select)),
        crop[crop.index("]") :],
        *(f"{number}{comma}" for number in numbers for comma in ("", ", ")),
        *(f"<{frame / 2:.1f} seconds>" for frame in range(8)),
        *("\\boxed{", "<tool_response>", "</tool_response>", "Tool error."),
    ]


def rough_call(sample: Sample, rng: random.Random) -> Call:
    """Return a legal call somewhere near the evidence."""
    if sample.modality == "video":
        frames = sample.evidence.original_frames
        length = rng.randint(1, 4)
        first = round(rng.gauss(sum(frames) / len(frames) - (length - 1) / 2, 1.0))
        first = min(max(1, first), len(sample.sources) - length + 1)
        return SelectFrames(range(first, first + length)).as_call()
    x1, y1, x2, y2 = sample.evidence.original_boxes[0]
    x = rng.gauss((x1 + x2) / 2, 50)
    y = rng.gauss((y1 + y2) / 2, 50)
    reach = rng.uniform(125, 250)
    x, y = (min(GRID - BOX_STEP, max(BOX_STEP, centre)) for centre in (x, y))
    return CropImage(1, round_box((x - reach, y - reach, x + reach, y + reach))).as_call()


class Corpus:
    """An endless supply of turns about scenes that no later stage sees."""

    def __init__(self, chat: Chat, settings: Settings, rng: random.Random) -> None:
        self.chat = chat
        self.settings = settings
        self.rng = rng
        self.dialect = QwenDialect(settings)
        self._runner = ToolRunner(PillowRenderer(settings))
        prefix = rng.getrandbits(32)
        self._names = (f"pretrain-{prefix}-{number}" for number in count())

    def new_scene(self, modality: str) -> list[Sample]:
        """Return the question about each tile of a new scene."""
        name = f"tiny/{modality}/{next(self._names)}"
        return [ask_about(name, tile, self.settings) for tile in scene(name).tiles]

    def rough_call(self, sample: Sample) -> Call:
        return rough_call(sample, self.rng)

    def facts(self, sample: Sample) -> str:
        """Return what a caption says of a tile: its stripes, and then its place."""
        stripes = extract_answer(sample.answers[0])
        if sample.modality == "video":
            return stripes + str(self.rng.choice(sample.evidence.original_frames))
        x1, y1, x2, y2 = sample.evidence.original_boxes[0]
        return stripes + "{}, {}".format(*round_box(((x1 + x2) / 2, (y1 + y2) / 2) * 2))

    def caption(self, samples: list[Sample]) -> Turn:
        """A scene, then each question followed at once by its facts: the quickest way to learn."""
        asked = self.dialect.conversation(Episode(EpisodeSpec(samples[0]), self.settings), ())
        *pictures, after = self.chat.encode(asked)
        assert isinstance(after, tuple)  # the last picture's closing marker, then the question
        text = ""
        for sample in self.rng.sample(samples, len(samples)):
            text += sample.question + self.facts(sample)
        return self._turn(text, (*pictures, after[:1]))

    def exchange(self, sample: Sample, answer: str | None = None) -> list[tuple[Turn, float]]:
        """Return weighted turns: a direct answer, a rough call instead, and the answer after it."""
        episode = Episode(
            EpisodeSpec(sample, drop_original=self.rng.random() < _ALONE_SHARE), self.settings
        )
        call = self.dialect.write(self.rough_call(sample))
        before = self.chat.encode(self.dialect.conversation(episode, ()))
        called = play_turn(episode, call, self.dialect, self._runner).after
        after = self.chat.encode(self.dialect.conversation(called, [Message("assistant", (call,))]))
        end = (self.chat.end_of_turn,)
        return [
            (self._turn(sample.answers[0], before, end), 1 - _CALL_SHARE),
            (self._turn(call, before), _CALL_SHARE),
            (self._turn(answer or sample.answers[0], after, end), 1.0),
        ]

    def _turn(self, text: str, context: tuple[Segment, ...], ending: tuple[int, ...] = ()) -> Turn:
        return Turn(Reply(text), text, context=context, ids=self.chat.encode_reply(text) + ending)
