"""An adapter's base: named without a path of this machine, and recognised by its weights."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from reframe_agents.models.location import ADAPTER_CONFIG, Location, locate
from reframe_env import InputError
from reframe_env.errors import error_context
from reframe_env.files.fingerprint import file_fingerprint, fingerprint
from reframe_env.files.writing import user_cache, write_whole

BASE_NOTE = "reframe_base.json"
BASE_NAME = "base_model_name_or_path"
_VERSION = 1


def weights_fingerprint(model: Location) -> str:
    """Return the fingerprint of a whole model's weights, alike in a folder and on the hub."""
    names = {"model.safetensors"}
    if model.file("model.safetensors") is None:
        shards = model.json("model.safetensors.index.json").get("weight_map", {})
        names = set(shards.values()) or names
    digests = []
    for name in sorted(names):
        path = model.file(name)
        if path is None:
            raise InputError(f"The model {model.name} has no {name}. Restore it.")
        digests.append(file_fingerprint(path))
    return fingerprint(digests)


def base_of(model: Location) -> Location:
    """Return the whole model that `model` is, or that it adapts."""
    if not model.is_adapter:
        return model
    with error_context(f"{BASE_NAME} in {model.file(ADAPTER_CONFIG)}"):
        base = _find_base(model)
        if base.is_adapter:
            raise InputError(
                f"{base.name} is itself an adapter. Merge it with `reframe export`, and name that."
            )
    return base


def write_base(folder: Path, base: Location, weights: str) -> None:
    """Have the adapter in `folder` name its base, whose `weights_fingerprint` is `weights`."""
    config = Location(str(folder)).json(ADAPTER_CONFIG)
    config[BASE_NAME] = base.name if base.revision else _shareable_path(Path(base.name), folder)
    config["revision"] = base.revision
    note = {"version": _VERSION, "weights": weights}
    write_whole(folder / ADAPTER_CONFIG, json.dumps(config, indent=2, sort_keys=True) + "\n")
    write_whole(folder / BASE_NOTE, json.dumps(note, indent=2) + "\n")
    if base.revision is None:
        with suppress(OSError):  # the note only helps an adapter that has moved without its base
            _last_seen(weights).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _last_seen(weights).write_bytes(os.fsencode(base.name))


def _find_base(adapter: Location) -> Location:
    config = adapter.json(ADAPTER_CONFIG)
    name = config.get(BASE_NAME)
    if not name or not isinstance(name, str):
        raise InputError(
            "it names no model. Give it the hub id or the folder that the adapter was trained on."
        )
    pinned = config.get("revision")
    weights = adapter.json(BASE_NOTE).get("weights")
    complaints = []
    for place, revision in _places(adapter, name, pinned, weights):
        try:
            base = locate(place, revision)
        except InputError as error:
            complaints.append(error)
            continue
        is_pinned = pinned is not None and base.revision == pinned  # spares a download
        if is_pinned or weights is None or weights_fingerprint(base) == weights:
            return base
        replaced = InputError(
            f"{base.name} has other weights than the adapter was trained on. Put those back, or "
            "name the folder that holds them."
        )
        complaints.insert(0, replaced)
    raise complaints[0]


def _places(
    adapter: Location, name: str, revision: str | None, weights: str | None
) -> Iterator[tuple[str, str | None]]:
    """Yield each name and revision at which the base may be, the likeliest first."""
    if adapter.revision is None and Path(adapter.name, name).is_dir():
        yield str(Path(adapter.name, name)), None
    yield name, revision
    if weights is None:  # a guess could not be checked
        return
    if revision is not None:
        yield name, None
    with suppress(OSError):
        yield os.fsdecode(_last_seen(weights).read_bytes()), None


def _shareable_path(base: Path, folder: Path) -> str:
    """Return the way from an adapter to its base, which holds when both move."""
    home = Path.home().resolve()
    folder = folder.resolve()
    if base.is_relative_to(home) and not folder.is_relative_to(home):
        return f"~/{base.relative_to(home).as_posix()}"  # the way there would spell the home out
    if base.anchor != folder.anchor:  # on Windows, no way leads to another drive
        return base.as_posix()
    return Path(os.path.relpath(base, folder)).as_posix()


def _last_seen(weights: str) -> Path:
    """Return the file in which this machine notes where a base with these weights was."""
    return user_cache() / "bases" / fingerprint(weights)  # a stored text never picks the path
