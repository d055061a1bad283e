"""The folder of a recipe with stages: a run's folder for each, and the last one's model."""

import filecmp
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reframe_algos.recipes.schema import Recipe
from reframe_algos.runs.durable import remove, whole_or_absent
from reframe_algos.runs.folder import locked_folder, require_folder
from reframe_env import InputError


class StagesFolder:
    """`model` is only ever a copy of a stage's model, so replacing it loses nothing."""

    def __init__(self, recipe: Recipe) -> None:
        self.path = Path(recipe.out).expanduser()
        self.model = self.path / "model"

    def check(self) -> None:
        require_folder(self.path)
        if (self.path / "metrics.jsonl").exists():
            raise InputError(f"{self.path} holds a run without stages. Give another out=.")
        copied = any(_same_files(self.model, model) for model in self.path.glob("*/model*"))
        if self.model.exists() and not copied:
            raise InputError(
                f"{self.model} is not the model of any stage in {self.path}, and this run would "
                "replace it. Move it away, or give another out=."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out."""
        with locked_folder(self.path, self.check):
            yield

    def publish(self, last: Path) -> None:
        """Make `model` a copy of the last stage's."""
        if _same_files(self.model, last):
            return

        def make_way() -> None:
            if self.model.exists():
                remove(self.model)

        with whole_or_absent(self.model, make_way=make_way) as scratch:
            shutil.copytree(last, scratch, copy_function=_link_or_copy, dirs_exist_ok=True)


def _link_or_copy(source: str, target: str) -> None:
    """Link weights, which may take tens of gigabytes. Copy the rest, which people may edit."""
    if source.endswith(".safetensors"):
        try:
            os.link(source, target)
            return
        except OSError:  # some file systems have no links
            pass
    shutil.copy2(source, target)


def _same_files(first: Path, second: Path) -> bool:
    names = _file_names(first)
    if not names or names != _file_names(second):
        return False
    return all(filecmp.cmp(first / name, second / name) for name in names)


def _file_names(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}
