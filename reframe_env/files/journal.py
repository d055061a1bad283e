"""An append-only file of JSON lines, which a kill at any moment leaves readable."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from reframe_env.errors import InputError, error_context
from reframe_env.files.versions import check_version

VERSION = 1
T = TypeVar("T")


class Journal:
    """A log of finished work, for a command to resume from. Without a path it keeps nothing."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path

    def read(self, kind: type[T]) -> Iterator[T]:
        """Yield the whole lines. A last one that was cut short goes at the next `append`."""
        if self.path is None or not self.path.exists():
            return
        adapter = TypeAdapter(kind)
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n") or line.isspace():
                    continue
                with error_context(f"{self.path}, line {number}"):
                    try:
                        entry = json.loads(line)
                        check_version(entry.pop("version"), VERSION)
                        value = adapter.validate_python(entry)
                    except InputError:
                        raise
                    except (ValueError, TypeError, LookupError, AttributeError):
                        raise InputError(
                            "it is damaged. Delete that line, and its work will be done again."
                        ) from None
                yield value

    def append(self, entries: Iterable[Mapping[str, Any]], *, wait_for_disk: bool = True) -> None:
        """Add entries. Without `wait_for_disk` they outlive a kill, but maybe not a power cut."""
        if self.path:
            lines = (json.dumps({"version": VERSION, **entry}) + "\n" for entry in entries)
            append_lines(self.path, "".join(lines), wait_for_disk=wait_for_disk)

    def clear(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)


def append_lines(path: Path, text: str, *, wait_for_disk: bool = True) -> int:
    """Put ASCII lines after the file's last whole line, and return where they start."""
    with path.open("a+b") as file:
        file.seek(max(0, file.tell() - 1))
        if file.read() not in (b"", b"\n"):
            file.seek(0)
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        file.write(text.encode("ascii"))
        file.flush()
        if wait_for_disk:
            os.fsync(file.fileno())
    return path.stat().st_size - len(text)
