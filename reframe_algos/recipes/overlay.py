"""Laying keys over a recipe's: those of a file that extends it, of an override or of a stage."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from reframe_algos.algorithms.registry import keys_for, merge_algorithms
from reframe_env import InputError
from reframe_env.errors import suggest
from reframe_env.files.overrides import merge

Keys = Mapping[str, Any]
# These belong to the whole recipe: they say where its first stage starts and where all are kept.
NOT_IN_A_STAGE = ("model", "out", "stages", "extends", "version")
_LENGTHS = ("steps", "epochs")


def overlay(keys: Keys, changes: Keys) -> dict[str, Any]:
    """Return `keys` with `changes` on top. A mapping in `stages` changes the stages by name."""
    opened = dict(keys)
    for key, value in keys.items():
        if isinstance(value, BaseModel) and isinstance(changes.get(key), Mapping):
            opened[key] = value.model_dump(exclude_unset=True)
    if any(changes.get(key) is not None for key in _LENGTHS):  # either one replaces the other
        opened = {key: value for key, value in opened.items() if key not in _LENGTHS}

    merged = merge(opened, changes)
    if "algorithm" in keys and "algorithm" in changes:
        merged["algorithm"] = merge_algorithms(keys["algorithm"], changes["algorithm"])
    if isinstance(changes.get("stages"), Mapping):
        merged["stages"] = _change_stages(_stages_of(keys), changes["stages"])
    return merged


def override(keys: Keys, changes: Keys) -> dict[str, Any]:
    """Like `overlay`, but the changes also win over each stage's own keys."""
    stages = _stages_of(keys)
    if not stages:
        return overlay(keys, changes)

    shared = {key: value for key, value in changes.items() if key not in NOT_IN_A_STAGE}
    algorithm_changes = shared.pop("algorithm", None)
    stages = [overlay(stage, shared) for stage in stages]
    if algorithm_changes is not None:
        stages = _override_algorithms(keys.get("algorithm", {}), stages, algorithm_changes)
    rest = {key: value for key, value in changes.items() if key != "algorithm"}
    return overlay({**keys, "stages": stages}, rest)


def _override_algorithms(common: Any, stages: Sequence[Keys], changes: Any) -> list[Keys]:
    """Give each key to the stages whose algorithm has it, as `rollouts` suits no warm-up."""
    if not isinstance(changes, Mapping) or "name" in changes:
        return [overlay(stage, {"algorithm": changes}) for stage in stages]
    known = [keys_for(merge_algorithms(common, stage.get("algorithm", {}))) for stage in stages]
    known_anywhere = set().union(*known)
    changed: list[Keys] = []
    for stage, own in zip(stages, known, strict=True):
        # A key that no stage has is passed on, to be refused by name.
        kept = {k: v for k, v in changes.items() if k in own or k not in known_anywhere}
        changed.append(overlay(stage, {"algorithm": kept}))
    return changed


def _change_stages(stages: Sequence[Keys], changes: Keys) -> list[Keys]:
    names = [str(stage.get("name")) for stage in stages]
    for name, change in changes.items():
        if not names:
            raise InputError("stages must be a list. Start each stage with `- name: NAME`.")
        if name not in names:
            raise InputError(f"There is no stage {name!r}. {suggest(str(name), names)}")
        if change is not None and not isinstance(change, Mapping):
            raise InputError(
                f"stages.{name} is {change!r:.60}. Change one of its keys, as in "
                f"stages.{name}.steps=10, or leave it out with stages.{name}=null."
            )
    return [
        overlay(stage, changes.get(name, {}))
        for name, stage in zip(names, stages, strict=True)
        if changes.get(name, {}) is not None
    ]


def _stages_of(keys: Keys) -> list[Keys]:
    stages = keys.get("stages") or []
    if not isinstance(stages, list | tuple) or not all(isinstance(s, Mapping) for s in stages):
        raise InputError("stages must be a list. Start each stage with `- name: NAME`.")
    return list(stages)
