"""All that is known of a benchmark's question without opening its media."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from string import ascii_uppercase
from typing import Literal

from reframe_env.benchmarks.rules import same_letter
from reframe_env.benchmarks.visuals import Visuals
from reframe_env.errors import InputError
from reframe_env.graders.paper import matches
from reframe_env.rules.answers import boxed, extract_answer
from reframe_env.rules.options import join_options

# Reasoning, or a call.
_NO_ANSWER = re.compile(r"<(think|tool_call|code)>.*?(?:</\1>|\Z)", re.DOTALL)
_LABEL = re.compile(r"[(\uff08]([A-Z])[)\uff09]\s*|([A-Z])\.(?:\s+|\Z)")


@dataclass(frozen=True, slots=True)
class Question:
    """One prompt and the way to score it.

    Attributes:
        id: Unique within its benchmark.
        answer: The gold answer. An option's letter is in a box.
        unit: Questions with the same unit share a picture or a video, so a bootstrap draws them
            together.
        group: Neighbours with the same group are scored together, so a subset takes all of them or
            none.
        rule: The benchmark's own score of an answer's text, from 0 to 1. Without one, the
            paper's strict match stands in until a judge has spoken.
        judge: A "verdict" can turn a miss into a hit. A "rating" of 2 or 3 out of 3 is a hit, and
            any other a miss.
        flaw: What is wrong with its row as published, and what was done about it.
    """

    id: str
    text: str
    answer: str
    visuals: Visuals
    category: str
    unit: str
    group: str | None = None
    rule: Callable[[str], float] | None = None
    judge: Literal["verdict", "rating"] | None = "verdict"
    flaw: str = ""

    def score(self, prediction: str, reply: str = "") -> float:
        """Return the score without a judge, from 0 to 1.

        Args:
            prediction: The answer as the dialect extracted it.
            reply: The whole last turn. A benchmark's own rule reads it if nothing was extracted.
        """
        if self.rule is None or not self.answer:
            return float(matches(prediction, self.answer, self.text))
        if prediction.strip():
            return self.rule(prediction.strip())
        return self.rule(_NO_ANSWER.sub("", reply).rpartition("</think>")[2].strip())


def by_its_letter(question: Question) -> Question:
    """Give a multiple-choice question without a rule the usual one: the letter that is named."""
    letter = extract_answer(question.answer)
    if question.rule or not letter:
        return question
    return replace(question, rule=partial(same_letter, letter))


def as_gold(answer: str) -> str:
    """Box an answer that is one letter, so that "(B)" and "B. wood" match it."""
    return boxed(answer.upper()) if re.fullmatch("[A-Za-z]", answer) else answer


def with_options(question: str, options: Sequence[str]) -> str:
    if not 1 <= len(options) <= len(ascii_uppercase):
        raise InputError(
            f"it has {len(options)} options. Check that this is the benchmark's own file."
        )
    return join_options(question, options)


def split_label(option: str) -> tuple[str, str]:
    """Return the letter and the text of "A. text" or "(A) text".

    The letter is empty if there is none.
    """
    found = _LABEL.match(option)
    return (found[1] or found[2], option[found.end() :]) if found else ("", option)
