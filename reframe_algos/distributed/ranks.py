"""A team of Ray Train workers, joined by torch.distributed."""

import os
import socket
import tempfile
import uuid
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.train
from ray.train.collective import broadcast_from_rank_zero
from torch import distributed

from reframe_algos.distributed.sharding import Sharded
from reframe_algos.team import T, Team

# A rank may wait long for another's rollouts. Ray notices a dead one within seconds.
_TIMEOUT = timedelta(hours=3)
_AFTER_ERRORS = timedelta(seconds=30)


class Ranks(Team):
    """Tensors go over NCCL on GPUs. Other values go pickled over Gloo, among our own workers."""

    def __init__(self, device: str) -> None:
        context = ray.train.get_context()
        self.rank = context.get_world_rank()
        self.size = context.get_world_size()
        # For vLLM. A worker sees its own GPU alone.
        os.environ.update(RANK=str(self.rank), LOCAL_RANK="0")
        host = ray.util.get_node_ip_address()
        # Gloo would go by the host's name, which is often loopback's.
        for interface, addresses in psutil.net_if_addrs().items():
            if any(address.address == host for address in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        self._store = self._meet(host)
        self._errors = 0
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo",
            store=self._store,
            rank=self.rank,
            world_size=self.size,
            timeout=_TIMEOUT,
        )
        self._group: Any = distributed.new_group(backend="gloo", timeout=_TIMEOUT)
        self.layout = Sharded(self, device)

    def all_gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, value, self._group)
        return values

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size if self.leads else []
        distributed.gather_object(value, values or None, 0, self._group)
        return values

    def scatter(self, values: Sequence[T]) -> T:
        own: list[Any] = [None]
        distributed.scatter_object_list(own, list(values) if self.leads else None, 0, self._group)
        return own[0]

    def all_arrive(self) -> bool:
        self._errors += 1
        keys = [f"error/{self._errors}/{rank}" for rank in range(self.size)]
        try:
            self._store.set(keys[self.rank], "here")
            self._store.wait(keys, _AFTER_ERRORS)
        except RuntimeError:
            return False
        return True

    def _meet(self, host: str) -> distributed.Store:
        """Meet by a file, or at the node's own address. torch would listen on every interface."""
        if broadcast_from_rank_zero(len(ray.nodes()) == 1):
            path = str(Path(tempfile.gettempdir(), f"reframe-{uuid.uuid4()}"))
            return distributed.FileStore(broadcast_from_rank_zero(path), self.size)
        if not self.leads:
            host, port = broadcast_from_rank_zero(None)
            return distributed.TCPStore(host, port, timeout=_TIMEOUT)
        listener = socket.create_server(
            (host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
        port = listener.getsockname()[1]
        store = distributed.TCPStore(
            host,
            port,
            is_master=True,
            timeout=_TIMEOUT,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        broadcast_from_rank_zero((host, port))
        return store
