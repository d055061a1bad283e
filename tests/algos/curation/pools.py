"""Small pools on disk, and a verifier whose every count is written in the question."""

import json
import re
from collections import Counter

from pyarrow import parquet

from reframe_agents import RandomPolicy, Reply
from reframe_algos.curation import Criteria, Verifier, curate
from tests.helpers import SMALL, crop, noise

BOX = [8, 8, 24, 24]
ON_EVIDENCE = crop(100, 100, 400, 400)
ELSEWHERE = crop(600, 600, 900, 900)
RULES = (
    "text_shortcut_at",
    "too_hard_at",
    "too_easy_at",
    "weak_evidence_at",
    "evidence_gap_at",
    "doubtful_below",
)
KEEP_ALL = dict.fromkeys(RULES) | {"rollouts": 1, "review_rollouts": 1}
OUTPUTS = ("image.parquet", "video.parquet", "mix.parquet", "dropped.jsonl")
QUIZ = [
    {"question": f"Question {number}?", "options": ["cat", "dog", "fox"]} for number in range(20)
]


class Told:
    """For a question like `text=1 full=4 evidence=8`, is right that many times in each 8."""

    def __init__(self, look=None):
        self.look = look
        self.asked = Counter()
        self.seen = []

    def act(self, contexts, *, seeds):
        self.seen += contexts
        return [Reply(self.reply(context)) for context in contexts]

    def reply(self, context):
        sample = context.episode.sample
        views = context.messages[-1].views
        plan = {"text": 0, "full": 4, "evidence": 8, "look": "there"} | dict(
            re.findall(r"(\w+)=(\w+)", sample.question)
        )
        look = self.look or plan["look"]
        if "stored answer" in sample.question:
            opinion = {"elsewhere": "evidence does not", "disagree": "is wrong"}.get(
                look, "is sound"
            )
            return "\\boxed{" + re.search(rf"\n([ABC])\. .*{opinion}", sample.question)[1] + "}"
        if context.episode.tools and not context.episode.attempts:
            return ELSEWHERE if look == "elsewhere" else ON_EVIDENCE
        if context.episode.tools:
            return (
                "\\boxed{dog}" if look == "disagree" else sample.answers[0].join(("\\boxed{", "}"))
            )
        probe = "text"
        if views:
            probe = "full" if views[0].pixel_box == (0, 0, *views[0].source.size) else "evidence"
        is_right = self.asked[sample.id, probe] % 8 < int(plan[probe])
        self.asked[sample.id, probe] += 1
        return "\\boxed{cat}" if is_right else "\\boxed{dog}"


class Killed(RandomPolicy):
    def __init__(self, after):
        self.left = after
        self.given = 0

    def act(self, contexts, *, seeds):
        if not self.left:
            raise KeyboardInterrupt
        self.left -= 1
        self.given += len(contexts)
        return super().act(contexts, seeds=seeds)


def write_rows(folder, rows, name="rows.jsonl"):
    """Write rows, or rows for plain questions, about one picture of noise."""
    if not (folder / "a.png").exists():
        noise(folder / "a.png", 64, 64)
    rows = [{"id": row, "question": row} if isinstance(row, str) else row for row in rows]
    usual = {"question": "?", "image": "a.png", "answer": "cat", "boxes_px": [BOX]}
    (folder / name).write_text("".join(json.dumps(usual | row) + "\n" for row in rows))
    return folder / name


def run(data, policy=None, *, out=None, options=None, **changes):
    verifier = Verifier("told", policy or Told(), SMALL)
    return curate(
        [data],
        verifier,
        out or data.parent / "out",
        criteria=Criteria().replace(**changes),
        **options or {},
    )


def kept(out, name="mix"):
    return parquet.read_table(out / f"{name}.parquet").to_pylist()


def dropped(out):
    return [json.loads(line) for line in (out / "dropped.jsonl").read_text().splitlines()]


def reasons(out):
    return {row.get("qid"): row["reason"] for row in dropped(out)}


def contents(out):
    return [(out / name).read_bytes() for name in OUTPUTS]
