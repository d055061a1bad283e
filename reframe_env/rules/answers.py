"""Finding the answer in a final turn, and judging its format, in time linear in the text."""

import re
from itertools import pairwise

from reframe_env.rules.actions import Finish

BOX_OPENING = re.compile(r"\\boxed\s*\{")
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]", re.DOTALL)
_ANSWER_TAG = re.compile(r"<(/?)answer>", re.IGNORECASE)
_CONTROL_TOKEN = re.compile(
    r"<\|(?:(?:box|quad|object_ref|vision)_(?:start|end)|(?:vision|image|video)_pad|im_start)\|>"
)


def boxed(text: str) -> str:
    """Return `text` in a box that is sure to close at its end."""
    wrapped = f"\\boxed{{{text}}}"
    if _boxes(wrapped) == [(len("\\boxed{"), len(wrapped) - 1)]:
        return wrapped
    escaped = _BRACE_OR_ESCAPE.sub(
        lambda found: found[0] if len(found[0]) > 1 else "\\" + found[0], text + " "
    )
    return f"\\boxed{{{escaped}}}"


def extract_answer(text: str) -> str:
    """Return the content of the closed box that starts last, else of the last answer element."""
    closed = [(start, end) for start, end in _boxes(text) if end is not None]
    if closed:
        return text[slice(*closed[-1])].strip()
    content = ""
    opened = None
    for tag in _ANSWER_TAG.finditer(text):
        if not tag[1] and opened is None:
            opened = tag.end()
        elif tag[1] and opened is not None:
            content = text[opened : tag.start()]
            opened = None
    return content.strip()


def format_faults(text: str, finish: Finish) -> tuple[str, ...]:
    """Return the reasons for which a final turn is invalid."""
    boxes = _boxes(text)
    end = boxes[0][1] if len(boxes) == 1 else None
    lines = [" ".join(words) for words in map(str.split, text.splitlines()) if words]
    faults = {
        "unexecuted_tool_call": "<tool_call>" in text,
        "special_token": _CONTROL_TOKEN.search(text) is not None,
        "boxed_count": len(boxes) != 1,
        "unbalanced_boxed": len(boxes) == 1 and end is None,
        "trailing_text": end is not None and bool(text[end + 1 :].strip()),
        "unbalanced_tool_response": text.count("<tool_response>") != text.count("</tool_response>"),
        "repeated_text": any(a == b and sum(map(str.isalpha, a)) >= 3 for a, b in pairwise(lines)),
        "length": finish == "length",
    }
    return tuple(name for name, found in faults.items() if found)


def _boxes(text: str) -> list[tuple[int, int | None]]:
    """Return where each box's content starts, and where it ends if it closes."""
    ends: dict[int, int | None] = {opening.end(): None for opening in BOX_OPENING.finditer(text)}
    open_braces = []
    for token in _BRACE_OR_ESCAPE.finditer(text):
        if token[0] == "{":
            open_braces.append(token.end())
        elif token[0] == "}" and open_braces:
            start = open_braces.pop()
            if start in ends:
                ends[start] = token.start()
    return list(ends.items())
