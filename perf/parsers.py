"""How the time of each parser that we wrote grows with its input, on text made to be hard.

Hypothesis draws a start, a piece and an end. The piece is repeated to 8,000 characters and to
eight times as many. A linear parser then takes 8 times as long, and a quadratic one 64 times.
"""

import argparse
import json
import time
from collections.abc import Callable
from contextlib import suppress

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from reframe_env import Episode, EpisodeSpec, InputError, Sample, Settings, Source
from reframe_env.benchmarks import rules
from reframe_env.datasets import values
from reframe_env.dialects.registry import load_dialect

_GROWTH = 8
_NOISE_S = 0.002  # a shorter time says nothing of growth
_PUNCTUATION = [*"[](){}<>,;:|.-=\"'\\ \n`*"]
_CALL_WORDS = [
    *("<tool_call>", "</tool_call>", "<function=", "<function=crop>", "</function>"),
    *("<parameter=", "<parameter=bbox_2d>", "<parameter=target_image>1", "</parameter>"),
    *('{"name": "crop", "arguments": ', '{"name"', '"bbox_2d": ', '{"target_image": 1, '),
    *("[1, 2, 300, 400]", "1", "1e999", "NaN", "null", "None", "crop", "\\boxed{", "\ud800"),
    *("<think>", "</think>", "<answer>", "</answer>", '"image_zoom_in_tool"'),
]
_CELL_WORDS = [
    *("1", "0", "1,5", "1.5", "1,000", "1:30", "1e999", "s", " to ", ", ", "A. ", "B. ", "(a) "),
    *("cat", "and ", "np.float64(", "array", ", dtype=", "\u2018", "\u2019", "\u201c", "\u201d"),
    *("\u0663", "\u00b2", "\ud800", "\0", "\t", "data:", "/9j/"),
]
_PYTHON_WORDS = [
    *("x", "x = ", "1", "9 ** ", " + ", " * ", "'a'", "f'{", "image_1", "image_path", "np.array("),
    *("Image.open(", ".crop(", ".save(", "(0, 0, 9, 9)", "print(", "range(", "for x in ", "if "),
    *("not ", "lambda: ", "    ", ".append(", ".format(", ".replace(", "sum(", "\0", "\ud800"),
]
_ANSWER_WORDS = ["A", "a", "B", "1", "4.5", "1e999", "answer", " is ", "option", "\\text{", "not "]

Parser = Callable[[str], object]


def _reader(around: str = "{}", **changes: object) -> Parser:
    chosen = Settings().replace(**changes)
    dialect = load_dialect(chosen)
    sample = Sample("q", "?", ("A",), (Source("grey", "0", (640, 480)),), "image")
    episode = Episode(EpisodeSpec(sample), chosen)
    return lambda text: dialect.read(around.format(text), episode)


def _cell(read: Parser) -> Parser:
    def parse(text: str) -> None:
        with suppress(InputError):  # a refusal is a sound result for a user's cell
            if text.strip():  # no blank cell reaches a parser
                read(text)

    return parse


# For each group, its words and its parsers by name. The tests draw from these too.
GROUPS: dict[str, tuple[list[str], dict[str, Parser]]] = {
    "calls": (
        _CALL_WORDS,
        {
            "xml": _reader("<tool_call><function=crop>{}</function></tool_call>"),
            "json": _reader("<tool_call>{}</tool_call>", dialect="hermes", box_units="pixels"),
            "compact": _reader("<tool_call>crop({})</tool_call>", dialect="compact"),
            "forgiving": _reader(forgiving_calls=True, thinking=True, box_units="pixels"),
            "forgiving json": _reader('{{"name": "crop", "bbox_2d": {}', forgiving_calls=True),
            "forgiving xml": _reader("<function=crop><parameter=bbox_2d>{}", forgiving_calls=True),
            "deepeyes": _reader(dialect="deepeyes"),
        },
    ),
    "cells": (
        _CELL_WORDS,
        {
            "list": _cell(lambda text: values.read_list(f"[{text}]", "options")),
            "options": _cell(values.parse_options),
            "boxes": _cell(lambda text: values.read_number_lists(text, 4, "boxes", "")),
            "spans": _cell(lambda text: values.read_number_lists(text, 2, "spans", "")),
            "split": _cell(values.split),
            "base64": _cell(values.is_base64),
        },
    ),
    "python": (
        _PYTHON_WORDS,
        {name: _reader("<code>{}</code>", dialect=name) for name in ("thyme", "deepeyes-v2")},
    ),
    "answers": (
        _ANSWER_WORDS,
        {
            "letter": rules.read_letter,
            "number": lambda text: rules.relative_accuracy(4, text),
            "span": lambda text: rules.span_iou([4, 9], text),
            "track": lambda text: rules.track_iou([[4, 0, 0, 9, 9]], text),
        },
    ),
}


def texts(group: str, max_words: int) -> st.SearchStrategy[str]:
    """Return texts made of what a group's parsers look for."""
    word = st.sampled_from(GROUPS[group][0]) | st.sampled_from(_PUNCTUATION) | st.characters()
    return st.lists(word, max_size=max_words).map("".join)


def _seconds(parse: Parser, text: str) -> float:
    began = time.process_time()
    parse(text)
    return time.process_time() - began


def measure(group: str, seconds: float, chars: int) -> dict[str, object]:
    """Return the worst growth and the longest time that `seconds` of drawing find."""
    cases = 0
    longest_s = 0.0
    worst: tuple[float, str] = (0.0, "")
    deadline = time.process_time() + seconds

    @settings(
        max_examples=50, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(texts(group, 4), texts(group, 3).filter(bool), texts(group, 4))
    def probe(start: str, piece: str, end: str) -> None:
        nonlocal cases, longest_s, worst
        cases += 1
        count = max(1, chars // len(piece))
        short = start + piece * count + end
        long = start + piece * count * _GROWTH + end
        for name, parse in GROUPS[group][1].items():
            parse(start + piece + end)
            short_s = _seconds(parse, short)
            long_s = _seconds(parse, long)
            if long_s > 2 * _GROWTH * max(short_s, _NOISE_S):  # once more, lest it was a pause
                long_s = min(long_s, _seconds(parse, long))
            longest_s = max(longest_s, short_s, long_s)
            growth = long_s / max(short_s, _NOISE_S)
            worst = max(worst, (growth, f"{name}: {start!a} + {piece!a} * n + {end!a}"))

    rounds = 0
    while not rounds or time.process_time() < deadline:
        seed(rounds)(probe)()
        rounds += 1
    return {"cases": cases, "growth": worst[0], "worst": worst[1], "longest_s": longest_s}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=", ".join(GROUPS))
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time for each group")
    parser.add_argument("--chars", type=int, default=8000, help="in the shorter text")
    arguments = parser.parse_args()
    results = {name: measure(name, arguments.seconds, arguments.chars) for name in arguments.groups}
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
