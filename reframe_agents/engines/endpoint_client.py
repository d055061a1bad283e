"""A client for an OpenAI-compatible server: many requests at a time, and errors that never hold the key."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from reframe_env import InputError
from reframe_env.errors import explain
from reframe_env.plugins import require_extra
from reframe_env.rules.actions import Finish

Item = TypeVar("Item")
Result = TypeVar("Result")
_BAD_KEY = (401, 403)
_BAD_ADDRESS = (404, 405)


class EndpointOptions(BaseModel, frozen=True, extra="forbid"):
    """`docs/engines.md` describes each one."""

    tool_calls: Literal["text", "native"] = "text"
    concurrency: PositiveInt = 8
    timeout_s: float = Field(600, gt=0, allow_inf_nan=False)
    retries: NonNegativeInt = 4
    key_variable: str = "OPENAI_API_KEY"
    request: dict[str, Any] = {}


@dataclass(frozen=True, slots=True)
class Completion:
    """Attributes:
    calls: The name of each native tool call, and its arguments as the server wrote them.
    stop: The stop string that ended the text, from a server that says.
    """

    text: str
    finish: Finish
    calls: tuple[tuple[str, str], ...]
    stop: str | None


class RequestError(InputError):
    """One request failed, and others may well succeed. An `outage` is the server's state, and not the request's."""

    def __init__(self, message: str, outage: bool = True) -> None:
        super().__init__(message)
        self.outage = outage


def is_endpoint(model: str) -> bool:
    return model.lower().startswith(("http://", "https://"))


class Endpoint:
    """The official client retries time-outs, lost connections and statuses 408, 409, 429 and 5xx, after `Retry-After`.

    Args:
        url: The API's root, such as http://127.0.0.1:8000/v1.
        model: The served model's name. It may be left out if the server has only one.
    """

    def __init__(
        self, url: str, model: str | None = None, options: Mapping[str, Any] | None = None
    ) -> None:
        _check_url(url)
        try:
            self.url = url
            self.options = EndpointOptions.model_validate(options or {})
        except ValidationError as error:
            raise InputError(
                f"The endpoint's options: {explain(error, known=EndpointOptions.model_fields)}"
            ) from None
        require_extra("endpoint", "An endpoint", "openai")
        import openai

        self._key = _read_key(self.options)
        self._client = openai.OpenAI(
            base_url=url,
            api_key=self._key or "none",
            timeout=self.options.timeout_s,
            max_retries=self.options.retries,
        )
        self.model = model or self._only_model()

    def complete(self, messages: Sequence[Mapping[str, Any]], **fields: Any) -> Completion:
        """Return the next message. `options.request` overrides `fields`, and a field that is None is not sent."""
        body = {
            key: value
            for key, value in (fields | self.options.request).items()
            if value is not None
        }
        sent: Any = messages
        with self._explained():
            choice = self._client.chat.completions.create(
                model=self.model, messages=sent, extra_body=body
            ).choices[0]
            calls: Any = choice.message.tool_calls or ()
            stop = getattr(choice, "stop_reason", None)
            return Completion(
                self._hide_key("".join(choice.message.content or "")),
                "length" if choice.finish_reason == "length" else "stop",
                tuple(
                    (self._hide_key(c.function.name), self._hide_key(c.function.arguments or ""))
                    for c in calls
                ),
                stop if isinstance(stop, str) else None,
            )

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return `function` of each item, running `concurrency` at a time. The first failure stops the rest."""
        results = dict(self.as_completed(function, items))
        return [results[n] for n in range(len(items))]

    def as_completed(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> Iterator[tuple[int, Result]]:
        """Yield the results of `map` as they come, each with its item's place."""
        # Not concurrent.futures, whose threads would keep an interrupted program alive until they time out.
        with ThreadPool(max(1, min(self.options.concurrency, len(items)))) as pool:
            yield from pool.imap_unordered(lambda n: (n, function(items[n])), range(len(items)))

    def _only_model(self) -> str:
        with self._explained():
            names = [self._hide_key(model.id) for model in self._client.models.list().data]
        if len(names) != 1:
            raise InputError(
                f"{self.url} serves {len(names)} models ({', '.join(names):.300}). Name one with --served-model."
            )
        return names[0]

    def _hide_key(self, text: str) -> str:
        # A short key is a dummy such as "x", whose letters a reply may well contain.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import openai

        options = self.options
        status = None
        try:
            yield
            return
        except openai.APITimeoutError:
            problem = (
                f"did not answer within {options.timeout_s:g} s. "
                "Raise the option timeout_s, or lower concurrency."
            )
        except openai.APIConnectionError:
            problem = "cannot be reached. Check the address, and that the server is running."
        except openai.APIStatusError as error:
            said = (
                error.body.get("message", error.body)
                if isinstance(error.body, dict)
                else error.body
            )
            cause = " ".join(self._hide_key(str(said or "no reason given")).split()).rstrip(".")
            status = error.status_code
            problem = f"answered {status}: {cause:.400}. {self._advice(status)}"
        except (
            openai.OpenAIError,
            ValueError,
            TypeError,
            AttributeError,
            LookupError,
        ):  # the client checks no shapes
            problem = "answered with something other than the OpenAI API. Give the API's root, which often ends in /v1."
        message = f"The endpoint {self.url} {problem}"
        if status in _BAD_KEY + _BAD_ADDRESS:
            raise InputError(message) from None  # the client's error may hold the key
        raise RequestError(message, outage=status is None or _is_busy(status)) from None

    def _advice(self, status: int) -> str:
        if status in _BAD_KEY:
            return f"Put a valid key in the environment variable {self.options.key_variable}."
        if status in _BAD_ADDRESS:
            return "Check --served-model, and that the address is the API's root, which often ends in /v1."
        if _is_busy(status):
            return "Try again later, raise the option retries, or lower concurrency."
        return "Lower env.turn_tokens or the pictures' budgets if it is too long, or change a field with `request`."


def _is_busy(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _check_url(url: str) -> None:
    """The address is printed and saved with the results, so it must hold no secret."""
    if "@" in url or "?" in url:
        raise InputError(
            "The endpoint's address has a user or a query in it, which would be saved with the results. "
            "Remove that, and put the key in the environment variable OPENAI_API_KEY."
        )
    try:
        whole = (
            is_endpoint(url)
            and url.isprintable()
            and urlsplit(url).hostname
            and urlsplit(url).port != 0
        )
    except ValueError:
        whole = False
    if not whole:
        raise InputError(
            f"{url!r} is not an endpoint's address. Write it like http://127.0.0.1:8000/v1."
        )


def _read_key(options: EndpointOptions) -> str:
    key = os.environ.get(options.key_variable, "").strip()
    if (
        not key and "key_variable" in options.model_fields_set
    ):  # not named, in case it is the key itself
        raise InputError(
            "key_variable names no environment variable that is set. Export the key, and give its name."
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(
            f"{options.key_variable} holds characters that no key has. Copy the key into it again."
        )
    return key
