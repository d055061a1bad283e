"""What each run was made with: a training run's recipe, or an evaluation's conditions."""

import re
from collections.abc import Sequence
from itertools import islice

from reframe_agents.evaluation import released
from reframe_agents.evaluation.manifest import Manifest
from reframe_agents.runtime.secrets import without_secrets
from reframe_cli.report.runs import RECIPE, Run
from reframe_cli.report.values import label
from reframe_env import InputError
from reframe_env.files.overrides import flatten
from reframe_env.files.yaml_files import read_yaml

_MAX_SETTINGS = 300
_FINGERPRINT = re.compile(r"(?<=[0-9a-f]{8})[0-9a-f]{24}$")  # its start tells it from others
_NOT_SHOWN = ("version", "out", "engine_options")  # an engine's options can hold a secret
_FINGERPRINTED = ("the model", "env.prompts")
# The two formats work out fingerprints in different ways, and only the older has the others.
_NOT_COMPARABLE = (*_FINGERPRINTED, "--media-root", "the first question's media")


def read_recipe(run: Run) -> dict[str, str]:
    """Return the recipe by dotted key, or nothing if there is none or it is damaged."""
    path = run.path / RECIPE
    if not path.is_file():
        return {}
    try:
        recipe = read_yaml(path)
    except InputError:
        run.note(f"{RECIPE} is damaged, so its settings are left out.")
        return {}
    shown = {key: value for key, value in recipe.items() if key not in _NOT_SHOWN}
    return {label(key): label(value) for key, value in islice(flatten(shown), _MAX_SETTINGS)}


def conditions_of(manifest: Manifest, among: Sequence[Manifest]) -> dict[str, str]:
    """Return an evaluation's conditions, in a form that can be held against those of `among`."""
    newest = max(among, key=lambda other: other.version)
    if manifest.version == released.VERSION:
        manifest = released.with_later_settings(manifest, newest)
    conditions = manifest.labels | manifest.conditions
    options = conditions.get("--engine-option")
    if isinstance(options, dict):  # release 0.1.0 stored nested ones as they were
        conditions["--engine-option"] = without_secrets(options)
    if any(other.version != newest.version for other in among):
        for key in _NOT_COMPARABLE:
            conditions.pop(key, None)
    shown = {label(key): label(value) for key, value in islice(conditions.items(), _MAX_SETTINGS)}
    for key in shown.keys() & _FINGERPRINTED:
        shown[key] = _FINGERPRINT.sub("", shown[key])
    return shown
