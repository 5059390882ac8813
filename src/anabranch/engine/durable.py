"""Runs with a journal: starting them, taking them over, and following them wherever they run."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import suppress
from time import monotonic
from typing import Any

from anabranch.authoring.flow import Flow
from anabranch.contracts.store import Store, StoredRun, Taken
from anabranch.engine.archive import Archive, Reader
from anabranch.engine.run import Run
from anabranch.engine.runner import CANCEL_PATIENCE, Request, run_of
from anabranch.model.errors import StoreError, UsageError, ValueRefused
from anabranch.model.lifecycle import ENDS
from anabranch.runtime import records
from anabranch.runtime.events import Event
from anabranch.runtime.execution import Execution, Interrupted
from anabranch.runtime.host import Host
from anabranch.runtime.replay import Replay
from anabranch.runtime.strand import Strand
from anabranch.state.working import State

POLL = 0.05
"""Seconds between looks at what other processes have stored, and at timers that are due."""

_log = logging.getLogger("anabranch")


class Durable:
    def __init__(self, host: Host, store: Store, *, timers: bool) -> None:
        self.host, self.store, self.archive = host, store, Archive(store)
        self.live: dict[str, Execution] = {}
        self._timers = timers
        self.closed = False
        self._refused: set[tuple[str, Flow[Any]]] = set()
        self._keeper = host.loop.create_task(self._keep())

    async def close(self) -> None:
        self.closed = True
        self._keeper.cancel()
        for execution in list(self.live.values()):
            execution.abort(asyncio.CancelledError())
        for id in list(self.host.watchers):
            self.host.announce(id)
        await asyncio.wait([self._keeper])

    # Starting and taking over

    async def start(self, request: Request, *, stored: bool) -> "DurableRun":
        """With `stored`, return only once the run would survive a crash."""
        flow, id = request.flow, request.id
        self.archive.add(flow)
        while True:
            if request.given_id:
                await self.stored(id)
            if request.given_id and (run := self.store.run(id)):
                request.must_repeat(run.flow, self.archive.input(id))
                return await self.resume(run, request.timeout)
            if id in self.live:
                await asyncio.sleep(0)
                continue
            execution = Execution(self.host, flow.plan, flow.codec, id)
            execution.root = Strand(execution, State(flow.codec, request.wire))
            execution.root.origin = request.wire
            execution.attach(self.store.create(id, flow.stored))
            self._launch(execution, request.timeout)
            if stored or request.given_id:
                await _stored(execution)
                if isinstance(execution.crashed, Taken):
                    continue
                if execution.crashed is not None:
                    raise execution.crashed
            return DurableRun(self, id, execution)

    async def resume(self, run: StoredRun, timeout: float | None = None) -> "DurableRun":
        execution = self.live.get(run.id)
        anew = run.status in ENDS and run.status != "completed"
        if (anew or execution is None) and run.status != "completed":
            flow = self.archive.needed_flow(run)
            if anew or self.has_work(run):
                execution = await self.take(run, flow, timeout if anew else None)
        return DurableRun(self, run.id, execution, attempt=run.attempt + anew)

    def has_work(self, run: StoredRun) -> bool:
        due = run.wake is not None and run.wake <= self.host.clock.now()
        return (due or run.status == "running") and self.store.is_free(run)

    async def take(
        self, run: StoredRun, flow: Flow[Any], timeout: float | None = None
    ) -> Execution | None:
        """Go on with a run here, unless someone else has just done so."""
        if (journal := await self.store.claim(run)) is None:
            return self.live.get(run.id)
        execution = Execution(self.host, flow.plan, flow.codec, run.id)
        try:
            execution.restore(Replay(self.store.records(run.id), flow.codec, execution))
            _must_fit(execution)
            if self.closed:
                raise Interrupted(f"The engine stopped before run {run.id} could go on.")
        except BaseException:
            journal.abandon()
            raise
        execution.attach(journal)
        self._launch(execution, timeout)
        return execution

    def _launch(self, execution: Execution, timeout: float | None) -> None:
        self.live[execution.id] = execution
        execution.begin(timeout)
        self.host.spawn(self._drive(execution))

    async def _drive(self, execution: Execution) -> None:
        id = execution.id
        try:
            await execution.drive()
            if execution.crashed is not None and execution.journal is not None:
                await _stored(execution)
                execution.journal.abandon()
        finally:
            if self.live.get(id) is execution:
                del self.live[id]
            execution.finish()
            self.host.announce(id)

    async def recover(self) -> list["DurableRun"]:
        runs = self.store.runs(status=["running"])[::-1]
        runs += self.store.due(self.host.clock.now(), self.archive.by_name)
        taken = await asyncio.gather(*map(self._adopt, {run.id: run for run in runs}.values()))
        return [DurableRun(self, each.id, each) for each in taken if each is not None]

    async def _adopt(self, run: StoredRun) -> Execution | None:
        """Take a run that nobody asked for by name, so that nobody is there to get an error."""
        flow = self.archive.flow(run)
        if (
            not flow
            or run.id in self.live
            or (run.id, flow) in self._refused
            or not self.has_work(run)
        ):
            return None
        try:
            return await self.take(run, flow)
        except UsageError as error:
            self._refused.add((run.id, flow))
            _log.warning("%s", error)
            return None

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(POLL)
            with suppress(StoreError):  # whoever needs the store hears of it
                if self.store.poll():
                    for id in self.host.watchers.keys() - self.live.keys():
                        self.host.announce(id)
                if self._timers and self.archive.by_name:
                    due = self.store.due(self.host.clock.now(), self.archive.by_name)
                    await asyncio.gather(*map(self._adopt, due), return_exceptions=True)

    # The inbox

    async def stored(self, id: str) -> None:
        """Wait until the store has caught up with a run that goes on here."""
        if execution := self.live.get(id):
            await _stored(execution)

    async def nudge(self, id: str) -> "DurableRun":
        """Go on with a run whose inbox has just been given something, if nobody else does."""
        run = self.archive.find(id)
        flow, execution = self.archive.flow(run), self.live.get(id)
        if execution is None and flow and run.status not in ENDS and self.has_work(run):
            execution = await self.take(run, flow)
        return DurableRun(self, id, execution)

    async def cancel(self, id: str) -> Run[Any]:
        await self.stored(id)
        owned = self.archive.find(id).owner is not None
        await self.store.cancel(id)
        run = self.archive.find(id)
        if run.status not in ENDS and not self.archive.flow(run) and self.store.is_free(run):
            if not self.store.flow(run.digest).cleans_up:
                await self._end_cancelled(run)
        else:
            started = await self.nudge(id)
            with suppress(TimeoutError):
                async with asyncio.timeout(CANCEL_PATIENCE if owned else None):
                    return await started.settled()
        return self.archive.load(self.archive.find(id))

    async def _end_cancelled(self, run: StoredRun) -> None:
        """A flow with no clean-up has no code left to run, so the run can end without it."""
        if (journal := await self.store.claim(run)) is None:
            return
        for status in ("running", "cancelled")[run.status == "running" :]:
            journal.log(
                (records.STATUS, 0, self.host.clock.now(), status, run.attempt, monotonic())
            )
        journal.set_status("cancelled", run.attempt)
        if (pending := journal.pending()) is not None:
            await asyncio.shield(pending)


async def _stored(execution: Execution) -> None:
    if execution.journal is not None and (pending := execution.journal.pending()) is not None:
        await asyncio.shield(pending)  # the run's strands wait on it too


def _must_fit(execution: Execution) -> None:
    """Refuse, before anything runs, a flow that has lost what the run needs."""
    plans = [execution.plan]
    for plan in plans:
        plans += [inner for inner in plan.flows.values() if inner not in plans]
    strands = execution.root.family()
    problems = [
        f"it stands at {position!r}, which the flow no longer has"
        for position in dict.fromkeys(strand.position for strand in strands)
        if position is not None and not any(position in plan.steps for plan in plans)
    ]
    try:
        _ = execution.root.state.working
    except ValueRefused as refusal:
        problems.append(f"its state no longer loads: {str(refusal).rstrip('.')}")
    if problems:
        raise UsageError(
            f"Run {execution.id} cannot go on with this version of {execution.plan.name!r}: "
            f"{'; '.join(problems)}. Resume it with the version that it started on."
        )


class DurableRun:
    """Follows a run, here or in another process. If it `drives`, it replaces a dead owner."""

    def __init__(
        self, runs: Durable, id: str, execution: Execution | None, *, attempt: int = 0,
        drives: bool = True,
    ) -> None:  # fmt: skip
        self.id, self._runs, self._drives = id, runs, drives
        self._attempt = attempt
        """The attempt to wait for: another process may be just about to start it."""
        self._crash = execution.crash_report if execution else []
        """Not the execution itself, which has to leave memory when the run parks."""

    async def stored(self) -> None:
        await self._runs.stored(self.id)

    async def settled(self) -> Run[Any]:
        while True:
            if execution := self._runs.live.get(self.id):
                self._crash = execution.crash_report
                await execution.finished()
                run = self._from_memory(execution)
                del execution
            else:
                run = await self._from_store()
            if run is not None:
                return run

    def _from_memory(self, execution: Execution) -> Run[Any] | None:
        if execution.crashed is not None:
            raise execution.crashed
        if execution.status in ENDS:
            return run_of(execution, [])
        archive = self._runs.archive
        run = archive.find(self.id)
        waits = archive.waits(self.id, archive.flow(run)) if self._is_idle(run) else []
        return run_of(execution, waits) if waits else None

    def _is_idle(self, run: StoredRun) -> bool:
        early = run.wake is None or run.wake > self._runs.host.clock.now()
        return run.status == "parked" and run.owner is None and early

    async def _from_store(self) -> Run[Any] | None:
        """Look at a run that is not live here, and wait for news if there is nothing to say yet."""
        runs, host, store = self._runs, self._runs.host, self._runs.store
        if self._crash:
            raise self._crash[0]
        run = runs.archive.find(self.id)
        idle, ended = self._is_idle(run), run.status in ENDS
        if (ended and run.attempt >= self._attempt) or (idle and store.waits(run=self.id)):
            return runs.archive.load(run)
        if runs.closed:
            raise Interrupted(f"The engine stopped before run {self.id} ended.")
        flow = runs.archive.flow(run) if self._drives else None
        if flow and (store.is_free(run) if ended else runs.has_work(run)):
            await runs.take(run, flow)
            return None
        with host.watching(self.id) as bell:
            if idle and run.wake is not None:
                timer = host.clock.call_at(run.wake, bell.ring)
            else:  # an owner that dies writes nothing
                timer = host.loop.call_later(POLL * 4, bell.ring)
            try:
                await bell.rung()
            finally:
                timer.cancel()
        return None

    async def events(self, after: int = 0) -> AsyncGenerator[Event, None]:
        host = self._runs.host
        reader = Reader(self._runs.archive, self.id, after)

        def ended(task: asyncio.Task[Any]) -> None:
            _ = task.cancelled() or task.exception()  # the reader may have gone
            bell.ring()

        with host.watching(self.id) as bell:
            ending = host.spawn(self.settled())
            ending.add_done_callback(ended)
            try:
                while True:
                    over = ending.done()
                    for event in reader:
                        yield event
                    if over:
                        ending.result()
                        return
                    await bell.rung()
            finally:
                ending.cancel()
