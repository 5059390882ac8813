"""The results of a scatter over a list, where all that is wanted of them is another list."""

from collections.abc import Callable, Sequence
from typing import Any

from anabranch.model.graph import DONE, FAILED, Scatter
from anabranch.runtime import records
from anabranch.runtime.failure import Failure
from anabranch.runtime.fold import port_for
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.state import paths
from anabranch.state.changes import Change
from anabranch.state.codec import SCALARS
from anabranch.state.reach import Reach


class Harvest:
    """Each result has its place waiting, which is several times as fast as a `Fold`."""

    is_behind = False

    def __init__(self, strand: Strand, step: Step[Scatter], items: Sequence[Any]) -> None:
        self._strand, self._scatter, self._items = strand, step.placement, items
        self._codec = strand.run.codec
        self.wanted = bool(self._scatter.into)
        self._values: list[Any] = [None] * len(items) if self.wanted else []
        self._failures: dict[int, dict[str, Any]] = {}
        self.folded = 0
        # A snapshot would be as long as the results' records, until the gather replaces them.
        strand.run.next_snapshot += len(items)

    def restore(self) -> Callable[[int], bool]:
        """Take in the stored results. Returns the test of whether an item has finished."""
        notes = self._strand.notes
        done = {key for key in notes if type(key) is int}
        for index in done:
            _, value, failure = notes.pop(index)
            if failure is not None:
                self._failures[index] = Failure.decode(failure).summary()
            elif self._values:
                self._values[index] = self._codec.decode(value)
        self.folded = len(done)
        return done.__contains__

    def add(self, index: int, port: str, value: Any) -> None:
        run = self._strand.run
        if run.log is not None:
            wire = None
            if self.wanted and run.journal is not None:
                wire = self._codec.encode(value)
                value = value if type(value) in SCALARS else self._codec.decode(wire)
            # The strand has logged its start, so it has a number. This spares a call for each item.
            run.log((records.ITEM, self._strand.number, run.now(), index, port, wire, None))
        self.folded += 1
        if self._values:
            self._values[index] = value

    def reject(self, index: int, failure: Failure) -> None:
        self._failures[index] = failure.summary()
        if self._strand.run.log is not None:
            self._strand.log(records.ITEM, index, FAILED, None, failure.encode())
        self.folded += 1

    async def gather(self) -> tuple[str, list[Change]]:
        """Put the results and the failures into the state. Returns the port, and the changes."""
        strand, count, journal = self._strand, len(self._items), self._strand.run.journal
        # A snapshot folds all the results again, beside those in memory. While their records are
        # most of the journal, it would spare a reader too little to be made at once.
        if not (self.wanted and journal and 2 * count > journal.length):
            strand.run.next_snapshot -= count
        written = [each for each in (self._scatter.into, self._scatter.errors) if each is not None]
        state = strand.working(Reach() if all(written) else None)
        for path in written:
            strand.state.expose(state, path)
        self._write(state)
        del state  # the commit counts who holds it
        is_strict = self._scatter.on_error == "fail"
        return DONE if is_strict else port_for(self.folded, len(self._failures)), strand.changes()

    def _write(self, state: Any) -> None:
        """It keeps no hold on the results, so that the commit need not have them twice."""
        scatter, failures = self._scatter, self._failures
        if scatter.errors is not None:
            copy = self._codec.copy
            errors = [
                {"index": index, "item": copy(self._items[index]), "failure": failures[index]}
                for index in sorted(failures)
            ]
            paths.write(state, scatter.errors, errors)
        if scatter.into is not None:
            values, self._values = self._values, []
            if failures:
                values = [value for index, value in enumerate(values) if index not in failures]
            paths.write(state, scatter.into, values)
