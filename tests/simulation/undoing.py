"""The reference's undo: what is owed, and paying it when a scope fails."""

import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from simulation import flows as f
from simulation.script import State
from simulation.strands import Address, Cell, Exit, Point, Strand
from simulation.timeline import Fault, Line, Stop

if TYPE_CHECKING:
    from simulation.reference import Reference

Walk = Callable[[Strand, Line], Awaitable[Exit]]


@dataclass(eq=False)
class Debt:
    step: f.Step
    address: Address
    strand: Strand
    time: float
    left: State
    points: dict[Strand, Point]
    """The scopes that it is owed to, and where each stood."""
    work: Strand | None = None
    """The undo body, once it has begun."""
    first: State | None = None
    """The state of its scope before the first step that was undone."""
    fault: Fault | None = None


def _carried(old: Any, new: Any, now: Any, first: Any) -> Any:
    if old in (new, now):
        return now if old == new else new
    if isinstance(new, list):
        now, new = now.copy(), new.copy()
        for item in old:
            holder = new if item in new else now
            if item in holder:
                holder.remove(item)
        return now + new
    is_reset = new == now and new in (0, first)
    return now + new - old if isinstance(new, int) and not is_reset else new


class Undoing:
    def __init__(self, reference: "Reference") -> None:
        self.reference, self.time = reference, reference.time
        self.owed: list[Debt] = []
        self.failed: set[Debt] = set()
        self._order: list[Debt] = []

    def owe(self, strand: Strand, step: f.Step) -> None:
        if step.undo:
            around = itertools.takewhile(lambda each: not each.is_sealed, strand.ancestry())
            points = {each: each.point for each in around if each.is_scope}
            self.owed.append(Debt(step, strand.here, strand, self.time.now, strand.state, points))
            self._order.append(self.owed[-1])

    def has_failed_in(self, strand: Strand) -> bool:
        return any(strand in debt.strand.ancestry() for debt in self.failed)

    async def scope(self, strand: Strand, line: Line, work: Walk, *, is_flow: bool) -> Exit:
        strand.is_scope = True
        if strand.back:
            self.reference.saw("new attempt goes back")
            strand.go_back()
        exit = error = None
        try:
            exit = await work(strand, line)
            if not (is_flow and (strand.doomed or (exit and exit.name == "bad"))):
                return exit
        except (Fault, Stop) as raised:
            error = raised
        debts = [debt for debt in self.owed if strand in debt.points]
        self.owed = [debt for debt in self.owed if debt not in debts]
        self._doubt_order(debts)
        original = error if isinstance(error, Fault) else None
        if debts:
            strand.back = debts[0].points[strand]
            self.reference.saw(f"undo after {type(error).__name__ if error else 'end'}".lower())
        for debt in debts[::-1]:
            debt.first = strand.back.state
            address = ("undo", (self._order.index(debt), 0), "body")
            debt.work = Strand(strand, debt.step.undo, Cell(debt.left), address)
            debt.work.handling, debt.work.is_sealed, debt.work.is_isolated = original, True, True
            await self._pay(debt, line)
        for debt in debts[::-1]:
            if debt.fault:
                debt.fault.escapes = strand
                raise debt.fault
        if error:
            raise error
        return exit

    async def amend(self, line: Line) -> None:
        """A new attempt first retries the undos that failed."""
        debts = sorted(self.failed, key=self._order.index)
        self._doubt_order(debts)
        for debt in debts[::-1]:
            self.reference.saw("new attempt retries an undo")
            if not self._is_open(debt.work.parent):
                self.time.unsure("a failed undo that has outlived its scope")
            await self._pay(debt, line)
        for debt in debts[::-1]:
            if debt.fault:
                raise debt.fault

    async def _pay(self, debt: Debt, line: Line) -> None:
        work, debt.fault = debt.work, None
        try:
            await self.reference.walk(work, self.reference.below(line, shielded=True))
        except Fault as fault:
            self.reference.saw("failed undo")
            debt.fault = fault.after(work.handling)
            self.failed.add(debt)
            return
        self.failed.discard(debt)
        self.reference.calling.undone[debt.address] += 1
        if self._shares(debt, scope := work.parent):
            sides = (debt.left, work.state, scope.state, debt.first)
            scope.state = {name: _carried(*(side[name] for side in sides)) for name in debt.left}

    def _shares(self, debt: Debt, scope: Strand) -> bool:
        between = itertools.takewhile(lambda each: each is not scope, debt.strand.ancestry())
        return not any(each.is_isolated for each in between)

    def _is_open(self, strand: Strand) -> bool:
        pairs = itertools.pairwise(strand.ancestry())
        return all(any(child is each for each in parent.memo.values()) for child, parent in pairs)

    def _doubt_order(self, debts: list[Debt]) -> None:
        """Steps on different states that commit in one instant do so in any order."""
        for one, other in itertools.combinations(debts, 2):
            cells = [{each.cell for each in debt.strand.ancestry()} for debt in (one, other)]
            if one.time == other.time and not (cells[0] <= cells[1] or cells[1] <= cells[0]):
                self.time.unsure("a tie")
