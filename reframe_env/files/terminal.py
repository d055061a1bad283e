"""Text as a terminal may be given it."""

import re

# Control characters but tab and line feed, overrides of the writing direction, lone surrogates.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff]")


def printable(text: str) -> str:
    """Return text with each character that a terminal would obey spelled out."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
