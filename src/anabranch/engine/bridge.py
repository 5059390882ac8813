"""Calls into the engine's event loop from other loops and from blocking code."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any, TypeVar

from anabranch.engine.errands import Errand, Errands
from anabranch.model.errors import UsageError
from anabranch.runtime.threads import not_in_browser

T = TypeVar("T")

_PATIENCE = 0.5
_NOT_OPEN = "The engine is not open. Use it inside `with` or `async with`."


class Bridge:
    """The engine has one loop: the caller's with `async with`, and its own with `with`."""

    loop: asyncio.AbstractEventLoop | None = None
    _thread: threading.Thread | None = None

    def __init__(self) -> None:
        self._lock = threading.RLock()  # no call may be sent to a loop that was told to stop
        self._errands = Errands()

    def start_thread(self) -> None:
        not_in_browser("`with Engine()` needs a thread", "Use `async with`, and await its methods.")
        self._errands = Errands(owns_loop=True)
        self.loop = loop = asyncio.new_event_loop()
        self._stopped = stopped = loop.create_future()
        self._thread = threading.Thread(
            target=_serve, args=(loop, stopped), name="anabranch", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        with self._lock:
            loop, thread, self.loop, self._thread = self.loop, self._thread, None, None
            self._errands = Errands()
        if loop is not None and thread is not None:
            loop.call_soon_threadsafe(self._stopped.set_result, None)
            thread.join()

    def _hand_over(
        self, work: Coroutine[Any, Any, Any], send: Callable[[Any, asyncio.AbstractEventLoop], T]
    ) -> T:
        with self._lock:
            if self.loop is not None:
                return send(work, self.loop)
        work.close()
        raise UsageError(_NOT_OPEN)

    def _send(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return self._hand_over(work, asyncio.run_coroutine_threadsafe)

    def must_be_open(self) -> None:
        if self.loop is None:
            raise UsageError(_NOT_OPEN)

    def call(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        if self.loop is asyncio.get_running_loop():
            return work
        return asyncio.wrap_future(self._send(work))

    def block(self, work: Coroutine[Any, Any, T]) -> T:
        if (running := asyncio._get_running_loop()) is not None and running is self.loop:
            work.close()
            raise UsageError(
                "A blocking call would stop the engine's own event loop. Await the async "
                "method, or open the engine with `with` instead of `async with`."
            )
        errand, errands = Errand(work), self._errands
        try:
            self._hand_over(work, lambda _, loop: errands.send(errand, loop))
            outcome: tuple[T, BaseException | None] = errand.outcome.get()
        except KeyboardInterrupt:  # just as Ctrl-C cancels an async caller
            errands.call_off(errand)
            raise
        result, error = outcome
        if error is not None:
            raise error
        return result

    async def iterate(self, items: AsyncIterator[T]) -> AsyncIterator[T]:
        try:
            while batch := await self.call(_next(items)):
                yield batch[0]
        finally:
            if self.loop is not None:
                await self.call(_close(items))

    def iterate_blocking(self, items: AsyncIterator[T]) -> Iterator[T]:
        try:
            while batch := self.block(_next(items)):
                yield batch[0]
        finally:
            with suppress(UsageError):
                self._send(_close(items))


def _serve(loop: asyncio.AbstractEventLoop, stopped: "asyncio.Future[None]") -> None:
    with closing(loop):
        _complete(loop, stopped)
        _complete(loop, loop.create_task(_wind_down()))


def _complete(loop: asyncio.AbstractEventLoop, work: "asyncio.Future[None]") -> None:
    while not work.done():
        # asyncio lets these out of any task. Ending this thread would leave its callers waiting.
        with suppress(KeyboardInterrupt, SystemExit):
            loop.run_until_complete(work)


async def _wind_down() -> None:
    """End the calls that are still under way, and the tasks that nodes have left behind."""
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=_PATIENCE)
    await asyncio.get_running_loop().shutdown_asyncgens()


async def _next(items: AsyncIterator[T]) -> list[T]:
    async for item in items:
        return [item]
    return []


async def _close(items: Any) -> None:
    with suppress(RuntimeError):  # it is still waiting for a caller that was interrupted
        await items.aclose()
