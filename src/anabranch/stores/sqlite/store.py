"""What is SQLite's own in a store: its one lock, its file, and how to notice others' writes."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from time import perf_counter

from anabranch.stores.location import Server
from anabranch.stores.presence import Presence
from anabranch.stores.sqlite.file import is_busy, open_for_writing
from anabranch.stores.store import SqlStore
from anabranch.stores.writer import Failed, Job, Writer

_QUICK = 0.001
_LARGE = 1 << 18
_AHEAD, _FULL_LOG = 1 << 18, 1 << 22
"""By how much the log is lengthened, and about where SQLite starts it over."""


class SqliteWriter(Writer[sqlite3.Connection]):
    """Commits on the event loop while that is quick, and on a thread when it may not be.

    On a fast disk the trip to a thread and back costs more than the commit. A slow disk, a
    large batch or another process's lock must not hold up the loop.
    """

    presence: Presence
    _typical = 0.0
    _log_size = 0

    def _commit_at_once(self, jobs: list[Job]) -> Failed | None:
        if self._typical < _QUICK and sum([job.size for job in jobs]) < _LARGE:
            errors = self._commit(jobs)
            if not any(map(is_busy, errors.values())):
                return errors
        return None

    def _commit_patiently(self, jobs: list[Job]) -> Failed:
        self._db.execute(f"PRAGMA busy_timeout = {int(self.patience * 1000)}")
        try:
            errors = self._commit(jobs)
        finally:
            self._db.execute("PRAGMA busy_timeout = 0")
        if not any(map(is_busy, errors.values())):
            return errors
        why = f"another process has locked it for {self._give_up():g} s, and may be stopped or hung"
        return dict.fromkeys(errors, sqlite3.OperationalError(why))

    def _begin(self, jobs: list[Job]) -> None:
        if self.presence.lost:  # the lock and the log may be another store's by now
            self.presence.check()
        self._db.execute("BEGIN IMMEDIATE")

    def _end(self) -> None:
        self.presence.check(self._db)
        if self.presence.log_size != self._log_size:
            self._lengthen_log()
        started = perf_counter()
        self._db.execute("COMMIT")
        self._typical += (perf_counter() - started - self._typical) / 8

    def _lengthen_log(self) -> None:
        """Add zeros, which SQLite takes for unused room, to a log that has had to grow.

        A commit that lengthens a file has to store its size too, and takes twice as long. That
        would be each of a program's first thousand. We hold the writer's lock, and SQLite has no
        lock on this file, which closing it would drop.
        """
        log, self._log_size = self.presence.log, self.presence.log_size
        if log is not None and self._log_size < _FULL_LOG:
            with suppress(OSError), open(log, "ab", buffering=0) as file:
                self._log_size += file.write(bytes(_AHEAD))


class SqliteStore(SqlStore):
    _version = None

    @classmethod
    def exists(cls, path: Path) -> bool:
        return os.path.isfile(path) and os.path.getsize(path) > 0

    async def _open_writer(self) -> SqliteWriter:
        path = self.path
        assert not isinstance(path, Server)
        db = await self._off_loop(lambda: open_for_writing(path))
        db.execute("PRAGMA busy_timeout = 0")
        writer = SqliteWriter(db, self._threads, self._mail, self._rolled_back)
        writer.presence = Presence(path)
        return writer

    def _has_changed(self) -> bool:
        [(version,)] = self._read("PRAGMA data_version")
        changed, self._version = version != self._version, version
        return bool(changed)
