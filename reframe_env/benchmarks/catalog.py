"""The 14 benchmarks: where each is published and on what terms, its files, and its score."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Literal

from reframe_env.benchmarks import image_rows, metrics, video_rows
from reframe_env.benchmarks.annotations import Record
from reframe_env.benchmarks.question import Question
from reframe_env.errors import InputError, suggest

_ACADEMIC = "academic use only, and no redistribution"
_UNKNOWN = "not established; read the dataset's page before you use it"


@dataclass(frozen=True)
class Entry:
    """One benchmark.

    Attributes:
        repos: Its datasets on the Hugging Face Hub, of which `include` are the files that are
            needed.
        tables: Patterns for its annotations. The first that matches anything is read.
        rows: How many questions the paper scores.
        arrange: Checks and orders questions that are scored together.
        folders: Other names that its download goes by.
        reasoned: Whether the paper ends its questions with a request to reason first.
        needs_judge: Whether its own rule for a question without a `rule` is an LLM's verdict.
        left_out: What its figure lacks, here as in the paper, that its leaderboard's has.
    """

    name: str
    title: str
    modality: Literal["image", "video"]
    repos: tuple[str, ...]
    terms: str
    tables: tuple[str, ...]
    rows: int
    read: Callable[[Record], Iterable[Question]]
    metric: metrics.Metric = field(default_factory=metrics.Metric)
    include: str | None = None
    arrange: Callable[[Sequence[Question]], list[Question]] = list
    folders: tuple[str, ...] = ()
    reasoned: bool = True
    needs_judge: bool = False
    left_out: str = ""

    def commands(self, folder: Path) -> list[str]:
        """Return the shell commands that download it into `folder`."""
        only = ["--include", self.include] if self.include else []
        commands = []
        for repo in self.repos:
            target = folder / repo.partition("/")[2] if len(self.repos) > 1 else folder
            words = ["hf", "download", repo, "--repo-type", "dataset", *only]
            commands.append(shlex.join([*words, "--local-dir", str(target)]))
        return commands

    def how_to_get(self, folder: Path) -> str:
        return (
            "\n  ".join(["Download it with:", *self.commands(folder)])
            + f"\nIts terms: {self.terms}."
        )


def _hr_bench(size: str) -> Entry:
    return Entry(
        f"hr-bench-{size}",
        f"HR-Bench {size.upper()}",
        "image",
        repos=("DreamMr/HR-Bench",),
        terms=_UNKNOWN,
        tables=(f"hr_bench_{size}.parquet", f"hr_bench_{size}.tsv"),
        rows=800,
        read=image_rows.hr_bench,
        include=f"hr_bench_{size}.parquet",
        arrange=image_rows.in_units_of_four,
    )


_ENTRIES = (
    Entry(
        "vstar",
        "V*",
        "image",
        repos=("craigwu/vstar_bench",),
        terms="the dataset states none, and its authors' code is MIT",
        tables=("test_questions.jsonl",),
        rows=191,
        read=image_rows.vstar,
    ),
    _hr_bench("4k"),
    _hr_bench("8k"),
    Entry(
        "visualprobe",
        "VisualProbe",
        "image",
        repos=(
            "Mini-o3/VisualProbe_Easy",
            "Mini-o3/VisualProbe_Medium",
            "Mini-o3/VisualProbe_Hard",
        ),
        terms="CC BY-NC 4.0",
        tables=("*VisualProbe_*/val.json", "*VisualProbe_*/snapshots/*/val.json", "val.json"),
        rows=515,
        read=image_rows.visualprobe,
        reasoned=False,
        folders=("Mini-o3",),
        needs_judge=True,
    ),
    Entry(
        "zoombench",
        "ZoomBench",
        "image",
        repos=("inclusionAI/ZoomBench",),
        terms=_UNKNOWN,
        tables=("data/test.parquet",),
        rows=845,
        read=image_rows.zoombench,
        reasoned=False,
        needs_judge=True,
    ),
    Entry(
        "mme-realworld",
        "MME-RealWorld",
        "image",
        repos=("yifanzhang114/MME-RealWorld-Lmms-eval",),
        terms=_ACADEMIC,
        tables=("data/train-*.parquet",),
        rows=23609,
        read=image_rows.mme_realworld,
    ),
    Entry(
        "perceptionbench",
        "PerceptionBench",
        "image",
        repos=("moonshotai/PerceptionBench",),
        terms="CC BY-NC 4.0",
        tables=("PerceptionBench.jsonl",),
        rows=3000,
        read=image_rows.perceptionbench,
        include="PerceptionBench.jsonl",
        needs_judge=True,
    ),
    Entry(
        "video-mme",
        "Video-MME",
        "video",
        repos=("lmms-lab/Video-MME",),
        terms=_ACADEMIC,
        tables=("videomme/test-*.parquet",),
        rows=2700,
        read=video_rows.video_mme,
        folders=("lmms-eval/Video-MME",),
    ),
    Entry(
        "video-mme-v2",
        "Video-MME-v2",
        "video",
        repos=("MME-Benchmarks/Video-MME-v2",),
        terms=_ACADEMIC,
        tables=("test.parquet",),
        rows=3200,
        read=video_rows.video_mme_v2,
        metric=metrics.GroupScore(),
        arrange=video_rows.in_groups_of_four,
    ),
    Entry(
        "mvbench",
        "MVBench",
        "video",
        repos=("OpenGVLab/MVBench",),
        terms="MIT, and each video keeps the terms of the dataset that it came from",
        tables=("json/[a-z]*.json",),
        rows=3800,
        read=video_rows.mvbench,
        left_out="the task fine_grained_pose, whose videos are not in its download",
    ),
    Entry(
        "mlvu",
        "MLVU",
        "video",
        repos=("MLVU/MVLU",),  # spelled so on the Hub
        terms=(
            "CC BY-NC-SA 4.0, for research only; if refused, "
            "accept them on its page and run `hf auth login`"
        ),
        tables=("MLVU/json/[1-7]_*.json", "json/[1-7]_*.json", "mlvu/test-*.parquet"),
        rows=2174,
        read=video_rows.mlvu,
        reasoned=False,
        metric=metrics.TaskMean(),
        folders=("sy1998/MLVU_dev",),
    ),
    Entry(
        "mme-videoocr",
        "MME-VideoOCR",
        "video",
        repos=("DogNeverSleep/MME-VideoOCR_Dataset",),
        terms=_ACADEMIC,
        tables=("data/train-*.parquet", "dataset.json"),
        rows=1950,
        read=video_rows.mme_videoocr,
        left_out="its 50 translations",
    ),
    Entry(
        "vsi-bench",
        "VSI-Bench",
        "video",
        repos=("nyu-visionx/VSI-Bench",),
        terms="Apache-2.0",
        tables=("test.jsonl", "test-*.parquet"),
        rows=5130,
        read=video_rows.vsi_bench,
        metric=metrics.SpatialMean(),
    ),
    Entry(
        "v-star",
        "V-STaR",
        "video",
        repos=("V-STaR-Bench/V-STaR",),
        terms="CC BY-NC-SA 4.0",
        tables=("V_STaR_test.json",),
        rows=5 * 2094,
        read=video_rows.v_star,
        reasoned=False,
        metric=metrics.ChainMean(),
        needs_judge=True,
    ),
)
BENCHMARKS = {entry.name: entry for entry in _ENTRIES}
SUITES = {
    suite: tuple(entry.name for entry in _ENTRIES if suite in (entry.modality, "all"))
    for suite in ("image", "video", "all")
}


def squashed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


# V* and V-STaR differ only in punctuation, so each of their spellings is listed.
_SPELLINGS = {squashed(name): name for name in BENCHMARKS if name != "v-star"} | {
    "v*": "vstar",
    "vstarbench": "vstar",
    "v-star": "v-star",
    "vstarvideo": "v-star",
}


def expand_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Return the benchmarks meant by names and suites, which commas may join, each once."""
    found: list[str] = []
    for word in ",".join([names] if isinstance(names, str) else names).lower().split(","):
        word = word.strip()
        name = _SPELLINGS.get(word) or _SPELLINGS.get(squashed(word))
        if word in SUITES:
            found += SUITES[word]
        elif name:
            found.append(name)
        else:
            raise InputError(
                f"There is no benchmark {word!r:.60}. {suggest(word, [*BENCHMARKS, *SUITES])}"
            )
    return tuple(dict.fromkeys(found))


def suite_means(scores: Mapping[str, float]) -> dict[str, float]:
    """Return the paper's image and video averages, each only if all seven scores are given."""
    return {
        suite: fmean(scores[name] for name in SUITES[suite])
        for suite in ("image", "video")
        if all(name in scores for name in SUITES[suite])
    }
