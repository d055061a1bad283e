"""What a variable can hold: small, unchanging numbers, texts, lists and mappings, and stand-ins."""

import re
from dataclasses import dataclass
from typing import Any

from reframe_env.dialects.base import UNREADABLE
from reframe_env.dialects.rivals.regions import Region
from reframe_env.rules.attempt import Refusal

MAX_NUMBER = 10**15
MAX_TEXT = 1024
MAX_ITEMS = 128
_FORMAT = re.compile(r"[<>^]?\+?0?\d{0,2},?(\.\d{1,2})?[dfegsx%]?")


def unreadable(what: str) -> Refusal:
    return Refusal(
        UNREADABLE, f"{what}. Crop with coordinates that follow from numbers and the image's size."
    )


@dataclass(frozen=True, slots=True)
class Symbol:
    """Something of a library's, by its dotted name. Nothing is imported."""

    name: str

    def __bool__(self) -> bool:
        raise unreadable(f"The value of {self.name:.60} is not known")


@dataclass(frozen=True, slots=True)
class Image:
    """A Pillow image or an array of pixels. Only its geometry is known."""

    region: Region
    is_array: bool = False
    grey: bool = False


@dataclass(frozen=True, slots=True)
class Enhancer:
    image: Image


class Unique(str):
    """Stands for a UUID or the time, which code uses to make up a file's name."""

    __slots__ = ()


def leaves(value: Any) -> list[Any]:
    """Return everything within a value, containers included.

    A value with too much in it is refused.
    """
    found = [value]
    for item in found:
        if isinstance(item, list | tuple | dict):
            found += [*item, *item.values()] if isinstance(item, dict) else item
            if len(found) > MAX_ITEMS:
                raise unreadable(f"A list holds over {MAX_ITEMS} items")
    return found


def bounded(value: Any) -> Any:
    """Return a value if it is small, so that no operation on it can take long."""
    for item in leaves(value):
        text = item.name if isinstance(item, Symbol) else item
        if isinstance(text, str) and len(text) > MAX_TEXT:
            raise unreadable(f"A text is over {MAX_TEXT} characters long")
        if isinstance(item, bytes | complex) or (
            isinstance(item, int | float) and not abs(item) <= MAX_NUMBER
        ):
            raise unreadable("A value is too large, or of a kind that is not supported")
    return value


def known(value: Any) -> Any:
    """Return a value if all of it is known, so that it can be compared, printed or computed on."""
    for item in leaves(value):
        if isinstance(item, Image | Enhancer):
            raise unreadable("The values of pixels cannot be used")
        if isinstance(item, Symbol):
            raise unreadable(f"The value of {item.name:.60} is not known")
    return value


def formatted(value: Any, spec: str = "") -> str:
    if not _FORMAT.fullmatch(spec):
        raise unreadable(f"The format {spec[:20]!r} is not supported")
    return bounded(format(known(value), spec))
