"""The results of a scatter: logged as they come, and gathered in source order."""

from collections.abc import Sequence
from contextlib import suppress
from math import inf
from typing import Any

from anabranch.model.graph import DONE, FAILED, Scatter
from anabranch.runtime import records
from anabranch.runtime.code import Result
from anabranch.runtime.failure import Failure
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.state import paths
from anabranch.state.changes import Change
from anabranch.state.codec import SCALARS


class Harvest:
    def __init__(self, strand: Strand, step: Step[Scatter], items: Sequence[Any]) -> None:
        self._strand, self._scatter, self._items = strand, step.placement, items
        self._codec, self._journal = strand.run.codec, strand.run.journal
        self.wanted = bool(self._scatter.into or self._scatter.strategy)
        self._values: list[Any] = [None] * len(items) if self._scatter.into else []
        self._failures: dict[int, dict[str, Any]] = {}
        self._left = len(items)
        self.broken: BaseException | None = None
        """What the strategy has raised, which is no fault of an item's."""
        self._strategy = None
        if self._scatter.strategy is not None:
            self._strategy = step.plan.definition.strategies[self._scatter.strategy]
            self._folded = 0
            self._early: dict[int, tuple[str, Any] | int] = {}
            self._accumulator = strand.state.snapshot()
            self._strategy.start(self._accumulator)
        # A snapshot would be as long as the results' records, until the gather replaces them.
        strand.run.next_snapshot += len(items)
        self.missing: Sequence[int] = range(len(items))
        if len(strand.notes) > 1:
            self.missing = [index for index in self.missing if not self._restore(index)]

    @property
    def complete(self) -> bool:
        return not self._left

    def _restore(self, index: int) -> bool:
        if (stored := self._strand.notes.pop(index, None)) is None:
            return False
        port, value, failure = stored
        if failure is not None:
            self._failures[index] = Failure.decode(failure).summary()
        value = self._codec.decode(value)
        with suppress(Exception, SystemExit):  # `broken` keeps it
            self._take(index, port, value)
        return True

    def add(self, index: int, port: str, value: Any) -> None:
        if self._strand.run.log is not None:
            wire = None
            if self.wanted and self._journal is not None:
                wire = self._codec.encode(value)
                value = value if type(value) in SCALARS else self._codec.decode(wire)
            self._strand.log(records.ITEM, index, port, wire, None)
        self._take(index, port, value)

    def reject(self, index: int, failure: Failure) -> None:
        self._failures[index] = failure.summary()
        if self._strand.run.log is not None:
            self._strand.log(records.ITEM, index, FAILED, None, failure.encode())
        self._take(index, FAILED, None)

    def _take(self, index: int, port: str, value: Any) -> None:
        self._left -= 1
        if self._values:
            self._values[index] = value
        elif self._strategy is not None:
            journal = self._journal
            # One slow item must not make memory follow the list: the others wait in the store.
            memo = self._strand.memo
            crowded = len(self._early) > (2 * memo.concurrency if memo else inf)
            spills = crowded and journal is not None and index != self._folded
            self._early[index] = journal.length - 1 if journal and spills else (port, value)
            self._fold()

    def _fold(self) -> None:
        assert self._strategy is not None
        while self.broken is None and (early := self._early.get(self._folded)) is not None:
            if isinstance(early, int):
                assert self._journal is not None
                if early >= self._journal.stored:
                    return
                *_, port, wire, _ = self._journal.recall(early)
                early = (port, self._codec.decode(wire))
            index, self._folded = self._folded, self._folded + 1
            del self._early[index]
            if index not in self._failures:
                try:
                    item = self._codec.copy(self._items[index])
                    self._strategy.fold(self._accumulator, Result(index, item, *early))
                except (Exception, SystemExit) as error:
                    self.broken = error
                    raise

    async def gather(self) -> tuple[str, list[Change]]:
        """Put the results and the failures into the state. Returns the port, and the changes."""
        strand, scatter, failures = self._strand, self._scatter, self._failures
        strand.run.next_snapshot -= len(self._items)
        if self._strategy is None:
            state = strand.working()
        else:
            if self._early and self._journal and (stored := self._journal.pending()) is not None:
                await stored
                strand.check()
            self._fold()
            state = self._accumulator
        if scatter.errors is not None:
            copy = self._codec.copy
            errors = [
                {"index": index, "item": copy(self._items[index]), "failure": failures[index]}
                for index in sorted(failures)
            ]
            paths.write(state, scatter.errors, errors)
        if scatter.into is not None:
            values = self._values
            if failures:
                values = [value for index, value in enumerate(values) if index not in failures]
            paths.write(state, scatter.into, values)
        changes = strand.replace(self._codec.encode(state)) if self._strategy else strand.changes()
        return self._port(), changes

    def _port(self) -> str:
        if self._scatter.on_error == "fail":
            return DONE
        if not self._items:
            return "empty"
        failed = len(self._failures)
        return "all_error" if failed == len(self._items) else "partial" if failed else "all_success"
