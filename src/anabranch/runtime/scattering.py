"""An isolated strand for each item of a list, run by a few workers that pull."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from inspect import isawaitable
from itertools import count, filterfalse
from time import monotonic
from typing import Annotated, Any

from msgspec import Meta

from anabranch.model.address import Address, Frame
from anabranch.model.errors import FailedEnd, Refusal
from anabranch.model.graph import DONE, Scatter
from anabranch.model.pace import Adaptive
from anabranch.model.retry import Duration, seconds
from anabranch.model.validate import is_duration
from anabranch.runtime import entries
from anabranch.runtime.calls import AWAIT, call, retrying
from anabranch.runtime.code import Code
from anabranch.runtime.context import Context
from anabranch.runtime.crew import Crew
from anabranch.runtime.embedded import isolated, mapped, run_flow
from anabranch.runtime.failure import Failure, Parked, Stopped
from anabranch.runtime.fold import GATHER, Fold
from anabranch.runtime.harvest import Harvest
from anabranch.runtime.pace import Throttle, take_turn
from anabranch.runtime.parameters import Scope, setting
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.state.codec import SCALARS
from anabranch.state.reach import Reach
from anabranch.state.working import State

_STINT = 0.002
_Count = Annotated[int, Meta(ge=1)]


class Scattering:
    """Over a list. `Streaming` overrides how items come in."""

    items: Any
    harvest: Harvest | Fold
    fold: Fold | None = None
    fresh: Any
    """An iterator of what is yet to start."""
    deadline: float | None = None
    failure: Failure | None = None
    expired = False
    _throttle: Throttle | None = None
    mark: Callable[[int], None] | None = None
    """Is told of each item that borrows a worker's strand, before its call."""

    def __init__(self, strand: Strand, step: Step[Scatter], usual: int) -> None:
        """`usual` is the concurrency if the scatter gives none."""
        self.strand, self.step, self.scatter = strand, step, step.placement
        # A list is only read, and a commit need not then look at the state's other large fields.
        scatter = self.scatter
        is_plain = scatter.over and not (scatter.inputs or scatter.parameters)
        self.state = strand.working(Reach() if is_plain else None)
        self.tolerant = self.scatter.on_error == "continue"
        if isinstance(concurrency := self.scatter.concurrency or usual, Adaptive):
            self._throttle = Throttle(concurrency)
            self.concurrency, self.width = concurrency.least, concurrency.most
        else:
            self.concurrency = self.width = setting(strand, concurrency, _Count, "concurrency")
        self.crew = Crew(strand)
        self.hired = count()
        self.begun = {part for placement, part in strand.children if placement == step.id}
        self.hands_wanted = 0
        self._prepare()
        if (stored := strand.noted_for_attempt("failure")) is not None:
            self._halt(strand.revive(stored))
        if self.scatter.deadline is not None:
            self._set_deadline()

    def _prepare(self) -> None:
        strand, scatter = self.strand, self.scatter
        self.items = strand.pinned_list(scatter.over or "")
        self.total = len(self.items)
        strand.begin(self.step, {"total": self.total})
        if scatter.strategy or scatter.errors_strategy:
            self.harvest = self.fold = Fold(strand, self.step, self.items.__getitem__, self.width)
        else:
            self.harvest = Harvest(strand, self.step, self.items)
        missing: Any = range(self.total)
        if len(strand.notes) > 1:
            missing = list(filterfalse(self.harvest.restore(), missing))
        self.fresh, self.hands_wanted = iter(missing), len(missing)

    def _supply(self) -> None:
        """Take in what has come, and ask for more."""

    def _close(self) -> None:
        """Let go of whatever items come from."""

    async def _travel(self, convoy: Any) -> None:
        raise NotImplementedError

    def _set_deadline(self) -> None:
        strand = self.strand
        if (stored := strand.noted_for_attempt("deadline")) is None:
            limit = seconds(setting(strand, self.scatter.deadline, Duration, "deadline"))
            if not is_duration(limit):
                raise Refusal(f"the deadline must be more than zero seconds, not {limit!r}.")
            strand.note_for_attempt("deadline", stored := [strand.run.now() + limit, limit])
        self.deadline, self.limit = stored

    async def run(self) -> Step[Any]:
        """One timer serves all the items. It stays set while they are parked."""
        strand, parked = self.strand, False
        if self.deadline is not None and self.deadline <= strand.run.now():
            self._expire()
        elif self.deadline is not None and not self.expired:
            strand.run.arm(strand, "scatter", self.deadline, self._expire)
        strand.run.compactor.enter()
        try:
            await self._work_through()
            self.state = None  # the commit counts who holds it
            port, changes = await self.harvest.gather()
            return strand.advance(port if port in self.step.routes else DONE, changes)
        except Parked:
            parked = True
            raise
        finally:
            strand.run.compactor.leave()
            self._close()
            if self.deadline is not None and not parked:
                strand.run.disarm(strand, "scatter")
            if self.fold is not None:
                await self.fold.close()

    def _expire(self) -> None:
        # Stopping them again would wake them again, and their clean-up could never park.
        if not self.expired:
            self.expired = True
            self._interrupt(overdue=True)

    async def _work_through(self) -> None:
        crew = self.crew
        while True:
            await self._fold(Fold.advance)
            self._supply()
            wanted = self.hands_wanted + len(crew.ready)
            for _ in range(min(wanted, self.concurrency - crew.running)):
                crew.spawn(self._work)
            if not (crew.running or self._expects_more):
                break
            await crew.wait()
        await self._fold(Fold.advance)
        if crew.parked:
            await self._fold(Fold.pause)
        if crew.parked or crew.ready:  # one that woke meanwhile has us entered again
            raise Parked
        if self.failure is not None:
            raise self.failure
        if self.harvest.folded < self.total or self._is_cut_short:
            raise Stopped

    @property
    def _expects_more(self) -> bool:
        return False

    @property
    def _is_cut_short(self) -> bool:
        return False

    async def _fold(self, work: Callable[[Fold], Awaitable[None]]) -> None:
        if self.fold is not None and self.failure is None:
            try:
                await work(self.fold)
            except Stopped:
                pass
            except (Exception, SystemExit) as error:  # no fault of an item's
                if self.failure is None:
                    self.give_up(self.strand.fail(error))

    async def _work(self) -> None:
        strand, scatter, crew, run = self.strand, self.scatter, self.crew, self.strand.run
        host, add, items, begun = run.host, self.harvest.add, self.items, self.begun
        is_paced = self.fold is not None or self._throttle is not None
        # A function that cannot ask where it is needs no strand of its own: it borrows this one.
        hand = None
        special = scatter.retry or scatter.inputs or scatter.parameters or scatter.rate
        asks = (
            scatter.function and self.step.code.takes_context and not self.step.code.hides_context
        )
        if scatter.function and not (special or scatter.batch or asks):
            hand = strand.child(f"worker {next(self.hired)}", State(run.codec, None))
            hand.stopped |= self.failure is not None
            is_timed = scatter.timeout or self.deadline or self._throttle
            if run.log is None and not (self.step.code.is_async or is_timed or scatter.sources):
                await self._work_on_thread(hand)
        while True:
            index: Any
            if is_paced and (crew.running > self.concurrency or self._is_behind):
                break
            if crew.ready:
                index = crew.ready.popleft().frame.part
            elif (index := next(self.fresh, None)) is None:
                self.hands_wanted = 0
                break
            elif (strand.stopped or self.failure) and type(index) is int and not strand.find(index):
                continue
            if monotonic() > host.breath:
                await run.breathe()
            began = run.now() if self._throttle else 0.0
            if type(index) is not int:
                await self._travel(index)
            elif hand is None or run.suspects is not None or index in begun or self.expired:
                await self.alone(index)
            else:
                try:
                    item = items[index]
                    item = item if type(item) in SCALARS else run.codec.copy(item)
                    if self.mark is not None:
                        self.mark(index)
                    add(index, DONE, await call(hand, self.step.code, item, scatter.timeout))
                except (Stopped, Exception, SystemExit) as error:
                    self.failed(index, error, hand)
            if self._throttle:
                self._throttle.observe(began, run.now())
                self.concurrency = self._throttle.limit
                crew.bell.ring()
        if hand is not None:
            strand.drop(hand)

    @property
    def _is_behind(self) -> bool:
        """Once nothing is folded any more, what has begun must still get to clean up."""
        return self.harvest.is_behind and self.failure is None and not self.strand.stopped

    async def alone(self, index: int) -> None:
        """See an item through on a strand of its own."""
        try:
            if self.expired and self.strand.find(index) is None:
                self._missed(index, "before it began")
            else:
                await self._process(index)
        except (Stopped, Exception, SystemExit) as error:
            self.failed(index, error, None)

    async def _work_on_thread(self, hand: Strand) -> None:
        """With nothing to log, a thread pulls for itself: a hand-over costs more than an item."""
        pull = Code(self._pull, is_async=False, takes_context=False)
        with suppress(Stopped):
            while not self._is_behind and (done := await call(hand, pull, hand)):
                for index, value, error in done:
                    try:
                        if error is not None:
                            raise Failure.of(error, hand.address())
                        if type(value) not in SCALARS and isawaitable(value):
                            value = await call(hand, AWAIT, value)
                        self.harvest.add(index, DONE, value)
                    except (Exception, SystemExit) as raised:
                        self.failed(index, raised, hand)

    def _pull(self, hand: Strand) -> list[tuple[int, Any, BaseException | None]]:
        """Items for a few milliseconds, or until one needs the event loop."""
        function, copy, until = self.step.code.function, hand.run.codec.copy, monotonic() + _STINT
        done: list[tuple[int, Any, BaseException | None]] = []
        for index in self.fresh:
            try:
                value = copy_context().run(function, copy(self.items[index]))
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
                start = isolated(strand, plan, item | self.inputs(index, self.items[index]))
            child = strand.child(index, start)
            child.stopped |= self.failure is not None
            if self.deadline is not None:
                child.deadline = self.deadline  # so that its waits refuse a late answer
            if start is not None and scatter.rate is not None:
                await take_turn(child, scatter.rate)
            try:
                terminal = await run_flow(child, plan)
            except Parked:
                self.crew.park(child)
                return
            if terminal.failed:
                raise FailedEnd(f"the item ended at {terminal.name!r}")
            self.harvest.add(index, terminal.name, child.state.loosen())
        strand.drop(child)

    def inputs(self, index: int | None, item: Any) -> dict[str, Any]:
        values = mapped(self.strand.run.codec, self.state, self.scatter.inputs)
        if self.scatter.parameters:
            scope = Scope(self.state, Context(self.strand), item=item, index=index)
            values |= self.step.arguments[None](scope)
        return values

    async def _call(self, child: Strand, index: int) -> Any:
        code, codec, item = self.step.code, child.run.codec, self.items[index]
        if entries.RESULT in child.notes:
            return codec.decode(child.notes[entries.RESULT])
        if self.scatter.rate is not None:
            await take_turn(child, self.scatter.rate)
        if self.scatter.inputs or self.scatter.parameters:
            code = replace(code, function=partial(code.function, **self.inputs(index, item)))
        value = await call(child, code, codec.copy(item), self.scatter.timeout)
        if child.draft and (transaction := entries.take(child)):
            result = codec.encode(value) if self.harvest.wanted else None
            await entries.commit(child, transaction, result)
        return value

    def _missed(self, index: int, when: str) -> None:
        if not self.strand.stopped:
            error = TimeoutError(f"the deadline of {self.limit:g} s for all items passed {when}")
            self.failed(index, error, None)

    def failed(self, index: int, error: BaseException, hand: Strand | None) -> None:
        strand = self.strand
        if isinstance(error, Stopped):
            if self.expired:
                self._missed(index, "before it ended")
            return
        *above, here = strand.address(self.step)
        address = Address((*above, Frame(here.placement, here.visit, index)))
        failure = Failure.of(error, address)
        if hand is not None and failure.address == hand.address():
            failure.address = address
        if self.failure is not None:
            return
        if self.tolerant and not strand.stopped:
            self.harvest.reject(index, failure)
            if child := strand.find(index):
                strand.drop(child)
        else:
            self.give_up(failure)

    def give_up(self, failure: Failure) -> None:
        # Stored, so that after a crash the others go on cleaning up instead of working.
        self.strand.note_for_attempt("failure", self.strand.keep(failure))
        self._halt(failure)

    def _halt(self, failure: Failure) -> None:
        self.failure = failure
        self._interrupt(overdue=False)

    def _interrupt(self, *, overdue: bool) -> None:
        for child in list(self.strand.children.values()):
            if child.frame.placement == self.step.id and child.frame.part != GATHER:
                child.interrupt(overdue=overdue)
        self.crew.bell.ring()
