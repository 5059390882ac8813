"""A clock that stands still until it is moved."""

import asyncio
import heapq
import itertools
from collections.abc import Callable
from math import inf


class _Timer:
    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None


class VirtualClock:
    """Use it on the engine's own event loop."""

    def __init__(self, start: float) -> None:
        self.time = start
        self._timers: list[tuple[float, int, _Timer]] = []
        self._order = itertools.count()

    def now(self) -> float:
        return self.time

    def call_at(self, when: float, callback: Callable[[], object]) -> _Timer:
        timer = _Timer(callback)
        heapq.heappush(self._timers, (when, next(self._order), timer))
        if when <= self.time:
            asyncio.get_running_loop().call_soon(self.move_to, when)
        return timer

    def next(self) -> float:
        """The time of the first timer. Infinite if there is none."""
        while self._timers and self._timers[0][2].callback is None:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else inf

    def move_to(self, time: float) -> None:
        """Fire the timers up to then, all at once. It never goes back."""
        self.time = max(self.time, time)
        while self._timers and self._timers[0][0] <= self.time:
            if callback := heapq.heappop(self._timers)[2].callback:
                callback()
