"""Telling whether the inputs of an evaluation that release 0.1.0 stored have changed since.

That release hashed a folder's weights, the file of rows and the first question's media. Of all
else, only times are left to go by. So the first run that goes on with it compares those, and then
stores the fingerprints that were lacking.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from reframe_agents.engines.spec import PolicySpec
from reframe_agents.evaluation.journal import EvaluationJournal
from reframe_agents.evaluation.manifest import START_AGAIN, OtherInputsError
from reframe_agents.evaluation.predictions import DATASET, Prediction
from reframe_agents.evaluation.question_sets import QuestionSet
from reframe_agents.evaluation.released import MODEL_FILES
from reframe_agents.evaluation.workers import with_fingerprints
from reframe_agents.models.bases import base_of
from reframe_agents.models.fingerprint import files_read
from reframe_agents.models.location import ADAPTER_CONFIG, CONFIG, Location, locate
from reframe_agents.records.schema import read_record
from reframe_env import InputError, Sample, Source
from reframe_env.media.embedded import is_embedded

_NO_ROW = "changed"  # a fingerprint that no row has


def checked_predictions(
    journal: EvaluationJournal, sets: Sequence[QuestionSet], policy: PolicySpec
) -> dict[tuple[str, int], Prediction]:
    """Return the predictions that lacked a fingerprint, with one. Refuse a model that has changed.

    A prediction whose row has changed gets a fingerprint that matches none, so it is asked again.
    """
    # A benchmark's digest covers its questions, and its media are published ones.
    samples = _rows_to_check(journal, sets[0]) if sets[0].name == DATASET else {}
    shown = _stored_sources(journal, samples)
    kept_times = [
        then.modified_ns == now.modified_ns
        for index, sources in shown.items()
        for then, now in _files(sources, samples[index])
    ]
    is_copy = bool(kept_times) and not any(kept_times)  # its times then say nothing
    if policy.runs_here and MODEL_FILES not in journal.manifest.conditions and not is_copy:
        _require_same_model(locate(policy.model), journal)

    checked = {}
    for index, sample in samples.items():
        known = journal.predictions[DATASET, index]
        is_same = known.question == sample.question and set(known.answers) <= set(sample.answers)
        for then, now in _files(shown.get(index, ()), sample):
            if then.modified_ns != now.modified_ns and not (is_copy and then.size == now.size):
                is_same = False
        known = with_fingerprints(replace(known, id=sample.id), sample)
        checked[DATASET, index] = known if is_same else replace(known, row_fingerprint=_NO_ROW)
    return checked


def _rows_to_check(journal: EvaluationJournal, questions: QuestionSet) -> dict[int, Sample]:
    samples = {}
    for (_, index), known in journal.predictions.items():
        if known.said and not known.row_fingerprint:
            with suppress(InputError):  # its picture may be gone, and nothing is asked of it then
                samples[index] = questions.samples[index]
    return samples


def _stored_sources(
    journal: EvaluationJournal, samples: Mapping[int, Sample]
) -> dict[int, Sequence[Source]]:
    records = journal.records(DATASET) if samples else {}
    return {
        index: read_record(json.loads(record)).sample.sources
        for index, record in records.items()
        if index in samples
    }


def _files(stored: Sequence[Source], sample: Sample) -> Iterator[tuple[Source, Source]]:
    """Yield each source as it was and as it is, unless it is drawn or held by the row itself."""
    for then, now in zip(stored, sample.sources, strict=False):
        if then.modified_ns is not None and not is_embedded(Path(now.location)):
            yield then, now


def _require_same_model(model: Location, journal: EvaluationJournal) -> None:
    answered_ns = journal.last_answered_ns()
    if model.revision is None:
        weights = Path(model.name).glob("*.safetensors")
        if any(path.stat().st_mtime_ns > answered_ns for path in weights):
            return  # their bytes are the same, so this is a copy, and all its times are new
    for location in (model, base_of(model)):
        change = _change_since(location, answered_ns)
        if change:
            raise OtherInputsError(
                f"{journal.path} holds an evaluation whose model has changed since: {change}. "
                f"{START_AGAIN} `--rescore` scores it as far as it got."
            )


def _change_since(model: Location, time_ns: int) -> str | None:
    if model.revision is None:
        for path in files_read(Path(model.name)):
            # An adapter's configuration is edited when its base moves.
            if path.name != ADAPTER_CONFIG and path.stat().st_mtime_ns > time_ns:
                return f"{path} is newer"
        return None
    config = model.file(CONFIG) or model.file(ADAPTER_CONFIG)
    assert config, "`locate` has downloaded one of them"
    # The hub's cache has a folder of links for each commit that was ever used here.
    links = config.parent.parent.glob("*/*")
    used_before = {link.parent.name for link in links if link.lstat().st_mtime_ns <= time_ns}
    if used_before and model.revision not in used_before:
        return f"{model.name} now names the commit {model.revision}"
    return None
