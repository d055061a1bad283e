"""A client for an OpenAI-compatible server. Any thread may send a request, which is retried."""

import json
import os
import random
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from reframe_agents.engines.endpoint_errors import (
    MAX_RETRY_AFTER_S,
    TransientError,
    status_error,
    status_within,
)
from reframe_agents.runtime.failures import RequestError
from reframe_agents.runtime.secrets import hide_sent_secrets, note_secret, without_secrets
from reframe_env import InputError
from reframe_env.errors import explain
from reframe_env.plugins import require_extra
from reframe_env.rules.actions import Finish

Value = TypeVar("Value")

MAX_RESPONSE_BYTES = 2**26
_OPENAI_KEY = "OPENAI_API_KEY"
_OPENAI_URL = "https://api.openai.com/v1"
# Finish reasons, in lower case. Any other means that the model ended its turn.
_CUT_OFF = ("length", "max_tokens", "model_length", "repetition")
_BROKEN_OFF = ("abort", "error", "insufficient_system_resource")
_WITHHELD = ("content_filter", "safety", "recitation")


class EndpointOptions(BaseModel, frozen=True, extra="forbid"):
    """How an endpoint is asked.

    Attributes:
        tool_calls: `text` describes the tools in the prompt. `native` uses the API's `tools`, in
            the `qwen` and `hermes` dialects, and sends the server's own message back.
        concurrency: Requests at a time, up to `--batch-size`.
        timeout_s: For each attempt as a whole, even if the server keeps sending.
        retries: Further attempts after a failure that may pass.
        key_variable: The environment variable that holds this server's key.
        request: Fields to add to each request. `null` removes one, as in `request.seed=null`.
    """

    tool_calls: Literal["text", "native"] = "text"
    concurrency: PositiveInt = 8
    timeout_s: float = Field(600, gt=0, allow_inf_nan=False)
    retries: NonNegativeInt = 4
    key_variable: str | None = None
    request: dict[str, Any] = {}


@dataclass(frozen=True, slots=True)
class Completion:
    """The assistant's next message.

    Attributes:
        calls: The name of each native tool call, and its arguments as the server wrote them.
        stop: The stop string that ended the text, from a server that says.
        message: The message as it came, with any fields of the provider's own.
    """

    text: str
    finish: Finish
    calls: tuple[tuple[str, str], ...]
    stop: str | None
    message: Mapping[str, Any]


def is_endpoint(model: str) -> bool:
    return model.lower().startswith(("http://", "https://"))


