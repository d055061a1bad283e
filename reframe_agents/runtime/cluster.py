"""Connecting to Ray, or starting one that keeps to this machine."""

import logging
import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from reframe_env import InputError
from reframe_env.plugins import require_extra

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On every system, this makes 127.0.0.1 the node's address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": _LOOPBACK,
    "NCCL_SOCKET_IFNAME": _LOOPBACK,
}
_CONNECT_S = 10


def require_ray() -> None:
    require_extra("ray", "Work on several workers", "ray")


@contextmanager
def ray_session(address: str | None = None, *, cpus: int = 1) -> Iterator[Any]:
    """Yield `ray`, connected.

    That is as the caller left it, or else to `address`, to the job's cluster, or to a new local
    Ray. Meanwhile stdout goes to stderr, since Ray prints its workers' output there.

    Args:
        cpus: The fewest CPUs that a new Ray offers, even on a machine with fewer.
    """
    require_ray()
    import ray

    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))
        if not ray.is_initialized():
            address = address or os.environ.get("RAY_ADDRESS")  # `ray job submit` sets it
            if address:
                _connect(address)
            else:
                home = stack.enter_context(tempfile.TemporaryDirectory())
                for_workers = {"HOME": str(Path.home())}
                with private_start(Path(home)):
                    ray.init(
                        "local",
                        num_cpus=max(cpus, os.cpu_count() or 1),
                        include_dashboard=False,
                        # Or Ray asks Google's metadata server about any TPU that it finds.
                        resources={"TPU": 0},
                        runtime_env={"env_vars": for_workers},
                        logging_level=logging.WARNING,
                    )
            stack.callback(ray.shutdown)
        yield ray


@contextmanager
def private_start(home: Path) -> Iterator[None]:
    """Make the Ray nodes that start within this keep to loopback, and report and look up nothing.

    Even with statistics off, a head node asks three clouds' metadata servers where it is, unless
    its home folder holds a cluster's configuration. So it is given `home`, which must last as long
    as the node.
    """
    # Ray reads its variable once, at import, and has no public way to change its mind. So
    # pyproject.toml bounds Ray's version.
    from ray._private import ray_constants

    (home / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
    homeless = {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase(), **_access_token()}
    read_at_import = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False
    try:
        with _environment(_PRIVATE | homeless):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = read_at_import


def _access_token() -> dict[str, str]:
    """Name the token that Ray would find, or make, in the real home folder."""
    if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        return {}
    path = Path.home() / ".ray" / "auth_token"
    if not path.exists():
        path.parent.mkdir(0o700, exist_ok=True)
        path.touch(0o600)
        path.write_text(secrets.token_hex(32), encoding="ascii")
    return {"RAY_AUTH_TOKEN_PATH": str(path)}


def _connect(address: str) -> None:
    import ray

    try:
        if address != "auto":  # Ray itself would keep trying for many minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
        ray.init(address, logging_level=logging.WARNING)
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"No Ray cluster answers at {address!r} ({str(error).partition('. ')[0]}). "
            "Run this on one of its nodes, with the head's HOST:PORT or auto."
        ) from None


@contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            os.environ.pop(name, None)
        os.environ.update(before)
