"""Steps 2 to 5 on a stretch of the pool."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from reframe_agents.replies import CachedPolicy
from reframe_agents.runtime.failures import RequestError
from reframe_algos.curation.cache import Cache
from reframe_algos.curation.criteria import Audit, Criteria, verdict
from reframe_algos.curation.layout import Json, from_row
from reframe_algos.curation.probes import Examiner, run_probes
from reframe_algos.curation.questions import plain_answer
from reframe_algos.curation.verifier import LazyPolicy, StoredReplies, Verifier
from reframe_env import InputError, MediaError, Sample
from reframe_env.datasets.records import Rows
from reframe_env.datasets.tables import open_table


class Auditor:
    """Adds the audits and the verdict to entries of the pool. One of these runs in each worker.

    It reads each row back as training will, so what is audited is what is trained on.

    Attributes:
        favourites: The verifier's favourite guesses, which `guess` is there to find.
    """

    def __init__(
        self,
        pool: Path,
        out: Path,
        verifiers: Sequence[Verifier],
        criteria: Criteria,
        batch_size: int,
    ) -> None:
        self.pool = pool
        self.out = out
        self.criteria = criteria
        self.batch_size = batch_size
        self.favourites: frozenset[str] = frozenset()
        self.policies = [LazyPolicy(verifier) for verifier in verifiers]
        self._stores = [
            StoredReplies(policy.verifier, policy.settings, Cache(out / "cache"))
            for policy in self.policies
        ]

    @cached_property
    def _entries(self) -> Rows:
        return open_table(self.pool.with_name(f"{self.pool.name},encoding=ascii"))

    @cached_property
    def _examiners(self) -> list[Examiner]:
        return [
            Examiner(CachedPolicy(policy, store), policy.settings, self.criteria, self.batch_size)
            for policy, store in zip(self.policies, self._stores, strict=True)
        ]

    def guess(self, start: int, stop: int) -> list[Json]:
        """Return these entries, each with what the verifier says when it sees no picture."""
        return self._run(self._guess, start, stop)

    def audit(self, start: int, stop: int) -> list[Json]:
        """Return these entries, each with its audits and any reason to drop it."""
        return self._run(self._audit, start, stop)

    def load(self) -> None:
        for policy in self.policies:
            policy.load()

    def close(self) -> None:
        for policy in self.policies:
            policy.close()

    def _run(
        self, work: Callable[[Sequence[Json], Sequence[Sample]], None], start: int, stop: int
    ) -> list[Json]:
        entries = [entry for _, entry in self._entries[start:stop]]
        sound = []
        samples = []
        for entry in entries:
            if "reason" in entry:
                continue
            try:
                sample = from_row(entry["row"], self.out, self.policies[0].settings)
            except MediaError as error:
                _drop(entry, error)
                continue
            sound.append(entry)
            samples.append(replace(sample, id=entry["key"]))
        calls = self._calls()
        work(sound, samples)
        entries[0]["calls"] = self._calls() - calls
        return entries

    def _calls(self) -> int:
        return sum(policy.calls for policy in self.policies)

    def _guess(self, entries: Sequence[Json], samples: Sequence[Sample]) -> None:
        tallies = self._examiners[0].run("text", samples)
        for entry, sample, tally in zip(entries, samples, tallies, strict=True):
            if isinstance(tally, InputError):
                _drop(entry, tally)
                continue
            entry["blind"] = asdict(tally)
            entry["gold"] = plain_answer(sample)

    def _audit(self, entries: Sequence[Json], samples: Sequence[Sample]) -> None:
        verifier = self._examiners[0]
        reviewer = self._examiners[-1]
        audits = run_probes(samples, verifier, reviewer, self.favourites)
        for entry, results in zip(entries, audits, strict=True):
            if isinstance(results, InputError):
                _drop(entry, results)
                continue
            entry["audit"] = _as_json(results)
            found = verdict(results, self.criteria)
            if found:
                entry["reason"], entry["detail"] = found


def _drop(entry: Json, error: InputError) -> None:
    entry["reason"] = "unreadable"
    entry["detail"] = str(error).replace(entry["key"], entry["row"]["qid"])
    if isinstance(error, RequestError):
        entry["refused"] = True


def _as_json(results: Audit) -> Json:
    return {
        probe: {key: value for key, value in asdict(tally).items() if value or key == "right"}
        for probe, tally in results.items()
    }
