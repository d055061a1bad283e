"""A question's options, which are the lines `A. ...`, `B. ...` at the end of its text."""

from collections.abc import Iterable
from string import ascii_uppercase


def join_options(stem: str, options: Iterable[str]) -> str:
    return stem + "".join(
        f"\n{letter}. {text}" for letter, text in zip(ascii_uppercase, options, strict=False)
    )


def split_options(question: str) -> tuple[str, dict[str, str]]:
    """Return the text before the options, and the options by letter, if there are any."""
    stem, found, rest = question.rpartition("\nA. ")
    lines = f"A. {rest}".split("\n")
    options = {letter: line[3:] for letter, line in zip(ascii_uppercase, lines, strict=False)}
    if found and len(options) > 1 and join_options(stem, options.values()) == question:
        return stem, options
    return question, {}
