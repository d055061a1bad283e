"""A downloaded benchmark, as samples to play and as questions to score."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from reframe_env.benchmarks.annotations import read_records
from reframe_env.benchmarks.catalog import BENCHMARKS, Entry, expand_names, squashed
from reframe_env.benchmarks.download import Download
from reframe_env.benchmarks.metrics import Tally
from reframe_env.benchmarks.question import Question, by_its_letter
from reframe_env.datasets.lazy import Lazy
from reframe_env.dialects.registry import dialect_class, load_dialect
from reframe_env.errors import InputError, MediaError, error_context
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings

# PerceptionBench shows up to 8 pictures of 5,120 tokens, and three turns may take 8,192 each.
CONTEXT_TOKENS = 65536


class Benchmark(Lazy[Sample]):
    """A sample's media are opened when it is asked for. `questions` and `tally` never open any.

    Attributes:
        notices: What a reader of the scores should know about the files, such as a row count that
            is not the paper's.
    """

    def __init__(
        self,
        entry: Entry,
        download: Download,
        questions: Sequence[Question],
        notices: Sequence[str],
    ) -> None:
        self.name = entry.name
        self.title = entry.title
        self.modality = entry.modality
        self.metric = entry.metric
        self.needs_judge = entry.needs_judge
        self.left_out = entry.left_out
        self.questions = tuple(questions)
        self.notices = tuple(notices)
        self._entry = entry
        self._download = download
        key = "benchmark_ending" if entry.reasoned else "plain_benchmark_ending"
        dialect = load_dialect(download.settings)
        self._ending = dialect.say(key).strip() if key in dialect.prompts else ""

    def __len__(self) -> int:
        return len(self.questions)

    def _get(self, index: int) -> Sample:
        question = self.questions[index]
        download = self._download
        with error_context(f"{self.title}, question {question.id}"):
            name = question.visuals.missing(download)
            if name:
                raise MediaError(f"{name} is not in {download.folder}. {self._how_to_mend()}")
            sources, evidence = question.visuals.open(download)
        return Sample(
            question.id,
            f"{question.text}\n{self._ending}" if self._ending else question.text,
            (question.answer,),
            sources,
            self.modality,
            evidence,
            benchmark_rule=question.score,
        )

    def first(self, limit: int | None) -> "Benchmark":
        """Return the first `limit` questions, and the rest of a group that they end within."""
        if limit is not None and limit < 1:
            raise InputError(f"limit is {limit}. Give a number above 0.")
        questions = self.questions
        count = limit or len(self)
        while (
            count < len(self)
            and questions[count].group
            and questions[count].group == questions[count - 1].group
        ):
            count += 1
        if count >= len(self):
            return self
        notice = f"{self.title}: only the first {count:,} of {len(self):,} questions are used."
        return Benchmark(self._entry, self._download, questions[:count], (*self.notices, notice))

    def tally(self, scores: Sequence[float | None]) -> Tally:
        """Return the official metric of each question's score: 0 to 1, or None if unanswered."""
        return self.metric.tally(self.questions, scores)

    def missing_media(self) -> list[str]:
        """Return a name for each question whose media are neither unpacked nor in an archive."""
        names = (question.visuals.missing(self._download) for question in self.questions)
        return [name for name in names if name]

    def require_media(self) -> None:
        missing = self.missing_media()
        if missing:
            raise InputError(self._describe(missing))

    def check(self) -> dict[str, Any]:
        missing = self.missing_media()
        return {
            "benchmark": self.name,
            "folder": str(self._download.folder),
            "rows": len(self),
            "published_rows": self._entry.rows,
            "missing_media": len(missing),
            "notices": [*self.notices, *([self._describe(missing)] if missing else [])],
        }

    def _describe(self, missing: Sequence[str]) -> str:
        return (
            f"{self.title}: the media of {len(missing):,} of {len(self):,} questions are not in "
            f"{self._download.folder}, such as {missing[0]}. {self._how_to_mend()}"
        )

    def _how_to_mend(self) -> str:
        broken = "".join(
            f"{path} is not a whole zip file: delete it. "
            for path in self._download.broken_archives[:3]
        )
        return broken + self._entry.how_to_get(self._download.folder)


