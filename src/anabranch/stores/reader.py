"""Reading a SQLite store, on a connection that no writer holds up."""

import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from typing import Any

from msgspec import DecodeError

from anabranch.contracts.store import Record, Snapshot, StoredFlow, StoredRun, StoredWait
from anabranch.model.errors import StoreError
from anabranch.state.changes import ABSENT
from anabranch.state.wire import Wire, unpacker
from anabranch.stores import entries
from anabranch.stores.location import Location, connect
from anabranch.stores.schema import ANSWERABLE, SPAN

_PAGE = 1 << 22
"""About how many bytes of a journal are read at once."""
NUMBER = "(SELECT number FROM runs WHERE id = ?)"
_RUN = f"SELECT {', '.join(StoredRun._fields)} FROM runs"


class SqliteReader:
    """Without a connection of its own, each read makes one: a blob may outlive its engine."""

    _reader: sqlite3.Connection | None = None

    def __init__(self, path: Location, now: Callable[[], float]) -> None:
        self.path, self.now = path, now
        self._unpack = unpacker(self._part)
        self._lock = threading.RLock()

    def _disconnect(self) -> None:
        with self._lock:
            reader, self._reader = self._reader, None
            if reader is not None:
                reader.close()

    def unpack(self, data: bytes) -> Wire:
        try:
            return self._unpack(data)
        except DecodeError as error:
            raise StoreError(
                f"The store {self.path} is damaged: {error}. Restore it from a backup."
            ) from None

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                if self._reader is not None:
                    yield self._reader
                    return
            with closing(connect(self.path)) as db:
                yield db
        except sqlite3.Error as error:
            raise StoreError(f"Cannot read the store {self.path}: {error}.") from None

    def _read(self, query: str, *values: Any) -> list[Any]:
        with self._reading() as db:
            return db.execute(query, values).fetchall()

    def _runs(self, condition: str, *values: Any) -> list[StoredRun]:
        runs = map(StoredRun._make, self._read(f"{_RUN} WHERE {condition}", *values))
        return [run._replace(error=self.unpack(run.error)) if run.error else run for run in runs]

    def run(self, id: str) -> StoredRun | None:
        return next(iter(self._runs("id = ?", id)), None)

    def runs(
        self, *, status: Collection[str] = (), flow: str | None = None, before: str | None = None,
        limit: int = -1,
    ) -> list[StoredRun]:  # fmt: skip
        filters = {
            f"status IN ({_marks(status)})": status,
            "flow = ?": [flow] if flow else [],
            f"number < {NUMBER}": [before] if before else [],
        }
        where = " AND ".join(test for test, values in filters.items() if values) or "1"
        values = [value for each in filters.values() for value in each]
        return self._runs(f"{where} ORDER BY number DESC LIMIT ?", *values, limit)

    def _due(self, now: float, flows: Collection[str], busy: Collection[str]) -> list[StoredRun]:
        free = f"(owner IS NULL OR owner NOT IN ({_marks(busy)}))"
        condition = f"wake <= ? AND flow IN ({_marks(flows)}) AND {free} ORDER BY wake"
        return self._runs(condition, now, *flows, *busy)

    def flow(self, digest: str) -> StoredFlow:
        return StoredFlow(*self._read("SELECT * FROM flows WHERE digest = ?", digest)[0])

    def waits(self, *, run: str | None = None, key: str | None = None) -> list[StoredWait]:
        rows = self._read(
            "SELECT waits.id, runs.id, name, waits.flow, key, ask, expires, shielded FROM waits"
            f" JOIN runs ON number = run WHERE {ANSWERABLE}"
            f" AND {'runs.id' if key is None else 'key'} = ? ORDER BY waits.rowid",
            self.now(),
            run if key is None else key,
        )
        return [StoredWait._make(row)._replace(ask=self.unpack(row[5])) for row in rows]

    def records(self, run: str, start: int = 0) -> Iterator[Record]:
        query = (
            f"SELECT place - ?1, count, records FROM journal WHERE place < ?1 + {SPAN} AND place >="
            " (SELECT max(place) FROM journal WHERE place BETWEEN ?1 AND ?1 + ?2)"
            " ORDER BY place LIMIT ?3"
        )
        base, page = self._base(run), 16
        while True:
            rows = self._read(query, base, start, page)
            for first, count, data in rows:
                records = self.unpack(data)
                if start < first + count:  # a row that was compacted has one record for all
                    yield from records[start - first :] if len(records) == count else records
                    start = first + count
            if len(rows) < page:
                return
            size = sum(len(row[2]) for row in rows) // page
            page = max(2, min(page * 8, 1024, _PAGE // size))

    def _base(self, run: str) -> int:
        """The place of its first record."""
        [(number,)] = self._read(f"SELECT {NUMBER}", run)
        if number is None:
            raise StoreError(f"Run {run} is no longer in the store {self.path}.")
        return int(number * SPAN)

    def journal_size(self, run: str, start: int) -> int:
        query = "SELECT total(length(records)) FROM journal WHERE place >= ? AND place < ?"
        base = self._base(run)
        return int(self._read(query, base + start, base + SPAN)[0][0])

    def snapshot(self, run: str) -> Snapshot | None:
        rows = self._read(f"SELECT length, tree FROM snapshots WHERE run = {NUMBER}", run)
        return next((Snapshot(length, len(data), self.unpack(data)) for length, data in rows), None)

    def entry(self, namespace: str, key: str) -> tuple[bytes | None, Wire]:
        rows = self._read(entries.VALUE, namespace, key)
        return (rows[0][0], self.unpack(rows[0][0])) if rows else (None, ABSENT)

    def keys(self, namespace: str) -> list[str]:
        return [key for (key,) in self._read(entries.KEYS, namespace)]

    def _part(self, sha256: str, part: int) -> bytes:
        rows = self._read("SELECT content FROM blobs WHERE sha256 = ? AND part = ?", sha256, part)
        if not rows:
            raise StoreError(f"The store {self.path} no longer has the content {sha256}.")
        return bytes(rows[0][0])


def _marks(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))
