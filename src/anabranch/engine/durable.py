"""Runs with a journal: starting them, queueing them, and taking them over."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any

from anabranch.authoring.flow import Flow
from anabranch.contracts.store import (
    Journal,
    Pending,
    Store,
    StoredRun,
    Taken,
    Transaction,
)
from anabranch.engine.following import DurableRun
from anabranch.engine.keeper import Keeper, warn
from anabranch.engine.live import Live, committed
from anabranch.engine.run import Run
from anabranch.engine.runner import Request, first_records
from anabranch.engine.turns import turn_of
from anabranch.model.errors import StoreError, UsageError
from anabranch.model.lifecycle import ENDS, Status
from anabranch.model.queue import QUEUE_SIZE, Queue
from anabranch.runtime import records, snapshot, suspects
from anabranch.runtime.execution import Execution, Interrupted
from anabranch.runtime.host import Host
from anabranch.state.wire import Wire


class Durable(Live):
    def __init__(self, host: Host, store: Store, *, timers: bool) -> None:
        super().__init__(host, store)
        host.store, host.hand_off = store, self._hand_off
        self.keeper = Keeper(self, timers=timers)

    async def run(self, request: Request) -> Run[Any]:
        return await (await self.start(request, stored=False)).settled()

    async def start(
        self, request: Request, *, stored: bool, priority: int | None = None, again: bool = True
    ) -> DurableRun:
        """With `stored`, return only once the run would survive a crash."""
        flow, id, keeper = request.flow, request.id, self.keeper
        self.archive.add(flow)
        while True:
            if request.given_id:
                was_going = id in self.live
                if run := await self.existing(request):
                    # A repeated request asks for no retry.
                    if (was_going or not again) and run.status in ENDS:
                        return DurableRun(self, id, None)
                    return await self.resume(run, request.timeout, awaited=not stored)
                if id in self.live:  # another caller has started it while we waited
                    continue
            if self._closed:
                raise Interrupted(f"The engine stopped before run {id} could start.")
            if flow.definition.queue or keeper.is_crowded:
                self.host.must_bind(flow.plan.executors)
                if await self.enqueue(request, priority, most=QUEUE_SIZE):
                    return DurableRun(self, id, None)
                continue
            execution = request.execution(self.host)
            execution.attach(self.store.create(id, flow.stored))
            started = DurableRun(self, id, execution)
            self._launch(execution, flow, request.timeout, started.keep if stored else None)
            if stored or request.given_id:
                self.host.starters += stored
                try:
                    await committed(execution)
                finally:
                    self.host.starters -= stored
                if isinstance(execution.crashed, Taken):
                    continue
                if execution.crashed is not None:
                    raise execution.crashed
            return started

    async def existing(self, request: Request) -> StoredRun | None:
        """The run that has this request's id, which has to have been started by one like it."""
        await self.stored(request.id)
        if run := self.store.run(request.id):
            request.must_repeat(run.flow, self.archive.input(run.id))
        return run

    async def enqueue(
        self,
        request: Request,
        priority: int | None = None,
        condition: Transaction | None = None,
        *,
        most: int | None = None,
    ) -> bool:
        """False if the id is in use or the condition stale. `most` is for a flow with no queue."""
        flow, wire = request.flow, request.state.wire
        queue, first = flow.definition.queue, first_records(self.host, wire, request.timeout)
        turn, most = turn_of(flow, wire, priority), queue.size if queue else most
        self.must_be_open(request.id)
        return await self.add(
            Pending(request.id, flow.stored, first, turn, not request.given_id, most, condition)
        )

    async def add(self, run: Pending) -> bool:
        if added := await self.store.enqueue(run):
            self.keeper.stir()
        return added

    async def resume(
        self, run: StoredRun, timeout: float | None = None, *, awaited: bool = True
    ) -> DurableRun:
        execution = self.live.get(run.id)
        if awaited and run.status == "running":
            suspects.step_aside()
        anew = run.status in ENDS and run.status != "completed"
        if anew:
            self.archive.renew(run)
        if (anew or execution is None) and run.status != "completed":
            flow = self.archive.needed_flow(run)
            if anew or self.may_take(run, flow):
                execution = await self.take(run, flow, timeout if anew else None)
        return DurableRun(self, run.id, execution, attempt=run.attempt + anew)

    def has_work(self, run: StoredRun, queue: Queue | None = None) -> bool:
        due = run.wake is not None and run.wake <= self.host.clock.now()
        return (due or run.status == "running") and self.store.is_free(run, queue)

    def may_take(self, run: StoredRun, flow: Flow[Any]) -> bool:
        """Whether it has work, and need not wait for its turn."""
        queue = flow.definition.queue
        is_next = not self.is_queued(run, flow)
        return is_next and self.keeper.has_room and self.has_work(run, queue)

    def is_queued(self, run: StoredRun, flow: Flow[Any]) -> bool:
        """Whether the keeper is to take it, when its turn has come."""
        in_line = flow.definition.queue is not None or self.keeper.max_runs is not None
        return run.status == "pending" and in_line and self.keeper.serves(run.flow)

    async def take(
        self, run: StoredRun, flow: Flow[Any], timeout: float | None = None
    ) -> Execution | None:
        """Go on with a run here, unless someone else has just done so."""

        async def take() -> Execution | None:
            self.must_be_open(run.id)
            self.host.must_bind(flow.plan.executors)
            journal = await self.store.claim(run, flow.definition.queue)
            return self.live.get(run.id) if journal is None else self.go_on(journal, flow, timeout)

        if run.status not in ENDS or not (flow.definition.queue or self.keeper.is_crowded):
            return await self.keeper.claiming(take)
        await self.shielded(self._queue_again(run, flow, timeout))
        return None

    async def _queue_again(self, run: StoredRun, flow: Flow[Any], timeout: float | None) -> None:
        """A new attempt waits for its turn as a new run does."""
        self.must_be_open(run.id)
        root = snapshot.restore(self.store, run.id, flow.codec).replay.root
        self.archive.upgrade(root, run.digest, flow).must_fit(run.id)
        if (journal := await self.store.claim(run)) is not None:
            if timeout is not None:
                journal.log((records.FACT, 0, self.host.clock.now(), "timeout", timeout))
            await self.move(journal, run.attempt + 1, "pending")
            self.keeper.stir()

    async def move(self, journal: Journal, attempt: int, *statuses: Status) -> None:
        """Change the status of a run that has no execution. The last one gives it up."""
        for status in statuses:
            journal.log((records.STATUS, 0, self.host.clock.now(), status, attempt, monotonic()))
        journal.set_status(statuses[-1], attempt)
        if (pending := journal.pending()) is not None:
            await pending
        if journal.stored < journal.length:
            raise StoreError(f"Cannot write run {journal.id} to {self.store.path}. Try again.")

    def _hand_off(self, execution: Execution, id: str, flow: Flow[Any], state: Wire) -> None:
        assert execution.journal is not None
        first = first_records(self.host, state, after=execution)
        execution.journal.enqueue(
            Pending(id, flow.stored, first, turn_of(flow, state, strict=False))
        )

        async def start() -> None:
            await committed(execution)
            self.keeper.stir()
            with suppress(StoreError):  # it stays due
                if run := self.store.run(id):
                    await self._adopt(run)

        self.host.spawn(start())

    async def recover(self) -> list[DurableRun]:
        runs = self.store.runs(status=["running"])[::-1]
        runs += self.store.due(self.host.clock.now(), self.archive.by_name)
        taken = await asyncio.gather(*map(self._adopt, {run.id: run for run in runs}.values()))
        return [DurableRun(self, each.id, each) for each in taken if each is not None]

    async def _adopt(self, run: StoredRun) -> Execution | None:
        """Take a run that nobody asked for by name, so that nobody is there to get an error."""
        flow = self.archive.flow(run)
        if not flow or run.id in self.live or not self.may_take(run, flow):
            return None
        try:
            return await self.take(run, flow)
        except Interrupted:
            return None
        except UsageError as error:
            warn(run.id, error)
            return None
