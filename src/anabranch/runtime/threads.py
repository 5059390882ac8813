"""Daemon threads for sync code: as many as are asked for, and never waited for.

A browser has none. There the same jobs are done on the event loop, each in a turn of its own.
"""

import asyncio
import contextvars
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from anabranch.model.errors import UsageError

Outcome = tuple[Any, BaseException | None]
"""A future cannot carry every exception (StopIteration, for one), so they travel as data."""

IN_BROWSER = sys.platform == "emscripten"
_IDLE = 30
MOMENT = 0.0002
"""Seconds for which the event loop may sleep on another thread, to be spared a wake-up."""


def not_in_browser(what: str, instead: str, error: type[Exception] = UsageError) -> None:
    if IN_BROWSER:
        raise error(f"{what}, and Python in a browser has none. {instead}")


class Threads:
    """Jobs wait in one queue, and whenever it holds any, one thread has been called for them.

    That thread gets the interpreter as soon as the others block, so no job waits for another. Quick
    jobs are meanwhile done by a thread that has it already, which spares each a costly hand-over.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._jobs: deque[list[Any]] = deque()
        self._idle: list[SimpleQueue[None]] = []
        self._posted: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._called = self._announced = self._waking = self._closed = False
        self._out = 0
        """How many jobs have yet to be reported on."""
        self._listener: SimpleQueue[None] | None = None

    def run(
        self, function: Callable[..., Any], *args: Any, alone: bool = False
    ) -> asyncio.Future[Outcome]:
        """Cancelling the future abandons the thread.

        If the caller is `alone`, the event loop stands still for a moment to see a quick job done.
        Waking it would cost more than the job.
        """
        future = self._loop.create_future()
        bell = None
        if alone and not (self._out or self._announced or IN_BROWSER):
            bell = self._listener = SimpleQueue()
        self._out += 1
        self._jobs.append([future, contextvars.copy_context(), function, args])
        if not self._called:
            self._call()
        if bell is not None:
            self._listen(bell, alone=True)
        return future

    def catch_up(self) -> bool:
        """Whether callers of quick jobs are about to go on. It waits a moment for those just sent.

        Strands that miss one commit would otherwise stay out of step, and double all later ones.
        """
        if self._jobs and not (self._announced or IN_BROWSER):
            self._listener = SimpleQueue()
            self._listen(self._listener, alone=False)
        return self._announced or self._waking

    def _listen(self, bell: SimpleQueue[None], *, alone: bool) -> None:
        try:
            bell.get(timeout=MOMENT)
        except Empty:
            pass
        finally:
            self._listener = None
            # With one job out, a result is the caller's. Other news has to wait for its turn.
            if alone and len(self._posted) == 1 and self._posted[0][0] == self._resolve:
                self._drain()
            elif self._announced:  # perhaps to us, and not to the loop
                self._loop.call_soon(self._deliver)

    def attend(self, work: Generator[None, Any, None]) -> Callable[[Any], object]:
        """Gives a function that sends `work` a value. It has one thread for its whole life."""
        next(work)
        if IN_BROWSER:
            context = contextvars.copy_context()
            return lambda value: self._loop.call_soon(_send, work, value, context=context)
        inbox: SimpleQueue[Any] = SimpleQueue()

        def serve() -> None:
            while _send(work, inbox.get()):
                pass

        self.run(serve)
        return inbox.put

    def _call(self) -> None:
        if IN_BROWSER:
            self._loop.call_soon(self._work_here)
            return
        self._called = True
        try:
            self._idle.pop().put(None)
        except IndexError:
            try:
                threading.Thread(target=self._work, name="anabranch", daemon=True).start()
            except RuntimeError as error:  # the system allows no more
                self._called = False
                with suppress(IndexError):
                    while True:
                        self.post(self._resolve, self._jobs.popleft()[0], (None, error))

    def _work(self) -> None:
        bell: SimpleQueue[None] = SimpleQueue()
        while True:
            self._called = False
            self._announce()  # what a thread that is busy again has left to us
            while self._jobs:
                self._do_next()
            self._idle.append(bell)
            self._announce()
            if not self._is_called(bell):
                return

    def _work_here(self) -> None:
        self._do_next()
        self._announce()

    def _is_called(self, bell: SimpleQueue[None]) -> bool:
        try:
            bell.get(timeout=0 if self._closed else _IDLE)
        except Empty:
            with suppress(ValueError):  # someone has just taken us, so the bell is about to ring
                self._idle.remove(bell)
                return False
            bell.get()
        return True

    def _do_next(self) -> None:
        try:
            job = self._jobs.popleft()
        except IndexError:  # another thread was quicker
            return
        future, context, function = job[:3]
        if self._jobs and not self._called and not IN_BROWSER:
            self._call()
        if self._posted and not self._called:  # or else the thread that was called will
            self._announce()
        outcome: Outcome
        try:
            # Popped, so that nothing here still holds the state when its commit counts holders.
            outcome = (context.run(function, *job.pop()), None)
        except BaseException as error:
            outcome = (None, error)
        self._posted.append((self._resolve, (future, outcome)))

    def post(self, function: Callable[..., object], *args: Any) -> None:
        """Call on the event loop, in order. A burst of calls wakes the loop once."""
        self._posted.append((function, args))
        self._announce()

    def _announce(self) -> None:
        if self._posted and not self._announced:
            self._announced = True
            if (bell := self._listener) is not None:
                bell.put(None)
            else:
                with suppress(RuntimeError):  # an abandoned thread has outlived the loop
                    self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._drain()
        self._waking = True  # until the callers, whom this has woken, have had their turn
        self._loop.call_soon(setattr, self, "_waking", False)

    def _drain(self) -> None:
        self._announced = False
        for _ in range(len(self._posted)):
            function, args = self._posted.popleft()
            function(*args)

    def _resolve(self, future: asyncio.Future[Outcome], outcome: Outcome) -> None:
        self._out -= 1
        if not future.done():
            future.set_result(outcome)

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().put(None)


def _send(work: Generator[None, Any, None], value: Any) -> bool:
    """False once it has ended."""
    with suppress(StopIteration):
        work.send(value)
        return True
    return False
