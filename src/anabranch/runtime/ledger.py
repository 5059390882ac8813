"""The undos that a strand is owed, and how they move: live and in a replay alike."""

from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from anabranch.model.address import PRE, Address
from anabranch.runtime.failure import Failure
from anabranch.state.changes import apply, diff
from anabranch.state.wire import Wire

if TYPE_CHECKING:
    from anabranch.runtime.strand import Strand


class Debt(Struct, eq=False):
    """The undo of one committed step. Numbers rise in the order in which the steps committed."""

    number: int
    flows: list[str]
    """The names that lead from the run's flow to the step's."""
    placement: str
    address: Address
    floor: int
    """The depth of the nearest strand above the step that has a state of its own."""
    kept: Wire
    """Its state, or else the changes that lead there from the state of the `later` debt.

    A long loop would otherwise keep a copy of every list for each of its passes.
    """
    later: "Debt | None" = None
    failure: Failure | None = None

    def state(self) -> Wire:
        """As the step left it."""
        debt, steps = self, []
        while debt.later is not None:
            steps.append(debt.kept)
            debt = debt.later
        if steps:
            self.kept, self.later = apply(debt.kept, chain.from_iterable(steps[::-1])), None
        return self.kept


class Point(NamedTuple):
    """Where a strand stood before the first step that it may have to undo."""

    placement: str
    visits: dict[str, int]
    state: Wire


class Ledger(Struct):
    owed: dict[int, Debt] = {}
    failed: dict[int, Debt] = {}
    point: Point | None = None

    def add(self, debt: Debt, depth: int) -> None:
        last = next(reversed(self.owed.values()), None)
        if last and not (last.later or debt.later) and max(last.floor, debt.floor) <= depth:
            last.kept, last.later = diff(debt.kept, last.kept), debt
        self.owed[debt.number] = debt

    def settle(self, number: int, failure: Failure | None) -> None:
        debt = self.owed.pop(number, None) or self.failed.pop(number)
        if failure is not None:
            debt.failure, self.failed[number] = failure, debt


class FailedUndo(NamedTuple):
    """A step whose effect may still stand, because its undo failed."""

    step: Address
    error: Failure


def absorb(strand: "Strand", child: "Strand") -> None:
    """Take over from a child that is dropped. Nobody undoes a phase or a clean-up."""
    if child.ledger is not None or child.children:
        if not child.shielded and child.frame.placement != PRE:
            _take_on(strand, child.family(shielded=False))
        for each in child.family():
            if each.ledger is not None and each.ledger.failed:
                strand.books().failed |= each.ledger.failed


def collect(strand: "Strand") -> None:
    """Take on all that is owed below, to undo it."""
    _take_on(strand, strand.family(shielded=False)[1:])


def _take_on(strand: "Strand", others: list["Strand"]) -> None:
    for each in others:
        if each.ledger is not None and each.ledger.owed:
            for debt in each.ledger.owed.values():
                strand.books().add(debt, strand.depth)
            each.ledger.owed = {}


def set_point(strand: "Strand", placement: str) -> None:
    strand.books().point = Point(placement, strand.visits.copy(), strand.state.settled())


def go_back(strand: "Strand", attempt: int) -> None:
    """Stand at the point again, with none of what was done since."""
    point = strand.books().point
    assert point is not None
    strand.clear()
    strand.position, strand.visits = point.placement, point.visits.copy()
    strand.state.reset(point.state)
    strand.facts = {k: fact for k, fact in strand.facts.items() if k not in ("doom", "next")}
    strand.facts["back"] = attempt
