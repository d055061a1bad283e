"""The server's routes, and who may use them."""

import re
import secrets
import time
from collections.abc import Mapping

from fastapi import Depends, FastAPI, Request, Response
from starlette.exceptions import HTTPException

from reframe_cli.serve.errors import ApiError
from reframe_cli.serve.exchange import Exchange, error_response, json_response
from reframe_cli.serve.service import Service

# Any port, since a tunnel may give it another.
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)


def make_app(service: Service, *, key: str | None, max_request_mb: int) -> FastAPI:
    """Return the application. `app.state.exchanges` holds the requests that are under way."""

    async def check_client(request: Request) -> None:
        if key:
            _require_key(request.headers, key)
        else:
            _refuse_web_pages(request.headers)

    app = FastAPI(openapi_url=None, redirect_slashes=False, dependencies=[Depends(check_client)])
    exchanges: set[Exchange] = set()
    app.state.exchanges = exchanges
    model = {
        "id": service.options.model_name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "reframe",
    }

    @app.exception_handler(ApiError)
    async def refused(request: Request, error: ApiError) -> Response:
        return error_response(error)

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        message = (
            f"There is no {request.method} {request.scope['path'][:200]}. "
            "This server has POST /v1/chat/completions and GET /v1/models."
        )
        return error_response(ApiError(error.status_code, message))

    @app.get("/health")
    async def health() -> Response:
        waiting = service.admitted - service.running
        return json_response({"running": service.running, "waiting": waiting})

    @app.get("/v1/models")
    async def list_models() -> Response:
        return json_response({"object": "list", "data": [model]})

    @app.get("/v1/models/{name:path}")
    async def retrieve_model(name: str) -> Response:
        if name != model["id"]:
            message = f"There is no model {name[:200]!r}. This server has {model['id']!r}."
            raise ApiError(404, message, param="model", code="model_not_found")
        return json_response(model)

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        exchange = Exchange(request, service, max_request_mb)
        exchanges.add(exchange)
        exchange.task.add_done_callback(lambda _: exchanges.discard(exchange))
        return await exchange.response()

    return app


def _require_key(headers: Mapping[str, str], key: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    # In constant time, so that the delay tells nothing of how much was right.
    is_right = secrets.compare_digest(given.strip().encode(), key.encode())
    if scheme.lower() != "bearer" or not is_right:
        raise ApiError(
            401,
            "The key is missing or wrong. Send the server's as Authorization: Bearer KEY.",
            code="invalid_api_key",
        )


def _refuse_web_pages(headers: Mapping[str, str]) -> None:
    """Refuse what a page sends through the user's browser, which can reach loopback.

    Such a request has an Origin, or a Host that the page's owner has pointed at this machine.
    """
    if "origin" in headers or not _LOOPBACK_HOST.fullmatch(headers.get("host", "")):
        raise ApiError(
            403,
            "Without a key, the server answers only programs that call it at 127.0.0.1 or "
            "localhost. For a web page or another name, start it with a key.",
        )
