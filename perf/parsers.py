"""How the time of each parser that we wrote grows with its input, on text made to be hard.

Hypothesis draws a start, a piece and an end. The piece is repeated to 8,000 characters and to
eight times as many. A linear parser then takes 8 times as long, and a quadratic one 64 times.

`rows` is no text: it is rows of every layout, with arbitrary JSON put anywhere within them.
"""

import argparse
import json
import tempfile
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from PIL import Image

from reframe_env import Episode, EpisodeSpec, InputError, Sample, Settings, Source, load_dataset
from reframe_env.benchmarks import rules
from reframe_env.datasets import values
from reframe_env.datasets.table_name import split_name
from reframe_env.datasets.tables import open_table
from reframe_env.dialects.registry import load_dialect
from reframe_env.files.fingerprint import dataset_fingerprint
from reframe_env.files.overrides import flatten, read_overrides
from reframe_env.files.yaml_files import read_yaml

_GROWTH = 8
_NOISE_S = 0.002  # a shorter time says nothing of growth
_ROUND = settings(
    max_examples=50, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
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
_LAYOUT_WORDS = [
    *("<image>", "<image 1>", "<image_2>", "<video>", "<|image_pad|>", "<img>", "</img>", "What?"),
    *("<think>", "</think>", "<answer>", "</answer>", "<conclusion>", "</conclusion>", "#### 4"),
    *("\\boxed{", "\\boxed{A}", "The answer is ", "Answer: ", "step by step", "Put ", "You ", ". "),
    *(" in <answer>", "**", "a_", "_tool", "a", "A. a\n", "B. b\n", "1", "0x", "\t", "\ud800"),
    *('[{"role": "user", "content": ', "{'answer': ", "a.png", "data:", "/", "~", "\0"),
]
_TABLE_WORDS = [
    *("question", "answer", "image", "a", "1", "a.png", "Why?", ", ", '""', '\\"', '"a"', "\t"),
    *("\r", "\r\n", "\0", "\ufeff", "```", "\udce9", "\udcff\udcfe", "\u00e9", "NaN", "1e999"),
    *('{"question": ', '{"question": "q"}', '"data": ', '"columns": ', "null"),
]
_SETTING_WORDS = [
    *("a", "a.", "a: ", "1", "0x", "0o", "1e999", "1_", ".inf", "null", "~", "- ", "? ", "  ", "#"),
    *("&a ", "*a", "<<: ", "!!int ", "!!bool ", "!!float ", "!!set ", "!!omap ", "!!binary ", "!"),
    *("---\n", "%YAML 1.1\n", "%YAML 1.9\n", "\\U", "FFFFFFFF", "2020-13-01", "\t", "\xa0", "\0"),
    *(".csv,", "question=", "encoding=", "/", "\udce9"),
]

_TURNS = [{"role": "user", "content": "<image>Why?"}, {"role": "assistant", "content": "a"}]
_PARTS = [{"type": "image", "image": "a.png"}, {"type": "text", "text": "Why?"}]
_OURS = {"question": "Why?", "image": "a.png", "answer": "a"}
_METADATA = {
    "preferred_tool": "crop",
    "tool_applicable": True,
    "evidence_bboxes": [[0, 0, 500, 500]],
    "original_evidence_bboxes": [[0, 0, 400, 400]],
    "evidence_target_images": [1],
    "canonical_tool_plan": [{"name": "crop", "arguments": {"bbox_2d": [0, 0, 500, 500]}}],
}
_VIDEO_METADATA = {
    "video_media_format": "video",
    "video_sampled_frame_numbers": [0, 1],
    "evidence_frames": [1],
    "evidence_spans_s": [[0, 1]],
}
# A sound row of each layout.
ROWS: list[dict[str, Any]] = [
    _OURS | {"options": ["a", "b"], "boxes_px": [[0, 0, 9, 9]], "box_images": [1]},
    _OURS | {"option_a": "a", "option_b": "b", "extra_answers": ["b"]},
    {"question": "Why?", "video": "a.gif", "answer": "a", "spans_s": [[0, 1]]},
    {"prompt": _TURNS[:1], "images": [{"path": "a.png"}], "reward_model": {"ground_truth": "a"}},
    {"problem": "Why?", "solution": "<answer>a</answer>", "path": "a.gif", "data_type": "video"},
    {"messages": [{"role": "user", "content": _PARTS}], "completion": _TURNS[1:]},
    {"messages": _TURNS * 2, "images": ["a.png", "a.png"]},
    {"query": "Why?", "history": [["<video>Who?", "a"]], "response": "a", "videos": ["a.gif"]},
    {"conversations": [{"from": "human", "value": "Why?"}], "image": "a.png"},
    {"question": "Why?", "image": "a.png", "answers": [{"answer": "a"}]},
    {"question": "<image 1> Why?", "options": "['a', 'b']", "answer": "A", "image_1": "a.png"},
    _OURS | {"tool_metadata": _METADATA, "extra_answer": ["b"]},
    _OURS | {"image": "a.gif", "is_video": True, "tool_metadata": _VIDEO_METADATA},
]
_KEYS = [
    *sorted({key for row in (*ROWS, *_TURNS, *_PARTS, _METADATA) for key in row}),
    *("id", "system", "human", "value", "from", "bytes", "path", "index", "image_url", "label"),
    *("a", "b", "d", "option_1", "choices", "bbox", "boxes_unit", "extra_info", "image_id"),
    *("flickr_original_url", "curation", "other_columns", "explanation"),
]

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


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    """Return a folder that holds the picture and the video that rows name."""
    folder = tempfile.TemporaryDirectory()
    frames = [Image.new("RGB", (64, 48), colour) for colour in ("red", "green", "blue")]
    frames[0].save(Path(folder.name, "a.png"))
    frames[0].save(Path(folder.name, "a.gif"), append_images=frames[1:], duration=500)
    return folder


def read_row(row: Any) -> list[Sample]:
    """Return a row's samples, and fingerprint them as a run would."""
    root = _folder().name
    samples = load_dataset([row], Settings(cache_dir=root), media_root=root)
    dataset_fingerprint(samples)
    return list(samples)


def _row(make: Callable[[str], dict[str, Any]]) -> Parser:
    return _cell(lambda text: read_row(make(text)))


def _file(name: str, start: str, read: Callable[[Path], object]) -> Parser:
    def parse(text: str) -> None:
        path = Path(_folder().name, name)
        try:
            path.write_text(start + text, "utf-8", "surrogateescape", newline="")
        except UnicodeEncodeError:  # no file holds half of a surrogate pair
            return
        read(path)

    return _cell(parse)


def _table(name: str, start: str = "") -> Parser:
    return _file(name, start, lambda path: list(open_table(path, keep_bad_rows=True).sound()))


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
    "layouts": (
        _LAYOUT_WORDS,
        {
            "prompt": _row(lambda text: {"prompt": text, "image": "a.png"}),
            "system": _row(lambda text: {"system": text, "prompt": "Why?", "image": "a.png"}),
            "solution": _row(lambda text: {"problem": "Why?", "image": "a.png", "solution": text}),
            "answers": _row(lambda text: {"question": "Why?", "image": "a.png", "answers": text}),
            "video": _row(lambda text: {"problem": text, "video": "a.gif"}),
            "mmmu": _row(lambda text: ROWS[10] | {"question": text}),
            "lettered": _row(lambda text: ROWS[1] | {"question": text}),
            "choice": _row(lambda text: ROWS[0] | {"answer": text}),
            "path": _row(lambda text: _OURS | {"image": text}),
            "column": _row(lambda text: _OURS | {text: "1"}),
        },
    ),
    "evidence": (
        [*_CELL_WORDS, "[0, 0, 9, 9], ", "0 0 9 9", "[0, 1], ", "0-1", "NaN"],
        {
            "boxes": _row(lambda text: _OURS | {"boxes_xywh_px": text}),
            "listed boxes": _row(lambda text: _OURS | {"boxes_1000": f"[{text}[0, 0, 99, 99]]"}),
            "box images": _row(lambda text: ROWS[0] | {"box_images": text}),
            "spans": _row(lambda text: ROWS[2] | {"spans_s": f"[{text}[0, 1]]"}),
            "misnamed": _row(lambda text: _OURS | {"bbox": text}),
        },
    ),
    "tables": (
        _TABLE_WORDS,
        {
            "csv": _table("a.csv", "image,question,answer\n"),
            "tsv": _table("a.tsv", 'image\tquestion\tanswer\na.png\t"'),
            "header": _table("a.csv", "question,"),
            "title": _table("a.csv"),
            "jsonl": _table("a.jsonl"),
            "json": _table("a.json", "{"),
        },
    ),
    "settings": (
        _SETTING_WORDS,
        {
            "yaml": _file("a.yaml", "", lambda path: list(flatten(read_yaml(path)))),
            "yaml value": _file("a.yaml", "a: ", lambda path: list(flatten(read_yaml(path)))),
            "override": _cell(lambda text: read_overrides([f"{text}=1", f"{text}=2"])),
            "override value": _cell(lambda text: read_overrides([f"a=[{text}]"])),
            "table name": _cell(lambda text: split_name(Path(f"a.csv,{text}"))),
        },
    ),
}


