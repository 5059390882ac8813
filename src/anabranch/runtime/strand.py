"""One line of execution. The strands of a run form a tree, which is all that a resume needs.

Each method that changes a strand also logs the record from which `replay` repeats the change.
So a placement can be left at any `await` and entered again, in this process or another: it
finds its progress in its strand's notes, and its children by their place in it.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from anabranch.model.address import PHASES, UNDO, Address, Frame
from anabranch.model.graph import DONE, OUT, Placement
from anabranch.model.topology import Topology
from anabranch.runtime import records
from anabranch.runtime.failure import Crashed, Failure, Stopped
from anabranch.runtime.ledger import Ledger, absorb
from anabranch.runtime.step import Body, Step
from anabranch.state import paths
from anabranch.state.changes import ABSENT, SET, Change, Path, diff, rebase
from anabranch.state.wire import Wire
from anabranch.state.working import State

if TYPE_CHECKING:
    from anabranch.runtime.calls import Countdown
    from anabranch.runtime.crew import Crew
    from anabranch.runtime.draft import Draft
    from anabranch.runtime.execution import Execution
    from anabranch.runtime.meeting import Meeting

Part = str | int | None
BEGUN = "begun"

_EMPTY: Any = MappingProxyType({})


class Strand:
    # Most strands need few of these, and a default on the class costs nothing to set up.
    parent: "Strand | None" = None
    frame = Frame("")
    """Its place in its parent."""
    depth = 0
    again = 0
    """How many earlier tries had this place."""
    number: int | None = None
    """What the journal calls it, once it has logged anything."""
    origin: Wire = ABSENT
    """The state that it started with, if that is its own."""
    forked = False
    """Whether the journal has that state as a copy of its parent's. Only a replay needs to know."""

    step: Step[Any]
    graph: Topology | None = None
    position: str | None = None
    """Where the journal left it, until `step` is looked up from that."""
    port: str | None = None
    error: Failure | None = None
    """The failure that made it last leave by the port `failed`."""
    handling: Failure | None = None
    """The failure that it was started to deal with."""
    opened = moved = 0.0
    facts: dict[str, Wire] = _EMPTY
    tally: dict[str, Wire] = _EMPTY
    """Only the root has one: what is known of an address, however often its strand is replaced."""
    ledger: Ledger | None = None

    # These belong to the current visit of the current placement.
    notes: dict[Any, Wire] = _EMPTY
    children: dict[tuple[str, Part], "Strand"] = _EMPTY
    mark: Wire = ABSENT
    pin: Wire = ABSENT
    memo: Any = None
    """What the placement has worked out from its notes, and could work out again."""
    crew: "Crew | None" = None
    view: Any = None
    meeting: "tuple[Meeting, int] | None" = None
    """If it is a member of a batch, where it finds the others, and its index."""
    deputy: "Strand | None" = None
    """While a batch calls a node for such members, one whose try and pass they all share."""
    has_turn = False
    """Others wait for it to write a key that they have all read."""
    draft: "Draft | None" = None
    """What the call that has just returned did to the key-value store."""

    guarded = False
    """Every step is committed to the state, because a journal or a handler will look."""
    is_branch = False
    shielded = False
    stopped = False
    expired = False
    overdue = False
    """It was stopped only by a deadline that the run may recover from."""
    deadline: float | None = None
    woken = False
    task: asyncio.Task[Any] | None = None
    """Set only while user code runs: nothing else is ever interrupted."""
    poked = False
    role: str | None = None
    """For an undo, the executor's role around its step, whose strands may be gone."""
    countdown: "Countdown | None" = None

    def __init__(self, run: "Execution", state: State) -> None:
        self.run = run
        self.state = state
        self.visits: dict[str, int] = {}

    # Where it is

    def ancestry(self) -> Iterator["Strand"]:
        strand: Strand | None = self
        while strand is not None:
            yield strand
            strand = strand.parent

    def address(self, step: Step[Any] | None = None) -> Address:
        frames = [each.frame for each in self.ancestry() if each.parent is not None][::-1]
        if step is not None:
            frames.append(Frame(step.id, self.visits.get(step.id, 0)))
        return Address(frames)

    def holder(self) -> Placement | None:
        """The placement that it runs inside."""
        step = getattr(self.parent, "step", None)
        inside = step and step.plan.steps.get(self.frame.placement)
        return inside and inside.placement

    def enter(self, body: Body) -> None:
        """Stand at the start of a body, or where the journal says."""
        self.graph = body.graph
        if self.position is not None:
            self.step, self.position = body.entry.plan.steps[self.position], None
        elif not hasattr(self, "step"):
            self.step = body.entry

    # Its children

    def find(self, part: Part, placement: str | None = None) -> "Strand | None":
        return self.children.get((placement or self.step.id, part))

    def child(
        self, part: Part, state: State | None = None, placement: str | None = None, *,
        again: int = 0, shielded: bool = False,
    ) -> "Strand":  # fmt: skip
        """The child in this place. If it is new, it works on `state`, or else shares ours."""
        id = placement or self.step.id
        child = self.children.get((id, part))
        if child is None:
            child = Strand(self.run, state or self.state)
            child.again, child.shielded = again, shielded
            if state is not None or placement is not None:
                child.origin = child.state.wire
            self.adopt(child, Frame(id, self.visits.get(id, 0), part))
        if self.stopped and not (shielded and self.run.crashed is None):
            child.stopped = True
        shares = child.state is self.state
        child.guarded = self.run.journal is not None or (
            shares and (self.guarded or self.step.guards)
        )
        return child

    def adopt(self, child: "Strand", frame: Frame) -> None:
        child.parent, child.frame, child.depth = self, frame, self.depth + 1
        if self.children is _EMPTY:
            self.children = {}
        self.children[frame[0], frame[2]] = child

    def close(self, child: "Strand") -> None:
        if child.number is not None:
            child.log(records.CLOSE)
        self.drop(child)

    def drop(self, child: "Strand") -> None:
        del self.children[child.frame[0], child.frame[2]]
        if self.run is None or self.run.plan.undoes:  # a tree that is being read has no execution
            absorb(self, child)
        if child.frame.placement in PHASES and (self.run is None or self.run.journal is not None):
            self._pass_down(child.origin, self.state.wire)

    def _pass_down(self, before: Wire, after: Wire) -> None:
        """Give what a phase changed between two attempts to the half-done work below.

        A branch has to see a token that `pre` renewed, and a retry must not take it back.
        """
        origins: dict[State, tuple[Wire, Wire]] = {}
        found = [self]
        for each in found:
            found += [c for c in each.children.values() if c.forked or c.state is each.state]
            if each.state is not self.state and each.state not in origins:
                origins[each.state] = old, new = each.origin, rebase(each.origin, before, after)
                each.origin = new
                each.state.reset(rebase(new, old, each.state.wire))
            if each.state is self.state:
                each.revise(partial(rebase, before=before, after=after))
            else:
                each.revise(partial(rebase, *origins[each.state][::-1]))

    def revise(self, change: Callable[[Wire], Wire]) -> None:
        """Change the earlier states that it may go back to."""
        if self.mark is not ABSENT:
            self.mark = change(self.mark)
        if self.ledger is not None and (point := self.ledger.point) is not None:
            self.ledger.point = point._replace(state=change(point.state))

    def family(self, *, shielded: bool = True) -> list["Strand"]:
        found = [self]
        for each in found:
            children = list(each.children.values())  # a loop on a thread may be changing them
            found += [child for child in children if shielded or not child.shielded]
        return found

    def inherit(self, child: "Strand") -> None:
        """A failed terminal that a branch reached decides the flow, however far that goes on."""
        if "doom" in child.facts and "doom" not in self.facts:
            self.establish("doom", child.facts["doom"])

    def books(self) -> Ledger:
        if self.ledger is None:
            self.ledger = Ledger()
        return self.ledger

    # What it logs

    def log(self, kind: int, *fields: Any) -> None:
        run = self.run
        if run.log is not None:
            if self.number is None:
                self.introduce()
            run.log((kind, self.number, run.now(), *fields))

    def introduce(self) -> None:
        """Give it, and those above it, a number in the journal."""
        run, unnumbered = self.run, []
        assert run.log is not None
        above: Strand | None = self
        while above is not None and above.number is None:
            unnumbered.append(above)
            above = above.parent
        for each in reversed(unnumbered):
            each.number, parent = run.next_strand, each.parent
            run.next_strand += 1
            changes: list[Change] | None = None
            if run.journal is not None and (parent is None or each.state is not parent.state):
                changes = [(SET, (), each.origin)]
                akin = each.is_branch or each.frame.placement == UNDO
                if parent is not None and (akin or each.origin is parent.state.wire):
                    changes = diff(parent.state.wire, each.origin)
            place = (parent and parent.number, *each.frame, each.again, each.shielded)
            run.log((records.OPEN, each.number, each.opened or run.now(), *place, changes))

    def begin(self, step: Step[Any], details: Wire = None) -> bool:
        """Whether this visit of a container is entered for the first time."""
        if BEGUN in self.notes:
            return False
        self.remember(BEGUN, True)
        self.log(records.START, step.id, self.visits.get(step.id, 0), details)
        return True

    def remember(self, key: Any, value: Wire) -> None:
        if self.notes is _EMPTY:
            self.notes = {}
        self.notes[key] = value

    def note(self, name: str, value: Wire) -> None:
        self.remember(name, value)
        self.log(records.NOTE, name, 0, value)

    def note_for_attempt(self, name: str, value: Wire) -> None:
        """A note that the next attempt does not see: a deadline, a count of tries."""
        self.remember((name, self.run.attempt), value)
        self.log(records.NOTE, name, self.run.attempt, value)

    def noted_for_attempt(self, name: str) -> Wire:
        return self.notes.get((name, self.run.attempt))

    def establish(self, name: str, value: Wire) -> None:
        self.facts = {**self.facts, name: value}
        self.log(records.FACT, name, value)

    def count(self, name: str, value: Wire) -> None:
        """Set or, with None, forget an entry of the tally. Call it on the root."""
        if value is not None or name in self.tally:
            self.enter_in_tally(name, value)
            self.log(records.TALLY, name, value)

    def enter_in_tally(self, name: str, value: Wire) -> None:
        if self.tally is _EMPTY:
            self.tally = {}
        self.tally[name] = value
        if value is None:
            del self.tally[name]

    def keep(self, failure: Failure) -> Wire:
        """A failure's stored form. While we live, `revive` gives back the original exception."""
        wire = failure.encode()
        self.remember((Failure, id(wire)), (failure, wire))  # held, so that its id stays its own
        return wire

    def revive(self, wire: Wire) -> Failure:
        kept: tuple[Failure, Wire] | None = self.notes.get((Failure, id(wire)))
        return kept[0] if kept else Failure.decode(wire)

    def working(self, user: object = None) -> Any:
        """The state, for the current step to change. `user` is as for `State.lend`."""
        state = self.state
        if not (self.guarded or self.step.guards):
            return state.loosen(user)
        if state.loose:
            state.commit()
        return state.lend(user)

    def changes(self) -> list[Change]:
        """Commit what was done to `working()`."""
        return [] if self.state.loose else self.state.commit()

    def save(self) -> None:
        """Commit without moving on."""
        if changes := self.changes():
            self.log(records.WRITE, changes)

    def pinned_list(self, path: str) -> Sequence[Any]:
        """The list as it was when the step was entered.

        Progress is stored by index, and a body, or a phase between attempts, may change the list.
        """
        if self.pin is not ABSENT:
            return paths.read_list(self.run.codec.decode(self.pin), path)
        items = paths.read_list(self.working(self.state.reach_to(path) if path else None), path)
        if self.run.journal is not None:
            self.pin = self.state.wire
            self.log(records.PIN)
        return items

    def set_mark(self) -> None:
        self.mark = self.state.settled()
        self.log(records.MARK)

    def rewind(self) -> None:
        self.state.reset(self.mark)
        self.log(records.REWIND)

    def replace(self, wire: Wire, swapped: Iterable[Path] = ()) -> list[Change]:
        """Take a state that other strands made, and note what they replaced in it."""
        changes = diff(self.state.wire, wire) if self.run.journal is not None else []
        self.state.reset(wire)
        return changes + self.state.swap(swapped)

    def advance(
        self, port: str, changes: Sequence[Change] = (), to: Step[Any] | None = None,
        failure: Failure | None = None, *, stands: bool = True,
    ) -> Step[Any]:  # fmt: skip
        """Finish the step: its changes, port and the new position are one record."""
        step = self.step
        self.step = to = to or step.routes[port]
        if self.run.log is not None:
            visit = self.visits.get(step.id, 0)
            self.log(
                records.STEP, step.id, visit, port, to.id, changes, failure and failure.encode()
            )
        if step.undo is not None and failure is None and stands:
            step.undo(self, step, self.address(step))
        self.passed(step.id, port, failure)
        return to

    def passed(self, placement: str, port: str, failure: Failure | None) -> None:
        self.visits[placement] = self.visits.get(placement, 0) + 1
        self.port = port
        if failure is not None:
            self.error = failure
        if self.notes or self.children:
            self.clear()

    def clear(self) -> None:
        """Drop what belongs to the current visit."""
        if self.run is None or self.run.plan.undoes:
            for child in self.children.values():
                absorb(self, child)
        self.notes = self.children = _EMPTY
        self.mark = self.pin = ABSENT
        self.memo = self.crew = self.view = None

    def leave(self, exit: Step[Any], changes: Sequence[Change] = ()) -> Step[Any]:
        """Finish a container whose body ended at `exit`."""
        return self.advance(DONE, changes, None if exit.id == OUT else exit)

    # Stopping and waking

    def check(self) -> None:
        if self.stopped:
            raise Stopped if self.run.crashed is None else Crashed

    def interrupt(self, *, shielded: bool = False, overdue: bool = False) -> None:
        """Stop it and all below it. Parked strands wake, to close their waits and clean up."""
        for each in self.family(shielded=shielded):
            if not each.stopped or (each.overdue and not overdue):
                each.stopped, each.overdue = True, overdue
                each.poke()
                each._rouse()
        self.wake()

    def poke(self) -> None:
        if self.task is not None and not self.poked:
            self.poked = True
            self.task.cancel()

    def wake(self) -> None:
        """Have whoever holds this strand parked enter it again."""
        for each in self.ancestry():
            each._rouse()
        self.run.bell.ring()

    def _rouse(self) -> None:
        self.woken = True
        if self.parent is not None and self.parent.crew is not None:
            self.parent.crew.rouse(self)

    def fail(self, error: BaseException) -> Failure:
        return Failure.of(error, self.address(getattr(self, "step", None)))
