"""What the reference keeps from one attempt to the next."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from simulation import flows as f
from simulation.script import State
from simulation.timeline import Fault, Line

Exit = f.Jump | None
"""How a body was left. None is by its end."""

Address = tuple[Any, ...]
"""A step's name and visit, then a part of that step, then a step in that part, and so on."""


@dataclass(eq=False)
class Cell:
    """Strands that work on the same state share one."""

    state: State
    shown_in: "Cell | None" = None


class Point(NamedTuple):
    """Where a strand stood as it came to a step."""

    todo: f.Body
    visits: Counter[str]
    state: State


class Strand:
    """A body under way. `todo` holds the steps still to take, and `memo` how far the first is."""

    line: Line
    point: Point
    port: str
    """By which it left its last step."""
    is_scope = False
    is_sealed = False
    """It is a phase or a clean-up: what is owed inside does not concern the scopes around it."""
    is_isolated = False
    """Its state is its own, and no copy of the one around it."""
    doomed = False
    """A branch has reached the failed end."""
    caught: Fault | None = None
    """What made the last step leave by the port `failed`."""
    back: Point | None = None
    """Where the next attempt takes it up, because what followed was undone."""

    def __init__(self, parent: "Strand | None", body: f.Body, cell: Cell, address: Address) -> None:
        self.parent, self.body, self.cell, self.address = parent, body, cell, address
        self.todo, self.visits = list(body), Counter[str]()
        self.memo: dict[Any, Any] = {}
        self.handling: Fault | None = parent and parent.handling

    @property
    def state(self) -> State:
        return self.cell.state

    @state.setter
    def state(self, state: State) -> None:
        cell = self.cell
        while cell:
            cell.state, cell = state, cell.shown_in

    @property
    def here(self) -> Address:
        return self.memo["here"]

    def ancestry(self) -> Iterator["Strand"]:
        yield self
        if self.parent:
            yield from self.parent.ancestry()

    def write(self, **values: Any) -> None:
        self.state = self.state | values

    def begin(self, step: f.Step) -> None:
        self.memo["here"] = (*self.address, (step.name, self.visits[step.name]))
        self.point = Point([*self.todo], self.visits.copy(), self.state)

    def child(self, part: Any, body: f.Body, state: State | None = None) -> "Strand":
        """The strand for a part of the current step. With a `state`, it has one of its own."""
        if part not in self.memo:
            cell = self.cell if state is None else Cell(state)
            self.memo[part] = Strand(self, body, cell, (*self.here, part))
        return self.memo[part]

    def successor(self, state: State) -> "Strand":
        """A strand that goes on from here, with a state of its own that ours keeps showing."""
        self.state = state
        other = Strand(self, self.body, Cell(state, self.cell), self.address)
        other.todo, other.visits = [*self.todo], self.visits.copy()
        return other

    def follow(self, step: f.Step, port: str) -> None:
        self.todo[:1] = step.routes.get(port, [])
        self.visits[step.name] += 1
        self.port, self.memo, self.caught = port, {}, None

    def take(self, jump: f.Jump) -> bool:
        """Whether a jump lands in this body."""
        names = [step.name for step in self.body]
        if lands := jump.kind == "goto" and jump.name in names:
            self.todo = self.body[names.index(jump.name) :]
        return lands

    def go_back(self) -> None:
        if point := self.back:
            self.todo, self.visits, self.state = [*point.todo], point.visits.copy(), point.state
            self.memo, self.doomed, self.back = {}, False, None