def texts(group: str, max_words: int) -> st.SearchStrategy[str]:
    """Return texts made of what a group's parsers look for."""
    word = st.sampled_from(GROUPS[group][0]) | st.sampled_from(_PUNCTUATION) | st.characters()
    return st.lists(word, max_size=max_words).map("".join)


def _json() -> st.SearchStrategy[Any]:
    """Return any JSON, mostly of the names and words that rows have, or a cell that spells it."""
    words = st.sampled_from([*_LAYOUT_WORDS, "", "user", "assistant", "image", "video", "a.gif"])
    leaves = st.none() | st.booleans() | st.integers(-1, 3) | st.integers() | st.floats() | words
    values = st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(_KEYS), inner),
        max_leaves=6,
    )
    return values | values.map(json.dumps) | values.map(repr)


_JSON = _json()


@st.composite
def rows(draw: st.DrawFn) -> dict[str, Any]:
    """Return a row of some layout, in which up to three values are replaced or added."""
    row: dict[str, Any] = json.loads(json.dumps(draw(st.sampled_from(ROWS))))
    for _ in range(draw(st.integers(1, 3))):
        holder, key = draw(st.sampled_from(_places(row)))
        if isinstance(holder, dict) and draw(st.booleans()):
            key = draw(st.sampled_from(_KEYS))
        holder[key] = draw(_JSON)
    return row


