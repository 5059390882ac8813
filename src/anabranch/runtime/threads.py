"""Daemon threads for sync code: as many as are asked for, and never waited for."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

Outcome = tuple[Any, BaseException | None]
"""A future cannot carry every exception (StopIteration, for one), so they travel as data."""

_IDLE = 30


class Threads:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._idle: list[SimpleQueue[Any]] = []
        self._posted: deque[tuple[Any, ...]] = deque()
        self._announced = self._closed = False

    def run(self, function: Callable[..., Any], *args: Any) -> asyncio.Future[Outcome]:
        """Cancelling the future abandons the thread."""
        future = self._loop.create_future()
        try:
            jobs = self._idle.pop()
        except IndexError:
            jobs = SimpleQueue()
            threading.Thread(target=self._work, args=(jobs,), name="anabranch", daemon=True).start()
        jobs.put([future, contextvars.copy_context(), function, args])
        return future

    def _work(self, jobs: SimpleQueue[Any]) -> None:
        while not self._closed or not jobs.empty():
            try:
                job = jobs.get(timeout=_IDLE)
            except Empty:
                with suppress(ValueError):  # someone has just taken us, so a job is on its way
                    self._idle.remove(jobs)
                    return
                continue
            if job is not None:
                self._do(jobs, job)
                del job

    def _do(self, jobs: Any, job: list[Any]) -> None:
        future, context, function = job[:3]
        outcome: Outcome
        try:
            # Popped, so that nothing here still holds the state when its commit counts holders.
            outcome = (context.run(function, *job.pop()), None)
        except BaseException as error:
            outcome = (None, error)
        self._idle.append(jobs)
        self.post(_resolve, future, outcome)

    def post(self, *call: Any) -> None:
        """Call on the event loop, in order. A burst of calls wakes the loop once."""
        self._posted.append(call)
        if not self._announced:
            self._announced = True
            with suppress(RuntimeError):  # an abandoned thread has outlived the loop
                self._loop.call_soon_threadsafe(self._drain)

    def _drain(self) -> None:
        self._announced = False
        for _ in range(len(self._posted)):
            function, *args = self._posted.popleft()
            function(*args)

    def close(self) -> None:
        self._closed = True
        for jobs in self._idle.copy():
            jobs.put(None)


def _resolve(future: asyncio.Future[Outcome], outcome: Outcome) -> None:
    if not future.done():
        future.set_result(outcome)
