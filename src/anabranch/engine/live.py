"""The runs with a journal that are in memory: how they get there, and how they leave."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from anabranch.authoring.flow import Flow
from anabranch.contracts.store import (
    Journal,
    Store,
    Taken,
    on_outage,
)
from anabranch.engine.archive import FLOW, Archive
from anabranch.engine.keeper import Keeper, stop, warn
from anabranch.engine.warm import Warm
from anabranch.model.errors import StoreError
from anabranch.runtime import records, snapshot
from anabranch.runtime.execution import Execution, Interrupted
from anabranch.runtime.host import Host
from anabranch.runtime.replay import Replay

T = TypeVar("T")
Keep = Callable[[Execution], None]
"""Is given a run that leaves memory, unless a follower is, who may change its state."""


class Live:
    keeper: Keeper

    def __init__(self, host: Host, store: Store) -> None:
        self.host, self.store, self.archive = host, store, Archive(store)
        self.live: dict[str, Execution] = {}
        self._warm = Warm()
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        self._warm.clear()
        for execution in list(self.live.values()):
            stop(execution)
        for id in list(self.host.watchers):
            self.host.announce(id)
        await self.keeper.close()

    def must_be_open(self, id: str) -> None:
        if self._closed:
            raise Interrupted(f"The engine stopped before run {id} ended.")

    def shielded(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """A claim that was left halfway, by a caller who gave up, would keep its run from all."""
        task = self.host.spawn(work)
        # Once the caller has gone, asyncio would log the error that was meant for it.
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return asyncio.shield(task)

    def go_on(
        self, journal: Journal, flow: Flow[Any] | None = None, timeout: float | None = None
    ) -> Execution:
        """With a run that has just been claimed. If that fails, it is given up again."""
        try:
            self.must_be_open(journal.id)
            flow = flow or self.archive.flow(journal)
            assert flow is not None
            if execution := self._warm.take(journal, flow):
                execution.come_back(journal)
            else:
                execution = Execution(self.host, flow.plan, flow.codec, journal.id)
                self._restore(execution, journal, flow)
            if execution.crashed is not None:
                raise execution.crashed
        except BaseException as error:
            if flow is not None:
                self.keeper.set_aside(journal.id, flow, error)
            journal.abandon()
            raise
        self.keeper.take_back(journal.id)
        self._launch(execution, flow, timeout)
        return execution

    def _restore(self, execution: Execution, journal: Journal, flow: Flow[Any]) -> None:
        if (whole := journal.read_ahead()) is None:
            restored = snapshot.restore(self.store, execution.id, flow.codec)
        else:
            restored = snapshot.Restored(Replay(whole, flow.codec), snapshot.EVERY)
        digest = journal.digest
        upgrade = self.archive.upgrade(restored.replay.root, digest, flow)
        upgrade.must_fit(execution.id)
        if upgrade.versions.pending:
            journal.log((records.TREE, 0, execution.now(), restored.replay.snapshot()))
        execution.restore(restored)
        execution.attach(journal)
        if digest != flow.stored.digest and execution.crashed is None:
            execution.root.establish(FLOW, [digest, flow.stored.digest])
            journal.set_flow(flow.stored, upgrade.versions.waits())

    def _launch(
        self, execution: Execution, flow: Flow[Any], timeout: float | None, keep: Keep | None = None
    ) -> None:
        self.live[execution.id] = execution
        execution.begin(timeout)
        self.host.spawn(self._drive(execution, flow, keep))

    def _crash(self, execution: Execution, store: object, error: StoreError) -> None:
        """A step could not read the store. That is not its failure, whatever it does next."""
        if store is self.store:
            crash = partial(execution.crash, error)
            crash() if self.host.on_loop() else self.host.threads.post(crash)

    async def _drive(self, execution: Execution, flow: Flow[Any], keep: Keep | None) -> None:
        id, has_returned = execution.id, False
        on_outage.set(partial(self._crash, execution))
        try:
            await execution.drive()
            has_returned = True
        finally:
            if execution.crashed is not None and execution.journal is not None:
                if not isinstance(execution.crashed, Taken):
                    self.keeper.set_aside(id, flow, execution.crashed)
                if self.keeper.max_runs and not isinstance(execution.crashed, Taken | Interrupted):
                    warn(id, execution.crashed)
                with suppress(asyncio.CancelledError):  # the loop is shutting down
                    if has_returned:  # a signal's exception has to reach the loop at once
                        await committed(execution)
                execution.journal.abandon()
            elif execution.restored and execution.status == "parked" and not self._closed:
                self._warm.offer(execution, flow)
            if self.live.get(id) is execution:
                del self.live[id]
            if not execution.finish() and keep is not None:
                keep(execution)
            self.host.announce(id)
            if self.keeper.is_crowded or flow.definition.queue:
                self.keeper.stir()

    async def stored(self, id: str) -> None:
        """Wait until the store has caught up with a run here, and it has left if it is leaving."""
        if execution := self.live.get(id):
            await committed(execution)
            if execution.crashed is not None or not (execution.journal and execution.journal.owned):
                await execution.finished()


async def committed(execution: Execution) -> None:
    if execution.journal is not None and (pending := execution.journal.pending()) is not None:
        await asyncio.shield(pending)  # the run's strands wait on it too
