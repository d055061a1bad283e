"""A benchmark's folder.

Its media may be unpacked at any depth, or still be in the zip files that they came in.
"""

import hashlib
import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile, ZipInfo

from reframe_env.benchmarks.annotations import CellAddress, CellReader
from reframe_env.errors import InputError, MediaError
from reframe_env.media.disk import DiskCache
from reframe_env.media.embedded import store_embedded
from reframe_env.rules.settings import Settings

MAX_MEMBER_BYTES = 2**35
# Pictures and videos are compressed already, so a member that shrank this much is neither.
MAX_EXPANSION = 100
_SPARE_S = 3600  # long enough for the batch that asked for a video to finish with it
_FRAME_SUFFIXES = (".jpg", ".jpeg", ".png")


@dataclass(frozen=True, slots=True)
class Stored:
    """A file at `path`, or a member of the zip file there.

    `name` is its place within the folder or the archive.
    """

    name: str
    path: Path
    member: ZipInfo | None = None


class Download:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder = folder
        self.settings = settings
        self.broken_archives: list[Path] = []
        self._cells = CellReader()
        self._embedded: dict[CellAddress, list[Path]] = {}

    def find(self, *names: str) -> Stored | None:
        """Return a file whose path ends with one of `names`: unpacked first, then the shallowest.

        All of a name must match, since MVBench and MLVU give different clips the same base name.
        """
        for name in names:
            # Path.is_file raises on a name that is too long.
            if os.path.isfile(self.folder / name):  # noqa: PTH113
                return Stored(name, self.folder / name)
        found = (
            file
            for name in names
            for file in self._files.get(_last(name), ())
            if _ends(file.name, name)
        )
        return min(found, key=_preference, default=None)

    def frames(self, name: str) -> list[Stored]:
        """Return the pictures in the folder whose path ends with `name`, in order."""
        folders = [
            files
            for path, files in self._frame_folders.get(_last(name), {}).items()
            if _ends(path[1], name)
        ]
        # The fullest copy, in case an unpacking was interrupted.
        return min(folders, key=lambda files: (-len(files), _preference(files[0])), default=[])

    def path(self, *names: str) -> Path:
        file = self.find(*names)
        if not file:
            raise MediaError(f"{names[0]} is not in {self.folder}. Download it again.")
        return self.paths([file])[0]

    def paths(self, files: list[Stored]) -> list[Path]:
        """Return these files, which share a folder or an archive, on the disk.

        Members are unpacked into the cache.
        """
        members = [file.member for file in files if file.member]
        if not members:
            return [file.path for file in files]
        cache = DiskCache("unpacked", self.settings, spare_s=_SPARE_S)
        archive = files[0].path
        names = [_cached_name(archive, member) for member in members]
        pairs = zip(names, members, strict=True)
        absent = {name: member for name, member in pairs if not cache.find(name)}
        if absent:
            try:
                with ZipFile(archive) as opened:
                    for name, member in absent.items():
                        _unpack(opened, member, cache, name)
            except (BadZipFile, EOFError, RuntimeError, zlib.error) as error:
                raise MediaError(
                    f"{archive} cannot be unpacked ({error}). Download it again."
                ) from None
            except OSError as error:
                raise InputError(
                    f"{archive} cannot be unpacked into {cache.folder} "
                    f"({error.strerror or error}). "
                    "Set cache_dir to a folder that has room, or unzip the archive where it is."
                ) from None
        return [cache.folder / name for name in names]

    def embedded(self, cell: CellAddress) -> list[Path]:
        """Return the pictures in a table's cell, as files in the cache."""
        paths = self._embedded.get(cell)
        if not paths or not all(map(Path.exists, paths)):
            paths = [store_embedded(item, self.settings) for item in self._cells.read(cell)]
            self._embedded[cell] = paths
        return paths

    @cached_property
    def _files(self) -> dict[str, list[Stored]]:
        """Every file and member, by base name."""
        files = defaultdict(list)
        for path in _walk(self.folder):
            files[path.name].append(Stored(path.relative_to(self.folder).as_posix(), path))
            if path.suffix.lower() == ".zip":
                try:
                    with ZipFile(path) as archive:
                        members = archive.infolist()
                except (BadZipFile, OSError, NotImplementedError):
                    self.broken_archives.append(path)
                    continue
                for member in members:
                    files[_last(member.filename)].append(Stored(member.filename, path, member))
        return files

    @cached_property
    def _frame_folders(self) -> dict[str, dict[tuple[Path | None, str], list[Stored]]]:
        """The pictures of every folder, by its base name, then by its archive and path."""
        folders: dict[str, dict[tuple[Path | None, str], list[Stored]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for name in sorted(self._files):
            if name.lower().endswith(_FRAME_SUFFIXES) and not name.startswith("."):
                for file in self._files[name]:
                    parent = file.name.rpartition("/")[0]
                    folders[_last(parent)][file.path if file.member else None, parent].append(file)
        return dict(folders)


def _last(name: str) -> str:
    return name.rpartition("/")[2]


def _ends(path: str, name: str) -> bool:
    return f"/{path}".endswith(f"/{name}")


def _preference(file: Stored) -> tuple[bool, int, str]:
    return file.member is not None, file.name.count("/"), file.name


def _walk(folder: Path) -> Iterator[Path]:
    """Yield every file.

    Links are followed, since videos are often kept on another disk, but never in a circle.
    """
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from filter(Path.exists, (Path(parent, name) for name in sorted(files)))


def _cached_name(archive: Path, member: ZipInfo) -> str:
    """A member is stored under a hash, so no name in an archive can choose where it is written."""
    suffix = PurePosixPath(member.filename).suffix.lower()
    digest = hashlib.sha256(
        repr((str(archive), member.filename, member.CRC, member.file_size)).encode()
    ).hexdigest()
    return digest[:32] + (suffix if suffix[1:].isalnum() else ".file")


def _unpack(archive: ZipFile, member: ZipInfo, cache: DiskCache, name: str) -> None:
    if member.file_size > min(MAX_MEMBER_BYTES, MAX_EXPANSION * member.compress_size + 2**20):
        raise MediaError(
            f"{member.filename} in {archive.filename} would unpack to "
            f"{member.file_size >> 20} MB, which is over "
            f"{MAX_MEMBER_BYTES >> 30} GB or {MAX_EXPANSION} times its packed size. "
            "If you trust it, unzip it yourself."
        )
    # It yields no more than the stated size, and checks the CRC at the end.
    with archive.open(member) as file:
        cache.write_chunks(name, member.file_size, iter(lambda: file.read(2**20), b""))
