"""Reading a store, on a connection that no writer holds up."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, get_args

from msgspec import DecodeError

from anabranch.contracts.store import (
    Away,
    Record,
    Snapshot,
    StoredFlow,
    StoredOutline,
    StoredRun,
    StoredWait,
    on_outage,
)
from anabranch.model.errors import StoreError
from anabranch.model.lifecycle import Status
from anabranch.state.blob import Blob, from_source
from anabranch.state.changes import ABSENT
from anabranch.state.wire import Wire, unpacker
from anabranch.stores import entries
from anabranch.stores.location import Location, connect
from anabranch.stores.schema import ANSWERABLE, BY_FLOW, BY_STATUS, SPAN
from anabranch.stores.sql import ERRORS, Connection, Lost, marks

_PAGE = 1 << 22
"""About how many bytes of a journal are read at once."""
_ALL = 1 << 62
_MOST_MARKS = 1000
END = (
    f"(SELECT place + count FROM journal WHERE place < (number + 1) * {SPAN}"
    " ORDER BY place DESC LIMIT 1)"
)
"""The place of a run's next record."""
NUMBER = "(SELECT number FROM runs WHERE id = ?)"
_RUN = f"SELECT {', '.join(StoredRun._fields)} FROM runs"


class SqlReader:
    """Without a connection of its own, each read makes one: a blob may outlive its engine."""

    _reader: Connection | None = None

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
    def _reading(self) -> Iterator[Connection]:
        try:
            with self._lock:
                if self._reader is not None:
                    yield self._reader
                    return
            with closing(connect(self.path)) as db:
                yield db
        except ERRORS as error:
            raise self._unreadable(error) from None

    def _read(self, query: str, *values: Any) -> list[Any]:
        with self._lock:
            if (db := self._reader) is not None:  # `_reading` would cost as much as a quick query
                try:
                    return list(db.execute(query, values).fetchall())
                except ERRORS as error:
                    raise self._unreadable(error) from None
        with self._reading() as db:
            return list(db.execute(query, values).fetchall())

    def _unreadable(self, error: Exception) -> StoreError:
        kind = Away if isinstance(error, Lost) else StoreError
        return kind(f"Cannot read the store {self.path}: {error}.")

    def _runs(self, condition: str, *values: Any) -> list[StoredRun]:
        runs = map(StoredRun._make, self._read(f"{_RUN} WHERE {condition}", *values))
        return [run._replace(error=self.unpack(run.error)) if run.error else run for run in runs]

    def run(self, id: str) -> StoredRun | None:
        return next(iter(self._runs("id = ?", id)), None)

    def runs(
        self, *, status: Collection[str] = (), flow: str | None = None, before: str | None = None,
        limit: int = -1, prefix: str | None = None,
    ) -> list[StoredRun]:  # fmt: skip
        """A page from each status, in an index's order, so that its cost is that of the page."""
        if before is None:
            top = _ALL
        elif (top := self._read(f"SELECT {NUMBER}", before)[0][0]) is None:
            return []
        values = [top, _ALL if limit < 0 else min(limit, _ALL), *([flow] if flow else ())]
        where = "number < ?1 ORDER BY number"
        if prefix is not None:
            statuses = list(status or get_args(Status))
            where = (
                f"id >= ? AND id < ? AND {BY_STATUS} < ? AND flow = coalesce(?, flow)"
                f" AND status || '' IN ({marks(statuses)}) ORDER BY number - 0 DESC LIMIT ?"
            )
            return self._runs(where, prefix, prefix + "\U0010ffff", top, flow, *statuses, values[1])
        if status or flow:
            statuses = list(dict.fromkeys(status or get_args(Status)))
            order, within = (BY_FLOW, "flow = ?3 AND") if flow else (BY_STATUS, "")
            pages = (
                f"SELECT number FROM (SELECT number FROM runs WHERE {within} status = ?{at}"
                f" AND {order} < ?1 ORDER BY {order} DESC LIMIT ?2) AS page"
                for at, _ in enumerate(statuses, len(values) + 1)
            )
            where = f"number IN ({' UNION ALL '.join(pages)} ORDER BY 1 DESC LIMIT ?2)"
            where += " ORDER BY number - 0"  # which no index has
            values += statuses
        return self._runs(f"{where} DESC LIMIT ?2", *values)

    def counts(self, flows: Collection[str]) -> dict[tuple[str, str], int]:
        query = (
            f"SELECT flow, status, count(*) FROM runs WHERE flow IN ({marks(flows)})"
            " AND status IN ('pending', 'running') GROUP BY flow, status"
        )
        none = {(flow, status): 0 for flow in flows for status in ("pending", "running")}
        return none | {(flow, status): count for flow, status, count in self._read(query, *flows)}

    def progress(self, ids: Sequence[str]) -> dict[str, object]:
        found: dict[str, object] = {}
        for start in range(0, len(ids), _MOST_MARKS):
            some = ids[start : start + _MOST_MARKS]
            query = f"SELECT id, wake, owner, {END} FROM runs WHERE id IN ({marks(some)})"
            found |= {id: rest for id, *rest in self._read(query, *some)}
        return found

    def flows(self) -> list[str]:
        return [name for (name,) in self._read("SELECT DISTINCT name FROM flows ORDER BY name")]

    def flow(self, digest: str) -> StoredFlow:
        return StoredFlow(*self._read("SELECT * FROM flows WHERE digest = ?", digest)[0])

    def waits(
        self, *, run: str | None = None, key: str | None = None, flow: str | None = None,
        name: str | None = None, after: tuple[str, str] | None = None, limit: int = -1,
        id: str | None = None,
    ) -> list[StoredWait]:  # fmt: skip
        last = f"(SELECT rowid FROM waits WHERE run = {NUMBER} AND id = ?)"
        filters: dict[str, list[Any]] = {
            ANSWERABLE: [self.now()],
            f"run = {NUMBER}": [run],
            "waits.id = ?": [id],
            "key = ?": [key],
            "runs.flow = ?": [flow],
            "name = ?": [name],
            f"run >= {NUMBER} AND (run > {NUMBER} OR waits.rowid > {last})": (
                [after[0], after[0], *after] if after else [None]
            ),
        }
        given = {test: values for test, values in filters.items() if values != [None]}
        rows = self._read(
            "SELECT waits.id, runs.id, name, waits.flow, key, ask, expires, shielded"
            f" FROM waits CROSS JOIN runs WHERE number = run AND {' AND '.join(given)}"
            f" ORDER BY {'run, ' * (run is key is None)}waits.rowid LIMIT ?",
            *(value for values in given.values() for value in values),
            _ALL if limit < 0 else limit,
        )
        return [StoredWait._make((*row[:5], self.unpack(row[5]), *row[6:])) for row in rows]

    def count_waits(self) -> dict[str, int]:
        rows = self._read(
            "SELECT runs.flow, count(*) FROM waits CROSS JOIN runs"
            f" WHERE number = run AND {ANSWERABLE} GROUP BY runs.flow",
            self.now(),
        )
        return dict(map(tuple, rows))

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
        query = (
            "SELECT coalesce(sum(length(records)), 0) FROM journal WHERE place >= ? AND place < ?"
        )
        base = self._base(run)
        return int(self._read(query, base + start, base + SPAN)[0][0])

    def snapshot(self, run: str) -> Snapshot | None:
        rows = self._read(f"SELECT length, tree FROM snapshots WHERE run = {NUMBER}", run)
        return next((Snapshot(length, len(data), self.unpack(data)) for length, data in rows), None)

    def outline(self, run: str) -> StoredOutline:
        query = (
            f"SELECT data, coalesce(length, 0), {END} - number * {SPAN} FROM runs"
            f" LEFT JOIN outlines ON outlines.place = number * {SPAN} WHERE id = ?"
        )
        for row in self._read(query, run):
            return StoredOutline(*row)
        raise StoreError(f"Run {run} is no longer in the store {self.path}.")

    def failures(self, run: str, start: int) -> Iterator[Wire]:
        query = (
            "SELECT length, data FROM outlines WHERE place > ? AND place < ? ORDER BY place LIMIT 8"
        )
        base = self._base(run)
        while rows := self._read(query, base + start, base + SPAN):
            for start, data in rows:  # noqa: B007
                yield from self.unpack(data)

    def entry(self, namespace: str, key: str) -> tuple[bytes | None, Wire]:
        rows = self._read_for_step(entries.VALUE, namespace, key)
        return (rows[0][0], self.unpack(rows[0][0])) if rows else (None, ABSENT)

    def keys(self, namespace: str) -> list[str]:
        return [key for (key,) in self._read_for_step(entries.KEYS, namespace)]

    def blob(self, run: str, sha256: str) -> Blob | None:
        size = "(SELECT sum(length(content)) FROM blobs WHERE blobs.sha256 = holds.sha256)"
        query = f"SELECT {size} FROM holds WHERE holder = {NUMBER} AND sha256 = ?"
        for (size,) in self._read(query, run, sha256):
            return from_source(partial(self._part, sha256), int(size or 0), sha256)
        return None

    def _part(self, sha256: str, part: int) -> bytes:
        query = "SELECT content FROM blobs WHERE sha256 = ? AND part = ?"
        if not (rows := self._read_for_step(query, sha256, part)):
            raise StoreError(f"The store {self.path} no longer has the content {sha256}.")
        return bytes(rows[0][0])

    def _read_for_step(self, query: str, *values: Any) -> list[Any]:
        """User code may be the reader, and would take the store's failure for its own."""
        try:
            return self._read(query, *values)
        except StoreError as error:
            if crash := on_outage.get():
                crash(self, error)
            raise
