"""An isolated strand for each item of a list, run by a few workers that pull."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from inspect import isawaitable
from itertools import count
from time import monotonic
from typing import Annotated, Any

from msgspec import Meta

from anabranch.model.address import Address, Frame
from anabranch.model.errors import FailedEnd, Refusal
from anabranch.model.graph import DONE, Scatter
from anabranch.model.retry import Duration, seconds
from anabranch.model.validate import is_duration
from anabranch.runtime import entries
from anabranch.runtime.calls import AWAIT, call, retrying
from anabranch.runtime.code import Code
from anabranch.runtime.context import Context
from anabranch.runtime.crew import Crew
from anabranch.runtime.embedded import isolated, mapped, run_flow
from anabranch.runtime.failure import Failure, Parked, Stopped
from anabranch.runtime.harvest import Harvest
from anabranch.runtime.parameters import Scope, setting
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.state.codec import SCALARS
from anabranch.state.working import State

_STINT = 0.002
_Count = Annotated[int, Meta(ge=1)]


async def run(strand: Strand, step: Step[Scatter]) -> Step[Any]:
    if strand.memo is None:
        strand.memo = _Scattering(strand, step)
    scattering: _Scattering = strand.memo
    return await (scattering.run() if scattering.deadline is None else scattering.run_timed())


class _Scattering:
    deadline: float | None = None
    expired = False

    def __init__(self, strand: Strand, step: Step[Scatter]) -> None:
        self.strand, self.step, self.scatter = strand, step, step.placement
        self.state = strand.working()
        self.items = strand.pinned_list(self.scatter.over)
        self.concurrency = setting(strand, self.scatter.concurrency, _Count, "concurrency")
        strand.begin(step, {"total": len(self.items)})
        self.crew = Crew(strand)
        self.hired = count()
        self.begun = {part for placement, part in strand.children if placement == step.id}
        self.harvest = Harvest(strand, step, self.items)
        self.fresh = iter(self.harvest.missing)
        self.hands_wanted = len(self.harvest.missing)
        self.failure: Failure | None = None
        if (stored := strand.noted_for_attempt("failure")) is not None:
            self._halt(strand.revive(stored))
        elif self.harvest.broken is not None:
            self._halt(strand.fail(self.harvest.broken))
        if self.scatter.deadline is not None:
            self._set_deadline()

    def _set_deadline(self) -> None:
        strand = self.strand
        if (stored := strand.noted_for_attempt("deadline")) is None:
            limit = seconds(setting(strand, self.scatter.deadline, Duration, "deadline"))
            if not is_duration(limit):
                raise Refusal(f"the deadline must be more than zero seconds, not {limit!r}.")
            strand.note_for_attempt("deadline", stored := [strand.run.now() + limit, limit])
        self.deadline, self.limit = stored

    async def run_timed(self) -> Step[Any]:
        """One timer serves all the items. It stays set while they are parked."""
        strand, parked = self.strand, False
        assert self.deadline is not None
        if self.deadline <= strand.run.now():
            self._expire()
        elif not self.expired:
            strand.run.arm(strand, "scatter", self.deadline, self._expire)
        try:
            return await self.run()
        except Parked:
            parked = True
            raise
        finally:
            if not parked:
                strand.run.disarm(strand, "scatter")

    def _expire(self) -> None:
        # Stopping them again would wake them again, and their clean-up could never park.
        if not self.expired:
            self.expired = True
            self._interrupt(overdue=True)

    async def run(self) -> Step[Any]:
        crew, strand = self.crew, self.strand
        while True:
            wanted = self.hands_wanted + len(crew.ready)
            for _ in range(min(wanted, self.concurrency - crew.running)):
                crew.spawn(self._work)
            if not crew.running:
                break
            await crew.wait()
        if crew.parked:
            raise Parked
        if self.failure is not None:
            raise self.failure
        if not self.harvest.complete:
            raise Stopped
        port, changes = await self.harvest.gather()
        return strand.advance(port if port in self.step.routes else DONE, changes)

    async def _work(self) -> None:
        strand, scatter, crew, run = self.strand, self.scatter, self.crew, self.strand.run
        host, add, items, begun = run.host, self.harvest.add, self.items, self.begun
        # A function that cannot ask where it is needs no strand of its own: it borrows this one.
        hand = None
        if scatter.function and not (
            scatter.retry or scatter.inputs or scatter.parameters or self.step.code.takes_context
        ):
            hand = strand.child(f"worker {next(self.hired)}", State(run.codec, None))
            hand.stopped |= self.failure is not None
            if run.log is None and not (
                self.step.code.is_async or scatter.timeout or self.deadline
            ):
                await self._work_on_thread(hand)
        while True:
            index: Any
            if crew.ready:
                index = crew.ready.popleft().frame.part
            elif (index := next(self.fresh, None)) is None:
                self.hands_wanted = 0
                break
            else:
                if (strand.stopped or self.failure) and strand.find(index) is None:
                    continue
            if monotonic() > host.breath:
                await run.breathe()
            try:
                if self.expired and strand.find(index) is None:
                    self._missed(index, "before it began")
                elif hand is None or run.suspects is not None or index in begun:
                    await self._process(index)
                else:
                    item = items[index]
                    item = item if type(item) in SCALARS else run.codec.copy(item)
                    add(index, DONE, await call(hand, self.step.code, item, scatter.timeout))
            except Stopped:
                if self.expired:
                    self._missed(index, "before it ended")
            except (Exception, SystemExit) as error:
                self._failed(index, error, hand)
        if hand is not None:
            strand.drop(hand)

    async def _work_on_thread(self, hand: Strand) -> None:
        """With nothing to log, a thread pulls for itself: a hand-over costs more than an item."""
        pull = Code(self._pull, is_async=False, takes_context=False)
        with suppress(Stopped):
            while done := await call(hand, pull, hand):
                for index, value, error in done:
                    try:
                        if error is not None:
                            raise Failure.of(error, hand.address())
                        if type(value) not in SCALARS and isawaitable(value):
                            value = await call(hand, AWAIT, value)
                        self.harvest.add(index, DONE, value)
                    except (Exception, SystemExit) as raised:
                        self._failed(index, raised, hand)

    def _pull(self, hand: Strand) -> list[tuple[int, Any, BaseException | None]]:
        """Items for a few milliseconds, or until one needs the event loop."""
        function, copy, until = self.step.code.function, hand.run.codec.copy, monotonic() + _STINT
        done: list[tuple[int, Any, BaseException | None]] = []
        for index in self.fresh:
            try:
                value = function(copy(self.items[index]))
            except BaseException as error:
                return [*done, (index, None, error)]
            done.append((index, value, None))
            if hand.stopped or monotonic() > until or hasattr(value, "__await__"):
                break
        return done

    async def _process(self, index: int) -> None:
        strand, scatter = self.strand, self.scatter
        if scatter.flow is None:
            child = strand.child(index, State(strand.run.codec, None))
            child.stopped |= self.failure is not None
            once = partial(entries.serially, child, partial(self._call, child, index))
            value = await (retrying(child, scatter.retry, once) if scatter.retry else once())
            self.harvest.add(index, DONE, value)
        else:
            plan, start = self.step.plan.flows[scatter.flow], None
            if strand.find(index) is None:
                item = {scatter.item or "": strand.run.codec.copy(self.items[index])}
                start = isolated(strand, plan, item | self._inputs(index))
            child = strand.child(index, start)
            child.stopped |= self.failure is not None
            if self.deadline is not None:
                child.deadline = self.deadline  # so that its waits refuse a late answer
            try:
                terminal = await run_flow(child, plan)
            except Parked:
                self.crew.park(child)
                return
            if terminal.failed:
                raise FailedEnd(f"the item ended at {terminal.name!r}")
            self.harvest.add(index, terminal.name, child.state.loosen())
        strand.drop(child)

    def _inputs(self, index: int) -> dict[str, Any]:
        values = mapped(self.strand.run.codec, self.state, self.scatter.inputs)
        if self.scatter.parameters:
            scope = Scope(self.state, Context(self.strand), item=self.items[index], index=index)
            values |= self.step.arguments[None](scope)
        return values

    async def _call(self, child: Strand, index: int) -> Any:
        code, codec = self.step.code, child.run.codec
        if entries.RESULT in child.notes:
            return codec.decode(child.notes[entries.RESULT])
        if self.scatter.inputs or self.scatter.parameters:
            code = replace(code, function=partial(code.function, **self._inputs(index)))
        value = await call(child, code, codec.copy(self.items[index]), self.scatter.timeout)
        if child.draft and (transaction := entries.take(child)):
            result = codec.encode(value) if self.harvest.wanted else None
            await entries.commit(child, transaction, result)
        return value

    def _missed(self, index: int, when: str) -> None:
        if not self.strand.stopped:
            error = TimeoutError(f"the deadline of {self.limit:g} s for all items passed {when}")
            self._failed(index, error, None)

    def _failed(self, index: int, error: BaseException, hand: Strand | None) -> None:
        strand = self.strand
        *above, here = strand.address(self.step)
        address = Address((*above, Frame(here.placement, here.visit, index)))
        failure = Failure.of(error, address)
        if hand is not None and failure.address == hand.address():
            failure.address = address
        if self.failure is not None:
            return
        harvest = self.harvest
        if self.scatter.on_error == "continue" and not strand.stopped and harvest.broken is None:
            with suppress(Exception, SystemExit):  # folding those that waited for it may fail
                harvest.reject(index, failure)
            if child := strand.find(index):
                strand.drop(child)
            if harvest.broken is None:
                return
        if harvest.broken is not None:
            failure = strand.fail(harvest.broken)
        # Stored, so that after a crash the others go on cleaning up instead of working.
        strand.note_for_attempt("failure", strand.keep(failure))
        self._halt(failure)

    def _halt(self, failure: Failure) -> None:
        self.failure = failure
        self._interrupt(overdue=False)

    def _interrupt(self, *, overdue: bool) -> None:
        for child in list(self.strand.children.values()):
            if child.frame.placement == self.step.id:
                child.interrupt(overdue=overdue)
