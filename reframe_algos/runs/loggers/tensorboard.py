"""Scalars for TensorBoard.

Its own writer works in a thread, which a full disk kills, and the run would then wait for ever.
"""

import time
from collections.abc import Mapping

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from reframe_algos.runs.loggers.base import RunInfo


class TensorBoard:
    """Writes a new file of events, which replace any that the folder has from the first step on."""

    def start(self, run: RunInfo) -> None:
        folder = run.folder / "tensorboard"
        folder.mkdir(exist_ok=True)
        self._path = folder / f"events.out.tfevents.{time.time():.6f}"
        self._write(Event(step=run.first_step, file_version="brain.Event:2"))
        self._write(Event(step=run.first_step, session_log=SessionLog(status=SessionLog.START)))

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in metrics.items()]
        self._write(Event(step=step, summary=Summary(value=values)))

    def close(self) -> None:
        """Each event was written as it came."""

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
