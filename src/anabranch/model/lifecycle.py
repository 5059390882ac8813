"""The statuses of a run and the moves between them."""

from typing import Literal, NamedTuple

Status = Literal["pending", "running", "parked", "completed", "failed", "cancelled", "timed_out"]

ENDS: frozenset[Status] = frozenset({"completed", "failed", "cancelled", "timed_out"})

UNFINISHED: tuple[Status, ...] = ("pending", "running", "parked")

# An end has no way out: resuming starts a new attempt, at "pending".
MOVES: dict[Status, frozenset[Status]] = {
    "pending": frozenset({"running"}),
    "running": ENDS | {"parked"},
    "parked": frozenset({"running"}),
    "completed": frozenset(),
    "failed": frozenset(),
    "cancelled": frozenset(),
    "timed_out": frozenset(),
}


class Change(NamedTuple):
    """A run took a status. Monotonic times compare only within one boot of one machine."""

    status: Status
    attempt: int
    time: float
    monotonic: float


History = list[tuple[Status, int, float, float]]
"""Changes as plain tuples, which are several times quicker to make."""
