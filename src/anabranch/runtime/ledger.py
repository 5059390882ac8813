"""The undos that a strand is owed, as data. They pass to its parent when it is dropped."""

from dataclasses import dataclass, field
from typing import NamedTuple

from anabranch.model.address import Address
from anabranch.runtime.failure import Failure
from anabranch.state.changes import ABSENT
from anabranch.state.wire import Wire


@dataclass(slots=True)
class Debt:
    """The undo of one committed step. Numbers rise in the order in which the steps committed."""

    number: int
    flows: list[str]
    """The names that lead from the run's flow to the step's."""
    placement: str
    address: Address
    floor: int
    """The depth of the nearest strand above the step that has a state of its own."""
    state: Wire
    """As the step left it."""
    failure: Failure | None = None


class Point(NamedTuple):
    """Where a strand stood before the first step that it may have to undo."""

    placement: str
    visits: dict[str, int]
    state: Wire


@dataclass(slots=True)
class Ledger:
    owed: dict[int, Debt] = field(default_factory=dict)
    failed: dict[int, Debt] = field(default_factory=dict)
    point: Point | None = None
    fell: Wire = ABSENT
    """The state when the undoing began."""

    def settle(self, number: int, failure: Failure | None) -> None:
        debt = self.owed.pop(number, None) or self.failed.pop(number)
        if failure is not None:
            debt.failure, self.failed[number] = failure, debt


class FailedUndo(NamedTuple):
    """A step whose effect may still stand, because its undo failed."""

    step: Address
    error: Failure
