"""A store in one SQLite file, which any number of processes on one machine can share."""

import asyncio
import sqlite3
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from anabranch.contracts.store import FENCE, Pruned, Record, StoredFlow, StoredRun, Transaction
from anabranch.model.errors import StoreError, UsageError
from anabranch.model.lifecycle import ENDS
from anabranch.runtime.threads import Threads
from anabranch.state.wire import Packer, Wire
from anabranch.stores import entries, inbox, runs, transfer
from anabranch.stores.journal import SqliteJournal
from anabranch.stores.location import Location, Presence, connect
from anabranch.stores.owner import Owner, is_alive
from anabranch.stores.prune import Pruning
from anabranch.stores.reader import NUMBER, SqliteReader
from anabranch.stores.schema import SPAN, open_for_writing
from anabranch.stores.writer import Write, Writer

T = TypeVar("T")

_LONG = 1 << 30
"""The size to give a write that may take long, which keeps it off the event loop."""


class SqliteStore(SqliteReader):
    writer: Writer

    def __init__(self, path: Location, threads: Threads, now: Callable[[], float]) -> None:
        super().__init__(path, now)
        self.loop = asyncio.get_running_loop()
        self.owner = Owner(path)
        self.packer = Packer()
        self.journals: dict[int, SqliteJournal] = {}
        self._threads = threads
        self._mail = inbox.Mail(self)
        self._flows: set[str] = set()
        self._version = None

    async def open(self) -> None:
        self._db, error = await self._threads.run(open_for_writing, self.path)
        if error is not None:
            raise error
        self._reader = connect(self.path)
        presence = Presence(self.path)
        self.writer = Writer(self._db, self._threads, self._mail, self._rolled_back, presence)

    async def close(self) -> None:
        if self.owner.retire():
            await self.writer.drained()
            for journal in list(self.journals.values()):
                self.abandon(journal)
            with suppress(StoreError):  # the lease runs out instead
                await self._transact(self.owner.leave)
        await self.writer.drained()
        self._disconnect()
        self._db.close()

    def _rolled_back(self) -> None:
        self.owner.doubt()
        self._flows.clear()

    async def _transact(self, write: Callable[[sqlite3.Connection], T], size: int = 0) -> T:
        job = Write(write, size)
        self.writer.submit(job)
        if error := await job.done:
            if isinstance(error, UsageError):
                raise error
            raise StoreError(f"Cannot write to the store {self.path}: {error}.")
        return job.result

    def _deliver_soon(self) -> None:
        """Mail goes with every transaction, so an empty one will do."""
        self.writer.submit(Write(lambda db: None))

    # Owning runs

    def create(self, id: str, flow: StoredFlow) -> SqliteJournal:
        return SqliteJournal(self, id, flow)

    def insert(self, db: sqlite3.Connection, journal: SqliteJournal, flow: StoredFlow) -> int:
        self.owner.enrol(db)
        if flow.digest not in self._flows:
            db.execute(runs.ADD_FLOW, flow)
            self._flows.add(flow.digest)
        return runs.insert(db, journal.id, flow, self.now(), self.owner.id)

    async def enqueue(self, id: str, flow: StoredFlow, records: Sequence[Record]) -> bool:
        enqueuing = runs.Enqueuing(id, flow, records, self.now())
        return await self._transact(enqueuing, enqueuing.size)

    async def claim(self, run: StoredRun) -> SqliteJournal | None:
        journal = SqliteJournal(self, run.id)
        journal.was_parked = run.status in ("parked", "pending")

        def write(db: sqlite3.Connection) -> bool:
            query = "SELECT number, owner, status, attempt FROM runs WHERE id = ?"
            number, owner, *state = db.execute(query, (run.id,)).fetchone() or (0, None)
            if state != [run.status, run.attempt] or not self._is_free(db, number, owner, journal):
                return False
            self.owner.enrol(db)
            db.execute(
                "UPDATE runs SET owner = ?, mail = 1, cancelled = cancelled AND ? WHERE number = ?",
                (self.owner.id, run.status not in ENDS, number),
            )
            query = "SELECT place + count FROM journal WHERE place < ? ORDER BY place DESC LIMIT 1"
            [place] = db.execute(query, ((number + 1) * SPAN,)).fetchone()
            db.execute(runs.APPEND, (place, 1, Packer().pack([FENCE])))
            journal.number = number
            journal.orphaned = run.status == "running" and owner not in (None, self.owner.id)
            journal.length = journal.stored = place % SPAN + 1
            self.journals[number] = journal
            return True

        try:
            if await self._transact(write):
                return journal
        except StoreError:
            self.forget(journal)
            raise
        self.forget(journal)
        return None

    def _is_free(self, db: Any, number: int, owner: str | None, claimant: object = None) -> bool:
        if self.journals.get(number, claimant) is not claimant:
            return False
        return owner in (None, self.owner.id) or not is_alive(db, owner)

    def is_free(self, run: StoredRun) -> bool:
        with self._reading() as db:
            [number] = db.execute(f"SELECT {NUMBER}", (run.id,)).fetchone()
            return self._is_free(db, number, run.owner)

    def due(self, now: float, flows: Collection[str]) -> list[StoredRun]:
        with self._reading() as db:
            owners = db.execute("SELECT DISTINCT owner FROM runs WHERE wake <= ?", (now,))
            busy = [owner for (owner,) in owners.fetchall() if owner and is_alive(db, owner)]
        return self._due(now, flows, busy)

    def forget(self, journal: SqliteJournal) -> None:
        journal.owned = False
        if self.journals.get(journal.number) is journal:
            del self.journals[journal.number]

    def abandon(self, journal: SqliteJournal) -> None:
        # What a timer or an answer had woken is due again, for any engine that has its flow.
        wake = 0 if journal.was_parked else None
        self._mail.releases.append((wake, journal.number, self.owner.id))
        self.forget(journal)
        self._deliver_soon()

    def keep_snapshot(self, run: str, length: int, packed: bytes) -> None:
        query = (
            "INSERT INTO snapshots SELECT number, ?2, ?3 FROM runs WHERE id = ?1"
            " ON CONFLICT (run) DO UPDATE SET length = ?2, tree = ?3 WHERE length < ?2"
        )
        self.writer.submit(Write(lambda db: db.execute(query, (run, length, packed)), len(packed)))

    async def apply(self, transaction: Transaction) -> None:
        await self._transact(lambda db: entries.apply(db, transaction, self.unpack))

    # The inbox

    async def answer(self, run: str, wait: str, value: Wire) -> bool:
        return await self._post(inbox.answer, run, wait, value)

    async def answer_early(self, run: str, name: str, value: Wire) -> bool:
        return await self._post(inbox.answer_early, run, name, value)

    async def _post(self, how: Callable[..., bool], run: str, wait: str, value: Wire) -> bool:
        answer = inbox.Answer(run, wait, self.packer.pack(value), self.packer.take(), self.now())
        size = sum(blob.size for blob in answer.blobs)
        return await self._transact(lambda db: how(db, answer), size)

    async def cancel(self, run: str) -> None:
        await self._transact(lambda db: inbox.cancel(db, run))

    def poll(self) -> bool:
        [(version,)] = self._read("PRAGMA data_version")
        changed, self._version = version != self._version, version
        if (self._mail.behind and not self.writer.active) or (
            changed and self._read("SELECT 1 FROM runs WHERE mail AND owner = ?", self.owner.id)
        ):
            self._deliver_soon()
        return bool(changed)

    # Upkeep

    async def export(self, run: str, path: Path) -> None:
        with transfer.draft_of(path) as draft:
            await self._off_loop(partial(transfer.write, self.path, run, draft))
            await self._off_loop(partial(transfer.publish, draft, path))

    async def import_run(self, path: Path) -> str:
        return await self._transact(partial(transfer.read, path), _LONG)

    async def prune(
        self, before: float, statuses: Collection[str], flow: str | None, *, dry_run: bool
    ) -> Pruned:
        pruning = Pruning(before, statuses, flow)
        if dry_run:
            return await self._scan(pruning.estimate)
        return await pruning.carry_out(self._scan, partial(self._transact, size=_LONG))

    async def _scan(self, read: Callable[[sqlite3.Connection], T]) -> T:
        """A long read, on a connection of its own so that the quick ones do not wait for it."""

        def scan() -> T:
            with closing(connect(self.path)) as db:
                return read(db)

        try:
            return await self._off_loop(scan)
        except sqlite3.Error as error:
            raise StoreError(f"Cannot read the store {self.path}: {error}.") from None

    async def _off_loop(self, function: Callable[[], T]) -> T:
        result: T
        result, error = await self._threads.run(function)
        if error is not None:
            raise error
        return result
