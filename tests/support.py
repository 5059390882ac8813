"""What many tests share."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from anabranch import node
from anabranch.testing import clock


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


class VirtualClock(clock.VirtualClock):
    """For an engine on the test's own loop. It jumps, as the time of a stopped process does."""

    def __init__(self, start=1_000_000.0):
        super().__init__(start)

    @property
    def pending(self):
        """The times of the timers that are set."""
        return sorted(when for when, _, timer in self._timers if timer.callback)

    def advance(self, seconds):
        self.move_to(self.now() + seconds)

    async def leap(self, seconds):
        """Wait until a timer is set for that far ahead, and go there."""
        await until(lambda: any(abs(when - self.now() - seconds) < 1e-6 for when in self.pending))
        self.advance(seconds + 1e-7)


async def until(condition, patience=20):
    """Yield until something is true. The patience only turns a hang into a failure."""
    async with asyncio.timeout(patience):
        while not condition():
            await asyncio.sleep(0.001)


@contextmanager
def jammed(store, *, after):
    """Meanwhile the store refuses every journal row after that many."""
    full = f"(SELECT count(*) FROM journal) >= {after}"
    jam = f"BEFORE INSERT ON journal WHEN {full} BEGIN SELECT raise(ABORT, 'jam'); END"
    with closing(sqlite3.connect(store)) as db:
        db.execute(f"CREATE TRIGGER jam {jam}")
        yield
        db.execute("DROP TRIGGER jam")
