"""How much a report holds, and how much work it may take. All of it grows with the page's size."""

import math
from dataclasses import dataclass

from reframe_env import InputError

DEFAULT_MB = 20  # what mail will carry
MOST_MB = 400  # the page's data is one string, and Chromium's end at 512 MB


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits of a page of at most `max_mb` megabytes."""

    max_mb: int = DEFAULT_MB

    def __post_init__(self) -> None:
        if not 1 <= self.max_mb <= MOST_MB:
            raise InputError(f"--max-mb is {self.max_mb}. Give a number from 1 to {MOST_MB}.")

    @property
    def page_bytes(self) -> int:
        return 970_000 * self.max_mb

    @property
    def episodes(self) -> int:
        return 150 * self.max_mb

    @property
    def curve_points(self) -> int:
        return 7500 * self.max_mb

    @property
    def decoded_px(self) -> int:
        """The pixels of the media that are opened, which is what a report's time goes on."""
        return 10**8 * self.max_mb

    @property
    def logs(self) -> int:
        """How many of a training run's logged steps are read."""
        return max(2, math.ceil(0.8 * self.max_mb))

    @property
    def read_bytes(self) -> int:
        """How much is read of all the training runs' logs together."""
        return 6_400_000 * self.max_mb
