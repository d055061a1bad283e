"""Noticing TeX whose backslashes JSON or YAML has read as escapes."""

import re

from reframe_env.errors import InputError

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


def refuse_lost_backslash(text: str, name: str) -> None:
    """Raise if text holds what double quotes make of a TeX command with a single backslash."""
    found = _LOST_BACKSLASH.search(text)
    if found:
        command = f"\\{_ESCAPES[found[0][0]]}{found[0][1:20]}"
        raise InputError(
            f"{name} has lost the start of {command}, since in double quotes {command[:2]} is one "
            f"character. Double the backslash: \\{command}."
        )
