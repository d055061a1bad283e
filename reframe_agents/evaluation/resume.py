"""Opening the journal of an evaluation, so that stored work is reused only for the same inputs."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from reframe_agents.engines.spec import PolicySpec
from reframe_agents.evaluation import released
from reframe_agents.evaluation.journal import RESULTS, EvaluationJournal
from reframe_agents.evaluation.manifest import Manifest, manifest_of
from reframe_agents.evaluation.plan import Plan
from reframe_agents.evaluation.predictions import Prediction
from reframe_agents.evaluation.question_sets import QuestionSet
from reframe_agents.evaluation.released_inputs import checked_predictions
from reframe_agents.evaluation.results import is_complete
from reframe_agents.evaluation.workers import row_fingerprint
from reframe_agents.runtime.progress import stderr
from reframe_env import InputError
from reframe_env.files.fingerprint import fingerprint
from reframe_env.media.disk import cache_root

Key = tuple[str, int]


@contextmanager
def open_journal(plan: Plan, policy: PolicySpec, out: Path | None) -> Iterator[EvaluationJournal]:
    """Yield the journal, started and locked. Without `out` it is in the cache."""
    manifest = manifest_of(plan, policy)
    with ExitStack() as stack:
        if out is None:
            journal = _open_in_cache(plan, policy, manifest, stack)
        else:
            journal = stack.enter_context(EvaluationJournal.locked(out))
            _start(journal, plan, policy, manifest)
        yield journal


def _open_in_cache(
    plan: Plan, policy: PolicySpec, manifest: Manifest, stack: ExitStack
) -> EvaluationJournal:
    """Go on with this command's latest run if that is unfinished, or else start another.

    A finished run is never reused unasked, since a server may have changed its model since.
    """
    home = cache_root(plan.settings) / "evaluations"
    command = fingerprint(manifest.conditions, plan.portable().data, manifest.parts, plan.extras)
    name = command[:12]
    try:
        home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # the rows may be private
        home.mkdir(mode=0o700, exist_ok=True)
        endings = [path.name.removeprefix(f"{name}-") for path in home.glob(f"{name}-*")]
        number = max((int(ending) for ending in endings if ending.isdecimal()), default=0)
        latest = home / f"{name}-{number}"
        if number and not _is_finished(latest):
            # It may be in use, damaged, or of other rows.
            with suppress(InputError), ExitStack() as attempt:
                journal = attempt.enter_context(EvaluationJournal.locked(latest, optional=True))
                _start(journal, plan, policy, manifest)
                stack.push(attempt.pop_all())
                return journal
        while True:
            number += 1
            with suppress(FileExistsError):  # the same command has just taken that number
                (home / f"{name}-{number}").mkdir()
                break
        folder = home / f"{name}-{number}"
        journal = stack.enter_context(EvaluationJournal.locked(folder, optional=True))
    except OSError as error:
        stderr.print(
            f"{home} cannot be written ({error.strerror}), so the replies are not kept. Give --out."
        )
        journal = EvaluationJournal(None)
    journal.begin(manifest)
    return journal


def _is_finished(folder: Path) -> bool:
    try:
        return is_complete(json.loads((folder / RESULTS).read_bytes()))
    except (OSError, ValueError):
        return False


def _start(journal: EvaluationJournal, plan: Plan, policy: PolicySpec, manifest: Manifest) -> None:
    """Begin the evaluation, or go on with it. One without any answer binds no later run."""
    if journal.path is None or not journal.has_answers:
        journal.begin(manifest)
        return
    stored = journal.manifest
    if stored.version == released.VERSION:
        stored = released.with_later_settings(stored, manifest)
        manifest = released.as_released(manifest, plan, policy)
        for questions in plan.sets:
            released.restore_rules(questions)
    stored.require_continued_by(manifest, plan.limit, journal.path)

    answered = {key: known for key, known in journal.predictions.items() if known.said}
    is_released = stored.version == released.VERSION
    checked = checked_predictions(journal, plan.sets, policy) if is_released else {}
    answered |= checked
    kept: dict[Key, Prediction] = {}
    for questions in plan.sets:
        own = {index: known for (name, index), known in answered.items() if name == questions.name}
        kept |= _still_valid(own, questions)
    # Mending touches a few rows. Where most differ, the folder was given by mistake.
    if 2 * len(kept) < len(answered):
        raise stored.other_questions(journal.path)
    if is_released:
        _store_fingerprints(journal, manifest, [kept[key] for key in checked if key in kept])
    journal.extend(manifest)
    if kept != answered:
        aside = journal.keep_only(kept)
        stderr.print(
            f"The rows have changed, and {len(kept):,} of {len(answered):,} predictions still "
            f"hold. The evaluation of the earlier rows is in {aside}."
        )


def _store_fingerprints(
    journal: EvaluationJournal, manifest: Manifest, predictions: list[Prediction]
) -> None:
    """Have an evaluation of release 0.1.0 know its model and its rows by content from now on."""
    stored = journal.manifest
    if released.MODEL_FILES not in stored.conditions:
        files = {released.MODEL_FILES: manifest.conditions[released.MODEL_FILES]}
        journal.describe(stored.model_copy(update={"conditions": stored.conditions | files}))
        stderr.print(
            f"{journal.path} is from Reframe 0.1.0, which hashed only the weights, the rows and "
            "the first question's media. Other files were checked by their times, which a copy "
            "loses. From now on they count by content."
        )
    if predictions:
        journal.add(predictions, {})


def _still_valid(stored: Mapping[int, Prediction], questions: QuestionSet) -> dict[Key, Prediction]:
    """Return the predictions whose rows are still there, by their old keys, at their new places."""
    valid = {}
    displaced = defaultdict(list)
    for index, known in stored.items():
        found = _at(known, questions, index) if index < questions.count else None
        if found:
            valid[questions.name, index] = found
        else:
            displaced[known.row_fingerprint].append(known)
    if not displaced:
        return valid
    # A row that was added or deleted has moved those after it.
    unmoved = {index for _, index in valid}
    for index in range(questions.count):
        if index in unmoved:
            continue
        with suppress(InputError):  # a bad row is reported when its turn comes
            sample = questions.samples[index]
            same = displaced.get(row_fingerprint(sample))
            if same:
                known = same.pop(0)
                valid[questions.name, known.index] = replace(known, index=index, id=sample.id)
    return valid


def _at(known: Prediction, questions: QuestionSet, index: int) -> Prediction | None:
    """Return the prediction if the row at `index` is the one that it answers."""
    if not known.row_fingerprint:  # see `released_inputs.py`
        return known
    try:
        sample = questions.samples[index]
        is_same = row_fingerprint(sample) == known.row_fingerprint
    except questions.tolerated:  # a benchmark's media may be deleted once they are answered
        return known
    return replace(known, id=sample.id) if is_same else None
