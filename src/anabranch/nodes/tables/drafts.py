"""A file that is being written, and that a crash takes back to where it was last saved."""

import errno
import os
import stat
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from anabranch.nodes.files import sync_folder
from anabranch.nodes.tables.places import BEING_READ, BadFile

_TAIL = 4096


def draft_of(file: Path, key: str) -> Path:
    """Named for its scatter and run, and for the file, since a scatter may write several."""
    return file.with_name(f".{key}-{zlib.crc32(os.fsencode(file.name)):08x}.tmp")


def is_gzip(file: Path) -> bool:
    return file.suffix.lower() == ".gz"


def publish(draft: Path, file: Path) -> None:
    with suppress(FileNotFoundError):
        draft.chmod(stat.S_IMODE(file.stat().st_mode))
    draft.replace(file)
    sync_folder(file.parent)


class Draft:
    """`mark` is None, or what `save` gave: the size, and a checksum of the last bytes."""

    def __init__(self, path: Path, mark: Any, *, packs: bool = False) -> None:
        self.path, self._packs = path, packs
        self._packer: Any = None
        if mark is None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o666)
        elif not path.exists():
            raise _lost(path, "is gone")
        self.stream: BinaryIO = path.open("r+b")
        try:
            self._lock()
            size = mark[0] if mark else 0
            if mark is None and any(map(partial(os.path.samestat, path.stat()), BEING_READ.copy())):
                raise BadFile(path, "is being read, and grow=True would empty it. Write another.")
            if mark and mark != mark_at(self.stream, size):
                raise _lost(path, "has been changed")
            self.stream.truncate(size)
            self.stream.seek(size)
        except BaseException:
            self.stream.close()
            raise
        sync_folder(path.parent)

    def _lock(self) -> None:
        try:
            import fcntl

            fcntl.flock(self.stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (ImportError, OSError) as error:  # not every system has locks
            if getattr(error, "errno", None) == errno.EWOULDBLOCK:
                raise BlockingIOError(f"another sink is writing {self.path}.") from None

    def write(self, data: bytes) -> None:
        if self._packs:
            self._packer = self._packer or zlib.compressobj(wbits=31)
            data = self._packer.compress(data)
        self.stream.write(data)

    def save(self) -> list[int]:
        if not self.stream.tell():
            self.write(b"")  # no bytes are no gzip file
        if self._packer is not None:
            # A gzip file may have many members, and is whole after each.
            self.stream.write(self._packer.flush())
            self._packer = None
        self.stream.flush()
        os.fsync(self.stream.fileno())
        return mark_at(self.stream, self.stream.tell())


def mark_at(stream: BinaryIO, size: int) -> list[int]:
    start = stream.seek(max(0, size - _TAIL))
    tail = stream.read(size - start)
    return [start + len(tail), zlib.crc32(tail)]


def _lost(path: Path, how: str) -> BadFile:
    return BadFile(
        path,
        f"{how}, and it held the rows that this run had written. "
        "Put it back, resume from the same working directory and with the same sinks, or start a "
        "new run. A fork must start before the scatter: it does not get a copy of the rows.",
    )
