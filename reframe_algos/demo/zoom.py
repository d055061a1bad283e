"""Does the tiny model learn to zoom? `python -m reframe_algos.demo.zoom` measures it.

In the `brief` task a tile shows only between two candidate frames. One base model is trained by
GD-GRPO twice, with select alone and with select and zoom, and both are scored on held-out rows.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

from reframe_agents import evaluate, load_policy
from reframe_algos.demo import base
from reframe_algos.demo.corpus import Corpus, phrases, rough_call
from reframe_algos.launch import train
from reframe_algos.recipes.reading import load_recipe
from reframe_algos.runs.durable import whole_or_absent
from reframe_env import Call, Sample
from reframe_env.media.scenes import CANDIDATE_STEP

ARMS = {"select": ["select"], "zoom": ["select", "zoom"]}
HELD_OUT = 600
# With two frames to a call, a span that is too wide passes over the event.
SETTINGS = base.SETTINGS.replace(tools=ARMS["zoom"], true_times=True, zoom_frames=2, turn_tokens=10)
_LAST_S = 7 * CANDIDATE_STEP
_STEPS = 500
_SCENES_PER_STEP = {"brief": (16, 3)}


class BriefCorpus(Corpus):
    """Shows both tools equally often, each aimed roughly. It does not say which one helps."""

    def rough_call(self, sample: Sample) -> Call:
        if self.rng.random() < 0.5:
            return rough_call(sample, self.rng)
        return rough_zoom(sample, self.rng)

    def facts(self, sample: Sample) -> str:
        """Return the time of the candidate that shows the tile. Its stripes cannot be seen."""
        [number] = sample.evidence.original_frames
        return f"{sample.sources[number - 1].time_s:g}"


def rough_zoom(sample: Sample, rng: random.Random) -> Call:
    """Return a zoom over one or two gaps between candidates, somewhere near the event."""
    [(start_s, end_s)] = sample.evidence.spans_s
    length_s = CANDIDATE_STEP * rng.randint(1, 2)
    aim_s = rng.gauss((start_s + end_s - length_s) / 2, CANDIDATE_STEP / 2)
    first_s = min(max(0, CANDIDATE_STEP * round(aim_s / CANDIDATE_STEP)), _LAST_S - length_s)
    return Call("zoom", {"start_s": first_s, "end_s": first_s + length_s})


def vocabulary() -> list[str]:
    """Return the demo's phrases, with those of a zoom call and of this task's times."""
    return [
        *phrases(),
        "<tool_call>\n<function=zoom>\n<parameter=start_s>\n",
        "\n</parameter>\n<parameter=end_s>\n",
        "\n</parameter>\n</function>\n</tool_call>",
        *(str(time_s) for time_s in range(0, _LAST_S + 1, CANDIDATE_STEP)),
        *(f"<{time_s:.1f} seconds>" for time_s in range(0, _LAST_S + 1, CANDIDATE_STEP)),
    ]


def pretrain(folder: Path, seed: int) -> None:
    with base.new_model(vocabulary(), SETTINGS, seed) as (model, rng):
        base.teach(model, BriefCorpus(model.chat, SETTINGS, rng), _STEPS, _SCENES_PER_STEP)
        model.save(folder)


def measure(out: Path, seed: int) -> dict[str, Any]:
    """Return one seed's held-out scores. What is already in `out` is not made again."""
    start = out.absolute() / "base" / "model"
    if not start.exists():
        with whole_or_absent(start) as scratch:
            pretrain(scratch, seed)
    models = {"base": start}
    for arm, tools in ARMS.items():
        env = {"tools": tools}
        models[arm] = train(
            load_recipe("demo/zoom-rl", model=start, out=out / arm, seed=seed, env=env)
        )
    results: dict[str, Any] = {"seed": seed}
    for name, model in models.items():
        held_out = f"drawn:brief,size=tiny,split=test,rows={HELD_OUT}"
        scores = evaluate(load_policy(str(model), device="cpu"), held_out, batch_size=200)
        results[name] = {key: scores[key] for key in ("n", "accuracy", "call_rate", "iou")}
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    parser.add_argument("--out", type=Path, default=Path("runs/zoom"))
    arguments = parser.parse_args()
    for seed in arguments.seeds:
        print(json.dumps(measure(arguments.out / f"seed-{seed}", seed)), flush=True)


if __name__ == "__main__":
    main()
