"""From files and names to samples."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reframe_env.datasets.drawn import DrawnTasks
from reframe_env.datasets.files import FileDataset
from reframe_env.datasets.objects import from_object
from reframe_env.errors import InputError
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings

# A Hugging Face `Dataset` serves as a sequence of rows.
Data = str | os.PathLike[str] | Sequence[Sample] | Sequence[Mapping[str, Any]]


def load_dataset(
    data: Data,
    settings: Settings | None = None,
    *,
    media_root: str | os.PathLike[str] | None = None,
) -> Sequence[Sample]:
    """Return the samples of a file, of drawn tasks such as "drawn:video", or of a sequence.

    A sequence is a list of samples or rows, or a Hugging Face `Dataset`. Rows are read, and their
    media's headers opened, only when they are asked for. Relative media paths start from
    `media_root`, which defaults to the file's folder, or else the current one.

    Rows may be in our layout or in verl's, EasyR1's, ms-swift's, TRL's, LLaVA's, DocVQA's,
    TextVQA's or MMMU's. Other column names follow the file's: "rows.csv,question=q,answer=gt".
    """
    settings = settings or Settings()
    root = Path(media_root).expanduser() if media_root else None
    samples: Sequence[Sample]
    if isinstance(data, str) and data.startswith("drawn:"):
        samples = DrawnTasks.from_name(data, settings)
    elif isinstance(data, str | os.PathLike):
        samples = FileDataset(Path(data).expanduser(), settings, root)
    else:
        samples = from_object(data, settings, root or Path())
    if not len(samples):
        name = data if isinstance(data, str | os.PathLike) else "data"
        raise InputError(f"{name} has no rows. Give at least one question.")
    return samples
