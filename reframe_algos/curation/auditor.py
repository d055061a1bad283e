"""Steps 2 to 5 on a stretch of the pool."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from reframe_agents.replies import CachedPolicy
from reframe_agents.runtime.failures import FailureStreak, RequestError, split_on_failure
from reframe_algos.curation.cache import Cache
from reframe_algos.curation.criteria import Audit, Criteria, verdict
from reframe_algos.curation.layout import Json, from_row
from reframe_algos.curation.probes import Examiner, audit
from reframe_algos.curation.questions import plain_answer
from reframe_algos.curation.verifier import LazyPolicy, StoredReplies, Verifier
from reframe_env import ContextTooLongError, InputError, MediaError, Sample
from reframe_env.datasets.records import Rows
from reframe_env.datasets.tables import open_table

_ROW_ERRORS = (MediaError, ContextTooLongError, RequestError)


class _OutageError(Exception):
    """Carries an endpoint's outage past the search for the row at fault."""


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
        self._refusals = FailureStreak()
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

    def judge(self, start: int, stop: int) -> list[Json]:
        """Return these entries, each with its audits and any reason to drop it."""
        return self._run(self._judge, start, stop)

    def load(self) -> None:
        for policy in self.policies:
            policy.load()

    def close(self) -> None:
        for policy in self.policies:
            policy.close()

    def _run(self, work: Callable[[Sequence[Json]], None], start: int, stop: int) -> list[Json]:
        def attempt(some: Sequence[Json]) -> None:
            try:
                work(some)
            except RequestError as error:
                if error.outage:
                    raise _OutageError from error
                raise

        entries = [entry for _, entry in self._entries[start:stop]]
        calls = self._calls()
        sound = [entry for entry in entries if "reason" not in entry]
        try:
            # The replies before a failure are stored, so finding the row at fault costs none.
            for some, error in split_on_failure(attempt, sound, _ROW_ERRORS):
                if error:
                    self._drop(some[0], error)
                elif some:
                    self._refusals.succeed()
        except _OutageError as outage:
            raise outage.__cause__ or outage from None
        entries[0]["calls"] = self._calls() - calls
        return entries

    def _drop(self, entry: Json, error: Exception) -> None:
        entry["reason"] = "unreadable"
        entry["detail"] = str(error).replace(entry["key"], entry["row"]["qid"])
        if not isinstance(error, RequestError):
            return
        entry["refused"] = True
        self._refusals.fail()
        if self._refusals.too_long:  # as for a bad key, which is no fault of the rows
            raise InputError(
                f"The endpoint refused {self._refusals.length} rows in a row. The latest: {error} "
                "The replies so far are kept, so mend that and run the command again."
            )

    def _calls(self) -> int:
        return sum(policy.calls for policy in self.policies)

    def _samples(self, entries: Sequence[Json]) -> list[Sample]:
        settings = self.policies[0].settings
        return [
            replace(from_row(entry["row"], self.out, settings), id=entry["key"])
            for entry in entries
        ]

    def _guess(self, entries: Sequence[Json]) -> None:
        samples = self._samples(entries)
        tallies = self._examiners[0].run("text", samples)
        for entry, sample, tally in zip(entries, samples, tallies, strict=True):
            entry["blind"] = asdict(tally)
            entry["gold"] = plain_answer(sample)

    def _judge(self, entries: Sequence[Json]) -> None:
        verifier = self._examiners[0]
        reviewer = self._examiners[-1]
        audits = audit(self._samples(entries), verifier, reviewer, self.favourites)
        for entry, results in zip(entries, audits, strict=True):
            entry["audit"] = _as_json(results)
            found = verdict(results, self.criteria)
            if found:
                entry["reason"], entry["detail"] = found


def _as_json(results: Audit) -> Json:
    return {
        probe: {key: value for key, value in asdict(tally).items() if value or key == "right"}
        for probe, tally in results.items()
    }
