"""Which encoding a file has: chardet ranks them, and a file with no clear first is refused."""

import re
from collections.abc import Mapping
from typing import BinaryIO, NamedTuple

import chardet

from reframe_env.errors import InputError

_SAMPLE_BYTES = 50_000
_CHUNK_BYTES = 2**16
_CONTEXT_BYTES = 32
_LONG_ASCII = re.compile(rb"(?<=[\x01-\x7f]{%d})[\x01-\x7f]{2,}" % _CONTEXT_BYTES)
# Unicode, and what Excel and Notepad write by default around the world.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949)),
    *("gb18030", "big5hkscs", "mac_roman"),
)
# A clear first has `_LEAD` times the confidence of any other reading, and at least `_NOISE`.
_LEAD = 2
_NOISE = 0.015
# One letter can tell these apart, within its word. For any other, an "à" proves nothing,
# however often it comes.
_LATIN = ("cp1250", "cp1254", "cp1257")
_MIN_TELLING_BYTES = 4

# What other code pages look like in Windows-1252.
_ACCENTED = "[À-ÖØ-öø-ÿ]"
_GARBLED = re.compile(
    rf"""[ðþýÐÞÝŸƒˆ˜¤¦¨¯¸]                                # rare in themselves
    | {_ACCENTED}{{4}} | (?<!\w){_ACCENTED}{{2,}}(?!\w)   # a run of accents, or a word of them
    | ^[^\0-\x7f]{{2,}}$                                  # a word with no plain letter
    | (?<!\w)[ßâãçëìîïñòôõùûüÿ](?!\w)                     # a lone letter that is no word
    | [a-z]{{2}}[À-ÖØ-ÞŠŽŒ] | [A-Za-z][À-ÖØ-Þ][a-z]       # a capital inside a word
    | [^\W\d][‚„†‡‰‹›¡¢£¥§©«¬±³¶¹º¼½¾¿]+[^\W\d]           # a sign inside a word
    | {_ACCENTED}[†‡‰¡¢£¥§¬±³¶¹¼½¾¿] | [†‡‰¢¥¬±³¶¹¼½¾]{_ACCENTED}
    | ^”\w$                                               # a closing quote that closes nothing
    """,  # noqa: RUF001
    re.VERBOSE,
)


class EncodingInDoubtError(InputError):
    """A file's text does not show which encoding it has."""

    likeliest: str


class _Guess(NamedTuple):
    encoding: str
    confidence: float


def find_encoding(file: BinaryIO, place: object) -> str:
    """Return a file's encoding, or raise `EncodingInDoubtError`, in which `place` names it."""
    sample = _telling_cells(file)
    readings: dict[str, _Guess] = {}  # by their text, since code pages overlap
    for found in chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=_ENCODINGS, compat_names=False
    ):
        guess = _Guess(found["encoding"] or "utf-8", found["confidence"])  # None is binary data
        readings.setdefault(sample.decode(guess.encoding, "replace"), guess)
    best, *others = readings.values()
    if best.encoding.startswith(("ascii", "utf")):
        return best.encoding

    # Other text is seldom valid UTF-8 by chance, so the remaining cells have stray bytes. A code
    # page would garble the whole file for them, whereas as UTF-8 their own lines are refused.
    cells = sample.splitlines()
    if 4 * sum(map(_is_utf8, cells)) >= len(cells):
        return "utf-8"

    to_beat = max(_NOISE, _LEAD * others[0].confidence if others else 0)
    telling_bytes = {byte for byte in sample if byte > 127}
    has_enough = best.encoding in _LATIN or len(telling_bytes) >= _MIN_TELLING_BYTES
    if best.confidence >= to_beat and has_enough:
        return best.encoding
    # Excel's English has only a "£" or a "café" here and there, which shows no language.
    western = sample.decode("cp1252", "replace")
    is_close = western in readings and best.confidence < _LEAD * readings[western].confidence
    is_open = is_close or best.confidence < _NOISE or not has_enough
    if is_open and _is_sound(western):
        return "cp1252"
    raise _in_doubt(place, readings)


def _telling_cells(file: BinaryIO) -> bytes:
    """Return a file's first cells that are not ASCII, a line each. The others would drown them."""
    chunk = file.read(_CHUNK_BYTES)
    if b"\0" in chunk or chunk.startswith((b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf")):
        return chunk  # a byte-order mark, or the zeros of UTF-16, must stay in place
    sample = bytearray()
    while chunk and len(sample) < _SAMPLE_BYTES:
        if not chunk.isascii():
            chunk += file.readline(_CHUNK_BYTES)  # so that no character is cut in two
            shortened = _LONG_ASCII.sub(lambda run: run[0][-_CONTEXT_BYTES:], chunk)
            cells = re.split(rb'[,;\t"\r\n]', shortened)
            sample += b"".join(cell + b"\n" for cell in cells if not cell.isascii())
        chunk = file.read(_CHUNK_BYTES)
    return bytes(sample)


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _is_sound(western: str) -> bool:
    """Return whether text reads as a Western language. One word in twenty may be an odd name."""
    words = [word for word in western.split() if not word.isascii()]
    garbled = [word for word in words if _GARBLED.search(word)]
    return "\ufffd" not in western and 20 * len(garbled) <= len(words)


def _in_doubt(place: object, readings: Mapping[str, _Guess]) -> EncodingInDoubtError:
    shown = [
        f"{text.splitlines()[0]!r:.50} in {guess.encoding}" for text, guess in readings.items()
    ]
    error = EncodingInDoubtError(
        f"{place} is not UTF-8, and its text does not show which encoding it has: it reads "
        f"{', '.join(shown[:3])}. Save it as UTF-8 (in Excel, as CSV UTF-8)."
    )
    error.likeliest = next(iter(readings.values())).encoding
    return error
