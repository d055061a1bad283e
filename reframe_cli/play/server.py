"""The playground's server. It listens on loopback, and answers no page but its own.

Any user of the machine can reach loopback, so every address begins with a secret.
"""

import json
import re
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from reframe_cli.assets import script_of, style_of
from reframe_cli.play.game import Called, Crop, Final, Game, Select, Setup, Text, Written
from reframe_cli.play.scene import Gallery, describe, describe_swap
from reframe_cli.play.search import find_question
from reframe_env import InputError

HOST = IPv4Address("127.0.0.1")
MAX_REQUEST_BYTES = 2**23
_PAGE = Path(__file__).parent / "page"
_SCRIPTS = ("state", "pictures", "turns", "result", "forms", "gestures", "screen", "main")
_STYLES = ("base", "frame", "pictures", "cards")
# Any port, since a tunnel may give it another.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Turns(BaseModel, extra="forbid"):
    setup: Setup = Setup()
    turns: list[Crop | Select | Called | Final | Written] = []


class _Search(BaseModel, extra="forbid"):
    query: Text
    after: int = -1


def new_secret() -> str:
    return secrets.token_urlsafe(16)


def address(listener: socket.socket, secret: str) -> str:
    host, port = listener.getsockname()
    return f"http://{host}:{port}/{secret}/"


def serve(game: Game, listener: socket.socket, secret: str) -> None:
    config = uvicorn.Config(make_app(game, secret), log_level="warning", proxy_headers=False)
    uvicorn.Server(config).run([listener])


def make_app(game: Game, secret: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    routes = APIRouter(prefix=f"/{secret}")
    gallery = Gallery(game.settings)
    files = {
        "": ((_PAGE / "index.html").read_text(encoding="utf-8"), "text/html"),
        "play.css": (style_of(_PAGE, _STYLES), "text/css"),
        "play.js": (script_of(_PAGE, _SCRIPTS), "text/javascript"),
    }

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        refusal = _refusal(request.method, request.headers) or _stranger(request, secret)
        response = refusal or await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(InputError)
    def bad_input(request: Request, error: InputError) -> Response:
        return _json({"error": str(error)}, 400)

    @app.exception_handler(RequestValidationError)
    def bad_request(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        return _json({"error": f"The request's {place} is wrong: {first['msg']}."}, 400)

    @routes.get("/api/about")
    def about() -> Response:
        return _json({"count": len(game.samples), "model": game.model, "own_file": game.own_file})

    @routes.post("/api/find")
    def find(search: _Search) -> Response:
        return _json({"index": find_question(game.samples, search.query, search.after)})

    @routes.post("/api/play")
    def play(body: _Turns) -> Response:
        episode, turns = game.play(body.setup, [turn.action() for turn in body.turns])
        return _json(describe(game, gallery, episode, turns))

    @routes.post("/api/watch")
    def watch(setup: Setup) -> Response:
        replies = [turn.reply for turn in game.watch(setup).turns]
        scenes = []  # one after each turn, for the page to show in order
        for count in range(1, len(replies) + 1):
            episode, turns = game.play(setup, replies[:count])
            scenes.append(describe(game, gallery, episode, turns))
        return _json(scenes)

    @routes.post("/api/swap")
    def swap(setup: Setup) -> Response:
        return _json([describe_swap(gallery, swapped) for swapped in game.swap(setup)])

    @routes.get("/pictures/{key}")
    def picture(key: str) -> Response:
        png = gallery.png(key)
        if png is None:
            return _json({"error": "There is no such picture. Reload the page."}, 404)
        return Response(
            png, media_type="image/png", headers={"Cache-Control": "private, max-age=3600"}
        )

    @routes.get("/{name:path}")
    def page(name: str) -> Response:
        if name not in files:
            return _json({"error": "There is no such page."}, 404)
        text, kind = files[name]
        return Response(text, media_type=kind)

    app.include_router(routes)
    return app


def _stranger(request: Request, secret: str) -> Response | None:
    """Return the answer to a request whose address does not begin with the secret."""
    given, slash, _ = request.scope["path"].removeprefix("/").partition("/")
    # In constant time, so that the delay tells nothing of how much was right.
    if not secrets.compare_digest(given.encode(errors="replace"), secret.encode()):
        return _json({"error": "Open the whole address that `reframe play` printed."}, 403)
    # The page's links are relative, and so need the slash.
    return None if slash else RedirectResponse(f"/{secret}/")


def _refusal(method: str, headers: Mapping[str, str]) -> Response | None:
    """Refuse another site's page, and a request of unknown or great length.

    Such a page can reach loopback through the browser, by its own Origin or by a Host that it
    controls.
    """
    host = headers.get("host", "")
    origin = headers.get("origin")
    # A browser names the origin of every request but a GET to the page's own.
    is_own_origin = origin == f"http://{host}" or (origin is None and method == "GET")
    if not _OWN_HOST.fullmatch(host) or not is_own_origin:
        message = "The playground answers only its own page, at 127.0.0.1 or localhost."
        return _json({"error": message}, 403)
    if method == "GET":
        return None
    length = headers.get("content-length", "")
    is_stated = length.isdecimal() and "transfer-encoding" not in headers
    if not is_stated or int(length) > MAX_REQUEST_BYTES:
        message = f"A request must state its length, of {MAX_REQUEST_BYTES >> 20} MB at most."
        return _json({"error": message}, 413)
    return None


def _json(content: Any, status: int = 200) -> Response:
    """In ASCII, since a row's or a model's text may hold halves of surrogate pairs."""
    return Response(json.dumps(content), status, media_type="application/json")
