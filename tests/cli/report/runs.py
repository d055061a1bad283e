"""Run folders for the report's tests, played by the real environment from scripts."""

import json
import re
from unittest.mock import patch

from reframe_agents import Reply, Rollouts
from reframe_agents.baselines import OraclePolicy
from reframe_agents.records.schema import write_records
from reframe_cli.main import main
from reframe_cli.report import write_report
from reframe_env import EpisodeSpec, Settings, load_dataset
from reframe_env.dialects.qwen_calls import write_block
from reframe_env.rules.gate import review
from tests.helpers import canonical

SETTINGS = Settings(image_tokens=16, frame_tokens=4, crop_tokens=6, beneficial_coverage=0.5)
IMAGES = load_dataset("drawn:image,size=tiny", SETTINGS)
VIDEOS = load_dataset("drawn:video,size=tiny", SETTINGS)
WRONG = r"\boxed{Z}"


def fetch(sample):
    return write_block(canonical(sample)[0])


class _Script:
    def __init__(self, turns):
        self.turns = turns

    def act(self, contexts, *, seeds):
        return [Reply(self.turns[len(context.episode.attempts)]) for context in contexts]


def play(sample, *turns, drop=False, gate=False, settings=SETTINGS):
    intervene = (lambda episode, move: review(episode, move).replacement) if gate else None
    spec = EpisodeSpec(sample, drop_original=drop)
    return next(Rollouts(_Script(turns), settings).play([spec], intervene=intervene))


def log(folder, step, trajectories):
    write_records(path := folder / "trajectories" / f"step-{step:07d}.jsonl", trajectories)
    return path


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def data_of(*folders, **options):
    """Write the folders' report, and return what its script is given."""
    page = write_report(folders, **options).read_text()
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


def evaluate(folder, rows, scripts, *words):
    """Run `reframe eval` on rows beside `folder`, where each id's turns are in `scripts`."""
    data = folder.with_name("rows.jsonl")
    write_lines(data, rows)

    def turn(self, context):
        return scripts[context.episode.sample.id][len(context.episode.attempts)]

    with patch.object(OraclePolicy, "_turn", turn):
        arguments = ["--model", "oracle", "--data", str(data), "--out", str(folder), *words]
        return main(["eval", *arguments])
