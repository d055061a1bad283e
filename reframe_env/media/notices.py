"""Warnings about files that can be read all the same."""

import logging
from functools import lru_cache

from reframe_env.files.terminal import printable


@lru_cache(maxsize=4096)
def warn_once(message: str) -> None:
    logging.getLogger("reframe_env.media").warning("%s", printable(message))
