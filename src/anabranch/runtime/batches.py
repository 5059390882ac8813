"""Grouping a scatter's items into batches, with a bound on what waits for company."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anabranch.contracts.clock import Clock, Timer
from anabranch.model.pace import Batch


class Members(NamedTuple):
    indexes: Any
    """A range, or a list that rises."""
    items: list[Any]


class Batcher:
    """`full` has the batches that are ready, and `wake` is called when time has added one."""

    _timer: Timer | None = None

    def __init__(self, batch: Batch, clock: Clock, wake: Callable[[], None]) -> None:
        self._size, self._clock, self._wake = batch.size, clock, wake
        self._idle: float | None = batch.idle  # type: ignore[assignment]
        self._held = batch.held or max(10 * batch.size, 10_000)
        self.full: deque[Members] = deque()
        self.open: dict[Any, Members] = {}
        """Oldest first."""
        self._due: dict[Any, float] = {}

    def add(self, indexes: Sequence[int], items: list[Any], keys: list[Any] | None) -> None:
        if keys is None:
            at, size = 0, min(self._size, self._held)
            while at < len(items):
                if not self.open and len(items) - at >= size:
                    self.full.append(
                        Members(
                            indexes[at : at + size],
                            items if len(items) == size else items[at : at + size],
                        )
                    )
                    at += size
                    continue
                members = self.open.setdefault(None, Members([], []))
                end = at + size - len(members.items)
                members.indexes.extend(indexes[at:end])
                members.items.extend(items[at:end])
                if len(members.items) == size:
                    self._release(None)
                at = end
        else:
            self._add_by_key(indexes, items, keys)
        if self._idle is not None:
            due = self._clock.now() + self._idle
            self._due |= {key: due for key in keys or [None] * bool(items) if key in self.open}
            self._watch()

    def _add_by_key(self, indexes: Sequence[int], items: list[Any], keys: list[Any]) -> None:
        oldest = -1
        for index, item, key in zip(indexes, items, keys, strict=True):
            if (members := self.open.get(key)) is None:
                members = self.open[key] = Members([], [])
            members.indexes.append(index)
            members.items.append(item)
            if len(members.items) == self._size:
                self._release(key)
            # A span and not a count, since all later results wait for the oldest item too.
            while self.open and index - oldest >= self._held - 1:
                first = next(iter(self.open))
                if index - (oldest := self.open[first].indexes[0]) >= self._held - 1:
                    self._release(first)

    def _release(self, key: Any) -> None:
        self.full.append(self.open.pop(key))
        self._due.pop(key, None)

    def _watch(self) -> None:
        if self._timer is None and self._due:
            self._timer = self._clock.call_at(min(self._due.values()), self._ring)

    def _ring(self) -> None:
        now, self._timer = self._clock.now(), None
        for key in [key for key in self.open if self._due.get(key, now) <= now]:
            self._release(key)
        self._watch()
        self._wake()

    def flush(self) -> None:
        for key in list(self.open):
            self._release(key)
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
