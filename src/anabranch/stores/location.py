"""Where a SQLite store is: a file, or this process's memory."""

import os
import sqlite3
import weakref
from contextlib import suppress
from pathlib import Path

from anabranch.model.errors import StoreError

PATIENCE = 60
"""Seconds to wait for another process's write to end."""


class Memory:
    """A store for tests. Engines may share it, and it lasts as long as this object does."""

    def __init__(self) -> None:
        self.uri = f"file:/anabranch-{os.urandom(8).hex()}?vfs=memdb"
        weakref.finalize(self, connect(self).close)

    def __str__(self) -> str:
        return "in memory"


Location = Path | Memory


def locate(where: str | os.PathLike[str]) -> Path:
    """The file that a path, a folder or a `sqlite:///` URL names."""
    text = os.fspath(where).removeprefix("sqlite:///")
    if "://" in text or text in ("", ":memory:"):
        raise StoreError(
            f"{text.partition('://')[0]!r} is no kind of store that Anabranch has. Give the path "
            "of a SQLite file or, in Python, None to keep no journal."
        )
    path = Path(text).expanduser().absolute()
    return path / "runs.db" if path.is_dir() or text.endswith(("/", os.sep)) else path


def connect(where: Location, *, create: bool = False) -> sqlite3.Connection:
    mode = "rwc" if create else "rw"
    uri = where.uri if isinstance(where, Memory) else f"{where.as_uri()}?mode={mode}"
    return sqlite3.connect(
        uri, timeout=PATIENCE, isolation_level=None, check_same_thread=False, uri=True
    )


class Presence:
    """SQLite goes on writing to a file that was deleted or replaced, and all of that is lost."""

    def __init__(self, where: Location) -> None:
        names = [] if isinstance(where, Memory) else [os.path.realpath(where)]
        names += [log for name in names if os.path.exists(log := f"{name}-wal")]
        self._files = [(name, _inode(name)) for name in names]
        self.lost = False
        """Whether a check has ever failed."""

    def check(self, db: sqlite3.Connection | None = None) -> None:
        """A writer gives its connection, whose transaction is rolled back if the check fails."""
        for name, inode in self._files:
            if inode is None or _inode(name) != inode:
                if db is not None and not self.lost:
                    self.lost = True
                    self._empty_log(db)
                raise sqlite3.OperationalError(f"{name} has been deleted, moved or replaced")

    def _empty_log(self, db: sqlite3.Connection) -> None:
        """Put our log into the file that it belongs to, wherever that is now.

        Left behind, its commits would be missing from a file that was moved, and SQLite would
        apply them to one that has taken its place.
        """
        if any(_inode(name) == inode for name, inode in self._files[1:]):
            with suppress(sqlite3.Error):
                db.rollback()
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _inode(name: str) -> int | None:
    try:
        return os.stat(name).st_ino
    except OSError:
        return None
