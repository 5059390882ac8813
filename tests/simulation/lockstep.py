"""A sync source's thread, which runs only while the event loop waits for it."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_local = threading.local()


class _Ended(BaseException):
    """The process is over."""


class Lockstep:
    def __init__(self, loop: Any, work: Callable[[], None]) -> None:
        self._loop, self._work, self._is_over = loop, work, False
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        self._thread = threading.Thread(target=self._live, daemon=True)
        self._thread.start()
        loop.call_late(self.resume)

    def _live(self) -> None:
        _local.thread = self
        asyncio._set_running_loop(self._loop)
        self._go.acquire()
        try:
            with suppress(_Ended):
                if not self._is_over:
                    self._work()
        finally:
            self._is_over = True
            self._paused.release()

    def resume(self) -> None:
        if not self._is_over:
            self._go.release()
            self._paused.acquire()

    def end(self) -> None:
        self._is_over = True
        self._go.release()
        self._thread.join()

    def _pause(self) -> None:
        if not self._is_over:
            self._paused.release()
            self._go.acquire()
        if self._is_over:
            raise _Ended


def block(keep: Callable[[Callable[[], None]], object]) -> None:
    """Pause the calling thread. `keep` is given what resumes it."""
    keep(_local.thread.resume)
    _local.thread._pause()


class Grants:
    """Stands in for the queue on which such a thread waits to be asked for more."""

    def __init__(self) -> None:
        self._loop, self._items, self._waiting = asyncio.get_running_loop(), deque(), []

    def put(self, item: Any) -> None:
        self._items.append(item)
        if self._waiting:
            self._loop.call_late(self._waiting.pop())

    def get(self) -> Any:
        if not self._items:
            block(self._waiting.append)
        return self._items.popleft()
