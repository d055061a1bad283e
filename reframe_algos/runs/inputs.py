"""What a run was made from, by content. It goes on, or counts as finished, only for the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from reframe_agents.models.fingerprint import model_fingerprint
from reframe_algos.recipes.schema import Recipe
from reframe_algos.runs.durable import read_note, write_note
from reframe_env import InputError, Sample
from reframe_env.dialects.registry import load_dialect
from reframe_env.files.fingerprint import (
    covers_all_media,
    dataset_fingerprint,
    fingerprint,
    sample_fingerprint,
)
from reframe_env.files.journal import Journal

VERSION = 1


class Inputs(BaseModel, frozen=True):
    """Fingerprints, which hold no path.

    Attributes:
        rows: Of the data with its media.
        order: Of what decides the rows' order: their number, and which are grouped or held out.
        models: Of the starting model, as "model", and of the frozen ones, by role.
        prompts: Of each prompt by itself, so that one which a later release adds changes nothing.
    """

    version: int = VERSION
    rows: str
    order: str
    models: dict[str, str]
    prompts: dict[str, str]


@dataclass(frozen=True)
class _Seen:
    """A batch's usable rows, as fingerprints by index, and how many others it skipped."""

    rows: dict[int, str]
    skipped: int


class InputRecord:
    """The files in a run's folder that say what its inputs were."""

    def __init__(self, folder: Path, recipe: Recipe) -> None:
        self.recipe = recipe
        self.path = folder / "inputs.json"
        self.paths = (self.path, folder / "rows-seen.jsonl")
        self._seen = Journal(self.paths[1])

    def measure(self, samples: Sequence[Sample], groups: object) -> Inputs:
        """Return the inputs as they are now."""
        names = self._model_names()
        found = {name: model_fingerprint(name) for name in dict.fromkeys(names.values())}
        prompts = load_dialect(self.recipe.env).prompts
        return Inputs(
            rows=dataset_fingerprint(samples),
            order=fingerprint(len(samples), groups),
            models={role: found[name] for role, name in names.items()},
            prompts={key: fingerprint(text) for key, text in prompts.items()},
        )

    def changes(self, now: Inputs, samples: Sequence[Sample], *, finished: bool) -> list[str]:
        """Name each input that is not what the run had. A run of 0.1.0 kept no record of them."""
        if not self.path.exists():
            return []
        before = read_note(self.path, Inputs, VERSION)
        changed = []
        if before.rows == now.rows:
            has_same_rows = covers_all_media(samples) or self._used_rows_hold(samples)
        else:
            may_be_mended = not finished and before.order == now.order
            has_same_rows = may_be_mended and self._was_only_mended(samples)
        if not has_same_rows:
            changed.append(f"the rows of {self.recipe.data}, or their media")
        for role, name in self._model_names().items():
            if before.models.get(role) != now.models[role]:
                changed.append(f"the model {name}")
        for key in before.prompts.keys() & now.prompts.keys():
            if before.prompts[key] != now.prompts[key]:
                changed.append(f"the prompt {key!r}")
        return sorted(set(changed))

    def write(self, inputs: Inputs, *, afresh: bool) -> None:
        write_note(self.path, inputs)
        if afresh:
            self._seen.clear()

    def note_batch(self, rows: Mapping[int, str], skipped: int) -> None:
        """Record the rows of a batch that is about to be trained on."""
        if rows or skipped:
            self._seen.append([{"rows": rows, "skipped": skipped}])

    def _was_only_mended(self, samples: Sequence[Sample]) -> bool:
        """Return whether the run met bad rows, and every row that it could use is as it was.

        Such a run has asked for its data to be mended, and mending must not cost it its steps.
        """
        met_bad_rows = any(batch.skipped for batch in self._seen.read(_Seen))
        return met_bad_rows and self._used_rows_hold(samples)

    def _used_rows_hold(self, samples: Sequence[Sample]) -> bool:
        """Return whether each row that was trained on is as it was, media and all."""
        try:
            return all(
                sample_fingerprint(samples[index]) == before
                for batch in self._seen.read(_Seen)
                for index, before in batch.rows.items()
            )
        except InputError:
            return False

    def _model_names(self) -> dict[str, str]:
        frozen = {f"frozen/{role}": name for role, name in self.recipe.frozen_models.items()}
        return {"model": self.recipe.model, **frozen}
