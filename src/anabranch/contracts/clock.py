"""Time, passed in so that a test can leap over a two-day timeout."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def now(self) -> float:
        """Seconds since the epoch. Deadlines are stored in these, to outlive a reboot."""

    def call_at(self, when: float, callback: Callable[[], object]) -> Timer:
        """Call back on the running event loop, once `now()` has reached `when`."""


class SystemClock:
    now = staticmethod(time.time)

    def call_at(self, when: float, callback: Callable[[], object]) -> Timer:
        return _WallTimer(when, callback)


class _WallTimer:
    """The loop's clock stands still while a machine sleeps, so look at the wall now and then."""

    def __init__(self, when: float, callback: Callable[[], object]) -> None:
        self._when, self._callback = when, callback
        self._arm()

    def _arm(self) -> None:
        delay = min(self._when - time.time(), 10)
        self._handle = asyncio.get_running_loop().call_later(delay, self._look)

    def _look(self) -> None:
        if time.time() >= self._when:
            self._callback()
        else:
            self._arm()

    def cancel(self) -> None:
        self._handle.cancel()
