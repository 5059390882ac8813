"""The reference's time and concurrency: coroutines, timers, and who has been stopped.

Within one instant the engine may do things in any order. Where that order could change the
result, the timeline notes a *doubt*, and what follows is no longer a prediction.
"""

import heapq
import itertools
import types
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any


class Stop(Exception):
    """A line was cancelled, has lost a race or has run out of time."""


class TooLong(Exception):
    """The scenario goes round and round."""


class Line:
    """One line of execution, for one attempt."""

    def __init__(self, parent: "Line | None", now: float, *, shielded: bool = False) -> None:
        self.parent, self.shielded, self.children = parent, shielded, []
        self.stopped = bool(parent and parent.stopped and not shielded)
        self.expired = self.overdue = False
        """Overdue is stopped by nothing but a deadline inside the run."""
        self.timer: Timer | None = None
        self.touch(now)
        if parent:
            parent.children.append(self)

    def ancestry(self) -> Iterator["Line"]:
        line = self
        while line:
            yield line
            line = line.parent

    def touch(self, now: float) -> None:
        for line in self.ancestry():
            line.touched = now

    def check(self) -> None:
        if self.stopped:
            raise Stop


class Timer:
    def __init__(self, line: Line | None, action: Callable[[], None]) -> None:
        self.line, self.action = line, action


@types.coroutine
def _suspend(keep: Callable[[Callable[[], None]], None]):
    yield keep


class Timeline:
    def __init__(self, outage: tuple[float, float] | None) -> None:
        """What falls due during an outage happens at its end."""
        self.now, self.outage = 0.0, outage
        self.doubt: tuple[float, str] | None = None
        self._timers: list[tuple[float, int, Timer]] = []
        self._ready: deque[Coroutine[Any, Any, None]] = deque()
        self._begun: set[Coroutine[Any, Any, None]] = set()
        self._order = itertools.count()

    def unsure(self, why: str) -> None:
        self.doubt = self.doubt or (self.now, why)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._ready.append(work)
        self._begun.add(work)

    def run(self) -> None:
        too_long = False
        while self._ready or (self._timers and not too_long):
            if self._ready:
                work = self._ready.popleft()
                try:
                    work.send(None)(lambda work=work: self.spawn(work))
                except StopIteration:
                    continue
                except TooLong:  # all that is ready still starts, or Python would warn of it
                    too_long = True
            else:
                when, _, timer = heapq.heappop(self._timers)
                if action := timer.action:
                    self.now, timer.action = when, None
                    action()
        for work in self._begun:  # what waits for ever is not left to the garbage collector
            work.close()
        if too_long:
            raise TooLong

    def at(self, when: float, line: Line | None, action: Callable[[], None]) -> Timer:
        timer = Timer(line, action)
        if when < float("inf"):
            heapq.heappush(self._timers, (self.possible(when), next(self._order), timer))
        return timer

    def possible(self, when: float) -> float:
        """The first time from `when` on at which anything can happen."""
        if self.outage and self.outage[0] < when < self.outage[1]:
            when = self.outage[1]
        return max(when, self.now)

    async def pause(self, line: Line, until: float) -> None:
        line.check()

        def keep(resume: Callable[[], None]) -> None:
            line.timer = self.at(until, line, resume)

        line.touch(self.now)
        await _suspend(keep)
        line.timer = None
        line.check()
        line.touch(self.now)

    def contest(self, lines: Iterable[Line]) -> None:
        """Something is decided over these lines. Do they move in this very instant?"""
        due = [timer.line for when, _, timer in self._timers if when == self.now and timer.action]
        busy = {each for line in due if line for each in line.ancestry()}
        if any(line.touched == self.now or line in busy for line in lines):
            self.unsure("a tie")

    def stop(self, line: Line, *, overdue: bool = False) -> None:
        if not line.stopped or (line.overdue and not overdue):
            line.stopped, line.overdue = True, overdue
            if line.timer and (resume := line.timer.action):
                line.timer.action = None
                resume()
            for child in line.children:
                if not child.shielded:
                    self.stop(child, overdue=overdue)

    def limit(self, line: Line, deadline: float) -> Timer:
        def expire() -> None:
            if not line.stopped:
                self.contest([line])
                line.expired = True
                self.stop(line, overdue=line.parent.parent is not None)

        if deadline <= self.now:
            expire()
        return self.at(deadline, line, expire)


class Team:
    """Coroutines that run at once. `next` gives each one's label and result as it ends."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._ended, self._waiter = timeline, deque(), []
        self.size = 0

    def add(self, label: Any, work: Coroutine[Any, Any, Any]) -> None:
        async def serve() -> None:
            try:
                self._ended.append((label, await work))
            except (Stop, Fault) as error:
                self._ended.append((label, error))
            if self._waiter:
                self._waiter.pop()()

        self.size += 1
        self._timeline.spawn(serve())

    async def next(self) -> tuple[Any, Any]:
        if not self._ended:
            await _suspend(self._waiter.append)
        self.size -= 1
        return self._ended.popleft()


class Fault(Exception):
    """A failure. Those that nodes raise have their try's token."""

    def __init__(self, type: str, token: str = "", *, final: bool = False) -> None:
        self.type, self.token, self.cause = type, token, None
        self.final = final
        """It is never retried."""
        self.escapes: object = None
        """The scope whose undo failed with it. That scope's own `catch` does not see it."""

    def after(self, original: "Fault | None") -> "Fault":
        if self.cause is None and original is not self:
            self.cause = original
        return self

    def chain(self) -> list[tuple[str, str]]:
        return [(self.type, self.token), *(self.cause.chain() if self.cause else ())]
