"""Folds a journal into the tree of strands that wrote it. It needs no flow and runs no code."""

from collections.abc import Iterable
from typing import Any

from anabranch.contracts.store import Record
from anabranch.model.address import Frame
from anabranch.model.lifecycle import History
from anabranch.runtime import records
from anabranch.runtime.failure import Failure
from anabranch.runtime.strand import BEGUN, Strand
from anabranch.state.changes import apply
from anabranch.state.codec import Codec
from anabranch.state.working import State


class Replay:
    def __init__(self, journal: Iterable[Record], codec: Codec, run: Any = None) -> None:
        self.history: History = []
        self.next_strand = 0
        self._strands: dict[int, Strand] = {}
        self._codec, self._run = codec, run
        for kind, number, time, *fields in journal:
            if kind == records.STATUS:
                self.history.append((fields[0], fields[1], time, fields[2]))
            elif kind == records.OPEN:
                self._open(number, time, *fields)
            elif strand := self._strands.get(number):
                self._apply(strand, kind, time, fields)
        self.root = self._strands[0]

    def _open(
        self, number: int, time: float, parent: int | None, placement: str, visit: int, part: Any,
        again: int, shielded: bool, changes: Any,
    ) -> None:  # fmt: skip
        above = None if parent is None else self._strands[parent]
        if above is not None and changes is None:
            state = above.state
        else:
            state = State(self._codec, apply(above and above.state.wire, changes))
        strand = self._strands[number] = Strand(self._run, state)
        strand.number, strand.origin = number, state.wire
        strand.opened = strand.moved = time
        strand.forked = changes is not None and all(change[1] for change in changes)
        strand.again, strand.shielded = again, shielded
        self.next_strand = number + 1
        if above is not None:
            above.adopt(strand, Frame(placement, visit, part))

    def _apply(self, strand: Strand, kind: int, time: float, fields: list[Any]) -> None:
        state = strand.state
        match kind:
            case records.START:
                strand.position = fields[0]
                strand.remember(BEGUN, True)
            case records.STEP:
                placement, _, port, strand.position, changes, failure = fields
                if changes:
                    state.redo(changes)
                self._forget(strand.children.values())
                strand.moved = time
                strand.passed(placement, port, failure and Failure.decode(failure))
            case records.NOTE:
                name, attempt, value = fields
                strand.remember((name, attempt) if attempt else name, value)
            case records.FACT:
                strand.facts = {**strand.facts, fields[0]: fields[1]}
            case records.WRITE:
                state.redo(fields[0])
            case records.MARK:
                strand.mark = state.wire
            case records.PIN:
                strand.pin = state.wire
            case records.REWIND:
                state.wire = strand.mark
            case records.CLOSE if strand.parent is not None:
                self._forget([strand])
                strand.parent.drop(strand)
            case records.ITEM:
                strand.remember(fields[0], fields[1:])
                if item := strand.find(fields[0], strand.position):
                    self._forget([item])
                    strand.drop(item)

    def _forget(self, strands: Iterable[Strand]) -> None:
        for strand in strands:
            for each in strand.family():
                del self._strands[each.number]  # type: ignore[arg-type]
