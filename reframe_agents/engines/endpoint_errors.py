"""What an endpoint's failure means: try again, fail that request, or stop the run."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from reframe_agents.runtime.failures import RequestError
from reframe_agents.runtime.secrets import hide_secrets
from reframe_env import InputError

MAX_RETRY_AFTER_S = 120
_FIRST_WAIT_S = 0.5
# The waits double, so the default four retries outlast a quota that is counted by the minute.
_FIRST_RATE_LIMIT_WAIT_S = 5.0
_MAX_WAIT_S = 60.0
# Gemini answers a bad key with 400.
_ABOUT_THE_KEY = re.compile(r"API[ _]key", re.IGNORECASE)


class TransientError(RequestError):
    """A failure that may pass. Only the client sees it, while it still has retries."""

    def __init__(
        self, message: str, *, rate_limited: bool = False, retry_after_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.rate_limited = rate_limited
        self.retry_after_s = retry_after_s

    def wait_s(self, retries_done: int) -> float:
        """Return how long to wait before the next attempt."""
        if self.retry_after_s is not None:
            return self.retry_after_s
        first_s = _FIRST_RATE_LIMIT_WAIT_S if self.rate_limited else _FIRST_WAIT_S
        return min(_MAX_WAIT_S, first_s * 2 ** min(retries_done, 10))


def status_error(
    url: str, status: int, body: Any, headers: Mapping[str, str], key_advice: str
) -> InputError:
    """Return the error for a status. One that is no `RequestError` would meet every request."""
    details = _error_object(body)
    said = str(details.get("message") or body or "no reason given")
    cause = " ".join(hide_secrets(said).split()).rstrip(".")
    message = f"The endpoint {url} answered {status}: {cause:.400}."
    retry_after_s = _retry_after_s(headers)

    # OpenAI reports an empty account as a rate limit. OpenRouter's 402 passes if it names a wait.
    no_quota = "insufficient_quota" in (details.get("code"), details.get("type"))
    if no_quota or (status == 402 and retry_after_s is None):
        return InputError(f"{message} Add credit to the account, and run the command again.")
    if status == 401 or (status == 400 and _ABOUT_THE_KEY.search(said)):
        return InputError(f"{message} {key_advice}")
    if status in (404, 405):
        return InputError(
            f"{message} Check --served-model, and that the address is the API's root, "
            "which often ends in /v1."
        )
    if status in (402, 408, 409, 429) or status >= 500:
        return TransientError(
            f"{message} Try again later, raise the option retries, or lower concurrency.",
            rate_limited=status == 429,
            retry_after_s=retry_after_s,
        )
    if status == 403:
        advice = f"It may have flagged this input. If it refuses all: {key_advice}"
    else:
        advice = (
            "If the request is too long, lower env.turn_tokens or the pictures' budgets. "
            "The option `request` changes or removes a field."
        )
    return RequestError(f"{message} {advice}", outage=False)


def status_within(error: Any) -> int:
    """Return the status of an error that came under status 200, once generation had begun."""
    code = str(_error_object(error).get("code"))
    return int(code) if re.fullmatch("[45][0-9][0-9]", code) else 502


def _error_object(body: Any) -> Mapping[str, Any]:
    if isinstance(body, list) and body:  # as Gemini sends it
        body = body[0]
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    return body if isinstance(body, dict) else {}


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    """Read `Retry-After`, which holds seconds or a date."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", value):
        return float(value)
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None
