"""A store's logic, which is the same on SQLite and on PostgreSQL."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from anabranch.contracts.store import (
    Claiming,
    Pending,
    Posted,
    Pruned,
    StoredFlow,
    StoredRun,
    Transaction,
    Turn,
    Wanted,
)
from anabranch.model.errors import Overloaded, StoreError, UsageError
from anabranch.model.queue import Queue
from anabranch.runtime.threads import Threads
from anabranch.state.wire import Packer, Wire
from anabranch.stores import entries, inbox, runs, transfer
from anabranch.stores.journal import AnsweringJournal, SqlJournal
from anabranch.stores.location import Location, connect
from anabranch.stores.owner import Owner, is_alive
from anabranch.stores.prune import Pruning
from anabranch.stores.queue import IN_TURN, Candidate, Choice, Slots, candidates, claim
from anabranch.stores.reader import END, SqlReader
from anabranch.stores.schema import DUE, SPAN
from anabranch.stores.sql import ERRORS, Connection, marks
from anabranch.stores.writer import Write, Writer

T = TypeVar("T")

_NO_TURN = Turn()
_LONG = 1 << 30
"""The size to give a write that may take long, which keeps it off the event loop."""


class SqlStore(SqlReader, ABC):
    writer: Writer[Any]
    interval = 0.05

    def __init__(self, path: Location, threads: Threads, now: Callable[[], float]) -> None:
        super().__init__(path, now)
        self.loop = asyncio.get_running_loop()
        self.owner = Owner(path)
        self.packer = Packer()
        self.journals: dict[int, SqlJournal] = {}
        self.waiting: dict[str, int] = {}
        """In this transaction, at most how many runs of a flow are pending."""
        self.on_news: Callable[[], None] = lambda: None
        self._threads = threads
        self._mail = inbox.Mail(self)
        self._flows: set[str] = set()

    @classmethod
    @abstractmethod
    def exists(cls, path: Any) -> bool:
        """Whether opening it would make nothing."""

    @abstractmethod
    async def _open_writer(self) -> Writer[Any]:
        """Make the store, or bring it up to date."""

    @abstractmethod
    def _has_changed(self) -> bool:
        """False only if nobody has written since the last call."""

    async def open(self) -> None:
        self.writer = await self._open_writer()
        self._reader = connect(self.path)

    async def close(self) -> None:
        self.writer.mend()
        await self.writer.drained()
        if self.owner.retire():
            for journal in list(self.journals.values()):
                self.abandon(journal)
            with suppress(StoreError):  # the lease runs out instead
                await self._transact(self.owner.leave, alone=False)
        await self.writer.drained()
        self._disconnect()
        await self.writer.close()

    def ping(self) -> None:
        self._read("SELECT 1 FROM flows LIMIT 1")
        if self._mail.behind:
            raise StoreError(f"The last write to the store {self.path} has failed.")

    def _rolled_back(self) -> None:
        self.owner.doubt()
        self._flows.clear()
        self.waiting.clear()

    async def _transact(
        self, write: Callable[[Connection], T], size: int = 0, *, alone: bool = True, adds: int = 0
    ) -> T:
        job = Write(write, size, alone=alone, adds=adds)
        self.writer.submit(job)
        if error := await job.done:
            if isinstance(error, UsageError):
                raise error
            raise StoreError(f"Cannot write to the store {self.path}: {error}.")
        return job.result

    def _deliver_soon(self) -> None:
        """Mail goes with every transaction, so an empty one will do."""
        self.writer.submit(Write(lambda db: None))

    # Adding runs

    def create(self, id: str, flow: StoredFlow) -> SqlJournal:
        return SqlJournal(self, id, flow)

    def insert(self, db: Connection, journal: SqlJournal, flow: StoredFlow) -> int:
        self.owner.enrol(db)
        self.add_flow(db, flow)
        return runs.insert(db, journal.id, flow, self.now(), self.owner.id, _NO_TURN)

    def add_flow(self, db: Connection, flow: StoredFlow) -> None:
        if flow.digest not in self._flows:
            db.execute(runs.ADD_FLOW, flow)
            self._flows.add(flow.digest)

    async def enqueue(self, run: Pending) -> bool:
        enqueuing = runs.Enqueuing(self, run)
        alone = not run.is_fresh or run.most is not None or run.condition is not None
        added = await self._transact(enqueuing, enqueuing.size, alone=alone, adds=1)
        if isinstance(added, Overloaded):
            raise added
        return added

    # Owning runs

    async def claim(self, run: StoredRun, queue: Queue | None = None) -> SqlJournal | None:
        def choose(db: Connection) -> list[Candidate]:
            found = self._free(db, run.id, queue)
            return [
                each for each in found if (each.status, each.attempt) == (run.status, run.attempt)
            ]

        return next(iter(await self._claim(choose)), None)

    async def take(self, wanted: Wanted) -> list[SqlJournal]:
        def choose(db: Connection, most: int = wanted.most) -> list[Candidate]:
            return Choice(self, db, wanted._replace(most=most)).runs()

        with self._reading() as db:  # most looks find nothing, and should hold up no writer
            if not choose(db, 1):
                return []
        return await self._claim(choose)

    async def _claim(
        self, choose: Callable[[Connection], list[Candidate]], size: int = 0
    ) -> list[SqlJournal]:
        claimed: list[SqlJournal] = []

        def write(db: Connection) -> None:
            while claimed:  # in a transaction that was rolled back
                self.forget(claimed.pop())
            claimed.extend(claim(self, db, choose(db)))
            self.journals.update({journal.number: journal for journal in claimed})

        try:
            await self._transact(write, size)
        except StoreError:
            for journal in claimed:  # a commit that is in doubt may stand
                self.abandon(journal)
            raise
        return claimed

    def _free(self, db: Connection, id: str, queue: Queue | None) -> list[Candidate]:
        """The run, if it can be claimed."""
        return [
            run
            for run in candidates(db, "id = ?", id)
            if self._is_free(db, run.number, run.owner) and Slots(db, run.flow, queue).admit(run)
        ]

    def _is_free(self, db: Connection, number: int, owner: str | None) -> bool:
        if number in self.journals:
            return False
        return owner is None or owner == self.owner.id or not is_alive(db, owner)

    def is_free(self, run: StoredRun, queue: Queue | None = None) -> bool:
        with self._reading() as db:
            return all(
                self._is_free(db, each.number, run.owner) and Slots(db, run.flow, queue).admit(each)
                for each in candidates(db, "id = ?", run.id)
            )

    def due(self, now: float, flows: Collection[str]) -> list[StoredRun]:
        ours = f"flow IN ({marks(flows)}) AND wake <= ?"
        found = self._runs(f"{ours} AND {DUE}", *flows, now)
        found += self._runs(f"{ours} AND status = 'pending' ORDER BY {IN_TURN}", *flows, now)
        owned = self._runs("owner > '' AND wake <= ?", now)
        found += [run for run in owned if run.flow in flows]
        with self._reading() as db:
            busy = {each for each in {run.owner for run in found} if each and is_alive(db, each)}
        free = {run.id: run for run in found if run.owner not in busy}
        return sorted(free.values(), key=lambda run: run.wake or 0)

    def forget(self, journal: SqlJournal) -> None:
        journal.owned = False
        if self.journals.get(journal.number) is journal:
            del self.journals[journal.number]

    def abandon(self, journal: SqlJournal) -> None:
        # What a timer or an answer had woken is due again, for any engine that has its flow.
        wake = 0.0 if journal.was_parked else None
        self._mail.releases.append((wake, journal.number, self.owner.id))
        self.forget(journal)
        self._deliver_soon()

    def keep_snapshot(self, run: str, length: int, packed: bytes) -> None:
        query = (
            "INSERT INTO snapshots SELECT number, ?2, ?3 FROM runs WHERE id = ?1"
            " ON CONFLICT (run) DO UPDATE SET length = ?2, tree = ?3 WHERE snapshots.length < ?2"
        )
        self.writer.submit(Write(lambda db: db.execute(query, (run, length, packed)), len(packed)))

    def keep_outline(self, run: str, length: int, packed: bytes, failures: bytes | None) -> None:
        query = (
            f"INSERT INTO outlines SELECT number * {SPAN} + ?2, ?3, ?4 FROM runs WHERE id = ?1"
            " ON CONFLICT (place) DO UPDATE SET length = ?3, data = ?4 WHERE outlines.length < ?3"
        )

        def write(db: Connection) -> None:
            db.execute(query, (run, 0, length, packed))
            if failures is not None:
                db.execute(query, (run, length, length, failures))

        job = Write(write, len(packed) + len(failures or b""))
        job.is_awaited = False  # so that it shares the run's next commit
        self.writer.submit(job)

    async def apply(self, transaction: Transaction) -> None:
        await self._transact(lambda db: entries.apply(db, transaction, self.unpack))

    # The inbox

    async def answer(
        self, run: str, wait: str, value: Wire, claiming: Claiming | None = None
    ) -> Posted:
        return await self._post_answer(inbox.answer, run, wait, value, claiming)

    def claim_by_answer(self, run: StoredRun, wait: str, value: Wire) -> SqlJournal | None:
        packed = self.packer.pack(value)
        if self.packer.take():  # the run is to read a blob from the store, so that comes first
            return None
        query = (
            f"SELECT number, {END}, digest, updated FROM runs WHERE id = ? AND {inbox.IDLE}"
            " AND NOT EXISTS (SELECT 1 FROM waits WHERE run = number AND state = 'answered')"
        )
        for number, place, digest, updated in self._read(query, run.id):
            journal = AnsweringJournal(self, inbox.Answer(run.id, wait, packed, [], self.now()))
            journal.number, journal.stored = number, place % SPAN
            journal.flow, journal.digest, journal.found = run.flow, digest, (place, updated)
            if self.journals.setdefault(number, journal) is journal:
                return journal
        return None

    async def answer_early(self, run: str, name: str, value: Wire) -> bool:
        return bool(await self._post_answer(inbox.answer_early, run, name, value, None))

    async def _post_answer(
        self, how: Callable[..., bool], run: str, wait: str, value: Wire, claiming: Claiming | None
    ) -> Posted:
        answer = inbox.Answer(run, wait, self.packer.pack(value), self.packer.take(), self.now())
        size = sum(blob.size for blob in answer.blobs)
        return await self._post(lambda db: how(db, answer), run, claiming, size)

    async def cancel(self, run: str, claiming: Claiming | None = None) -> Posted:
        return await self._post(lambda db: inbox.cancel(db, run), run, claiming)

    async def _post(
        self, post: Callable[[Connection], bool], run: str, claiming: Claiming | None, size: int = 0
    ) -> Posted:
        taken_in = False

        def choose(db: Connection) -> list[Candidate]:
            nonlocal taken_in
            taken_in = post(db)
            self.writer.has_news |= taken_in
            return self._free(db, run, claiming.queue) if taken_in and claiming else []

        claimed = await self._claim(choose, size)
        return claimed[0] if claimed else taken_in

    def poll(self) -> bool:
        changed = self._has_changed()
        if (self._mail.behind and not self.writer.active) or (
            changed
            and self.journals
            and self._read("SELECT 1 FROM runs WHERE mail = 1 AND owner = ?", self.owner.id)
        ):
            self._deliver_soon()
        return changed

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

    async def _scan(self, read: Callable[[Connection], T]) -> T:
        """A long read, on a connection of its own so that the quick ones do not wait for it."""

        def scan() -> T:
            with closing(connect(self.path)) as db:
                return read(db)

        try:
            return await self._off_loop(scan)
        except ERRORS as error:
            raise StoreError(f"Cannot read the store {self.path}: {error}.") from None

    async def _off_loop(self, function: Callable[[], T]) -> T:
        result: T
        result, error = await self._threads.run(function)
        if error is not None:
            raise error
        return result
