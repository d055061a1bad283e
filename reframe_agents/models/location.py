"""A model's files, in a folder or on the hub. Nothing here loads torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cachetools.func import ttl_cache
from huggingface_hub import constants, get_session, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]  # it is exported lazily

from reframe_agents.models.names import resolve_model
from reframe_env import InputError
from reframe_env.files.text import read_text

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
MAX_JSON_BYTES = 2**26
_CONNECT_S = 5


class ModelNotFoundError(InputError):
    """The hub has no such model, or cannot be reached and has left no copy here."""


@dataclass(frozen=True)
class Location:
    """Where a model is.

    Attributes:
        name: An absolute folder, or a hub id.
        revision: For a hub id, the commit from which every file is taken.
    """

    name: str
    revision: str | None = None

    def file(self, filename: str) -> Path | None:
        """Return one of the model's files, downloaded if need be, or None if it has none such."""
        if self.revision is None:
            path = Path(self.name) / filename
            return path if path.is_file() else None
        # A commit never changes, so what the cache knows of it holds, a file's absence included.
        known = try_to_load_from_cache(self.name, filename, revision=self.revision)
        if known is not None:
            return Path(known) if isinstance(known, str) else None
        if hub_is_offline():
            return None  # the cached files are then the whole model
        try:
            return Path(hf_hub_download(self.name, filename, revision=self.revision))
        except OSError as error:
            if _is_absent(error):
                return None
            raise InputError(
                f"{filename} of {self.name} cannot be downloaded: {first_line(error)} Try again."
            ) from None

    def json(self, filename: str) -> dict[str, Any]:
        """Return what one of the model's JSON files holds, which is nothing if it is not there."""
        path = self.file(filename)
        if path is None:
            return {}
        text = read_text(path, MAX_JSON_BYTES)
        try:
            held = json.loads(text)
        except ValueError:
            held = None
        if not isinstance(held, dict):
            raise InputError(f"{path} is damaged: it holds no JSON object. Restore it.")
        return held

    @property
    def is_adapter(self) -> bool:
        return self.file(ADAPTER_CONFIG) is not None


def locate(name: str, revision: str | None = None) -> Location:
    """Return where a folder or a hub id is. An id is pinned to the commit that it now names."""
    name = resolve_model(name)
    if Path(name).is_absolute():
        return Location(name)
    offline = hub_is_offline()
    causes = ["the hub is out of reach, and there is no copy here."] if offline else []
    for filename in (CONFIG, ADAPTER_CONFIG):
        try:
            path = hf_hub_download(name, filename, revision=revision, local_files_only=offline)
        except (OSError, ValueError) as error:
            causes.append(first_line(error.__cause__ or error))
        else:
            return Location(name, Path(path).parent.name)  # the cache names a snapshot by commit
    raise ModelNotFoundError(
        f"The model {name} cannot be loaded: {causes[0]} Check the name and the connection."
    )


def hub_is_offline() -> bool:
    """Return whether only the cache can be used.

    Left to find that out, the hub's client retries for half a minute on each file that a model
    does not have.
    """
    return constants.HF_HUB_OFFLINE or not _takes_connections(constants.ENDPOINT)


@ttl_cache(ttl=60)
def _takes_connections(address: str) -> bool:
    try:
        get_session().head(address, timeout=_CONNECT_S, follow_redirects=False)
    except httpx.HTTPError as error:  # a slow or odd answer still shows that the hub is there
        return not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
    return True


def first_line(error: BaseException) -> str:
    """Return the start of a library's message, as a sentence."""
    line = str(error).strip().partition("\n")[0]
    return f"{line[:300].rstrip('.: ')}."


def _is_absent(error: OSError) -> bool:
    """Tell a file that is not there from a download that failed."""
    for cause in (error, error.__cause__):
        if isinstance(cause, HfHubHTTPError):
            return cause.response.status_code == 404
    return False
