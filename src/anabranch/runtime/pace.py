"""Holding work to a rate, and to the concurrency that keeps it under a latency."""

import asyncio
from collections import deque
from dataclasses import replace
from functools import partial

from anabranch.contracts.clock import Clock
from anabranch.model.pace import Adaptive, Rate
from anabranch.runtime.calls import AWAIT, call
from anabranch.runtime.crew import Bell
from anabranch.runtime.strand import Strand

TURN = replace(AWAIT, function=lambda enter: enter())


class _Gate:
    """First come, first served. Whoever gives up has reserved nothing."""

    def __init__(self, rate: Rate, clock: Clock) -> None:
        self.rate, self._clock = rate, clock  # held, so that its id stays its own
        self._starts: deque[float] = deque()
        self._queue = asyncio.Lock()

    async def enter(self, rate: Rate) -> None:
        per: float = rate.per  # type: ignore[assignment]
        async with self._queue:
            while len(self._starts) >= rate.count:
                if (due := self._starts[0] + per) <= self._clock.now():
                    self._starts.popleft()
                    continue
                timer = self._clock.call_at(due, (bell := Bell()).ring)
                try:
                    await bell.rung()
                finally:
                    timer.cancel()
            self._starts.append(self._clock.now())


async def take_turn(strand: Strand, rate: Rate) -> None:
    host, key = strand.run.host, rate.name or id(rate)
    if key not in host.gates:
        host.gates[key] = _Gate(rate, host.clock)
    await call(strand, TURN, partial(host.gates[key].enter, rate))


class Throttle:
    """It doubles the limit until items are first slow, and from then on adds one or takes a third.

    Each verdict is on the slowest tenth of a round of items that began under the present limit.
    """

    def __init__(self, adaptive: Adaptive) -> None:
        self._adaptive, self.limit = adaptive, adaptive.least
        self._times: list[float] = []
        self._since, self._is_probing = 0.0, True

    def observe(self, began: float, ended: float) -> None:
        if began < self._since:
            return
        self._times.append(ended - began)
        if len(self._times) < self.limit:
            return
        target: float = self._adaptive.target  # type: ignore[assignment]
        if sorted(self._times)[len(self._times) * 9 // 10] > target:
            wanted, self._is_probing = self.limit * 2 // 3, False
        else:
            wanted = self.limit * 2 if self._is_probing else self.limit + 1
        self.limit = min(max(wanted, self._adaptive.least), self._adaptive.most)
        self._times, self._since = [], ended