def benchmark_settings(saved: Mapping[str, Any], changes: Mapping[str, Any]) -> Settings:
    """Return the settings under which every benchmark is asked whole, and as the paper asks it.

    Args:
        saved: Where a model's own settings, or its family's, differ from the defaults.
        changes: The user's, which override all others.
    """
    # Only a model that was trained here has prompts, and it keeps the frames that it learned on.
    chosen = dict(saved)
    if "prompts" not in saved:
        chosen |= {"prompts": "paper", "frame_sizing": "paper", "true_times": False}
        chosen["padded_results"] = False
    chosen["context_tokens"] = max(CONTEXT_TOKENS, saved.get("context_tokens", 0))
    settings = Settings.for_evaluation(**chosen | dict(changes))
    # paper.yaml has the keys of the dialects that offer tools by their schemas, and of no other.
    named = "prompts" in saved or "prompts" in changes
    if not named and dialect_class(settings.dialect).syntax is None:
        return settings.replace(prompts="default")
    return settings


def load_benchmark(
    name: str, root: str | os.PathLike[str], settings: Settings | None = None
) -> Benchmark:
    """Read a benchmark's annotations.

    `root` is its download, or a folder of downloads such as the Hub's cache.
    """
    names = expand_names(name)
    if len(names) > 1:
        raise InputError(f"{name!r} is {len(names)} benchmarks. Name one, or call load_benchmarks.")
    return load_benchmarks(names, root, settings)[0]


def load_benchmarks(
    names: str | Iterable[str], root: str | os.PathLike[str], settings: Settings | None = None
) -> list[Benchmark]:
    """Read benchmarks and suites.

    If any are not under `root`, one error says how to get them all.
    """
    base = Path(root).expanduser().resolve()
    entries = [BENCHMARKS[name] for name in expand_names(names)]
    if base.is_file():
        raise InputError(f"{base} is a file. Give the folder that the benchmark was downloaded to.")
    located = [_locate(entry, base) for entry in entries]
    absent = [
        f"{entry.title} is not in {base}: there is no {entry.tables[0]}. "
        f"{entry.how_to_get(base / entry.name)}"
        for entry, found in zip(entries, located, strict=True)
        if not found
    ]
    if absent:
        raise InputError("\n".join(absent))
    settings = settings or benchmark_settings({}, {})
    return [
        _read(entry, *found, settings)
        for entry, found in zip(entries, located, strict=True)
        if found
    ]


def _locate(entry: Entry, root: Path) -> tuple[Path, list[Path]] | None:
    try:
        for folder in _folders(entry, root):
            for pattern in entry.tables:
                paths = folder.glob(pattern)
                tables = sorted(path for path in paths if not path.name.startswith("."))
                if tables:
                    return folder, tables
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or root}: {error.strerror}. Check the path."
        ) from None
    return None


def _folders(entry: Entry, root: Path) -> Iterator[Path]:
    """Yield where a download may be: under its name, in the Hub's cache, or at the root itself."""
    repos = entry.folders
    if len(entry.repos) == 1:  # one of several repositories is not the whole
        repos = (*entry.repos, *repos)
    names = {
        entry.name,
        *(repo.rpartition("/")[2] for repo in repos),
        *(f"datasets--{repo}" for repo in repos),
    }
    wanted = set(map(squashed, names))
    children = sorted(root.iterdir()) if root.is_dir() else []
    named = [child for child in children if squashed(child.name) in wanted]
    for folder in (*named, *(root / repo for repo in repos), root):
        yield folder
        main = folder / "refs" / "main"
        if main.is_file():
            yield folder / "snapshots" / main.read_text(errors="replace").strip()
        yield from sorted(folder.glob("snapshots/*"))


def _read(entry: Entry, folder: Path, tables: Sequence[Path], settings: Settings) -> Benchmark:
    questions: list[Question] = []
    for path in tables:
        for record in read_records(folder, path):
            with error_context(record.place):
                questions += entry.read(record)
    with error_context(str(tables[0] if len(tables) == 1 else folder)):
        if not questions:
            raise InputError(f"it has no questions of {entry.title}. {entry.how_to_get(folder)}")
        repeated, count = Counter(question.id for question in questions).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"{count} questions have the id {repeated!r:.60}. Keep one copy of each file."
            )
        questions = entry.arrange(questions)
    if not entry.needs_judge:
        questions = list(map(by_its_letter, questions))
    return Benchmark(entry, Download(folder, settings), questions, list(_notices(entry, questions)))


def _notices(entry: Entry, questions: Sequence[Question]) -> Iterator[str]:
    if len(questions) != entry.rows:
        yield (
            f"{entry.title}: these files hold {len(questions):,} questions, "
            f"and the paper scores {entry.rows:,}."
        )
    flawed = defaultdict(list)
    for question in questions:
        flaw = question.flaw if question.answer else "the answer is blank, so nothing matches it"
        if flaw:
            flawed[flaw].append(question.id)
    for flaw, ids in flawed.items():
        examples = ids if len(ids) <= 6 else [*ids[:6], "..."]
        yield f"{entry.title}: in {len(ids):,} question(s), {flaw} ({', '.join(examples)})."
