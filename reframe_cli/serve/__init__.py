"""Put a model, with its tools, behind OpenAI's chat API."""

import argparse
import ctypes
import math
import os
import platform
import re
import signal
import sys
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from reframe_agents import Rollouts
from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.policy import close_policy
from reframe_agents.runtime.secrets import hide_secrets, note_secret
from reframe_cli import options
from reframe_cli.output import print_json
from reframe_env import InputError
from reframe_env.plugins import require_extra

KEY_VARIABLE = "REFRAME_SERVE_KEY"
# Nothing of a client's pictures outlasts its request, and no other request could use it.
_SERVER_SETTINGS = {"disk_cache_mb": 0}
_M_ARENA_MAX = -8  # from glibc's malloc.h


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--temperature", type=float, default=0.0, help="for every request; 0 is greedy (0)"
    )
    parser.add_argument("--port", type=int, default=8421, help="0 takes any that is free (8421)")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on; any but loopback needs a key (%(default)s)",
    )
    parser.add_argument(
        "--api-key",
        metavar="KEY",
        help=f"what clients must send; ${KEY_VARIABLE} does the same, unseen by other users",
    )
    parser.add_argument(
        "--media-root",
        type=Path,
        metavar="DIR",
        help="let clients name this folder's files by file:// URLs; needs a key",
    )
    parser.add_argument(
        "--slots", type=options.positive, default=16, help="requests that run at once (%(default)s)"
    )
    parser.add_argument(
        "--queue",
        type=options.positive,
        default=128,
        help="requests that may wait; the next gets a 429 (%(default)s)",
    )
    parser.add_argument(
        "--max-request-mb",
        type=options.positive,
        default=64,
        metavar="MB",
        help="a larger request gets a 413 (%(default)s)",
    )
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    key = _key(arguments.api_key)
    host = _host(arguments.host, key)
    media_root = _media_root(arguments.media_root, key)
    if not 0 <= arguments.temperature < math.inf:
        raise InputError(f"--temperature is {arguments.temperature}. Give 0 or more.")
    changes = _SERVER_SETTINGS | options.read_settings(arguments.settings)
    settings = evaluation_settings(arguments.model, **changes)

    require_extra("serve", "The server", "anyio", "fastapi", "uvicorn")
    from reframe_cli.serve.app import make_app
    from reframe_cli.serve.listening import base_url, listen, serving
    from reframe_cli.serve.service import Service, ServiceOptions

    with listen(host, arguments.port) as listener:
        _share_one_heap()
        policy = options.read_policy(arguments, settings, temperature=arguments.temperature)
        service_options = ServiceOptions(
            model_name=hide_secrets(arguments.served_model or arguments.model),
            slots=arguments.slots,
            queue=arguments.queue,
            temperature=arguments.temperature,
            seed=arguments.seed,
            media_root=media_root,
        )
        service = Service(Rollouts(policy, settings), service_options)
        app = make_app(service, key=key, max_request_mb=arguments.max_request_mb)
        url = base_url(listener)
        # A shell's background job ignores SIGINT, and SIGTERM would leave the uploads behind.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        try:
            with serving(app, listener):
                _announce(url, service_options.model_name, as_json=arguments.json)
                service.scheduler.run()
        finally:
            close_policy(policy)


def _share_one_heap() -> None:
    """Have all threads reuse each other's freed memory.

    glibc gives each a heap of its own, and each would keep the room of the largest pictures that
    it ever decoded: hundreds of megabytes in all.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _announce(url: str, model: str, *, as_json: bool) -> None:
    if as_json:
        print_json({"url": url, "model": model})
    else:
        print(f"{model} is at {url}  (Ctrl+C stops it)")
    sys.stdout.flush()


def _key(given: str | None) -> str | None:
    key = os.environ.get(KEY_VARIABLE) if given is None else given
    if key is None:
        return None
    if not re.fullmatch(r"[!-~]+", key.strip()):
        source = KEY_VARIABLE if given is None else "--api-key"
        raise InputError(
            f"{source} is empty, or holds what no header can. Use ASCII letters, digits and signs."
        )
    note_secret(key.strip())
    return key.strip()


def _host(name: str, key: str | None) -> IPv4Address | IPv6Address:
    try:
        host = ip_address("127.0.0.1" if name == "localhost" else name)
    except ValueError:
        raise InputError(
            f"--host is {name!r}. Give an IP address, such as 127.0.0.1, or 0.0.0.0 for all."
        ) from None
    if not host.is_loopback and not key:
        raise InputError(
            f"--host {name} would let other machines use the model, so it needs a key. "
            f"Set {KEY_VARIABLE}, or give --api-key."
        )
    return host


def _media_root(folder: Path | None, key: str | None) -> Path | None:
    if folder is None:
        return None
    if not key:
        raise InputError(
            "--media-root would let any user of this machine ask about your files, so it needs "
            f"a key. Set {KEY_VARIABLE}, or give --api-key."
        )
    if not folder.expanduser().is_dir():
        raise InputError(f"--media-root {folder} is not a folder. Check the path.")
    return folder.expanduser().resolve()
