"""Cutting a run off at a chosen step, between the runtime and its journal."""

from asyncio import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

from anabranch.authoring.flow import Flow
from anabranch.contracts.store import Journal, Record, StoredFlow, Transaction
from anabranch.model import graph as g
from anabranch.model.errors import AnabranchError, UsageError, suggest
from anabranch.runtime import records
from anabranch.runtime.execution import Execution
from anabranch.state.wire import Wire
from anabranch.stores.sqlite.store import SqliteStore
from anabranch.testing.names import by_name, own_name, places

_NEVER_COMMITTED = (g.Terminal, g.Break, g.Continue)


class Crash(AnabranchError):
    """The crash that a test asked for has happened. Resume `run_id` to go on."""

    def __init__(self, run_id: str, step: str, committed: bool) -> None:
        super().__init__(run_id, step, committed)
        self.run_id = run_id

    def __str__(self) -> str:
        run, step, committed = self.args
        when = "was committed" if committed else "had run and before its commit"
        return f"Run {run} crashed, as the test asked, after {step!r} {when}."


@dataclass(eq=False)
class Trap:
    name: str
    flow: str
    targets: set[tuple[int, str, str]]
    """The kind of record that ends the step, and the step's flow and id."""
    visits_left: int
    committed: bool

    @classmethod
    def set(cls, flow: Flow[Any], name: str, visit: int, committed: bool) -> "Trap":
        if not isinstance(flow, Flow):
            raise UsageError(f"crash_after takes a Flow and a step's name, not {flow!r:.60}.")
        if type(visit) is not int or visit < 1:
            raise UsageError(f"visit counts from 1, and cannot be {visit!r}.")
        found = places(flow.definition.family())
        known = by_name(each for each in found if not isinstance(each[1], _NEVER_COMMITTED))
        if not isinstance(name, str) or name not in known:
            raise UsageError(f"Flow {flow.name!r} has no step {name!r}. {suggest(name, known)}")
        targets = set()
        for holder, each in known[name]:
            by_item = isinstance(each, g.Scatter) and name == own_name(each)
            targets.add((records.ITEM if by_item else records.STEP, holder.model.name, each.id))
        return cls(name, flow.name, targets, visit, committed)


class _Done(NamedTuple):
    """A step or an item that has just been done."""

    target: tuple[int, str, str]
    strand: int | None
    item: Any = None


def _done(run: Execution, record: Record) -> _Done:
    """What a record of a step, of an item, or of a call's result tells of."""
    kind, number = record[:2]
    strand = next(each for each in run.root.family() if each.number == number)
    if kind == records.STEP:
        return _Done((kind, strand.step.plan.name, record[3]), number)
    if kind == records.ITEM:
        return _Done((kind, strand.step.plan.name, strand.step.id), number, record[3])
    if hasattr(strand, "step") or strand.parent is None:
        return _Done((records.STEP, strand.step.plan.name, strand.step.id), number)
    step = strand.parent.step  # a scatter function's strand stands at no step
    return _Done((records.ITEM, step.plan.name, step.id), strand.parent.number, strand.frame.part)


class TrappedStore(SqliteStore):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.traps: list[Trap] = []
        self.down: dict[str, Crash] = {}
        """The runs that have crashed, until they are taken up again."""

    def create(self, id: str, flow: StoredFlow) -> Any:
        return _TrappedJournal(self, super().create(id, flow))

    def claim_by_answer(self, *arguments: Any) -> Any:
        if (journal := super().claim_by_answer(*arguments)) is None:
            return None
        self.down.pop(journal.id, None)
        return _TrappedJournal(self, journal)

    async def _claim(self, *arguments: Any) -> Any:
        journals = await super()._claim(*arguments)
        for journal in journals:
            if self.down.pop(journal.id, None):
                journal.orphaned = self._is_running(journal.id)
        return [_TrappedJournal(self, journal) for journal in journals]

    def _is_running(self, id: str) -> bool:
        return (run := self.run(id)) is not None and run.status == "running"


class _TrappedJournal:
    """A journal to the run, and the run to its journal.

    A crash keeps or loses whole commits, so it leaves only what a killed process could.
    """

    _run: Execution

    def __init__(self, store: TrappedStore, journal: Journal) -> None:
        self._store, self._journal = store, journal
        self._ahead: list[tuple[int, Trap]] = []
        """Traps that are met once the journal has stored so many records."""
        self._counted: set[tuple[Trap, _Done]] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._journal, name)

    def attach(self, run: Execution) -> None:
        self._run = run
        self._journal.attach(self)

    def log(self, record: Record) -> None:
        self._journal.log(record)
        if record[0] in (records.STEP, records.ITEM):
            for trap, done in self._met(record):
                if trap.committed:
                    self._ahead.append((self._journal.length, trap))
                elif (trap, done) in self._counted:
                    self._counted.remove((trap, done))
                else:
                    self._visit(trap)

    def log_if(self, transaction: Transaction, record: Record) -> Future[str | Exception | None]:
        """A call that wrote to the key-value store is committed by this, ahead of its step."""
        outcome = self._journal.log_if(transaction, record)
        for trap, done in self._met(record):
            if not trap.committed:
                self._counted.add((trap, done))
                self._visit(trap)
        return outcome

    def _met(self, record: Record) -> list[tuple[Trap, _Done]]:
        if traps := [trap for trap in self._store.traps if trap.flow == self._run.plan.name]:
            done = _done(self._run, record)
            return [(trap, done) for trap in traps if done.target in trap.targets]
        return []

    def committed(self, length: int) -> None:
        self._run.committed(length)
        while self._ahead and self._ahead[0][0] <= self._journal.stored:
            self._visit(self._ahead.pop(0)[1])

    def _visit(self, trap: Trap) -> None:
        if self._run.crashed is None and trap in self._store.traps:
            trap.visits_left -= 1
            if not trap.visits_left:
                self._store.traps.remove(trap)
                crash = Crash(self._run.id, trap.name, trap.committed)
                self._store.down[crash.run_id] = crash
                self._run.crash(crash)
                self._journal.abandon()

    def deliver(self, cancelled: bool, answers: dict[str, Wire]) -> None:
        self._run.deliver(cancelled, answers)

    def crash(self, error: BaseException) -> None:
        self._run.crash(error)
