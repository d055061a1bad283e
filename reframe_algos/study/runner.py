"""Running the study. Each condition is an ordinary run of a demo recipe, in a folder of its own."""

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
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
from reframe_algos.study.design import Base
from reframe_algos.study.protocol import Protocol, Task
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
        design = protocol.design
        wanted = list(product(protocol.tasks, protocol.seeds, design.variants, design.labels))
        missing = [key for key in wanted if key not in done]
        count = len(wanted) - len(missing)
        for task, seed, variant, name in missing:
            run = SeedRunner(protocol, out.absolute(), task, seed, variant).run(name)
            results.runs.append(run)
            results.write(path)
            count += 1
            report(run, count, len(wanted))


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
    """The runs that share a task, a seed and a variant, and so their questions too."""

    def __init__(self, protocol: Protocol, out: Path, task: Task, seed: int, variant: str) -> None:
        self.protocol = protocol
        self.task = task
        self.seed = seed
        self.variant_name = variant
        self.variant = protocol.design.variants[variant]
        self.folder = out / f"seed-{seed}"
        scenes = f"drawn:{task},size=tiny,seed={seed}"
        self.data = ",".join(filter(None, [scenes, self.variant.rows]))
        self.held_out = f"{scenes},split=test,rows={protocol.held_out}"

    def run(self, name: str) -> RunScores:
        started_s = time.process_time()
        is_resumed = self._out(name).exists()
        model = self._model(name)
        cpu_s = time.process_time() - started_s

        policy = load_policy(str(model), device="cpu")
        found = evaluate(policy, self.held_out, tool_gain=True, dependence=True, batch_size=_BATCH)
        scores = {key: found[key] for key in _SCORES}
        curve = {}
        if name != "base":
            lines = (model.parent / "metrics.jsonl").read_text(encoding="utf-8").splitlines()
            rows = [json.loads(line) for line in lines]
            scored = [row for row in rows if "eval/accuracy" in row]
            curve = {row["step"]: round(row["eval/accuracy"], 2) for row in scored}
            scores |= _training_scores(rows)
            scores["cpu_seconds"] = None if is_resumed else cpu_s
        return RunScores(
            task=self.task,
            seed=self.seed,
            base=self.variant_name,
            condition=name,
            scores={key: value and round(value, 2) for key, value in scores.items()},
            curve=curve,
        )

    def recipe(self, name: str) -> Recipe:
        """Return a condition's recipe, once the models that it names exist."""
        protocol = self.protocol
        condition = protocol.design.conditions[name]
        budget = getattr(protocol.steps, self.task) * condition.budget
        if condition.imitation_priced:
            budget *= self.variant.imitation_steps
        steps = math.ceil(budget)
        every = math.ceil(steps / protocol.curve_points)
        keys: dict[str, Any] = {
            "model": self._model(condition.start or "base"),
            "data": self.data,
            "out": self._out(name),
            "seed": self.seed,
            "steps": steps,
            "eval": {
                "data": self.held_out,
                "every": every,
                "limit": protocol.curve_questions,
                "keep_best": False,
            },
            "rollout_batch": _BATCH,
            "save_every": steps,  # a run takes seconds, so one that is stopped starts again
            "trajectories_every": steps,
        }
        if condition.teacher:
            teacher = str(self._model(condition.teacher))
            keys["algorithm"] = {"teachers": {"image": teacher, "video": teacher}}
        return load_recipe(condition.recipe, **merge(keys, condition.keys))

    def _out(self, name: str) -> Path:
        return self.folder / self.variant_name / self.task / name

    def _model(self, name: str) -> Path:
        if name == "base":
            return self._base(self.variant.base)
        model = self._out(name) / "model"
        return model if model.exists() else train(self.recipe(name))

    def _base(self, base: Base) -> Path:
        model = self.folder / base / "model"
        if not model.exists():
            with whole_or_absent(model) as scratch:
                if base == "neglect":
                    plant_neglect(self._base("plain"), scratch, self.seed)
                else:
                    pretrain(scratch, self.seed, until_it_aims=base == "aiming")
        return model


def _training_scores(rows: Sequence[Mapping[str, float]]) -> dict[str, float | None]:
    """Return 100 times some means of a run's metrics. Imitation logs no rates."""

    def mean(key: str, some: Sequence[Mapping[str, float]]) -> float | None:
        values = [row[key] for row in some if key in row]
        return 100 * fmean(values) if values else None

    last_quarter = rows[-math.ceil(len(rows) / 4) :]
    return {
        "repair_rate": mean("repair_rate", rows) or 0.0,
        "silent_rate": mean("silent_rate", rows),
        "entropy": mean("entropy", last_quarter),
    }
