"""Folds a journal into the tree of strands that wrote it. It needs no flow and runs no code."""

from collections import defaultdict
from collections.abc import Iterable
from math import inf
from typing import Any

from anabranch.contracts.store import Record
from anabranch.model.address import PHASES, Address, Frame
from anabranch.model.lifecycle import History
from anabranch.runtime import records, tree
from anabranch.runtime.failure import Failure
from anabranch.runtime.ledger import Debt, collect, go_back, set_point
from anabranch.runtime.strand import BEGUN, Strand
from anabranch.state.changes import Change, apply
from anabranch.state.codec import Codec
from anabranch.state.wire import Wire
from anabranch.state.working import State


class Replay:
    """`history` goes back only as far as the snapshot that it may have started from."""

    def __init__(
        self, journal: Iterable[Record], codec: Codec, snapshot: Wire = None, start: int = 0,
        until: float = inf,
    ) -> None:  # fmt: skip
        """`journal` begins with the record at `start`, and is read up to the length `until`."""
        self.history: History = []
        self.next_strand = 0
        self.strands: dict[int, Strand] = {}
        self._codec = codec
        self._behind: dict[State, list[Change]] = defaultdict(list)
        """Changes are applied in batches, so that a list is not copied for each append to it."""
        if snapshot is not None:
            self._load(snapshot)
        self.length = start
        for kind, number, time, *fields in journal:
            self.length += 1
            if kind == records.STATUS:
                self.history.append((fields[0], fields[1], time, fields[2]))
            elif kind == records.OPEN:
                self._open(number, time, *fields)
            elif kind == records.TREE:
                self._load(fields[0])
            elif kind == records.GAP:
                self.length = fields[0]
                self._load(fields[1])
            elif strand := self.strands.get(number):
                self._apply(strand, kind, time, fields)
            if self.length >= until:
                break
        self._catch_up()
        self.root = self.strands[0]

    def snapshot(self) -> Wire:
        return [self.next_strand, self.history[-1], tree.dump(self.root)]

    def _load(self, snapshot: Wire) -> None:
        self.next_strand, status, strands = snapshot
        self.history = self.history or [tuple(status)]
        self.strands = tree.load(strands, self._codec)
        self._behind.clear()

    def _current(self, state: State) -> State:
        if changes := self._behind.pop(state, None):
            state.redo(changes)
        return state

    def _catch_up(self) -> None:
        for state in list(self._behind):
            self._current(state)

    def _open(
        self, number: int, time: float, parent: int | None, placement: str, visit: int, part: Any,
        again: int, shielded: bool, changes: Any,
    ) -> None:  # fmt: skip
        above = None if parent is None else self.strands[parent]
        if above is not None and changes is None:
            state = self._current(above.state) if placement in PHASES else above.state
        else:
            state = State(self._codec, apply(above and self._current(above.state).wire, changes))
        strand = self.strands[number] = Strand(tree.NO_EXECUTION, state)
        strand.number, strand.origin = number, state.wire
        strand.opened = strand.moved = time
        strand.forked = changes is not None and all(change[1] for change in changes)
        strand.again, strand.shielded = again, shielded
        self.next_strand = number + 1
        if above is not None:
            above.adopt(strand, Frame(placement, visit, part))

    def _apply(self, strand: Strand, kind: int, time: float, fields: list[Any]) -> None:
        match kind:
            case records.START:
                strand.position = fields[0]
                strand.remember(BEGUN, True)
            case records.STEP:
                placement, _, port, strand.position, changes, failure = fields
                if changes:
                    self._behind[strand.state] += changes
                if strand.children:
                    self._forget(strand.children.values())
                strand.moved = time
                strand.passed(placement, port, failure and Failure.decode(failure))
            case records.NOTE:
                name, attempt, value = fields
                strand.remember((name, attempt) if attempt else name, value)
            case records.FACT:
                strand.facts = {**strand.facts, fields[0]: fields[1]}
            case records.TALLY:
                strand.enter_in_tally(*fields)
            case records.WRITE:
                self._behind[strand.state] += fields[0]
            case records.CLOSE if strand.parent is not None:
                if strand.frame.placement in PHASES:
                    self._catch_up()
                self._forget([strand])
                strand.parent.drop(strand)
            case records.ITEM:
                strand.remember(fields[0], fields[1:])
                if item := strand.find(fields[0], strand.position):
                    self._forget([item])
                    strand.drop(item)
            case records.MOVE:
                strand.remember("moves", [*strand.notes.get("moves", ()), fields])
            case records.FORGET:
                for name in fields[0]:
                    strand.notes.pop(name, None)
            case records.UNDONE:
                strand.books().settle(fields[0], fields[1] and Failure.decode(fields[1]))
            case _:
                self._apply_to_state(strand, self._current(strand.state), kind, fields)

    def _apply_to_state(self, strand: Strand, state: State, kind: int, fields: list[Any]) -> None:
        match kind:
            case records.MARK:
                strand.mark = state.wire
            case records.PIN:
                strand.pin = state.wire
            case records.REWIND:
                state.wire = strand.mark
            case records.POINT:
                set_point(strand, fields[0])
            case records.OWE:
                number, flows, placement, frames, floor = fields
                debt = Debt(number, flows, placement, Address.of(frames), floor, state.wire)
                strand.books().add(debt, strand.depth)
                self.next_strand = number + 1
            case records.COLLECT:
                collect(strand)
            case records.BACK:
                self._forget(strand.children.values())
                go_back(strand, fields[0])

    def _forget(self, strands: Iterable[Strand]) -> None:
        for strand in strands:
            for each in strand.family():
                del self.strands[each.number]  # type: ignore[arg-type]
                if each.parent is not None and each.state is not each.parent.state:
                    self._behind.pop(each.state, None)
