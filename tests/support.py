"""What many tests share."""

import asyncio
import heapq
import itertools
from dataclasses import dataclass, field

from anabranch import node


@dataclass
class Box:
    """A state with a little of everything."""

    log: list[str] = field(default_factory=list)
    n: int = 0
    items: list = field(default_factory=list)
    out: list = field(default_factory=list)
    data: dict = field(default_factory=dict)
    answer: str = ""


def say(name, effects=None):
    """A node that appends its name to the state's log, and to `effects`, which no crash undoes."""

    async def function(state):
        state.log.append(name)
        if effects is not None:
            effects.append(name)

    return node(function, name=name)


class VirtualClock:
    """Stands still until a test moves it. Use it on the engine's own event loop."""

    def __init__(self, start=1_000_000.0):
        self.time = start
        self._timers = []
        self._order = itertools.count()

    def now(self):
        return self.time

    def call_at(self, when, callback):
        timer = _Timer(callback)
        heapq.heappush(self._timers, (when, next(self._order), timer))
        if when <= self.time:
            asyncio.get_running_loop().call_soon(self.advance, 0)
        return timer

    @property
    def pending(self):
        """The times of the timers that are set."""
        return sorted(when for when, _, timer in self._timers if timer.callback)

    def advance(self, seconds):
        self.time += seconds
        while self._timers and self._timers[0][0] <= self.time:
            if callback := heapq.heappop(self._timers)[2].callback:
                callback()

    async def leap(self, seconds):
        """Wait until a timer is set for that far ahead, and go there."""
        await until(lambda: any(abs(when - self.time - seconds) < 1e-6 for when in self.pending))
        self.advance(seconds + 1e-7)


class _Timer:
    def __init__(self, callback):
        self.callback = callback

    def cancel(self):
        self.callback = None


async def until(condition, patience=20):
    """Yield until something is true. The patience only turns a hang into a failure."""
    async with asyncio.timeout(patience):
        while not condition():
            await asyncio.sleep(0.001)
