"""The few runs that are kept after they have parked, because their next answer is likely to come.

Reading a run back costs all that is live in it, so N parked items would take N² time to answer.
Such a run has no owner, as any parked one: the copy counts only if nobody has touched it since.
"""

from asyncio import TimerHandle
from contextvars import Context
from typing import Any, NamedTuple

from anabranch.authoring.flow import Flow
from anabranch.contracts.store import Journal
from anabranch.runtime.execution import Execution

FEWEST = 8
"""A run with fewer waits and timers is read back at most that often before it moves on."""
MOST = 8
SECONDS = 60.0


class _Kept(NamedTuple):
    execution: Execution
    flow: Flow[Any]
    left: object
    timer: TimerHandle


class Warm:
    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}

    def offer(self, execution: Execution, flow: Flow[Any]) -> None:
        """It has just parked, not for the first time."""
        is_wide = max(len(execution.waiting), len(execution.alarms or ())) >= FEWEST
        if is_wide and execution.journal is not None and not execution.root.woken:
            self._drop(id := execution.id)
            if len(self._kept) >= MOST:
                self._drop(next(iter(self._kept)))
            # The present context holds the run, and the loop keeps a timer that was cancelled.
            timer = execution.host.loop.call_later(SECONDS, self._drop, id, context=Context())
            self._kept[id] = _Kept(execution, flow, execution.journal.left, timer)
            execution.may_go_on = True

    def take(self, journal: Journal, flow: Flow[Any]) -> Execution | None:
        kept = self._drop(journal.id)
        return kept.execution if kept and kept.flow is flow and kept.left == journal.found else None

    def clear(self) -> None:
        for id in list(self._kept):
            self._drop(id)

    def _drop(self, id: str) -> _Kept | None:
        if kept := self._kept.pop(id, None):
            kept.timer.cancel()
        return kept