def _places(holder: Any) -> list[tuple[Any, Any]]:
    """Return each list or mapping within a value, with each of its indices or keys."""
    if not isinstance(holder, list | dict):
        return []
    places = []
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        places += [(holder, key), *_places(holder[key])]
    return places


def _draw_for(seconds: float, probe: Callable[[], None]) -> None:
    """Run a Hypothesis test with one seed after another."""
    deadline = time.process_time() + seconds
    rounds = 0
    while not rounds or time.process_time() < deadline:
        seed(rounds)(probe)()
        rounds += 1


def measure_rows(seconds: float) -> dict[str, object]:
    """Return how many rows were drawn and how many refused. Any other error is raised."""
    counts = {"cases": 0, "refused": 0}

    @_ROUND
    @given(rows())
    def probe(row: dict[str, Any]) -> None:
        counts["cases"] += 1
        try:
            read_row(row)
        except InputError:
            counts["refused"] += 1

    _draw_for(seconds, probe)
    return dict(counts)


def _seconds(parse: Parser, text: str) -> float:
    # timeit holds off the garbage collector, whose pauses would pass for growth.
    return timeit.timeit(lambda: parse(text), timer=time.process_time, number=1)


def measure(group: str, seconds: float, chars: int) -> dict[str, object]:
    """Return the worst growth and the longest time that `seconds` of drawing find."""
    cases = 0
    longest_s = 0.0
    worst: tuple[float, str] = (0.0, "")

    @_ROUND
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

    _draw_for(seconds, probe)
    return {"cases": cases, "growth": worst[0], "worst": worst[1], "longest_s": longest_s}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*GROUPS, "rows"]
    parser.add_argument("groups", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time for each group")
    parser.add_argument("--chars", type=int, default=8000, help="in the shorter text")
    arguments = parser.parse_args()
    results = {}
    for name in arguments.groups:
        if name == "rows":
            results[name] = measure_rows(arguments.seconds)
        else:
            results[name] = measure(name, arguments.seconds, arguments.chars)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
