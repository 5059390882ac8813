"""One run in memory: from its start or a resume, until it ends or has nothing to do."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cached_property
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, Any

from anabranch.model.errors import FailedEnd, StoreError
from anabranch.model.graph import Terminal
from anabranch.model.lifecycle import ENDS, MOVES, History, Status
from anabranch.runtime import outlining, records, snapshot
from anabranch.runtime.activity import Stay, keep_trace
from anabranch.runtime.alarms import Alarms
from anabranch.runtime.calls import SLICE
from anabranch.runtime.compaction import Compactor
from anabranch.runtime.compile import observed_twin
from anabranch.runtime.crew import Bell
from anabranch.runtime.embedded import run_flow
from anabranch.runtime.failure import Crashed, Failure, Parked, Stopped
from anabranch.runtime.host import Host
from anabranch.runtime.outlining import Outliner
from anabranch.runtime.step import Plan
from anabranch.runtime.stopping import stops_process
from anabranch.runtime.strand import Strand
from anabranch.runtime.suspects import Suspects
from anabranch.runtime.walk import limit
from anabranch.state import outside, secret
from anabranch.state.codec import Codec
from anabranch.state.wire import Wire

if TYPE_CHECKING:
    from anabranch.contracts.store import Journal, Record, StoredWait

_LINGER = 2.0
"""A run whose next timer is this near stays in memory: reading it back would cost more."""


class Interrupted(StoreError):
    """The engine closed before the run ended. The run can be resumed."""


class Execution:
    root: Strand
    journal: Journal | None = None
    log: Callable[[Record], None] | None = None
    status: Status = "pending"
    attempt = 1
    outcome: str | None = None
    error: Failure | None = None
    crashed: BaseException | None = None
    cancelled = False
    next_strand = 0
    next_snapshot = 0
    next_outline = outlining.EVERY
    restored = False
    earlier: Sequence[tuple[Status, int, float, float]] = ()
    """The history that it was restored with."""
    may_go_on = False
    """It has parked, but is kept for `come_back`."""
    alarms: Alarms | None = None
    suspects: Suspects | None = None
    _wake = inf
    _compactor: Compactor | None = None
    caller: asyncio.Task[Any] | None = None
    """The user's own task, if the run has none of its own."""
    caller_cancels = 0
    _followers: tuple[asyncio.Future[None], ...] | None = ()

    def __init__(self, host: Host, plan: Plan, codec: Codec, id: str) -> None:
        if plan.executors:
            host.must_bind(plan.executors)
        if host.observers:
            plan = observed_twin(plan)
        self.host, self.plan, self.codec, self.id = host, plan, codec, id
        self.now = host.clock.now
        self.history: History = []
        self.crash_report: list[BaseException] = []
        self.bell = Bell()

    def attach(self, journal: Journal) -> None:
        self.journal, self.log = journal, journal.log
        self.answers: dict[str, Wire] = {}
        if not self.may_go_on:
            self.waiting: dict[str, Strand] = {}
            self.asked: dict[str, StoredWait] = {}
            """The waits of those strands, but for any that were opened before it was read back."""
        self.root.guarded = True
        if self.restored:
            self.suspects = Suspects.of(self, orphaned=journal.orphaned)
        else:
            self.next_snapshot = snapshot.EVERY
        journal.attach(self)

    def committed(self, length: int) -> None:
        if self.id in self.host.watchers:
            self.host.announce(self.id)
        is_due = length >= self.next_snapshot or (self._compactor and self._compactor.is_due)
        if is_due and self.status not in ENDS and (store := self.host.store):
            with suppress(StoreError):  # the next write finds that out
                self.next_snapshot, taken = snapshot.take(store, self.id, length)
                if self.crashed is None and self.compactor.offer(length, taken, self.now()):
                    self.next_outline = 0
                    self.outliner.save(length)
        if length >= self.next_outline:
            self.outliner.committed(length)

    @cached_property
    def outliner(self) -> Outliner:
        assert self.host.store is not None and self.journal is not None
        return Outliner(self.host.store, self.journal)

    @property
    def compactor(self) -> Compactor:
        if self._compactor is None:
            self._compactor = Compactor(self.journal)
        return self._compactor

    def restore(self, restored: snapshot.Restored) -> None:
        replay, self.next_snapshot = restored
        self.root, self.next_strand, self.restored = replay.root, replay.next_strand, True
        self.status, self.attempt, *_ = replay.history[-1]
        self.earlier = replay.history
        for strand in replay.strands.values():
            strand.run = self

    def come_back(self, journal: Journal) -> None:
        """Go on after parking, as if it had never left memory."""
        past = (*self.earlier, *self.history)
        began = next(each for each in past if each[1] == self.attempt)
        self.earlier, self.history = [began, past[-1]], []
        self.crash_report, self._followers, self._compactor = [], (), None
        vars(self).pop("outliner", None)
        self.attach(journal)
        self.may_go_on = False
        if self.alarms is not None:
            self.alarms.go_on()

    async def drive(self) -> None:
        """Run until an end, or until the run has left memory. A crash is left in `crashed`."""
        secrets = self.host.secrets
        token = None if secrets is None else secret.source.set(secrets)
        rules = outside.allowed.set(outside.IN_RUN)
        stay = Stay(self) if self.plan.observed else None
        try:
            while self.status == "running":
                try:
                    self._reach(await run_flow(self.root, self.plan))
                except Failure as failure:
                    self._fall(failure)
                except Stopped:
                    self._fall(None)
                except Parked:
                    if not await self._park():
                        return
                    self._move("running")
            if self.journal is not None:
                if (stored := self.journal.pending(len(self.host.tasks) < 2)) is not None:
                    await stored
        except BaseException as error:
            self.abort(error)
        finally:
            if stay is not None:
                stay.close()
            try:
                outside.allowed.reset(rules)
                if token is not None:
                    secret.source.reset(token)
            except ValueError:  # an abandoned task is collected in another context
                pass
            if self.alarms is not None:
                self.alarms.stop()

    def begin(self, timeout: float | None) -> None:
        root = self.root
        if self.status in ENDS:
            self.status, self.attempt = "pending", self.attempt + 1
            self._record()
        elif not self.restored:
            self._record()
            if self.plan.observed:
                keep_trace(self)  # the caller's, in the commit that `start` waits for
        if self.status == "pending":
            timeout = timeout or root.facts.get("timeout")
        if self.status != "running":
            self._move("running")
        if timeout is not None:
            root.establish("timeout", timeout)
            root.establish("deadline", self.now() + timeout)
        if "deadline" in root.facts:
            limit(root, root.facts["deadline"])

    def _reach(self, terminal: Terminal) -> None:
        self.outcome = terminal.name
        if terminal.failed:
            self.error = self.root.fail(FailedEnd(f"the flow ended at {terminal.name!r}"))
        self._move("failed" if terminal.failed else "completed")

    def _fall(self, failure: Failure | None) -> None:
        """End without having reached a terminal."""
        root, self.error = self.root, failure
        expired = root.facts.get("expired") == self.attempt
        if expired and failure is None:
            self.error = root.fail(TimeoutError(f"the run took over {root.facts['timeout']:g} s"))
        self._move("timed_out" if expired else "cancelled" if self.cancelled else "failed")

    @property
    def wake(self) -> float | None:
        """The time of its next timer."""
        return None if self.alarms is None else self.alarms.first

    async def _park(self) -> bool:
        """Wait until there is something to do. False if the run has left memory instead."""
        journal, root, wake = self.journal, self.root, self.wake
        self._move("parked")
        if journal is not None and not root.woken:
            near = wake is not None and wake < self.now() + _LINGER and not self.waiting
            journal.park(wake, release=not near)
            if (stored := journal.pending(len(self.host.tasks) < 2)) is not None:
                await stored
            if not journal.owned:
                return False
        while not root.woken:
            await self.wait(self.bell.rung())
        if self.crashed is not None:
            raise Crashed
        return True

    def _move(self, status: Status) -> None:
        if self.crashed is not None:
            raise Crashed
        assert status in MOVES[self.status], (self.status, status)
        self.status = status
        self._record()
        if self.journal is not None and status != "parked":
            error = self.error and self.error.encode()
            self.journal.set_status(status, self.attempt, self.outcome, error)
            self._wake = inf
            if self.alarms and status == "running" and (wake := self.wake) is not None:
                self.expect(wake)

    def _record(self) -> None:
        tick = monotonic()
        self.history.append((self.status, self.attempt, self.now(), tick))
        if self.log is not None:
            self.root.log(records.STATUS, self.status, self.attempt, tick)
            if self._compactor is not None:
                self._compactor.spare()

    # From outside

    def finished(self) -> asyncio.Future[None]:
        """Ends when it leaves memory. Each caller gets a future of their own to cancel."""
        future = self.host.loop.create_future()
        if self._followers is None:
            future.set_result(None)
        else:
            self._followers += (future,)
        return future

    def finish(self) -> bool:
        """Whether it had followers."""
        followers, self._followers = self._followers, None
        for future in followers or ():
            if not future.done():
                future.set_result(None)
        return bool(followers)

    def deliver(self, cancelled: bool, answers: dict[str, Wire]) -> None:
        self.answers.update(answers)
        for id in answers.keys() & self.waiting.keys():
            self.waiting[id].wake()
        if cancelled:
            self.cancel()
        self.root.wake()

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            self.root.interrupt()

    def crash(self, error: BaseException) -> None:
        """Stop as a killed process would: nothing more is logged, and no handler runs."""
        if self.crashed is None:
            self.crashed = error
            self.crash_report.append(error)
            self.log = None if self.journal is None else _ignore
            self.root.interrupt(shielded=True)

    def abort(self, error: BaseException) -> None:
        """One of the run's tasks has ended by something that is no failure of a step."""
        if isinstance(error, Exception):
            self.crash(error)
        else:
            self.crash(Interrupted(f"The engine stopped before run {self.id} ended."))
            if (is_signal := stops_process(error)) and self.journal is not None:
                self.journal.abandon()  # it may have come between records that belong together
            if is_signal or isinstance(error, KeyboardInterrupt | GeneratorExit):
                raise error

    def disturbed(self, task: asyncio.Task[Any]) -> None:
        """Take care of requests to cancel a task that did not come from us."""
        if task is self.caller:
            if task.cancelling() > self.caller_cancels:
                self.caller_cancels = task.cancelling()
                self.cancel()
        elif self.host.closing:
            self.abort(asyncio.CancelledError())
        else:
            while task.cancelling():  # a node has cancelled its own task
                task.uncancel()

    # For strands

    async def wait(self, event: Awaitable[object]) -> None:
        """Await something, or return early because this task was disturbed."""
        try:
            await event
        except asyncio.CancelledError:
            task = asyncio.current_task()
            assert task is not None
            self.disturbed(task)

    async def breathe(self) -> None:
        if monotonic() > self.host.breath:
            # Set first, or every run would yield in turn, and each split one commit in two.
            self.host.breath = monotonic() + SLICE
            await self.wait(asyncio.sleep(0))

    def arm(self, strand: Strand, name: str, when: float, callback: Callable[[], None]) -> None:
        if self.alarms is None:
            self.alarms = Alarms(self.host.clock)
        if self.alarms.add((strand, name), when, callback):
            self.expect(when)

    def expect(self, when: float) -> None:
        """Store a timer's time, so that any engine can take the run up then if we have died.

        One that is called off stays stored. At worst the run is recovered unasked.
        """
        if when < self._wake and self.journal is not None and self.crashed is None:
            self._wake = when
            self.journal.set_wake(when)

    def disarm(self, strand: Strand, name: str) -> None:
        if self.alarms is not None:
            self.alarms.remove((strand, name))


def _ignore(record: Record) -> None:
    pass
