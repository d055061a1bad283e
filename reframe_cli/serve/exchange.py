"""One request and its response over HTTP: the body's limits, streaming, and a client's leaving."""

import asyncio
import json
import traceback
from collections.abc import AsyncIterator, Mapping
from typing import Any

import anyio
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from reframe_agents.trajectory import Trajectory
from reframe_cli.serve.completion import Completion, Json
from reframe_cli.serve.errors import ApiError
from reframe_cli.serve.service import Service

BODY_PAUSE_S = 60  # the longest that a client may keep its place without sending anything
KEEP_ALIVE_S = 10  # proxies and clients give up on a stream that stays silent


class Exchange:
    """Has the service answer in a task of its own, which ends early if the client leaves."""

    def __init__(self, request: Request, service: Service, max_body_mb: int) -> None:
        self._request = request
        self._max_body_mb = max_body_mb
        self._completion: Completion | None = None
        self._chunks: asyncio.Queue[Json | None] = asyncio.Queue()  # None follows the last
        self._scope = anyio.CancelScope()
        self._watcher: asyncio.Task[None] | None = None
        self.task = asyncio.create_task(self._answer(service))

    async def response(self) -> Response:
        """Return the response. A stream begins only once the request is known to be sound."""
        first = await self._chunks.get()
        if first is not None:
            events = self._events(first)
            headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            return StreamingResponse(events, headers=headers, media_type="text/event-stream")
        outcome = await self.task
        if isinstance(outcome, ApiError):
            return error_response(outcome)
        assert self._completion
        return json_response(self._completion.whole(outcome))

    def cancel(self) -> None:
        self._scope.cancel()

    def started(self, completion: Completion) -> None:
        self._completion = completion
        if completion.streams:
            for chunk in completion.first_chunks():
                self._chunks.put_nowait(chunk)

    def played(self, chunk: Json) -> None:
        self._chunks.put_nowait(chunk)

    async def _answer(self, service: Service) -> list[Trajectory] | ApiError:
        try:
            with self._scope:
                self._check_length(int(self._request.headers.get("content-length", 0)))
                return await service.answer(self._body(), self)
            # Only a client that is still there will read this.
            return ApiError(503, "The server is stopping. Try again once it has started.")
        except ApiError as error:
            _clear_frames(error)
            return error
        finally:
            self._chunks.put_nowait(None)
            if self._watcher:
                self._watcher.cancel()

    async def _body(self) -> AsyncIterator[bytes]:
        chunks = self._request.stream()
        num_bytes = 0
        while True:
            try:
                async with asyncio.timeout(BODY_PAUSE_S):
                    chunk = await anext(chunks, None)
            except (TimeoutError, ClientDisconnect):
                raise ApiError(408, "The body stopped coming. Send the request again.") from None
            if chunk is None:
                break
            num_bytes += len(chunk)
            self._check_length(num_bytes)  # a body that is sent in chunks states none
            yield chunk
        self._watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        """After the body, the next message of a request says that its client has left."""
        await self._request.receive()
        self.cancel()

    def _check_length(self, num_bytes: int) -> None:
        if num_bytes > self._max_body_mb * 2**20:
            raise ApiError(
                413,
                f"The request is over the limit of {self._max_body_mb} MB. Send a smaller file, "
                "or raise the server's --max-request-mb.",
                code="request_too_large",
            )

    async def _events(self, first: Json) -> AsyncIterator[str]:
        chunk: Json | None = first
        while chunk is not None:
            yield _event(chunk)
            while True:
                with anyio.move_on_after(KEEP_ALIVE_S):
                    chunk = await self._chunks.get()
                    break
                yield ": working\n\n"
        outcome = await self.task
        if isinstance(outcome, ApiError):
            yield _event(outcome.as_json())
            return
        assert self._completion
        yield "".join(map(_event, self._completion.last_chunks(outcome))) + "data: [DONE]\n\n"


def json_response(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """In ASCII, since a model's text may hold halves of surrogate pairs."""
    return Response(json.dumps(content), status, headers, media_type="application/json")


def error_response(error: ApiError) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
    return json_response(error.as_json(), error.status, headers.get(error.status))


def _clear_frames(error: BaseException | None) -> None:
    """Free the body now. Tracebacks hold it in cycles, until some later garbage collection."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _event(content: Json) -> str:
    return f"data: {json.dumps(content)}\n\n"
