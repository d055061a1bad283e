"""The socket, and the thread that speaks HTTP on it."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address, IPv6Address

import uvicorn
from fastapi import FastAPI

from reframe_env import InputError

_GOODBYE_S = 5  # for clients to read their last response


def listen(host: IPv4Address | IPv6Address, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}. Give 1 to 65535, or 0 for any that is free.")
    family = socket.AF_INET if host.version == 4 else socket.AF_INET6
    try:
        listener = socket.create_server((str(host), port), family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise InputError(
            f"Port {port} of {host}: {cause}. Give another --port, or 0 for any that is free."
        ) from None
    # Connections inherit it. Without it, each response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def base_url(listener: socket.socket) -> str:
    """Return what a client on this machine gives as its base URL."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"


@contextmanager
def serving(app: FastAPI, listener: socket.socket) -> Iterator[None]:
    """Serve on another thread. On leaving, the requests under way get a 503 and are cleaned up.

    That leaves the main thread to the model, where Ctrl+C stops even a long forward pass.
    """

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            for exchange in app.state.exchanges:
                exchange.cancel()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_GOODBYE_S,
    )
    server = Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
