"""Group commit: all that is pending, from every run, goes into one transaction."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any, Generic, Protocol, TypeVar

from anabranch.runtime.threads import Threads
from anabranch.stores.location import PATIENCE, Presence
from anabranch.stores.schema import is_busy

T = TypeVar("T")

_QUICK = 0.001
_LARGE = 1 << 18


class Job(Protocol):
    size: int

    def seal(self) -> None:
        """The transaction is about to begin: what comes later belongs to the next. Never raises."""

    def write(self, db: sqlite3.Connection) -> None:
        """Inside the transaction, perhaps on another thread, and perhaps more than once."""

    def finish(self, error: Exception | None) -> None:
        """On the event loop."""


class Write(Generic[T]):
    """A job that belongs to no journal. `done` gives its error, if it had one."""

    result: T

    def __init__(self, write: Callable[[sqlite3.Connection], T], size: int = 0) -> None:
        self._write, self.size = write, size
        self.done: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()

    def seal(self) -> None:
        pass

    def write(self, db: sqlite3.Connection) -> None:
        self.result = self._write(db)

    def finish(self, error: Exception | None) -> None:
        if not self.done.done():
            self.done.set_result(error)


class Writer:
    """Commits on the event loop while that is quick, and on a thread when it may not be.

    On a fast disk the trip to a thread and back costs more than the commit. A slow disk, a
    large batch or another process's lock must not hold up the loop.
    """

    def __init__(
        self,
        db: sqlite3.Connection,
        threads: Threads,
        last: Job,
        rolled_back: Callable[[], None],
        presence: Presence,
    ) -> None:
        self._presence = presence
        self._db, self._threads, self._last, self._rolled_back = db, threads, last, rolled_back
        self._loop = asyncio.get_running_loop()
        self._jobs: list[Job] = []
        self.active = False
        self._typical = 0.0
        self._locked_out = False
        db.execute("PRAGMA busy_timeout = 0")

    def submit(self, job: Job) -> None:
        self._jobs.append(job)
        if not self.active:
            self.active = True
            self._loop.call_soon(self._start)

    async def drained(self) -> None:
        """Wait until no transaction is under way or to come."""
        while self.active:
            job = Write(lambda db: None)
            self.submit(job)
            await job.done

    def _start(self) -> None:
        jobs, self._jobs = self._jobs, []
        for job in (*jobs, self._last):
            job.seal()
        if self._typical < _QUICK and sum([job.size for job in jobs]) < _LARGE:
            errors = self._commit(jobs)
            if not any(map(is_busy, errors.values())):
                self._finish(jobs, errors)
                return
        patient = self._threads.run(self._commit_patiently, jobs)
        patient.add_done_callback(partial(self._returned, jobs))

    def _commit_patiently(self, jobs: list[Job]) -> dict[Job, Exception]:
        # One lock is waited out once. Closing takes several commits, and would take minutes.
        patience = PATIENCE / 60 if self._locked_out else PATIENCE
        self._db.execute(f"PRAGMA busy_timeout = {int(patience * 1000)}")
        try:
            errors = self._commit(jobs)
        finally:
            self._db.execute("PRAGMA busy_timeout = 0")
        if not any(map(is_busy, errors.values())):
            return errors
        self._locked_out = True
        why = f"another process has locked it for {PATIENCE:g} s, and may be stopped or hung"
        return dict.fromkeys(errors, sqlite3.OperationalError(why))

    def _commit(self, jobs: list[Job]) -> dict[Job, Exception]:
        """Returns the jobs that failed. One that breaks a constraint fails alone."""
        db, errors = self._db, dict[Job, Exception]()
        while True:
            job = None
            try:
                if self._presence.lost:  # the lock and the log may be another store's by now
                    self._presence.check()
                db.execute("BEGIN IMMEDIATE")
                for job in jobs:
                    if job not in errors:
                        job.write(db)
                job = None
                self._last.write(db)
                self._presence.check(db)
                started = perf_counter()
                db.execute("COMMIT")
            except Exception as error:
                self._rolled_back()
                with suppress(sqlite3.Error):  # the jobs must hear of the first error
                    db.rollback()
                shared = isinstance(error, sqlite3.OperationalError)
                if job is None or shared:
                    return dict.fromkeys([*jobs, self._last], error)
                errors[job] = error
            else:
                self._typical += (perf_counter() - started - self._typical) / 8
                self._locked_out = False
                return errors

    def _returned(self, jobs: list[Job], outcome: "asyncio.Future[Any]") -> None:
        errors, error = outcome.result()
        self._finish(jobs, dict.fromkeys([*jobs, self._last], error) if error else errors)

    def _finish(self, jobs: list[Job], errors: dict[Job, Exception]) -> None:
        # Whoever waits for one of these wakes only after the last one has finished too.
        for job in (*jobs, self._last):
            job.finish(errors.get(job))
        self.active = bool(self._jobs)
        if self.active:
            self._loop.call_soon(self._start)
