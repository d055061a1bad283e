"""Evaluations that release 0.1.0 stored, which go on under its rules.

It knew a model by its weights, and a file of rows by its bytes and its first question's media. It
stored no grades, and worked them out by the paper's rule or the benchmark's each time.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from reframe_agents.engines.spec import PolicySpec
from reframe_agents.evaluation import released_rules
from reframe_agents.evaluation.manifest import Manifest, Questions
from reframe_agents.evaluation.plan import Plan
from reframe_agents.evaluation.predictions import DATASET, Prediction
from reframe_agents.evaluation.question_sets import BenchmarkSet, QuestionSet
from reframe_agents.models.notes import read_notes
from reframe_agents.runtime.released_hashes import digest, sampled_hash
from reframe_env import Settings
from reframe_env.datasets.table_name import Reading, split_name
from reframe_env.dialects.registry import load_dialect
from reframe_env.graders.paper import matches
from reframe_env.rules.settings import RELEASED_DEFAULTS, from_storage

VERSION = 1
MODEL_FILES = "the model's content"  # a condition that such an evaluation gains when it goes on
_PROMPT_KEYS = frozenset(
    """
    answer_format answer_now answer_start call_start crop_box crop_boxes crop_result crop_rules
    crop_target crop_tool direct_system direct_task direct_user dropped error_result file
    frame_crop_note frame_crop_result frame_files frame_time images_dropped index_schema
    last_result nested_crop_result result select_frames select_result select_rules select_tool
    system task text_result time_label timed_video_note tool_guide user video_dropped video_note
    video_start
    """.split()  # noqa: SIM905
)


def settings_of(stored: Manifest, model: str, changes: Mapping[str, Any]) -> Settings:
    """Return the settings that an evaluation was made with, overridden by the user's changes."""
    settings = {
        key.removeprefix("env."): value
        for key, value in stored.conditions.items()
        if key.startswith("env.")
    }
    # Only a digest of the prompts was stored.
    del settings["prompts"]
    saved = read_notes(model)
    if "prompts" in saved:
        settings["prompts"] = saved["prompts"]
    return Settings().replace(**{**RELEASED_DEFAULTS, **from_storage(settings), **changes})


def with_later_settings(stored: Manifest, new: Manifest) -> Manifest:
    """Return the stored manifest with the value that each later setting had in effect."""
    defaults = Settings().replace(**RELEASED_DEFAULTS).model_dump(mode="json")
    later = {f"env.{key}": value for key, value in defaults.items()}
    later = {key: value for key, value in later.items() if key in new.conditions}
    return stored.model_copy(update={"conditions": later | stored.conditions})


def as_released(manifest: Manifest, plan: Plan, policy: PolicySpec) -> Manifest:
    """Return a run's manifest as that release would have written it, and `MODEL_FILES`."""
    prompts = load_dialect(plan.settings).prompts
    wording = sorted((key, text) for key, text in prompts.items() if key in _PROMPT_KEYS)
    conditions = manifest.conditions | policy.released_identity()
    conditions[MODEL_FILES] = manifest.conditions["the model"]
    conditions["env.prompts"] = f"the wording {digest(wording)}"
    parts = dict(manifest.parts)
    if plan.data is not None:
        samples = plan.sets[0].samples
        first = samples[0]
        media = [source.location for source in first.sources if source.kind in ("image", "video")]
        hashes = [sampled_hash(Path(file)) for file in dict.fromkeys(media)]
        conditions["--media-root"] = plan.portable().media_root
        conditions["the first question's media"] = f"the bytes {digest(hashes)}"
        name = split_name(Path(str(plan.data)).expanduser())
        is_as_released = name.path.is_file() and name.reading == Reading()
        rows = [sampled_hash(name.path), name.encoding] if is_as_released else plan.data
        whole = digest([rows, len(samples), first.id, first.question, first.answers])
        parts[DATASET] = Questions(digest=whole, count=parts[DATASET].count)
    return manifest.model_copy(
        update={"version": VERSION, "conditions": conditions, "parts": parts}
    )


def restore_rules(questions: QuestionSet) -> None:
    """Give a benchmark's questions the rules that they had."""
    if isinstance(questions, BenchmarkSet):
        benchmark = questions.benchmark
        benchmark.questions = tuple(
            released_rules.as_released(question, benchmark.name) for question in benchmark.questions
        )


def upgraded(prediction: Prediction, questions: QuestionSet, stored: Manifest) -> Prediction:
    """Return a prediction with the grades that the release gives it, whenever it was made."""
    grades = {}
    for condition, (answer, reply) in prediction.said.items():
        if isinstance(questions, BenchmarkSet):
            grades[condition] = questions.benchmark.questions[prediction.index].score(answer, reply)
        else:
            right = any(matches(answer, gold, prediction.question) for gold in prediction.answers)
            grades[condition] = float(right)
    # It stored a count of 0 in the one dialect whose calls are never unreadable.
    is_rival = stored.conditions.get("env.dialect", "qwen") != "qwen"
    unreadable_calls = prediction.unreadable_calls if is_rival else None
    return replace(prediction, grades=grades, unreadable_calls=unreadable_calls)
