"""What the lessons share: where their pictures go, and the tiny models, which are made once."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

if not (find_spec("matplotlib") and find_spec("hypothesis")):
    sys.exit(
        'The lessons need matplotlib and hypothesis. In the clone, run: pip install ".[lessons]"'
    )

from matplotlib import pyplot as plt
from matplotlib.figure import Figure

GREY, BLUE, ORANGE, GREEN, RED = "#98a1b2", "#1659d0", "#f06d00", "#0a9b4b", "#c62828"
plt.switch_backend("agg")  # files only, so no display is needed
plt.rcParams |= {
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "image.interpolation": "nearest",
}


class Course:
    """Reads a lesson's command line."""

    def __init__(self, description: str) -> None:
        parser = argparse.ArgumentParser(
            description=description, formatter_class=argparse.RawTextHelpFormatter
        )
        parser.add_argument(
            "--out", type=Path, default="runs/lessons", help="for pictures and models (%(default)s)"
        )
        parser.add_argument(
            "--demo",
            type=Path,
            default="runs/demo-0",
            help="a demo's models to reuse (%(default)s)",
        )
        arguments = parser.parse_args()
        self.out = arguments.out.absolute()
        self.demo = arguments.demo.absolute()
        self.out.mkdir(parents=True, exist_ok=True)
        self._planted = (self.demo / "before_neglect").is_dir()  # by `reframe demo --neglect`

    def save(self, figure: Figure, name: str) -> None:
        figure.savefig(self.out / name, dpi=120)
        plt.close(figure)
        print(f"The picture: {self.out / name}")

    def base(self) -> str:
        """A Qwen3-VL of 209,000 parameters.

        It reads the tiny drawn scenes and can write a call, but seldom does.
        """
        from reframe_algos.demo import pretrain

        return self._model(
            "base", "before_neglect" if self._planted else "base", partial(pretrain, seed=0)
        )

    def neglectful(self) -> str:
        """The base, trained further to answer after a call as it would have without one."""
        from reframe_algos.demo import plant_neglect

        plant = partial(plant_neglect, Path(self.base()), seed=0, steps=120)
        return self._model("neglectful", "base" if self._planted else None, plant)

    def specialist(self) -> str:
        """The base after GD-GRPO on images: the demo's, or lesson 5's, or else one trained now."""
        from reframe_algos import train

        found = self._find(
            self.demo / "image_rl", self.out / "05_specialist", self.out / "specialist"
        )
        return found or str(
            train("demo/image-rl", model=self.base(), steps=30, out=self.out / "specialist")
        )

    def _model(self, name: str, name_in_demo: str | None, make: Callable[[Path], None]) -> str:
        runs = [self.out / name]
        if name_in_demo:
            runs.insert(0, self.demo / name_in_demo)
        found = self._find(*runs)
        if found:
            return found
        print(f"Making the {name} model, once.")
        (self.out / name).mkdir(exist_ok=True)
        # It is moved into place when it is whole, so that Ctrl+C leaves no half of a model.
        with tempfile.TemporaryDirectory(dir=self.out) as scratch:
            folder = Path(scratch, "model")
            folder.mkdir()
            make(folder)
            folder.replace(self.out / name / "model")
        return str(self.out / name / "model")

    def _find(self, *runs: Path) -> str | None:
        return next(
            (str(run / "model") for run in runs if (run / "model" / "config.json").exists()), None
        )
