"""The study's `results.json`: a protocol, and the scores of each run."""

import json
from pathlib import Path

from pydantic import BaseModel, ValidationError

from reframe_algos.study.protocol import Protocol, Task
from reframe_env import InputError
from reframe_env.errors import error_context, explain
from reframe_env.files.text import read_text
from reframe_env.files.versions import check_version
from reframe_env.files.writing import write_whole

VERSION = 1
_MAX_BYTES = 2**26


class RunScores(BaseModel, frozen=True, allow_inf_nan=False):
    """One model. Its `condition` is "base" if it was not trained.

    Attributes:
        base: The name of its variant.
        scores: Those that `summary.MEASURES` names.
        curve: Held-out accuracy, by the step after which it was measured.
    """

    task: Task
    seed: int
    base: str
    condition: str
    scores: dict[str, float | None]
    curve: dict[int, float] = {}


class Results(BaseModel):
    version: int = VERSION
    protocol: Protocol
    runs: list[RunScores] = []

    @classmethod
    def read(cls, path: Path) -> "Results":
        text = read_text(path, _MAX_BYTES)
        try:
            stored = json.loads(text)
        except (ValueError, RecursionError):
            stored = None
        if not isinstance(stored, dict) or "protocol" not in stored:
            raise InputError(
                f"{path} does not hold a study's results. "
                "Use a file or folder that `reframe study` made."
            )
        with error_context(str(path)):
            check_version(stored.get("version"), VERSION)
            try:
                return cls.model_validate(stored)
            except ValidationError as error:
                raise InputError(f"{explain(error):.300}") from None

    def write(self, path: Path) -> None:
        """Replace the file in one move, with a line for each run."""
        runs = ",\n".join(run.model_dump_json() for run in self.runs)
        protocol = self.protocol.model_dump_json()
        write_whole(
            path, f'{{"version":{self.version},\n"protocol":{protocol},\n"runs":[\n{runs}\n]}}\n'
        )
