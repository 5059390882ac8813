"""Following a run that has a journal, wherever it goes on."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar

from anabranch.authoring.flow import Flow
from anabranch.contracts.store import Away, StoredRun, Taken, on_outage
from anabranch.engine.archive import Reader, decoded
from anabranch.engine.run import Run, Waits
from anabranch.engine.runner import run_of
from anabranch.model.lifecycle import ENDS
from anabranch.runtime.events import Event
from anabranch.runtime.execution import Execution
from anabranch.stores.location import PATIENCE

if TYPE_CHECKING:
    from anabranch.engine.durable import Durable

T = TypeVar("T")

_LOOK_AGAIN = 0.2
"""Seconds between looks at a run's owner, which writes nothing when it dies."""
_SMALL = 4096
"""Bytes of journal up to which a handle holds its run's result."""


async def patiently(runs: "Durable", id: str, look: Callable[[], Awaitable[T]]) -> T:
    """Wait for a server that is away, as long as the run's owner does."""
    deadline = None
    while True:
        try:
            return await look()
        except Away:
            now = runs.host.loop.time()
            if now > (deadline := deadline or now + PATIENCE):
                raise
        runs.must_be_open(id)
        await asyncio.sleep(_LOOK_AGAIN)


def _in_a_step() -> bool:
    return on_outage.get() is not None


class DurableRun:
    """Follows a run, here or in another process. If it `drives`, it replaces a dead owner."""

    _kept: Run[Any] | None = None

    def __init__(
        self, runs: "Durable", id: str, execution: Execution | None, *, attempt: int = 0,
        drives: bool = True, holds: bool = False,
    ) -> None:  # fmt: skip
        self.id, self._runs, self._drives = id, runs, drives
        self._attempt = attempt
        """The attempt to wait for: another process may be just about to start it."""
        self._crash = execution.crash_report if execution else []
        """Not the execution itself, which has to leave memory when the run parks."""
        self._held = execution if holds else None
        """For a caller who asks for the result at once: a quick run may have left already."""

    def keep(self, execution: Execution) -> None:
        """Hold a small result that nobody has asked for yet, which spares reading the run back."""
        journal = execution.journal
        is_small = journal is not None and journal.written < _SMALL and not journal.has_blobs
        if is_small and execution.status == "completed" and execution.crashed is None:
            with suppress(Exception):  # a state that cannot be built says so when it is read back
                self._kept = run_of(execution, [])

    async def stored(self) -> None:
        await self._runs.stored(self.id)

    async def settled(self) -> Run[Any]:
        while True:
            execution, self._held = self._runs.live.get(self.id) or self._held, None
            if execution:
                self._crash = execution.crash_report
                await execution.finished()
                try:
                    run = self._from_memory(execution)
                except Away:
                    if self._crash:
                        raise
                    run = None
                del execution
            elif self._kept:
                run, self._kept = self._kept, None  # its state is the caller's to change
            elif self._crash and not isinstance(self._crash[0], Taken):
                raise self._crash[0]
            else:
                run = await patiently(self._runs, self.id, self._from_store)
            if run is not None:
                return run

    def _from_memory(self, execution: Execution) -> Run[Any] | None:
        if isinstance(execution.crashed, Taken):  # it has done nothing, and the store tells why
            return None
        if (live := self._runs.live.get(self.id)) is execution:  # it was kept, and is at work again
            return None
        if execution.crashed is not None:
            raise execution.crashed
        archive = self._runs.archive
        history = partial(archive.history, self.id) if execution.restored else None
        if execution.status in ENDS:
            return run_of(execution, [], history)
        if live or execution.root.woken or self._is_due(execution.wake):
            return None
        asked = execution.asked
        if len(asked) < len(execution.waiting):
            if not self._is_idle(archive.find(self.id)):
                return None
            stored = archive.store.waits(run=self.id)
            asked = execution.asked = {it.id: it for it in stored if it.id in execution.waiting}
        waits = Waits(list(asked.values()), partial(decoded, execution.codec))
        return run_of(execution, waits, history) if waits else None

    def _is_due(self, wake: float | None) -> bool:
        return wake is not None and wake <= self._runs.host.clock.now()

    def _is_idle(self, run: StoredRun) -> bool:
        return run.status == "parked" and run.owner is None and not self._is_due(run.wake)

    async def _from_store(self) -> Run[Any] | None:
        """Look at a run that is not live here, and wait for news if there is nothing to say yet."""
        runs, host, store = self._runs, self._runs.host, self._runs.store
        if self.id in runs.live:  # the keeper has taken it during an outage
            return None
        run = runs.archive.find(self.id)
        idle, ended = self._is_idle(run), run.status in ENDS
        if (ended and run.attempt >= self._attempt) or (idle and store.waits(run=self.id, limit=1)):
            return runs.archive.load(run)
        runs.must_be_open(self.id)
        # A worker that is full of runs which wait for others would never have room for those.
        is_urgent = _in_a_step() and runs.keeper.is_full and runs.keeper.serves(run.flow)
        flow = runs.archive.flow(run) if self._drives or is_urgent else None
        if flow and self._may_take(run, flow, is_urgent=is_urgent):
            if execution := await runs.take(run, flow):
                self._crash = execution.crash_report  # it may be gone before we look again
            return None
        with host.watching(self.id) as bell:
            if idle and run.wake is not None:
                timer = host.clock.call_at(run.wake, bell.ring)
            else:  # one that the keeper will take, or that we never take, writes when it moves on
                is_kept = runs.keeper.max_runs is not None and runs.keeper.serves(run.flow)
                is_calm = flow is None or (not is_urgent and (is_kept or runs.is_queued(run, flow)))
                timer = host.loop.call_later(_LOOK_AGAIN * (10 if is_calm else 1), bell.ring)
            try:
                await bell.rung()
            finally:
                timer.cancel()
        return None

    def _may_take(self, run: StoredRun, flow: Flow[Any], *, is_urgent: bool) -> bool:
        runs = self._runs
        if run.status in ENDS:
            return runs.store.is_free(run)
        if is_urgent and not runs.keeper.draining:
            return runs.has_work(run, flow.definition.queue)
        return runs.may_take(run, flow)

    async def events(self, after: int = 0) -> AsyncGenerator[Event, None]:
        runs, host = self._runs, self._runs.host

        async def open_reader() -> Reader:
            return Reader(runs.archive, self.id, after)

        async def read_on() -> Iterator[Event]:
            events = iter(reader)
            return chain([*islice(events, 1)], events)

        def ended(task: asyncio.Task[Any]) -> None:
            _ = task.cancelled() or task.exception()  # the reader may have gone
            bell.ring()

        reader = await patiently(runs, self.id, open_reader)
        with host.watching(self.id) as bell:
            ending = host.spawn(self.settled())
            ending.add_done_callback(ended)
            try:
                while True:
                    over = ending.done()
                    events = await patiently(runs, self.id, read_on)
                    try:
                        for event in events:
                            yield event
                    except Away:
                        continue  # from the event after the last one
                    if over:
                        ending.result()
                        return
                    await bell.rung()
            finally:
                ending.cancel()
