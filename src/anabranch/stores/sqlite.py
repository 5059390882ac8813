"""A store in one SQLite file, which any number of processes on one machine can share."""

import asyncio
import os
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from anabranch.contracts.store import FENCE, Record, StoredFlow, StoredRun, StoredWait
from anabranch.model.errors import StoreError
from anabranch.model.lifecycle import ENDS
from anabranch.runtime.threads import Threads
from anabranch.state.wire import Packer, Wire, unpacker
from anabranch.stores.journal import APPEND, SqliteJournal, write_blobs
from anabranch.stores.owner import Owner, is_alive
from anabranch.stores.schema import connect, open_for_writing
from anabranch.stores.writer import Writer

T = TypeVar("T")

_RUN = f"SELECT {', '.join(StoredRun._fields)} FROM runs"
_NUMBER = "(SELECT number FROM runs WHERE id = ?)"
_UNFINISHED = "SELECT number FROM runs WHERE id = ? AND status IN ('running', 'parked')"
_NOTIFY = "UPDATE runs SET mail = 1, wake = iif(status = 'parked', 0, wake) WHERE number = ?"
_RELEASE = "UPDATE runs SET owner = NULL, wake = coalesce(?, wake) WHERE number = ? AND owner = ?"


def locate(where: str | os.PathLike[str]) -> Path:
    """The file that a path, a folder or a `sqlite:///` URL names."""
    text = os.fspath(where).removeprefix("sqlite:///")
    if "://" in text or text in ("", ":memory:"):
        raise StoreError(
            f"{text.partition('://')[0]!r} is no kind of store that Anabranch has. Give the path "
            "of a SQLite file, or use Engine(None) to keep no journal."
        )
    path = Path(text).expanduser().absolute()
    return path / "runs.db" if path.is_dir() or text.endswith(("/", os.sep)) else path