class Endpoint:
    """One model at one address.

    Args:
        url: The API's root, such as http://127.0.0.1:8000/v1.
        model: The served model's name. It may be left out if the server has only one.
    """

    def __init__(
        self, url: str, model: str | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        _check_url(url)
        self.url = url
        without_secrets(options or {})  # to note them, in case the server echoes one
        try:
            self.options = EndpointOptions.model_validate(options or {})
        except ValidationError as error:
            problem = explain(error, known=EndpointOptions.model_fields)
            raise InputError(f"The endpoint's options: {problem}") from None
        require_extra("endpoint", "An endpoint", "openai")
        import openai

        is_openais = _is_openais(url)
        self._key_variable = self.options.key_variable or (_OPENAI_KEY if is_openais else None)
        key = self._read_key() or "none"
        headers: dict[str, Any] = {}
        if not is_openais:
            headers = dict.fromkeys(_ambient_headers(), openai.Omit())
            headers["Authorization"] = f"Bearer {key}"
        # The client's own retries would miss a failure under status 200, and wait too briefly.
        self._client = openai.OpenAI(
            base_url=url,
            api_key=key,
            timeout=self.options.timeout_s,
            max_retries=0,
            default_headers=headers,
        )
        self.model = model or self._only_model()

    def complete(self, messages: Sequence[Mapping[str, Any]], **fields: Any) -> Completion:
        """Return the next message.

        `options.request` overrides `fields`, and a field that is None is not sent.
        """
        fields |= self.options.request
        sent: Any = messages
        send = partial(
            self._client.chat.completions.with_streaming_response.create,
            model=self.model,
            messages=sent,
            extra_body={name: value for name, value in fields.items() if value is not None},
        )
        return self._request(send, self._read_completion)

    def _only_model(self) -> str:
        names = self._request(
            self._client.models.with_streaming_response.list,
            lambda body: [str(model["id"]) for model in body["data"]],
        )
        if len(names) != 1:
            raise InputError(
                f"{self.url} serves {len(names)} models ({', '.join(names):.300}). "
                "Name one with --served-model."
            )
        return names[0]

    def _request(self, send: Callable[[], Any], read: Callable[[Any], Value]) -> Value:
        """Return what `read` makes of the response's JSON, after any retries."""
        retries_done = 0
        while True:
            try:
                return self._attempt(send, read)
            except TransientError as error:
                wait_s = error.wait_s(retries_done)
                if retries_done == self.options.retries or wait_s > MAX_RETRY_AFTER_S:
                    raise RequestError(str(error)) from None
            # The jitter keeps requests that failed together from coming back together.
            time.sleep(wait_s * random.uniform(1, 1.1))
            retries_done += 1

    def _attempt(self, send: Callable[[], Any], read: Callable[[Any], Value]) -> Value:
        import openai

        # The client's errors may hold the key, so none is kept as a cause.
        try:
            body = json.loads(hide_sent_secrets(self._receive(send).decode(errors="replace")))
            if body.get("error"):
                raise self._status_error(status_within(body), body, {})
            return read(body)
        except InputError:
            raise
        except (openai.APITimeoutError, TimeoutError):
            raise TransientError(
                f"The endpoint {self.url} did not answer within {self.options.timeout_s:g} s. "
                "Raise the option timeout_s, or lower concurrency."
            ) from None
        except (openai.APIConnectionError, ConnectionError):
            raise TransientError(
                f"The endpoint {self.url} cannot be reached. "
                "Check the address, and that the server is running."
            ) from None
        except openai.APIStatusError as error:
            headers = error.response.headers
            raise self._status_error(error.status_code, error.body, headers) from None
        except (
            openai.OpenAIError,
            ValueError,
            TypeError,
            AttributeError,
            LookupError,
            RecursionError,
        ):
            raise RequestError(
                f"The endpoint {self.url} answered with something other than the OpenAI API. "
                "Give the API's root, which often ends in /v1."
            ) from None

    def _receive(self, send: Callable[[], Any]) -> bytes:
        """Return a response's body.

        The client's time-out is for each read, so a server that sends line breaks to keep the
        connection alive would never meet it.
        """
        deadline = time.monotonic() + self.options.timeout_s
        body = bytearray()
        with send() as response:
            try:
                for chunk in response.iter_bytes():
                    body += chunk
                    if time.monotonic() > deadline or len(body) > MAX_RESPONSE_BYTES:
                        break
            except Exception:  # of whichever HTTP library this release of the client uses
                if time.monotonic() <= deadline:
                    raise ConnectionError from None
        if time.monotonic() > deadline:
            raise TimeoutError
        if len(body) > MAX_RESPONSE_BYTES:
            raise RequestError(
                f"The endpoint {self.url} sent over {MAX_RESPONSE_BYTES >> 20} MB for one reply. "
                "Check that the address is the API's root."
            )
        return bytes(body)

    def _read_completion(self, body: Any) -> Completion:
        choice = body["choices"][0]
        if choice.get("error"):
            raise self._status_error(status_within(choice), choice, {})
        # Gemini adds a detail, as in "content_filter: OTHER".
        reason = str(choice.get("finish_reason")).lower().partition(":")[0]
        if reason in _BROKEN_OFF:
            raise TransientError(
                f"The endpoint {self.url} broke off its reply (finish_reason {reason}). "
                "Look at the server's log, or try again later."
            )
        if reason in _WITHHELD:
            raise RequestError(
                f"The endpoint {self.url} withheld its reply (finish_reason {reason}). "
                "Check the provider's filters.",
                outage=False,
            )
        message = choice["message"]
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        stop = choice.get("stop_reason")
        return Completion(
            text=_text_of(message.get("content")),
            finish="length" if reason in _CUT_OFF else "stop",
            calls=tuple((str(f["name"]), _json_text(f.get("arguments"))) for f in functions),
            stop=stop if isinstance(stop, str) else None,
            message=message,
        )

    def _status_error(self, status: int, body: Any, headers: Mapping[str, str]) -> InputError:
        if self._key_variable:
            advice = f"Put a valid key in the environment variable {self._key_variable}."
        else:
            advice = (
                "No key was sent. Put a valid key in an environment variable, and name that with "
                "the option key_variable, as in --engine-option key_variable=MY_KEY."
            )
        return status_error(self.url, status, body, headers, advice)

    def _read_key(self) -> str:
        if self._key_variable is None:
            return ""
        key = os.environ.get(self._key_variable, "").strip()
        if not key and self.options.key_variable:
            # The name is not repeated, in case it is the key itself.
            raise InputError(
                "key_variable names no environment variable that is set. "
                "Export the key, and give its name."
            )
        if not (key.isascii() and key.isprintable()):
            raise InputError(
                f"{self._key_variable} holds characters that no key has. "
                "Copy the key into it again."
            )
        note_secret(key)
        return key


def _is_openais(url: str) -> bool:
    """Return whether the OPENAI_ variables are for this server.

    They are for the one that OPENAI_BASE_URL names, or else for OpenAI's own.
    """
    return _origin(url) == _origin(os.environ.get("OPENAI_BASE_URL", "").strip() or _OPENAI_URL)


def _ambient_headers() -> list[str]:
    """Return the names of the headers that the client would fill from the OPENAI_ variables."""
    lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
    custom = [line.partition(":")[0].strip() for line in lines if ":" in line]
    names = ["OpenAI-Organization", "OpenAI-Project", *custom]
    return [name for name in names if name.lower() != "authorization"]


def _origin(url: str) -> tuple[str, str | None, int] | None:
    """Return an address's scheme, host and port, if it has them."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    if not parts.hostname or port == 0:
        return None
    return parts.scheme, parts.hostname, port or (443 if parts.scheme == "https" else 80)


def _check_url(url: str) -> None:
    """The address is printed and saved with the results, so it must hold no secret."""
    if "@" in url or "?" in url or "#" in url:
        raise InputError(
            "The endpoint's address has a user or a query in it, which would be saved with the "
            "results. Remove that. Put the key in an environment variable, and name that with the "
            "option key_variable."
        )
    if not (is_endpoint(url) and url.isprintable() and _origin(url)):
        raise InputError(
            f"{url!r} is not an endpoint's address. Write it like http://127.0.0.1:8000/v1."
        )


def _text_of(content: Any) -> str:
    """Content is a string, nothing, or a list of parts of which some are text."""
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(part["text"] for part in content if part["type"] == "text")


def _json_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
