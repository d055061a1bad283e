"""Making stored values fit to show: short, finite, and without passwords."""

import json
import re

from reframe_env.files.fingerprint import fingerprint

MAX_TEXT_CHARS = 16_000
_MAX_LABEL_CHARS = 200
_PASSWORD = re.compile(r"(?<=://)[^/\s]*@")


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e300


def label(value: object) -> str:
    """Return a name, a setting or a cell as short text, without the password of an address.

    Values that differ still do when they have been cut.
    """
    text = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
    text = _PASSWORD.sub("", text)
    if len(text) <= _MAX_LABEL_CHARS:
        return text
    return f"{text[:_MAX_LABEL_CHARS]}… ({short_key(text)})"


def clip(text: str, most: int = MAX_TEXT_CHARS) -> str:
    """Keep both ends of a long text, since a call or an answer comes last."""
    if len(text) <= most:
        return text
    half = most // 2
    return f"{text[:half]} [… {len(text) - 2 * half:,} characters left out …] {text[-half:]}"


def short_key(*values: object) -> str:
    return fingerprint(*values)[:10]