class SqliteStore:
    writer: Writer
    _reader: sqlite3.Connection | None = None

    def __init__(self, path: Path, threads: Threads, now: Callable[[], float]) -> None:
        self.path, self.now, self._threads = path, now, threads
        self.loop = asyncio.get_running_loop()
        self.owner = Owner(path)
        self.packer = Packer()
        self.unpack = unpacker(self._part)
        self.journals: dict[int, SqliteJournal] = {}
        self._flows: set[str] = set()
        self._lock = threading.RLock()
        self._version = None

    async def open(self) -> None:
        self._db, error = await self._threads.run(open_for_writing, self.path)
        if error is not None:
            raise error
        self._reader = connect(self.path)
        self._mail = _Mail(self)
        self.writer = Writer(self._db, self._threads, self._mail, self._rolled_back)

    async def close(self) -> None:
        def retire(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM owners WHERE id = ?", (self.owner.id,))

        if self.owner.retire() or self.writer.active:
            with suppress(StoreError):
                await self._transact(lambda db: None)  # all that is buffered goes first
                for journal in list(self.journals.values()):
                    self.abandon(journal)
                await self._transact(retire)
        with self._lock:
            reader, self._reader = self._reader, None
            if reader is not None:
                reader.close()
        self._db.close()

    def _rolled_back(self) -> None:
        self.owner.doubt()
        self._flows.clear()

    async def _transact(self, write: Callable[[sqlite3.Connection], T], size: int = 0) -> T:
        job = _Request(self, write, size)
        self.writer.submit(job)
        return await job.done

    # Owning runs

    def create(self, id: str, flow: StoredFlow) -> SqliteJournal:
        return SqliteJournal(self, id, flow)

    def insert(self, db: sqlite3.Connection, journal: SqliteJournal, flow: StoredFlow) -> int:
        self.owner.enrol(db)
        if flow.digest not in self._flows:
            db.execute("INSERT OR REPLACE INTO flows VALUES (?, ?, ?, ?, ?)", flow)
            self._flows.add(flow.digest)
        number = db.execute(
            "INSERT INTO runs (id, flow, digest, status, attempt, created, updated, owner)"
            " VALUES (?1, ?2, ?3, 'running', 1, ?4, ?4, ?5)",
            (journal.id, flow.name, flow.digest, self.now(), self.owner.id),
        ).lastrowid
        assert number is not None
        return number

    async def claim(self, run: StoredRun) -> SqliteJournal | None:
        journal = SqliteJournal(self, run.id)
        journal.was_parked = run.status == "parked"

        def write(db: sqlite3.Connection) -> bool:
            query = "SELECT number, owner, status, attempt FROM runs WHERE id = ?"
            number, owner, *state = db.execute(query, (run.id,)).fetchone()
            if state != [run.status, run.attempt] or not self._is_free(db, number, owner, journal):
                return False
            self.owner.enrol(db)
            db.execute(
                "UPDATE runs SET owner = ?, mail = 1, cancelled = cancelled AND ? WHERE number = ?",
                (self.owner.id, run.status not in ENDS, number),
            )
            query = "SELECT first + count FROM journal WHERE run = ? ORDER BY first DESC LIMIT 1"
            [length] = db.execute(query, (number,)).fetchone()
            db.execute(APPEND, (number, length, 1, Packer().pack([FENCE])))
            journal.number = number
            journal.length = journal.stored = length + 1
            self.journals[number] = journal
            return True

        try:
            if await self._transact(write):
                return journal
        except BaseException:
            journal.abandon()
            raise
        self.forget(journal)
        return None

    def _is_free(self, db: Any, number: int, owner: str | None, claimant: object = None) -> bool:
        if self.journals.get(number, claimant) is not claimant:
            return False
        return owner in (None, self.owner.id) or not is_alive(db, owner)

    def is_free(self, run: StoredRun) -> bool:
        with self._reading() as db:
            [number] = db.execute(f"SELECT {_NUMBER}", (run.id,)).fetchone()
            return self._is_free(db, number, run.owner)

    def forget(self, journal: SqliteJournal) -> None:
        journal.owned = False
        if self.journals.get(journal.number) is journal:
            del self.journals[journal.number]

    def abandon(self, journal: SqliteJournal) -> None:
        # What a timer or an answer had woken is due again, for any engine that has its flow.
        wake = 0 if journal.was_parked else None
        self._mail.releases.append((wake, journal.number, self.owner.id))
        self.forget(journal)
        self.writer.submit(_Request(self, lambda db: None, 0, awaited=False))

    # The inbox

    async def answer(self, run: str, wait: str, value: Wire, now: float) -> bool:
        statement = (
            "UPDATE waits SET state = 'answered', answer = ?2 WHERE run = ?1 AND id = ?3"
            " AND state = 'open' AND (expires IS NULL OR expires > ?4)"
        )
        return await self._answer(run, value, statement, wait, now)

    async def answer_early(self, run: str, name: str, value: Wire) -> bool:
        statement = (
            "INSERT INTO waits (run, id, name, answer, state) SELECT ?1, 'early ' || ?3, ?3, ?2,"
            " 'early' WHERE NOT EXISTS (SELECT 1 FROM waits WHERE run = ?1 AND name = ?3)"
        )
        return await self._answer(run, value, statement, name)

    async def _answer(self, run: str, value: Wire, statement: str, *values: Any) -> bool:
        packed, blobs = self.packer.pack(value), self.packer.take()

        def write(db: sqlite3.Connection) -> bool:
            row = db.execute(f"{_UNFINISHED} AND NOT cancelled", (run,)).fetchone()
            if row is None or not db.execute(statement, (*row, packed, *values)).rowcount:
                return False
            write_blobs(db, row[0], blobs)
            db.execute(_NOTIFY, row)
            return True

        return await self._transact(write, sum(blob.size for blob in blobs))

    async def cancel(self, run: str) -> None:
        def write(db: sqlite3.Connection) -> None:
            if row := db.execute(_UNFINISHED, (run,)).fetchone():
                db.execute("UPDATE runs SET cancelled = 1 WHERE number = ?", row)
                db.execute(
                    "UPDATE waits SET state = 'closed' WHERE run = ? AND state = 'open'", row
                )
                db.execute(_NOTIFY, row)

        await self._transact(write)

    def poll(self) -> bool:
        [(version,)] = self._read("PRAGMA data_version")
        changed, self._version = version != self._version, version
        if changed and self._read("SELECT 1 FROM runs WHERE mail AND owner = ?", self.owner.id):
            self.writer.submit(_Request(self, lambda db: None, 0, awaited=False))
        return bool(changed)

    # Reading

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
            f"number < {_NUMBER}": [before] if before else [],
        }
        where = " AND ".join(test for test, values in filters.items() if values) or "1"
        values = [value for each in filters.values() for value in each]
        return self._runs(f"{where} ORDER BY number DESC LIMIT ?", *values, limit)

    def due(self, now: float, flows: Collection[str]) -> list[StoredRun]:
        return self._runs(f"wake <= ? AND flow IN ({_marks(flows)}) ORDER BY wake", now, *flows)

    def flow(self, digest: str) -> StoredFlow:
        return StoredFlow(*self._read("SELECT * FROM flows WHERE digest = ?", digest)[0])

    def waits(self, *, run: str | None = None, key: str | None = None) -> list[StoredWait]:
        rows = self._read(
            "SELECT waits.id, runs.id, name, waits.flow, key, ask, expires FROM waits"
            " JOIN runs ON number = run WHERE state = 'open' AND NOT cancelled"
            " AND status IN ('running', 'parked')"
            f" AND {'runs.id' if key is None else 'key'} = ? ORDER BY waits.rowid",
            run if key is None else key,
        )
        return [StoredWait._make(row)._replace(ask=self.unpack(row[5])) for row in rows]

    def records(self, run: str, start: int = 0) -> Iterator[Record]:
        query = (
            "SELECT first, records FROM journal WHERE run = ?1 AND first >="
            " (SELECT max(first) FROM journal WHERE run = ?1 AND first <= ?2)"
            " ORDER BY first LIMIT ?3"
        )
        [(number,)] = self._read(f"SELECT {_NUMBER}", run)
        page = 2
        while True:
            rows = self._read(query, number, start, page)
            for first, data in rows:
                records = self.unpack(data)[start - first :]
                start += len(records)
                yield from records
            if len(rows) < page:
                return
            page = min(page * 8, 1024)

    def _part(self, sha256: str, part: int) -> bytes:
        rows = self._read("SELECT content FROM blobs WHERE sha256 = ? AND part = ?", sha256, part)
        if not rows:
            raise StoreError(f"The store {self.path} no longer has the content {sha256}.")
        return bytes(rows[0][0])


