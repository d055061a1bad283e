"""Steps 2 to 5 on a stretch of the pool."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from reframe_agents.runtime.failures import RequestError
from reframe_algos.curation.cache import Cache
from reframe_algos.curation.criteria import Audit, Criteria, verdict
from reframe_algos.curation.layout import Json
from reframe_algos.curation.probes import Examiner, audit
from reframe_algos.curation.verifier import CachedPolicy, Verifier
from reframe_env import ContextTooLongError, MediaError
from reframe_env.datasets import reframe_100k
from reframe_env.datasets.records import Row
from reframe_env.datasets.tables import open_table


class Auditor:
    """Adds the audits and the verdict to entries of the pool. One of these runs in each worker.

    It reads each row back as training will, so what is audited is what is trained on.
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
        self.policies = [CachedPolicy(verifier, Cache(out / "cache")) for verifier in verifiers]

    @cached_property
    def _entries(self) -> Sequence[Row]:
        return open_table(self.pool)

    @cached_property
    def _examiners(self) -> list[Examiner]:
        return [
            Examiner(policy, policy.settings, self.criteria, self.batch_size)
            for policy in self.policies
        ]

    def __call__(self, start: int, stop: int) -> list[Json]:
        entries = [entry for _, entry in self._entries[start:stop]]
        calls = self._calls()
        self._judge([entry for entry in entries if "reason" not in entry])
        entries[0]["calls"] = self._calls() - calls
        return entries

    def load(self) -> None:
        for policy in self.policies:
            policy.load()

    def close(self) -> None:
        for policy in self.policies:
            policy.close()

    def _calls(self) -> int:
        return sum(policy.calls for policy in self.policies)

    def _judge(self, entries: Sequence[Json]) -> None:
        settings = self.policies[0].settings
        try:
            samples = [
                replace(reframe_100k.read_row(e["row"], "", self.out, settings), id=e["key"])
                for e in entries
            ]
            audits = audit(samples, self._examiners[0], self._examiners[-1])
        except (MediaError, ContextTooLongError, RequestError) as error:
            if isinstance(error, RequestError) and error.outage:
                raise
            if len(entries) == 1:
                [entry] = entries
                entry |= {
                    "reason": "unreadable",
                    "detail": str(error).replace(entry["key"], entry["row"]["qid"]),
                }
                return
            for entry in entries:  # to find the row at fault; the replies so far are in the cache
                self._judge([entry])
            return
        for entry, results in zip(entries, audits, strict=True):
            entry["audit"] = _as_json(results)
            if found := verdict(results, self.criteria):
                entry["reason"], entry["detail"] = found


def _as_json(results: Audit) -> Json:
    return {
        probe: {key: value for key, value in asdict(tally).items() if value or key == "right"}
        for probe, tally in results.items()
    }
