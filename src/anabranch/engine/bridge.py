"""Calls into the engine's event loop from other loops and from blocking code."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from anabranch.model.errors import UsageError

T = TypeVar("T")


class Bridge:
    """The engine has one loop: the caller's with `async with`, and its own with `with`."""

    loop: asyncio.AbstractEventLoop | None = None
    _thread: threading.Thread | None = None

    def start_thread(self) -> None:
        self.loop = loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=loop.run_forever, name="anabranch", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        loop, thread, self.loop, self._thread = self.loop, self._thread, None, None
        if loop is not None and thread is not None:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    def _target(self, work: Coroutine[Any, Any, Any]) -> asyncio.AbstractEventLoop:
        if self.loop is None:
            work.close()
            raise UsageError("The engine is not open. Use it inside `with` or `async with`.")
        return self.loop

    def call(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        if self.loop is asyncio.get_running_loop():
            return work
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._target(work)))

    def block(self, work: Coroutine[Any, Any, T]) -> T:
        loop = self._target(work)
        with suppress(RuntimeError):
            if asyncio.get_running_loop() is loop:
                work.close()
                raise UsageError(
                    "A blocking call would stop the engine's own event loop. Await the async "
                    "method, or open the engine with `with` instead of `async with`."
                )
        return asyncio.run_coroutine_threadsafe(work, loop).result()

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
            if self.loop is not None:
                asyncio.run_coroutine_threadsafe(_close(items), self.loop)


async def _next(items: AsyncIterator[T]) -> list[T]:
    async for item in items:
        return [item]
    return []


async def _close(items: Any) -> None:
    with suppress(RuntimeError):  # it is still waiting for a caller that was interrupted
        await items.aclose()