def _marks(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))


class _Request(Generic[T]):
    """A write that belongs to no journal."""

    def __init__(
        self, store: SqliteStore, write: Callable[[sqlite3.Connection], T], size: int,
        *, awaited: bool = True,
    ) -> None:  # fmt: skip
        self._path, self._write, self.size = store.path, write, size
        self.done: asyncio.Future[T] = store.loop.create_future()
        if not awaited:
            self.done.cancel()

    def seal(self) -> None:
        pass

    def write(self, db: sqlite3.Connection) -> None:
        self._result = self._write(db)

    def finish(self, error: Exception | None) -> None:
        if self.done.done():
            return
        if error is None:
            self.done.set_result(self._result)
        else:
            self.done.set_exception(StoreError(f"Cannot write to the store {self._path}: {error}."))


class _Mail:
    """Ends every transaction, so that no step starts after a cancellation was stored."""

    size = 0

    def __init__(self, store: SqliteStore) -> None:
        self._store = store
        self.releases: list[tuple[Any, ...]] = []
        self._releasing: list[tuple[Any, ...]] = []

    def seal(self) -> None:
        if self.releases:
            self._releasing += self.releases
            self.releases = []

    def write(self, db: sqlite3.Connection) -> None:
        store = self._store
        if self._releasing:
            db.executemany(
                _RELEASE, [row for row in self._releasing if row[1] not in store.journals]
            )
        self._found = []
        query = "SELECT number, cancelled FROM runs WHERE mail AND owner = ?"
        for number, cancelled in db.execute(query, (store.owner.id,)).fetchall():
            db.execute("UPDATE runs SET mail = 0 WHERE number = ?", (number,))
            query = "SELECT id, answer FROM waits WHERE run = ? AND state = 'answered'"
            self._found.append((number, cancelled, db.execute(query, (number,)).fetchall()))

    def finish(self, error: Exception | None) -> None:
        if error is not None:
            return
        store, self._releasing = self._store, []
        for number, cancelled, rows in self._found:
            if journal := store.journals.get(number):
                journal.deliver(bool(cancelled), {id: store.unpack(data) for id, data in rows})
