"""The demo's stages. After pretraining, each is an ordinary run of a shipped recipe."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reframe_agents import Rollouts, evaluate, load_policy
from reframe_agents.engines.registry import evaluation_settings
from reframe_algos.demo.base import pretrain
from reframe_algos.demo.neglect import plant_neglect
from reframe_algos.launch import train
from reframe_algos.recipes.reading import load_recipe
from reframe_algos.runs.durable import whole_or_absent
from reframe_env import EpisodeSpec, InputError, load_dataset
from reframe_env.drawing.storyboard import side_by_side
from reframe_env.files.writing import hold_lock, write_whole
from reframe_env.media.renderer import PillowRenderer

VERSION = 1
HELD_OUT = 600
_METHOD = ("image_rl", "video_rl", "og_mopd")
_BASELINES = ("grpo", "mix_rl", "mopd")


class Demo:
    """Running it again in the same folder repeats only what is missing.

    Attributes:
        results: What `results.json` holds.
    """

    def __init__(self, out: Path, *, seed: int = 0, neglect: bool = False) -> None:
        self.out = out
        self.seed = seed
        self.neglect = neglect
        self.results: dict[str, Any] = {
            "version": VERSION,
            "seed": seed,
            "neglect": neglect,
            "models": {},
        }
        path = out / "results.json"
        if path.exists():
            try:
                earlier = json.loads(path.read_text(encoding="utf-8"))
                same = all(
                    earlier[key] == self.results[key] for key in ("version", "seed", "neglect")
                )
            except (ValueError, KeyError, TypeError):
                same = False
            if not same:
                raise InputError(
                    f"{out} holds other results. Give another --out, or remove that folder."
                )
            self.results = earlier
        out.mkdir(parents=True, exist_ok=True)

    def run(self, *, baselines: bool = False) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield each model's name and held-out scores as it finishes."""
        refusal = f"Another demo is running in {self.out}. Wait for it, or give another --out."
        with hold_lock(self.out / ".demo.lock", refusal):
            self._save()
            for name in ("base", *_METHOD, *(_BASELINES if baselines else ())):
                if not self._model(name).exists():
                    self._train(name)
                    self.results["models"].pop(name, None)
                if name not in self.results["models"]:
                    self.results["models"][name] = self._score(name)
                    self._save()
                yield name, self.results["models"][name]

    def draw_student(self) -> Path:
        """Save a picture of the student on each task's first held-out question, right or wrong."""
        student = str(self._model("og_mopd"))
        path = self.out / "student.png"
        settings = evaluation_settings(student)
        specs = [
            EpisodeSpec(load_dataset(self._held_out(task), settings)[0])
            for task in ("image", "video")
        ]
        played = Rollouts(load_policy(student, device="cpu"), settings).play(specs)
        side_by_side([trajectory.episode for trajectory in played], PillowRenderer(settings)).save(
            path
        )
        return path

    def _model(self, name: str) -> Path:
        return self.out.absolute() / name / "model"

    def _held_out(self, task: str) -> str:
        return f"drawn:{task},size=tiny,split=test,rows={HELD_OUT}"

    def _pretrain(self) -> None:
        plain = self._model("before_neglect" if self.neglect else "base")
        if not plain.exists():
            with whole_or_absent(plain) as scratch:
                pretrain(scratch, self.seed)
        if self.neglect:
            with whole_or_absent(self._model("base")) as scratch:
                plant_neglect(plain, scratch, self.seed)

    def _train(self, name: str) -> None:
        if name == "base":
            self._pretrain()
            return
        keys: dict[str, Any] = {
            "model": self._model("base"),
            "out": self.out / name,
            "seed": self.seed,
        }
        if name.endswith("mopd"):
            keys["algorithm"] = {
                "teachers": {task: str(self._model(f"{task}_rl")) for task in ("image", "video")}
            }
        train(load_recipe(f"demo/{name.replace('_', '-')}", **keys))

    def _score(self, name: str) -> dict[str, Any]:
        policy = load_policy(str(self._model(name)), device="cpu")
        image = evaluate(
            policy,
            self._held_out("image"),
            tool_gain=True,
            dependence=True,
            intervals=True,
            batch_size=200,
        )
        video = evaluate(policy, self._held_out("video"), intervals=True, batch_size=200)
        sources = {
            "image_accuracy": image,
            "video_accuracy": video,
            "tool_gain": image,
            "dependence": image,
        }
        intervals = {
            key: scores["intervals"][key]
            for key, scores in sources.items()
            if key in scores["intervals"]
        }
        return {key: scores[key] for key, scores in sources.items()} | {
            "n": image["n"],
            "intervals": intervals,
        }

    def _save(self) -> None:
        write_whole(self.out / "results.json", json.dumps(self.results, indent=2) + "\n")
