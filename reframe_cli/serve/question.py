"""From a conversation to the one question that an episode answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from reframe_cli.serve.chat_request import ChatMessage
from reframe_cli.serve.errors import ApiError

MAX_PICTURES = 256
MAX_TEXT_CHARS = 2**17


@dataclass(frozen=True, slots=True)
class Question:
    """A conversation's text and media.

    Attributes:
        urls: Each picture's or video's URL, in order, by its place in the request.
    """

    text: str
    urls: dict[str, str]


def question_of(messages: Sequence[ChatMessage]) -> Question:
    """Return a conversation as one question about all of its pictures.

    The agent's own system message explains its tools, so a client's goes before the question.
    Earlier turns follow that as a transcript.
    """
    urls = {
        f"messages[{row}].content[{column}]": part.url
        for row, message in enumerate(messages)
        for column, part in enumerate(message.content)
        if part.url is not None
    }
    _check(messages, len(urls))

    has_history = any(message.role == "assistant" for message in messages)
    instructions = []
    turns = []
    for message, text in zip(messages, _texts(messages), strict=True):
        if message.role in ("system", "developer"):
            instructions.append(text)
        else:
            turns.append(f"{message.role.title()}: {text}" if has_history else text)
    return Question("\n\n".join(filter(None, [*instructions, *turns])), urls)


def _texts(messages: Sequence[ChatMessage]) -> list[str]:
    """Return each message's text.

    A model is shown all the pictures first. So where text stands between them, as when each option
    is a picture, each leaves its number in its place.
    """
    parts = [part for message in messages for part in message.content]
    places = [place for place, part in enumerate(parts) if part.url is not None]
    between = parts[places[0] : places[-1]]
    is_interleaved = any(part.text and part.text.strip() for part in between)

    texts = []
    number = 0
    for message in messages:
        lines = []
        for part in message.content:
            if part.url is None:
                lines.append(part.text)
            elif is_interleaved:
                number += 1
                lines.append(f"[Image {number}]")
        texts.append("\n".join(filter(None, lines)).strip())
    return texts


def _check(messages: Sequence[ChatMessage], num_media: int) -> None:
    texts = [part.text or "" for message in messages for part in message.content]
    if not num_media:
        raise ApiError(
            400,
            "The agent answers questions about pictures and videos, and the messages hold none. "
            "Add a part of type image_url or video_url.",
            param="messages",
        )
    if not any(map(str.strip, texts)):
        raise ApiError(
            400, "The messages hold no question. Add a part of type text.", param="messages"
        )
    speakers = [message.role for message in messages if message.role in ("user", "assistant")]
    if speakers[-1:] != ["user"]:
        raise ApiError(
            400,
            "The last turn is not the user's, and a reply cannot be continued. "
            "End the messages with a question.",
            param="messages",
        )
    if num_media > MAX_PICTURES:
        raise ApiError(
            413,
            f"The messages hold {num_media} pictures, over the limit of {MAX_PICTURES}. "
            "Send fewer, or a video.",
            param="messages",
            code="request_too_large",
        )
    if sum(map(len, texts)) > MAX_TEXT_CHARS:
        raise ApiError(
            413,
            f"The messages' text is over the limit of {MAX_TEXT_CHARS} characters. Shorten it.",
            param="messages",
            code="request_too_large",
        )
