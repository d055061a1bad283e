"""A user's mistake is one of these exceptions. A model's mistake is an observation."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the item, the cause and the fix."""


class MediaError(InputError):
    """An image or a video cannot be read."""


class ContextTooLongError(InputError):
    """A question and its pictures do not fit in the context."""


class StorageError(InputError):
    """A file or folder that the whole run needs has changed, or cannot be written.

    It is no row's fault, so whoever skips bad rows must stop at this.
    """


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Put a place, such as a file or a row, in front of any complaint about it."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice nearest to `word`, or lists them all."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."


def explain(error: ValidationError, *, known: Iterable[str] = (), prefix: str = "") -> str:
    """Word pydantic's complaints for a user. `known` holds the dotted keys to suggest."""
    known = [prefix + key for key in known]
    sentences = []
    for item in error.errors():
        key = (prefix + ".".join(map(str, item["loc"]))).rstrip(".")
        message = item["msg"].removeprefix("Value error, ").rstrip(".")
        if item["type"] == "extra_forbidden":
            sentences.append(f"unknown key {key!r}. {suggest(key, known)}")
        elif item["type"] == "missing":
            sentences.append(f"{key!r} is missing. Give it a value.")
        elif item["type"] == "value_error":
            sentence = message if message.endswith("?") else f"{message}."
            sentences.append(f"{key}: {sentence}" if key else sentence)
        else:
            sentences.append(
                f"{key} is {item['input']!r:.80}, but {message[0].lower()}{message[1:]}."
            )
    return " Also, ".join(sentences)
