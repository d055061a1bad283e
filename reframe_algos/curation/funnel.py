"""Counting where the rows went."""

from collections import Counter
from collections.abc import Sequence

from reframe_algos.curation.criteria import STEPS
from reframe_algos.curation.layout import Json
from reframe_env import InputError

_STEP_NAMES = ("pool", "text_only", "full_input", "evidence_only", "review")


class Funnel:
    """The rows that each source has lost, and why.

    Args:
        sources: Each source's `name`, its number of `rows` and its `fingerprint`.
        max_unreadable: The share of a source's rows that may be unreadable before the run stops.
    """

    def __init__(self, sources: Sequence[Json], max_unreadable: float) -> None:
        self.sources = sources
        self.max_unreadable = max_unreadable
        self.dropped: list[Counter[str]] = [Counter() for _ in sources]
        self.kept: dict[str, Counter[str]] = {"image": Counter(), "video": Counter()}
        self.totals: Counter[str] = Counter()

    def add(self, entry: Json) -> None:
        self.totals["model_calls"] += entry.get("calls", 0)
        self.totals["refused"] += entry.get("refused", False)
        for tally in entry.get("audit", {}).values():
            self.totals.update(answers=tally["rollouts"], unanswered=tally.get("unanswered", 0))
        if "reason" not in entry:
            self.kept["video" if entry["row"]["is_video"] else "image"][entry["label"]] += 1
            return
        source = self.sources[entry["source"]]
        dropped = self.dropped[entry["source"]]
        dropped[entry["reason"]] += 1
        if dropped["unreadable"] > self.max_unreadable * source["rows"]:
            raise InputError(
                f"Over {self.max_unreadable:.0%} of the rows of {source['name']} cannot be used. "
                f"The latest: {entry['detail']} If the media are elsewhere, give --media-root. "
                "To go on without those rows, set max_unreadable=1."
            )

    def report(self) -> Json:
        dropped = sum(self.dropped, Counter[str]())
        rows = sum(source["rows"] for source in self.sources)
        steps = []
        left = rows
        for number, name in enumerate(_STEP_NAMES, 1):
            reasons = {reason: dropped[reason] for reason, step in STEPS.items() if step == number}
            left -= sum(reasons.values())
            steps.append({"step": number, "name": name, "dropped": reasons, "left": left})
        return {
            "rows": rows,
            "kept": left,
            "steps": steps,
            "applicability": {
                modality: dict(sorted(labels.items())) for modality, labels in self.kept.items()
            },
            "sources": [
                source | {"kept": source["rows"] - lost.total(), "dropped": dict(lost)}
                for source, lost in zip(self.sources, self.dropped, strict=True)
            ],
            **{
                key: self.totals[key] for key in ("answers", "unanswered", "refused", "model_calls")
            },
        }
