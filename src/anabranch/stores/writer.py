"""Group commit: all that is pending, from every run, goes into one transaction."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from anabranch.runtime.threads import Threads
from anabranch.stores.location import PATIENCE
from anabranch.stores.sql import ERRORS, OUTAGES, Connection, InDoubt

T = TypeVar("T")
C = TypeVar("C", bound=Connection)


class Job(Protocol):
    size: int
    adds: int
    """How many runs it may add."""
    alone: bool
    """It reads and then writes what others may write too, so none may meanwhile."""

    @property
    def is_awaited(self) -> bool: ...

    def seal(self) -> None:
        """The transaction is about to begin: what comes later belongs to the next. Never raises."""

    def write(self, db: Connection) -> None:
        """Inside the transaction, perhaps on another thread, and perhaps more than once."""

    def finish(self, error: Exception | None) -> None:
        """On the event loop."""


Failed = dict[Job, Exception]


class Write(Generic[T]):
    """A job that belongs to no journal. `done` gives its error, if it had one."""

    result: T
    is_awaited = True

    def __init__(
        self, write: Callable[[Connection], T], size: int = 0, *, alone: bool = False, adds: int = 0
    ) -> None:
        self._write, self.size, self.alone, self.adds = write, size, alone, adds
        self.done: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()

    def seal(self) -> None:
        pass

    def write(self, db: Connection) -> None:
        self.result = self._write(db)

    def finish(self, error: Exception | None) -> None:
        if not self.done.done():
            self.done.set_result(error)


class Writer(ABC, Generic[C]):
    has_news = False
    """This transaction gives other engines something to do, or ends what they may wait for."""

    def __init__(self, db: C, threads: Threads, last: Job, rolled_back: Callable[[], None]) -> None:
        self._db, self._threads, self._last, self._rolled_back = db, threads, last, rolled_back
        self._loop = asyncio.get_running_loop()
        self._jobs: list[Job] = []
        self.batch: list[Job] = []
        """The jobs of the transaction that is under way."""
        self._is_scheduled = self._is_away = self._locked_out = False

    @abstractmethod
    def _begin(self, jobs: list[Job]) -> None:
        """Afterwards nobody else can change what these jobs look at."""

    @abstractmethod
    def _end(self) -> None: ...

    @abstractmethod
    def _commit_patiently(self, jobs: list[Job]) -> Failed:
        """On a thread: `_commit`, waiting out what passes."""

    def _commit_at_once(self, jobs: list[Job]) -> Failed | None:
        """On the event loop: `_commit`, if that is sure to be quick."""
        return None

    @property
    def patience(self) -> float:
        """Trouble is waited out once. Closing takes several commits, and would take minutes."""
        return PATIENCE / 60 if self._locked_out else PATIENCE

    def _give_up(self) -> float:
        """Returns how long the trouble has been waited for."""
        self._locked_out = True
        return PATIENCE

    async def close(self) -> None:
        await self.drained()
        self._db.close()

    @property
    def active(self) -> bool:
        return bool(self._jobs or self.batch)

    def submit(self, job: Job) -> None:
        self._jobs.append(job)
        if not (self._is_scheduled or self.batch):
            self._schedule()

    def _schedule(self) -> None:
        self._is_scheduled = True
        self._loop.call_soon(self._start)

    async def drained(self) -> None:
        """Wait until no transaction is under way or to come."""
        while self.active:
            job = Write(lambda db: None)
            self.submit(job)
            await job.done

    def _start(self, spare: int = 2) -> None:
        # A scatter's items start, or its gather goes on, a turn of the loop later. While nobody
        # waits for this commit, their records can share it. So can those of quick sync nodes.
        jobs = self._jobs
        if spare and jobs and (self._threads.catch_up() or not any(job.is_awaited for job in jobs)):
            self._loop.call_soon(self._start, spare - 1)
        else:
            self._is_scheduled = False
            self.start_now()

    def start_now(self) -> None:
        """Begin the next transaction, unless one is under way. A quick one ends here too."""
        if self.batch or not self._jobs:
            return
        jobs = self.batch = self._jobs
        self._jobs, self.has_news = [], False
        try:
            for job in (*jobs, self._last):
                job.seal()
            if (errors := self._commit_at_once(jobs)) is not None:
                self._finish(jobs, errors)
                return
        except (KeyboardInterrupt, SystemExit):
            self.mend()
            raise
        patient = self._threads.run(self._commit_patiently, jobs)
        patient.add_done_callback(partial(self._returned, jobs))
        self._is_away = True

    def mend(self) -> None:
        """A signal's exception may have broken a transaction off, or the call that begins one."""
        if (jobs := self.batch) and not self._is_away:
            self._roll_back()
            self._finish(jobs, dict.fromkeys([*jobs, self._last], InDoubt("a signal has come")))
        if self._is_scheduled or self._jobs:
            self._schedule()

    def _roll_back(self) -> None:
        self._rolled_back()
        with suppress(*ERRORS):  # the jobs must hear of the first error
            self._db.rollback()

    def _commit(self, jobs: list[Job]) -> Failed:
        """One that breaks a constraint fails alone."""
        db, errors = self._db, Failed()
        while True:
            job = None
            try:
                self._begin(jobs)
                for job in jobs:
                    if job not in errors:
                        job.write(db)
                job = None
                self._last.write(db)
                self._end()
            except Exception as error:
                self._roll_back()
                if job is None or isinstance(error, OUTAGES):
                    return dict.fromkeys([*jobs, self._last], error)
                errors[job] = error
            else:
                self._locked_out = False
                return errors

    def _returned(self, jobs: list[Job], outcome: "asyncio.Future[Any]") -> None:
        self._is_away = False
        errors, error = outcome.result()
        self._finish(jobs, dict.fromkeys([*jobs, self._last], error) if error else errors)

    def _finish(self, jobs: list[Job], errors: Failed) -> None:
        # Whoever waits for one of these wakes only after the last one has finished too.
        for job in (*jobs, self._last):
            job.finish(errors.get(job))
        self.batch = []
        if self._jobs and not self._is_scheduled:
            self._schedule()
