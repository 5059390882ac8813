"""Adding a run to a SQLite store."""

import sqlite3
from collections.abc import Sequence

from anabranch.contracts.store import Record, StoredFlow
from anabranch.state.wire import Packer
from anabranch.stores.blobs import write_blobs
from anabranch.stores.schema import SPAN

# Pruning and compacting remove the row that a former owner would collide with, so then the count
# is NULL. So it is for a journal that has filled its span.
APPEND = (
    f"INSERT INTO journal VALUES (?1, (SELECT ?2 FROM runs WHERE number = ?1 / {SPAN}"
    f" AND ?1 % {SPAN} + ?2 < {SPAN} AND NOT EXISTS"
    f" (SELECT 1 FROM journal WHERE place > ?1 AND place < (number + 1) * {SPAN})), ?3)"
)
ADD_FLOW = "INSERT OR REPLACE INTO flows VALUES (?, ?, ?, ?, ?)"


def insert(
    db: sqlite3.Connection,
    id: str,
    flow: StoredFlow,
    now: float,
    owner: str | None,
    attempt: int = 1,
) -> int:
    """Returns its number. With no owner it is pending, and due at once."""
    status, wake = ("pending", 0) if owner is None else ("running", None)
    number = db.execute(
        "INSERT INTO runs (id, flow, digest, status, attempt, created, updated, owner, wake)"
        " VALUES (?1, ?2, ?3, ?4, 1, ?5, ?5, ?6, ?7)",
        (id, flow.name, flow.digest, status, now, owner, wake),
    ).lastrowid
    assert number is not None
    return number


def compact(number: int, start: int, end: int, data: bytes, db: sqlite3.Connection) -> None:
    span = (number * SPAN + start, number * SPAN + end)
    where = "FROM journal WHERE place >= ? AND place < ?"
    if (first := db.execute(f"SELECT min(place) {where}", span).fetchone()[0]) is not None:
        db.execute(f"DELETE {where}", span)
        db.execute("INSERT INTO journal VALUES (?, ?, ?)", (first, span[1] - first, data))


class Enqueuing:
    """Adds a pending run to a transaction, unless its id is in use."""

    def __init__(self, id: str, flow: StoredFlow, records: Sequence[Record], now: float) -> None:
        packer = Packer()
        self._run, self._count, self._data = (
            (id, flow, now),
            len(records),
            packer.pack(records),
        )
        self._blobs = packer.take()
        self.size = len(self._data) + sum(blob.size for blob in self._blobs)

    def __call__(self, db: sqlite3.Connection) -> bool:
        id, flow, now = self._run
        if db.execute("SELECT 1 FROM runs WHERE id = ?", (id,)).fetchone():
            return False
        db.execute(ADD_FLOW, flow)
        number = insert(db, id, flow, now, None)
        db.execute(APPEND, (number * SPAN, self._count, self._data))
        write_blobs(db, number, self._blobs)
        return True
