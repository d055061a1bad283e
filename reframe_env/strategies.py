"""Hypothesis strategies for testing tools, dialects and policies. Needs the `strategies` extra.

Samples have flat grey sources, so nothing here needs a file.
"""

from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st

from reframe_env.dialects.qwen_calls import write_block
from reframe_env.rules.actions import Action, Answer, Reply
from reframe_env.rules.attempt import Call
from reframe_env.rules.geometry import GRID, Box, to_pixels
from reframe_env.rules.sample import Evidence, Sample, box_evidence, frame_evidence
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode, EpisodeSpec
from reframe_env.rules.tools import Tool, known
from reframe_env.rules.view import Source
from reframe_env.tools.crop import CropImage
from reframe_env.tools.select import SelectFrames

__all__ = [
    "actions",
    "bad_calls",
    "boxes",
    "calls",
    "crops",
    "episode_specs",
    "samples",
    "selections",
    "texts",
    "tool_calls",
]

_FRAGMENTS = (
    *("<tool_call>", "</tool_call>", "<function=crop>", "<function=select>", "</function>"),
    *("<parameter=target_image>", "<parameter=bbox_2d>", "<parameter=target_frames>"),
    *("</parameter>", "[0, 0, 500, 500]", "1", "NaN", "\\boxed{", "{", "}", "\\", "\n"),
    *("<answer>", "</answer>", "<tool_response>", "<|image_pad|>", "<|im_end|>"),
)
_EDGES: tuple[Any, ...] = (0, -1, 1, GRID, GRID + 1, -0.5, "", [])


@st.composite
def boxes(draw: st.DrawFn, max_side: int = GRID) -> Box:
    """Well-formed boxes on the grid."""
    width = draw(st.integers(1, max_side))
    height = draw(st.integers(1, max_side))
    x = draw(st.integers(0, GRID - width))
    y = draw(st.integers(0, GRID - height))
    return x, y, x + width, y + height


def crops(targets: st.SearchStrategy[int] | None = None) -> st.SearchStrategy[CropImage]:
    """Well-formed crops within the area rule. One may still miss its target, or be too thin."""
    targets = st.integers(1, 4) if targets is None else targets
    several = st.lists(boxes(max_side=400), min_size=1, max_size=3, unique=True).map(tuple)
    return st.builds(CropImage, targets, bbox_2d=boxes(max_side=700)) | st.builds(
        CropImage, targets, bboxes_2d=several
    )


def selections(num_frames: int = 16) -> st.SearchStrategy[SelectFrames]:
    """Legal first selections from `num_frames` candidates."""
    frames = st.sets(st.integers(1, num_frames), min_size=1, max_size=max(1, num_frames // 2))
    return frames.map(lambda chosen: SelectFrames(tuple(sorted(chosen))))


def tool_calls(tool: Tool | str, episode: Episode | None = None) -> st.SearchStrategy[Call]:
    """Calls that fit the schema of a tool, given as in `env.tools`. One may still be refused."""
    [found] = _tools([tool])
    return st.randoms(use_true_random=False).map(lambda rng: found.example(rng, episode).as_call())


@st.composite
def bad_calls(draw: st.DrawFn, tool: Tool | str, episode: Episode | None = None) -> Call:
    """Calls to a tool in which one argument is missing, unknown, at an edge or anything at all."""
    call = draw(tool_calls(tool, episode))
    [found] = _tools([tool])
    arguments = dict(call.arguments)
    key = draw(st.sampled_from([*found.parameters["properties"], "other"]))
    if draw(st.integers(0, 4)):
        arguments[key] = draw(st.sampled_from(_EDGES) | _json_values())
    else:
        arguments.pop(key, None)
    return Call(call.name, arguments)


def calls(tools: Sequence[Tool | str] | None = None) -> st.SearchStrategy[Call]:
    """Calls with any JSON at all for arguments: to `tools`, by default the paper's, or to none."""
    found = _tools(tools)
    names = [*(tool.name for tool in found), "Crop", "rewind"]
    keys = [*(key for tool in found for key in tool.parameters["properties"]), "other"]
    arguments = st.dictionaries(st.sampled_from(keys), _json_values())
    return st.builds(Call, st.sampled_from(names), arguments)


def texts(tools: Sequence[Tool | str] | None = None) -> st.SearchStrategy[str]:
    """What a confused model might write: noise, scraps of markup, and calls with bad arguments."""
    scraps = st.lists(st.sampled_from(_FRAGMENTS) | st.text(max_size=4), max_size=12).map("".join)
    return st.text() | scraps | calls(tools).map(write_block)


def actions(tools: Sequence[Tool | str] | None = None) -> st.SearchStrategy[Action]:
    """Anything that `env.step` takes, in an environment with these `tools`."""
    typed = [crops(), selections()] if tools is None else map(tool_calls, tools)
    replies = st.builds(Reply, texts(tools), st.sampled_from(["stop", "length"]))
    return st.one_of(*typed, st.builds(Answer, st.text(max_size=8)), texts(tools), replies)


def _tools(entries: Sequence[Tool | str] | None) -> list[Tool]:
    return list(known(Settings().replace(tools=entries)).values())


def _json_values() -> st.SearchStrategy[Any]:
    numbers = st.integers() | st.integers(0, GRID) | st.floats()
    scalars = st.none() | st.booleans() | numbers | st.text(max_size=5)
    return st.recursive(scalars, lambda inner: st.lists(inner, max_size=4), max_leaves=8)


@st.composite
def samples(draw: st.DrawFn, max_side_px: int = 4000) -> Sample:
    """Image and video questions, with and without evidence. The answer is B."""
    sizes = st.tuples(st.integers(1, max_side_px), st.integers(1, max_side_px))
    question = "Which one?\nA. this\nB. that"
    answers = ("\\boxed{B}",)
    annotated = draw(st.booleans())
    if draw(st.booleans()):
        size = draw(sizes)
        count = draw(st.integers(1, 32))
        sources = tuple(Source("grey", "", size, frame) for frame in range(count))
        evidence = frame_evidence(
            draw(st.sets(st.integers(1, count), min_size=1, max_size=3)), count, Settings()
        )
        return Sample(
            "video",
            question,
            answers,
            sources,
            "video",
            evidence if annotated else Evidence("select"),
        )
    sources = tuple(
        Source("grey", "", size) for size in draw(st.lists(sizes, min_size=1, max_size=3))
    )
    image = draw(st.integers(1, len(sources)))
    marked = [
        to_pixels(box, sources[image - 1].size)
        for box in draw(st.lists(boxes(400), min_size=1, max_size=3))
    ]
    evidence = box_evidence(marked, [image] * len(marked), sources, Settings())
    return Sample(
        "image", question, answers, sources, "image", evidence if annotated else Evidence("crop")
    )


def episode_specs(max_side_px: int = 4000) -> st.SearchStrategy[EpisodeSpec]:
    """Episodes on `samples`, in any mode with tools, with and without dropout."""
    modes = st.sampled_from([None, "mix", "image", "video"])
    return st.builds(EpisodeSpec, samples(max_side_px), modes, st.booleans(), st.floats(0, 1))
