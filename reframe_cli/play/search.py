"""Finding a question by its id, its number or its words."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from reframe_env import InputError, Sample
from reframe_env.datasets import fields
from reframe_env.datasets.files import RowDataset

_MAX_ROWS = 200_000


def find_question(samples: Sequence[Sample], query: str, after: int) -> int:
    """Return the row with that id, or that number, or else the next that holds those words."""
    query = query.strip()
    words = query.casefold()
    matches = []
    for index, row_id, question in _names(samples):
        if row_id == query:
            return index
        if words in row_id.casefold() or words in question.casefold():
            matches.append(index)
    if query.isdecimal() and len(query) < 10 and 1 <= int(query) <= len(samples):
        return int(query) - 1
    if not matches:
        among = f"of the first {_MAX_ROWS:,} " if len(samples) > _MAX_ROWS else ""
        raise InputError(f"No question {among}has the id or the words {query!r:.80}.")
    return next((index for index in matches if index > after), matches[0])


def _names(samples: Sequence[Sample]) -> Iterator[tuple[int, str, str]]:
    """Yield each readable row's index, id and question. No media are opened."""
    for index in range(min(len(samples), _MAX_ROWS)):
        with suppress(InputError):
            if isinstance(samples, RowDataset):
                _, row = samples.rows[index]
                row_id = fields.text(row, "id") or fields.text(row, "qid") or str(index + 1)
                yield index, row_id, fields.text(row, "question")
            else:
                yield index, samples[index].id, samples[index].question
