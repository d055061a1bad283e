"""The body of a request for a chat completion, and what in it an agent cannot honour."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from reframe_cli.serve.errors import ApiError

MAX_CHOICES = 16
_MAX_STOPS = 16
_MAX_ITEMS = 1024  # messages in a request, and parts in a message


class _Url(BaseModel):
    url: str

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, value: object) -> object:
        return {"url": value} if isinstance(value, str) else value


class _File(BaseModel):
    file_data: str


class Part(BaseModel):
    """Text, a picture or a video. Its content is in the field that `type` names."""

    type: Literal["text", "image_url", "video_url", "file"]
    text: str | None = None
    image_url: _Url | None = None
    video_url: _Url | None = None
    file: _File | None = None

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        if getattr(self, self.type) is None:
            raise ValueError(f"a part of type {self.type} needs the field {self.type}")
        return self

    @property
    def url(self) -> str | None:
        """The picture's or the video's URL, or None for text."""
        if self.type == "text":
            return None
        content = getattr(self, self.type)
        return content.file_data if self.type == "file" else content.url


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[Part], Field(max_length=_MAX_ITEMS, fail_fast=True)]

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: object) -> object:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """The fields that bear on a reply. Any other, such as `user`, is passed over.

    So is `model`: a server has one, and harnesses use that field as a label for their results.
    """

    messages: Annotated[
        list[ChatMessage], Field(min_length=1, max_length=_MAX_ITEMS, fail_fast=True)
    ]
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: Annotated[list[str], Field(max_length=_MAX_STOPS, fail_fast=True)] = []
    seed: int | None = None
    temperature: float | None = None
    top_p: float = Field(1, ge=0, le=1)
    presence_penalty: float = 0
    frequency_penalty: float = 0
    repetition_penalty: float = 1
    logit_bias: dict[str, Any] = {}
    logprobs: bool = False
    tools: list[Any] = []
    tool_choice: Any = None
    functions: list[Any] = []
    response_format: dict[str, Any] = {}
    modalities: list[Any] = []

    @model_validator(mode="before")
    @classmethod
    def _null_is_the_default(cls, body: object) -> object:
        if not isinstance(body, dict):
            return body
        return {name: value for name, value in body.items() if value is not None}

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop

    @property
    def answer_tokens(self) -> int | None:
        """The most tokens that the answer may take."""
        return self.max_completion_tokens or self.max_tokens


def read_request(body: bytes, temperature: float) -> ChatRequest:
    """Return a request that can be honoured by an agent which samples at `temperature`."""
    try:
        request = ChatRequest.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
        param = "".join(steps).removeprefix(".") or None
        cause = first["msg"].removeprefix("Value error, ")
        raise ApiError(400, f"{param or 'The body'} is wrong: {cause}.", param=param) from None
    _refuse_unsupported(request, temperature)
    return request


def _refuse_unsupported(request: ChatRequest, temperature: float) -> None:
    if request.temperature not in (None, temperature):
        raise ApiError(
            400,
            f"temperature is {request.temperature:g}, but this server samples at {temperature:g}. "
            f"Leave it out, or start the server with --temperature {request.temperature:g}.",
            param="temperature",
            code="unsupported_value",
        )
    sampling = "All requests are sampled alike"
    own_tools = "The agent runs its own tools, and calls none of a client's"
    plain_text = "The answer is plain text"
    refusals = [
        # A greedy draw is the same under any top_p.
        ("top_p", request.top_p != 1 and temperature > 0, sampling),
        ("presence_penalty", request.presence_penalty != 0, sampling),
        ("frequency_penalty", request.frequency_penalty != 0, sampling),
        ("repetition_penalty", request.repetition_penalty != 1, sampling),
        ("logit_bias", bool(request.logit_bias), sampling),
        ("tools", bool(request.tools) and request.tool_choice != "none", own_tools),
        ("functions", bool(request.functions), own_tools),
        ("logprobs", request.logprobs, plain_text),
        ("response_format", request.response_format.get("type", "text") != "text", plain_text),
        ("modalities", request.modalities not in ([], ["text"]), plain_text),
    ]
    for param, is_asked_for, reason in refusals:
        if is_asked_for:
            message = f"{reason}, so {param} cannot be honoured. Leave it out."
            raise ApiError(400, message, param=param, code="unsupported_parameter")
