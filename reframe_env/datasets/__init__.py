"""From files and names to samples."""

import os
from collections.abc import Sequence
from pathlib import Path

from reframe_env.datasets.drawn import DrawnTasks
from reframe_env.datasets.files import FileDataset
from reframe_env.rules.errors import InputError
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings

Data = str | os.PathLike[str] | Sequence[Sample]


def load_dataset(
    data: Data, settings: Settings | None = None, *, media_root: str | os.PathLike[str] | None = None
) -> Sequence[Sample]:
    """Return the samples of a file, of drawn tasks such as "drawn:video", or of a list.

    A file's rows are read, and their media's headers opened, only when they are asked for. Relative media paths start
    from `media_root`, which defaults to the file's folder.
    """
    settings = settings or Settings()
    samples: Sequence[Sample]
    if isinstance(data, str) and data.startswith("drawn:"):
        samples = DrawnTasks.from_name(data, settings)
    elif isinstance(data, str | os.PathLike):
        samples = FileDataset(Path(data).expanduser(), settings, Path(media_root).expanduser() if media_root else None)
    else:
        samples = data
    if not len(samples):
        raise InputError(f"{data} has no rows. Give at least one question.")
    return samples
