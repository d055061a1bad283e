"""Turning the bytes of a file that a user saved into text."""

import io
import re
from pathlib import Path
from typing import Self

from reframe_env.errors import InputError
from reframe_env.files.encodings import find_encoding

MAX_YAML_BYTES = 2**20

# What is left of a TeX command once JSON or YAML has read its start as an escape. A tab or a line
# break may well come before a short word, so those count only where they look like mathematics.
_SHORT_COMMANDS = r"(?:\t(?:o|an|op)|\n(?:u|e|eg|i|ot))"
_LOST_BACKSLASH = re.compile(
    rf"""[\a\b\f\v][a-z]+
    | \t(?:heta|imes|ext[a-z]{{0,6}}(?=\{{)|frac|ilde|riangle|au|anh|herefore)(?![a-z])
    | \r(?:ho|ight[a-z]{{0,10}}|angle|floor|ceil|brace|m)(?![a-z])
    | \n(?:abla|eq|otin|leq|geq|mid|ewline)(?![a-z])
    | \A{_SHORT_COMMANDS}(?![a-z])
    | (?<=[({{=+]){_SHORT_COMMANDS}(?![a-z])
    | {_SHORT_COMMANDS}(?=[({{^_$\\]|[ ][\w\\]{{1,12}}\$)
    """,
    re.VERBOSE,
)
_ESCAPES = dict(zip("\a\b\f\n\r\t\v", "abfnrtv", strict=True))


class TypedFloat(float):
    """A number that remembers its spelling, so that an answer of 1.10 is not graded as 1.1."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return str(self.text)


def read_text(path: Path, max_bytes: int, encoding: str | None = None) -> str:
    """Return a file's text, in the encoding that the user named or else in the one found."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(
                f"{path} is over the limit of {max_bytes / 2**20:.0f} MB for its kind. Split it."
            )
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    encoding = encoding or find_encoding(io.BytesIO(data), path)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise undecodable(f"{path}, line {line}", encoding) from None


def undecodable(place: str, encoding: str) -> InputError:
    """Return the error for bytes that are not text in their file's encoding."""
    return InputError(
        f"{place} is not {encoding.upper()} text, which the file is read as. Type that line "
        "again, and save the file as UTF-8 (in Excel, as CSV UTF-8)."
    )


def refuse_lost_backslash(text: str, name: str) -> None:
    """Raise if text holds what double quotes make of a TeX command with a single backslash."""
    found = _LOST_BACKSLASH.search(text)
    if found:
        command = f"\\{_ESCAPES[found[0][0]]}{found[0][1:20]}"
        raise InputError(
            f"{name} has lost the start of {command}, since in double quotes {command[:2]} is one "
            f"character. Double the backslash: \\{command}."
        )
