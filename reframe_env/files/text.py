"""Turning the bytes of a file that a user saved into text."""

import io
import re
from pathlib import Path
from typing import BinaryIO

import chardet

from reframe_env.errors import InputError

MAX_YAML_BYTES = 2**20

_SAMPLE_BYTES = 200_000
_CHUNK_BYTES = 2**16
_CONTEXT_BYTES = 32
_LONG_ASCII = re.compile(rb"(?<=[\x01-\x7f]{%d})[\x01-\x7f]{2,}" % _CONTEXT_BYTES)
# Most files in a code page are in cp1252, and on a word or two chardet may narrowly prefer another.
_CLEAR_LEAD = 1.25
# Unicode, and what Excel and Notepad write by default around the world.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949)),
    *("gb18030", "big5hkscs", "mac_roman"),
)


def find_encoding(file: BinaryIO, place: object) -> str:
    """Return the encoding that chardet finds in a file, or raise if it is in doubt."""
    sample = _sample(file)
    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=len(sample) + 1,
        include_encodings=_ENCODINGS,
        compat_names=False,
    )
    best = guesses[0]["encoding"] or "utf-8"  # it names none for binary data, which fails to decode
    if best.startswith("utf"):
        return best
    if _is_mostly_utf8(sample):
        raise InputError(
            f"{place} mixes UTF-8 with another encoding. Save it again as UTF-8, and mend the "
            "characters that then look wrong."
        )
    confidences = {guess["encoding"]: guess["confidence"] for guess in guesses}
    is_close = confidences[best] < _CLEAR_LEAD * confidences.get("cp1252", 0)
    if is_close and sample.decode(best, "replace") != sample.decode("cp1252", "replace"):
        raise InputError(
            f"{place} could be in cp1252 (Western) or in {best}, which read differently. Save it "
            "as UTF-8 (in Excel, as CSV UTF-8), or put ,encoding=NAME after a table's name."
        )
    return best


def _sample(file: BinaryIO) -> bytearray:
    """Return a file's start, with each long stretch of ASCII cut down to a few words.

    chardet weighs only the first 16 KB, and a table may start with gigabytes of ASCII.
    """
    sample = bytearray()
    telling_bytes = 0
    while telling_bytes < _SAMPLE_BYTES:
        chunk = file.read(_CHUNK_BYTES)
        if not chunk:
            break
        if chunk.isascii():
            sample += chunk[:_CONTEXT_BYTES]
        else:
            shortened = _LONG_ASCII.sub(lambda run: run[0][-_CONTEXT_BYTES:], chunk)
            sample += shortened
            telling_bytes += len(shortened)
    return sample


def _is_mostly_utf8(sample: bytearray) -> bool:
    """Return whether most bytes beyond ASCII are UTF-8, which a code page would garble."""
    plain = len(sample.decode("ascii", "ignore"))
    sound = len(sample.decode("utf-8", "ignore").encode())
    return sound - plain >= 2 * (len(sample) - sound) > 0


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
