"""The owner of a long run keeps its outline in the store, so that nobody has to read it all.

That also saves what compaction is about to drop: how other branches went, and why items failed.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from anabranch.model.errors import StoreError
from anabranch.state.wire import SnapshotPacker

if TYPE_CHECKING:
    from anabranch.contracts.store import Journal, Record, Store
    from anabranch.runtime.outline import Outline

EVERY = 2048
"""A reader finds about this many records at most after the outline. A shorter run has none."""
FAILURES = 10_000
"""The most failed items of a run whose failures outlast compaction."""
_BYTES = 1 << 18
_HELD = 512
"""Records wait in memory until they are this many, which lets most passes of a loop be skipped."""
_log = logging.getLogger("anabranch")


def batches(records: Iterator[Record], size: int = _HELD) -> Iterator[list[Record]]:
    return iter(lambda: list(islice(records, size)), [])


class Outliner:
    """It is handed the records as they are committed, so it reads and decodes none of them."""

    _outline: Outline | None = None
    _covers: int | None = None
    _written = 0
    _is_broken = False

    def __init__(self, store: Store, journal: Journal) -> None:
        self._store, self._journal = store, journal

    def committed(self, length: int) -> None:
        journal = self._journal
        if self._covers is None:
            try:
                self._covers = self._store.outline(journal.id).covers
            except StoreError:
                return
        is_due = length >= self._covers + EVERY or journal.written >= self._written + _BYTES
        if is_due or (self._outline is not None and not journal.owned and length > self._covers):
            self.save(length)
        elif journal.recent is not None and len(journal.recent) >= _HELD:
            self._guarded(self._catch_up, length)

    def save(self, length: int) -> None:
        self._guarded(self._save, length)

    def _guarded(self, work: Callable[[int], object], length: int) -> None:
        """Nothing that goes wrong here may reach the run."""
        try:
            if not self._is_broken:
                work(length)
        except Exception as error:
            self._is_broken, self._journal.recent = True, None
            if not isinstance(error, StoreError):
                _log.exception("Run %s goes on, but will be slow to open.", self._journal.id)

    def _catch_up(self, length: int) -> Outline:
        from anabranch.runtime.outline import Outline  # most programs never load it

        store, journal = self._store, self._journal
        if (outline := self._outline) is not None:
            outline.read(journal.recent or ())
        elif (outline := Outline.unpack(store.outline(journal.id).data)).length < length:
            for batch in batches(store.records(journal.id, outline.length)):
                outline.read(batch)
        if outline.length != length:
            raise StoreError("Another process has taken the run over.")
        self._outline, journal.recent = outline, []
        return outline

    def _save(self, length: int) -> None:
        store, journal, outline = self._store, self._journal, self._catch_up(length)
        self._covers, self._written = length, journal.written
        failures = outline.failures[: FAILURES - outline.failed]
        outline.failed, outline.failures = outline.failed + len(failures), []
        kept = SnapshotPacker().pack(failures) if failures else None
        store.keep_outline(journal.id, length, outline.pack(), kept)
