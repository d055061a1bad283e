"""Telling whether two names stand for the same model, so that stored work is reused for it."""

from pathlib import Path

from reframe_agents.models.bases import BASE_NAME, base_of
from reframe_agents.models.location import ADAPTER_CONFIG, Location, locate
from reframe_env.files.fingerprint import file_fingerprint, fingerprint

# Model cards, results that were written beside the model, and weights in formats that are not read.
_UNREAD = (
    *(".md", ".jsonl", ".html", "results.json", "evaluation.json"),
    *(".bin", ".pt", ".pth", ".gguf", ".onnx", ".h5", ".msgpack"),
)


def model_fingerprint(name: str) -> str:
    """Return the fingerprint of a folder's or a hub id's model, and of its base if it has one.

    A folder counts by the content of its files, wherever it lies, and a hub id by its commit.
    Unchanged files are not read again, and no weights are downloaded for a hub id.
    """
    model = locate(name)
    base = base_of(model)
    if base == model:
        return fingerprint(_content(model))
    return fingerprint(_content(model), _content(base))


def files_read(folder: Path) -> list[Path]:
    """Return the files in a model's folder that decide what it replies."""
    return [
        path
        for path in sorted(folder.iterdir())
        if path.is_file() and not path.name.startswith(".") and not path.name.endswith(_UNREAD)
    ]


def _content(model: Location) -> object:
    if model.revision is not None:
        return model.revision
    content: dict[str, object] = {}
    for path in files_read(Path(model.name)):
        if path.name == ADAPTER_CONFIG:
            content[path.name] = model.json(path.name) | {BASE_NAME: None}  # a place, not content
        else:
            content[path.name] = file_fingerprint(path)
    return content
