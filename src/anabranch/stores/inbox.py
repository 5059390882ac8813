"""What any process may tell a run, and how that reaches the run's owner."""

from typing import TYPE_CHECKING, Any, NamedTuple

from anabranch.model.errors import StoreError
from anabranch.state.blob import Blob
from anabranch.stores.blobs import write_blobs
from anabranch.stores.schema import ANSWERABLE
from anabranch.stores.sql import Connection, InDoubt

if TYPE_CHECKING:
    from anabranch.stores.store import SqlStore

_UNFINISHED = "SELECT number FROM runs WHERE id = ? AND status IN ('pending', 'running', 'parked')"
_NOTIFY = (
    "UPDATE runs SET mail = 1, wake = CASE status WHEN 'parked' THEN 0 ELSE wake END"
    " WHERE number = ?"
)
# A new attempt opens a wait again, with the answer that an earlier one had no time to use.
_OPEN = (
    "INSERT INTO waits VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, NULL, 'open')"
    " ON CONFLICT (run, id) DO UPDATE SET key = ?5, ask = ?6, expires = ?7, state = 'open'"
    " WHERE waits.state = 'closed'"
)
_ANSWER = "UPDATE waits SET state = 'answered', answer = ? WHERE run = ? AND id = ?"
IDLE = "status = 'parked' AND owner IS NULL AND mail = 0 AND cancelled = 0"
_RELEASE = "UPDATE runs SET owner = NULL, wake = coalesce(?, wake) WHERE number = ? AND owner = ?"


class Answer(NamedTuple):
    run: str
    wait: str
    value: bytes
    blobs: list[Blob]
    time: float


def answer(db: Connection, given: Answer) -> bool:
    query = (
        "SELECT number FROM waits JOIN runs ON number = run"
        f" WHERE runs.id = ? AND waits.id = ? AND {ANSWERABLE}"
    )
    if row := db.execute(query, (given.run, given.wait, given.time)).fetchone():
        db.execute(_ANSWER, (given.value, *row, given.wait))
        write_blobs(db, row[0], given.blobs)
        db.execute(_NOTIFY, row)
    return row is not None


def answer_idle(db: Connection, number: int, given: Answer) -> bool:
    """Whoever gives the answer has the run in memory, so nobody is told."""
    query = f"SELECT 1 FROM runs WHERE number = run AND {IDLE} AND {ANSWERABLE}"
    values = (given.value, number, given.wait, given.time)
    return bool(db.execute(f"{_ANSWER} AND EXISTS ({query})", values).rowcount)


def open_wait(db: Connection, number: int, id: str, name: str, *rest: Any) -> None:
    db.execute(_OPEN, (number, id, name, *rest))
    early = (number, f"early {name}")
    if row := db.execute("SELECT answer FROM waits WHERE run = ? AND id = ?", early).fetchone():
        db.execute(_ANSWER, (*row, number, id))
        db.execute("UPDATE runs SET mail = 1 WHERE number = ?", (number,))
        db.execute("DELETE FROM waits WHERE run = ? AND id = ?", early)


def answer_early(db: Connection, given: Answer) -> bool:
    """The owner is not told: the wait finds the answer when it opens."""
    query = (
        f"{_UNFINISHED} AND cancelled = 0"
        " AND NOT EXISTS (SELECT 1 FROM waits WHERE run = number AND name = ?)"
    )
    if row := db.execute(query, (given.run, given.wait)).fetchone():
        db.execute(
            "INSERT INTO waits (run, id, name, answer, state) VALUES (?, ?, ?, ?, 'early')",
            (*row, f"early {given.wait}", given.wait, given.value),
        )
        write_blobs(db, row[0], given.blobs)
    return row is not None


def cancel(db: Connection, run: str) -> bool:
    if row := db.execute(f"{_UNFINISHED} AND cancelled = 0", (run,)).fetchone():
        db.execute("UPDATE runs SET cancelled = 1 WHERE number = ?", row)
        db.execute(
            "UPDATE waits SET state = 'closed' WHERE run = ? AND state = 'open' AND shielded = 0",
            row,
        )
        db.execute(_NOTIFY, row)
    return row is not None


class Mail:
    """Ends every transaction, so that no step starts after a cancellation was stored.

    It also gives up abandoned runs, again and again until the store has taken that in.
    """

    size = adds = 0
    alone = is_awaited = False
    behind = False
    """The last transaction failed."""

    def __init__(self, store: "SqlStore") -> None:
        self._store = store
        self.releases: list[tuple[Any, ...]] = []
        self._releasing: list[tuple[Any, ...]] = []
        self._found: list[tuple[int, int, list[Any]]] = []

    def seal(self) -> None:
        if self.releases:
            self._releasing += self.releases
            self.releases = []

    def write(self, db: Connection) -> None:
        store = self._store
        if self._releasing:
            store.writer.has_news = True
            db.executemany(
                _RELEASE, [row for row in self._releasing if row[1] not in store.journals]
            )
        self._found = []
        store.waiting.clear()
        query = "SELECT number, cancelled FROM runs WHERE mail = 1 AND owner = ?"
        for number, cancelled in db.execute(query, (store.owner.id,)).fetchall():
            db.execute("UPDATE runs SET mail = 0 WHERE number = ?", (number,))
            query = "SELECT id, answer FROM waits WHERE run = ? AND state = 'answered'"
            self._found.append((number, cancelled, db.execute(query, (number,)).fetchall()))

    def finish(self, error: Exception | None) -> None:
        if error is not None:
            self.behind = True
            # If it stands, their mail counts as seen. Whoever claims them next reads it again.
            for number, *_ in self._found if isinstance(error, InDoubt) else ():
                if journal := self._store.journals.get(number):
                    journal.fail(StoreError(f"Cannot write to {self._store.path}: {error}."))
            return
        store, self._releasing, self.behind = self._store, [], False
        for number, cancelled, rows in self._found:
            if journal := store.journals.get(number):
                try:
                    answers = {id: store.unpack(data) for id, data in rows}
                except StoreError as damage:
                    journal.fail(damage)
                else:
                    journal.deliver(bool(cancelled), answers)
