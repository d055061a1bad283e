"""Running the study. Each condition is an ordinary run of a demo recipe, in a folder of its own."""

import json
import math
from collections.abc import Callable
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from reframe_agents import evaluate, load_policy
from reframe_algos.demo.base import pretrain
from reframe_algos.demo.neglect import plant_neglect
from reframe_algos.launch import train
from reframe_algos.recipes.reading import load_recipe
from reframe_algos.recipes.schema import Recipe
from reframe_algos.runs.durable import whole_or_absent
from reframe_algos.study.protocol import BASES, CONDITIONS, Protocol, Task
from reframe_algos.study.results import Results, RunScores
from reframe_env import InputError
from reframe_env.files.overrides import merge
from reframe_env.files.writing import hold_lock

_BATCH = 200
_SCORES = ("accuracy", "tool_gain", "dependence", "call_rate", "iou")


def run_study(protocol: Protocol, out: Path, report: Callable[[RunScores, int, int], None]) -> None:
    """Run what `out` lacks, one task and one seed at a time, so that a stop leaves whole seeds.

    Args:
        report: Called with each new run, how many are done and how many there are.
    """
    if out.is_file():
        raise InputError(f"{out} is a file. Give --out a folder.")
    out.mkdir(parents=True, exist_ok=True)
    with hold_lock(
        out / ".study.lock",
        f"Another study is running in {out}. Wait for it, or give another --out.",
    ):
        path = out / "results.json"
        runs = _earlier_runs(protocol, path)
        every = {
            "tasks": tuple(dict.fromkeys([*(run.task for run in runs), *protocol.tasks])),
            "seeds": tuple(dict.fromkeys([*(run.seed for run in runs), *protocol.seeds])),
        }
        results = Results(protocol=protocol.model_copy(update=every), runs=runs)
        results.write(path)
        done = {(run.task, run.seed, run.base, run.condition) for run in results.runs}
        wanted = list(product(protocol.tasks, protocol.seeds, BASES, ("base", *CONDITIONS)))
        missing = [key for key in wanted if key not in done]
        for count, (task, seed, base, name) in enumerate(missing, len(wanted) - len(missing) + 1):
            results.runs.append(SeedRunner(protocol, out.absolute(), task, seed, base).run(name))
            results.write(path)
            report(results.runs[-1], count, len(wanted))


def _earlier_runs(protocol: Protocol, path: Path) -> list[RunScores]:
    """Seeds and tasks can be added to a study, and none is lost. Nothing else may change."""
    if not path.exists():
        return []
    earlier = Results.read(path)
    before, now = (p.model_dump(exclude={"seeds", "tasks"}) for p in (earlier.protocol, protocol))
    for key in before:
        if earlier.runs and before[key] != now[key]:
            raise InputError(
                f"{path.parent} holds a study with {key}={before[key]}, not {now[key]}. "
                "Give another --out, or remove that folder to start again."
            )
    return earlier.runs


class SeedRunner:
    """The runs that share a task, a seed and a base, and so their questions too."""

    def __init__(self, protocol: Protocol, out: Path, task: Task, seed: int, base: str) -> None:
        self.protocol = protocol
        self.task = task
        self.seed = seed
        self.base = base
        self.folder = out / f"seed-{seed}"
        self.data = f"drawn:{task},size=tiny,seed={seed}"
        self.held_out = f"{self.data},split=test,rows={protocol.held_out}"

    def run(self, name: str) -> RunScores:
        model = self._model(name)
        policy = load_policy(str(model), device="cpu")
        found = evaluate(policy, self.held_out, tool_gain=True, dependence=True, batch_size=_BATCH)
        scores = {key: found[key] for key in _SCORES}
        curve = {}
        if name != "base":
            rows = list(
                map(
                    json.loads,
                    (model.parent / "metrics.jsonl").read_text(encoding="utf-8").splitlines(),
                )
            )
            curve = {
                row["step"]: round(row["eval/accuracy"], 2)
                for row in rows
                if "eval/accuracy" in row
            }
            # A warm-up logs no rates, since its demonstrator plays, and it has no repairs.
            repair_rates = [row["repair_rate"] for row in rows if "repair_rate" in row]
            scores["repair_rate"] = 100 * fmean(repair_rates or [0])
        scores = {key: value and round(value, 2) for key, value in scores.items()}
        return RunScores(
            task=self.task,
            seed=self.seed,
            base=self.base,
            condition=name,
            scores=scores,
            curve=curve,
        )

    def recipe(self, name: str) -> Recipe:
        """Return a condition's recipe, once the models that it names exist."""
        condition = CONDITIONS[name]
        protocol = self.protocol
        steps = getattr(protocol.steps, self.task)
        every = math.ceil(steps / protocol.curve_points)
        keys: dict[str, Any] = {
            "model": self._model("base"),
            "data": self.data,
            "out": self._out(name),
            "seed": self.seed,
            "steps": steps,
            "eval": {"data": self.held_out, "every": every, "limit": protocol.curve_questions},
            "rollout_batch": _BATCH,
            "save_every": steps,  # a run takes seconds, so one that is stopped starts again
            "trajectories_every": steps,
        }
        if condition.teacher:
            keys["algorithm"] = {
                "teachers": dict.fromkeys(("image", "video"), str(self._model(condition.teacher)))
            }
        return load_recipe(condition.recipe, **merge(keys, condition.keys))

    def _out(self, name: str) -> Path:
        return self.folder / self.base / self.task / name

    def _model(self, name: str) -> Path:
        if name == "base":
            return self._base(self.base)
        model = self._out(name) / "model"
        return model if model.exists() else train(self.recipe(name))

    def _base(self, base: str) -> Path:
        model = self.folder / base / "model"
        if not model.exists():
            with whole_or_absent(model) as scratch:
                if base == "neglect":
                    plant_neglect(self._base("plain"), scratch, self.seed)
                else:
                    pretrain(scratch, self.seed, until_it_aims=False)  # as the protocol has it
        return model
