"""The accepted answers within another layout's reply, solution or list of annotators' answers."""

import re
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal

from reframe_env.datasets import fields
from reframe_env.datasets.layouts.chat import as_turns, reply_text
from reframe_env.datasets.layouts.columns import structured
from reframe_env.datasets.values import Cell, is_bracketed, quoted_list, split
from reframe_env.errors import InputError
from reframe_env.files.backslashes import refuse_lost_backslash
from reframe_env.rules.answers import BOX_OPENING, extract_answer

# LLaVA-CoT's ending.
_CONCLUSION = re.compile(r"<conclusion>((?:(?!<conclusion>).)*?)</conclusion>\Z", re.I | re.DOTALL)
_LAST_LINE = re.compile(
    r"^#### ([-$]?\d\S*)$"  # GSM8K, whose answers are numbers. Any other is a heading
    r"|(?:^|(?<=[.!] ))(?:the (?:final |correct )?answer is:?|(?:final )?answer:) (.+?)\.?$",
    re.IGNORECASE,
)
# TextVQA's annotators could tick these. One such vote must not reward a model that gives up.
_ABSTENTIONS = ("unanswerable", "answering does not require reading text in the image")
_VOTES_FOR_FULL_CREDIT = 3  # in VQA accuracy


def read_answers(value: object, name: str) -> list[str]:
    """Return the bare answers in a cell, the one that most annotators gave first."""
    turns = as_turns(value)
    items = [reply_text(turns, name)] if turns else _items(value, name)
    # An annotator's answer has no wrapping: "The answer is no" is what the sign says.
    read = fields.as_text if name == "answers" else bare_answer
    votes = Counter(read(item, name) for item in items if not fields.is_blank(item))
    answers = [
        answer
        for answer, count in votes.most_common()
        if answer.lower() not in _ABSTENTIONS or count >= _VOTES_FOR_FULL_CREDIT
    ]
    return answers or list(votes)


def bare_answer(value: object, name: str) -> str:
    """Return an answer without the reasoning and the tags around it."""
    refuse_lost_backslash(str(value), name)
    text = fields.as_text(value, name)
    said = text.rpartition("</think>")[2].strip() or text
    boxes = {extract_answer(f"\\boxed{{{part}") for part in BOX_OPENING.split(said)[1:]} - {""}
    if len(boxes) > 1:
        raise InputError(f"{name} has several boxed answers: {said!r:.80}. Leave one.")
    marked = extract_answer(said)
    if marked:
        return marked
    if re.search(r"</?(?:think|answer)>", said):
        raise InputError(
            f"{name} has tags, but no answer within them: {said[-80:]!r}. "
            "Write it like <answer>teal</answer>."
        )
    stated = _CONCLUSION.search(said) or _LAST_LINE.search(said.rpartition("\n")[2])
    return next(filter(None, stated.groups()), "").strip() if stated else said


def _items(value: object, name: str) -> list[object]:
    is_plural = name == "answers"
    objects = structured(value) if is_plural else value
    if isinstance(objects, list):
        items = objects
    elif isinstance(value, str) and is_bracketed(value):
        # "[1, 2]" may be an interval, unless the column says that it holds several answers.
        items = fields.items({name: value}, name) if is_plural else quoted_list(value) or [value]
    else:
        items = list(split(value)) if is_plural and isinstance(value, Cell) else [value]
    # VQAv2 and VizWiz keep each annotator's answer in an object.
    items = [item.get("answer", item) if isinstance(item, Mapping) else item for item in items]
    are_numbers = all(isinstance(item, int | float | Decimal) for item in items)
    is_one_thing = are_numbers and len(items) > 1 and not is_plural  # such as a box or a span
    if is_one_thing or any(isinstance(item, Mapping | list) for item in items):
        raise InputError(
            f"{name} is {value!r:.60}, which is no text or list of accepted texts. Put the path "
            f"to those after the file's name, like answer={name}.KEY, or write it as one text."
        )
    return items
