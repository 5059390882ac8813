"""Whether a store's files are still the ones that were opened."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from anabranch.stores.location import Location
from anabranch.stores.sql import Connection


class Presence:
    """SQLite goes on writing to a file that was deleted or replaced, and all of that is lost."""

    log: str | None = None
    """The path of its write-ahead log, if it has one."""
    log_size = 0
    """As of the last check."""
    lost = False
    """Whether a check has ever failed."""

    def __init__(self, where: Location) -> None:
        names = [os.path.realpath(where)] if isinstance(where, Path) else []
        if names and os.path.exists(log := f"{names[0]}-wal"):
            self.log, names = log, [*names, log]
        self._inodes = {name: self._inode(name) for name in names}

    def check(self, db: Connection | None = None) -> None:
        """A writer gives its connection, whose transaction is rolled back if the check fails."""
        for name, inode in self._inodes.items():
            if inode is None or self._inode(name) != inode:
                if db is not None and not self.lost:
                    self.lost = True
                    self._empty_log(db)
                raise sqlite3.OperationalError(f"{name} has been deleted, moved or replaced")

    def _empty_log(self, db: Connection) -> None:
        """Put our log into the file that it belongs to, wherever that is now.

        Left behind, its commits would be missing from a file that was moved, and SQLite would
        apply them to one that has taken its place.
        """
        if self.log is not None and self._inode(self.log) == self._inodes[self.log]:
            with suppress(sqlite3.Error):
                db.rollback()
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _inode(self, name: str) -> int | None:
        try:
            found = os.stat(name)
        except OSError:
            return None
        if name is self.log:
            self.log_size = found.st_size
        return found.st_ino
