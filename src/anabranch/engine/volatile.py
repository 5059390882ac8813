"""Runs with no journal. They are known only while they go on."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from anabranch.authoring.flow import Flow
from anabranch.engine.run import LooseEnds, Run
from anabranch.engine.runner import CANCEL_PATIENCE, Request, run_of
from anabranch.model.errors import UsageError
from anabranch.model.lifecycle import ENDS
from anabranch.runtime.events import Event, Narrator
from anabranch.runtime.execution import Execution
from anabranch.runtime.host import Host
from anabranch.state.wire import Wire

if TYPE_CHECKING:
    from anabranch.contracts.store import Record

KEPT_EVENTS = 10_000
"""How far a reader of events may fall behind before it misses some."""


class Volatile:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.live: dict[str, Execution] = {}
        self._started: dict[str, VolatileRun] = {}
        host.hand_off = self._hand_off

    def _hand_off(self, _: Execution, id: str, flow: Flow[Any], state: Wire) -> None:
        if id not in self.live:
            self.start(Request(flow, flow.codec.decode(state), id, None))

    async def run(self, request: Request) -> Run[Any]:
        task = asyncio.current_task(self.host.loop)
        if request.id in self.live:
            return await self.start(request).settled()
        if task is None or task.cancelling() or request.flow.plan.awaits:
            return await self._run_apart(request)
        # A task of its own would cost more than a short run does.
        execution = self.live[request.id] = request.execution(self.host)
        execution.caller = task
        try:
            execution.begin(request.timeout)
            await execution.drive()
        finally:
            self._forget(request.id)
        if execution.caller_cancels:
            raise asyncio.CancelledError
        return _result(execution)

    async def _run_apart(self, request: Request) -> Run[Any]:
        """Code that awaits may cancel its own task, as a TaskGroup does, so it gets one."""
        execution = self.live[request.id] = request.execution(self.host)
        driver = self.host.spawn(self._drive(execution, request.timeout))
        try:
            await asyncio.wait([driver])
        except asyncio.CancelledError:
            execution.cancel()
            await asyncio.wait([driver])
            raise
        return _result(execution)

    def start(self, request: Request) -> VolatileRun:
        if request.id in self.live:
            execution = self.live[request.id]
            request.must_repeat(execution.plan.name, execution.root.origin)
            return self.find(request.id)
        execution = self.live[request.id] = request.execution(self.host)
        started = self._started[request.id] = VolatileRun(execution)
        execution.log = started.log
        self.host.spawn(self._drive(execution, request.timeout))
        return started

    async def _drive(self, execution: Execution, timeout: float | None) -> None:
        try:
            execution.begin(timeout)
            await execution.drive()
        finally:
            self._started.pop(execution.id, None)
            self._forget(execution.id)

    def _forget(self, id: str) -> None:
        del self.live[id]
        self.host.announce(id)

    def find(self, id: str) -> VolatileRun:
        if id not in self.live:
            raise UsageError(
                f"No run {id!r} is going on, and an engine with no journal forgets those that end."
            )
        return self._started.get(id) or VolatileRun(self.live[id])

    async def cancel(self, id: str) -> Run[Any]:
        started = self.find(id)
        started.execution.cancel()
        try:
            async with asyncio.timeout(CANCEL_PATIENCE):
                return await started.settled()
        except TimeoutError:
            return started.now()

    async def close(self) -> None:
        """Nothing could resume them, so they are cancelled, and get to clean up."""
        while going := [each for each in map(self.find, self.live) if not each.over]:
            for each in going:
                each.execution.cancel()
            await asyncio.gather(*(each.settled() for each in going), return_exceptions=True)


def _result(execution: Execution) -> Run[Any]:
    if execution.crashed is not None:
        raise execution.crashed
    return run_of(execution, [])


class VolatileRun:
    def __init__(self, execution: Execution) -> None:
        self.id, self.execution = execution.id, execution
        self._narrator = Narrator(execution.codec.decode)
        self.told: deque[Event] = deque(maxlen=KEPT_EVENTS)

    def log(self, record: Record) -> None:
        if event := self._narrator.tell(record):
            self.told.append(event)
            self.execution.host.announce(self.id)

    @property
    def over(self) -> bool:
        return self.execution.status in ENDS or self.execution.crashed is not None

    def now(self) -> Run[Any]:
        each = self.execution
        details = (each.root.state.snapshot(), each.history.copy(), LooseEnds.of(each.root))
        return Run(each.id, each.plan.name, each.status, 1, each.outcome, each.error, [], details)

    async def settled(self) -> Run[Any]:
        with self.execution.host.watching(self.id) as bell:
            while not self.over:
                await bell.rung()
        return _result(self.execution)

    async def events(self, after: int = 0) -> AsyncGenerator[Event, None]:
        with self.execution.host.watching(self.id) as bell:
            while True:
                over = self.over
                fresh = list(takewhile(lambda event: event.seq > after, reversed(self.told)))  # noqa: B023
                for event in reversed(fresh):
                    after = event.seq
                    yield event
                if over:
                    return
                await bell.rung()
