"""The owner's writes to one run."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from anabranch.contracts.store import (
    FENCE,
    Pending,
    Recipient,
    Record,
    Renamed,
    StoredFlow,
    StoredWait,
    Taken,
    Transaction,
)
from anabranch.model.errors import StoreError
from anabranch.model.lifecycle import ENDS, Status
from anabranch.state.blob import Blob
from anabranch.state.wire import Wire
from anabranch.stores import entries, inbox
from anabranch.stores.blobs import write_blobs
from anabranch.stores.runs import ADD_FLOW, APPEND, STATUS, Enqueuing, compact
from anabranch.stores.schema import SPAN
from anabranch.stores.sql import Connection, InDoubt, is_collision

if TYPE_CHECKING:
    from anabranch.stores.store import SqlStore

_PARK = (
    "UPDATE runs SET status = 'parked', wake = ?2, updated = ?3, owner = ?4"
    " WHERE number = ?1 AND mail = 0"
)
_RENAME = (
    "UPDATE waits SET flow = ?4, name = ?5 WHERE run = ?1 AND flow = ?2 AND name = ?3",
    "UPDATE waits SET id = 'early ' || ?5, name = ?5 WHERE run = ?1 AND id = 'early ' || ?3"
    " AND NOT EXISTS (SELECT 1 FROM waits WHERE run = ?1 AND id = 'early ' || ?5)",
)


class _Condition:
    """A record of a batch that gives way to a fence unless its transaction stands."""

    obstacle: str | Exception | None = None

    def __init__(self, index: int, transaction: Transaction) -> None:
        self.index, self.transaction = index, transaction
        self.outcome: asyncio.Future[str | Exception | None] = asyncio.Future()


class SqlJournal:
    """It is also the writer's job for its run: one commit of a run is under way at a time."""

    number = 0
    flow = digest = ""
    found: object = None
    _parked: float | None = None
    whole: bytes | None = None
    recent: list[Record] | None = None
    owned = True
    was_parked = orphaned = alone = has_blobs = False
    size = written = adds = 0
    stored = _count = 0
    """How many records are stored, and how many more have been sealed."""
    _recipient: Recipient | None = None
    _inbox: tuple[bool, dict[str, Wire]] | None = None
    _error: Exception | None = None
    _queued = _flying = _unsent = _released = False
    _batch: Sequence[tuple[Any, ...]] = ()
    _content: Sequence[Blob] = ()
    _conditions: Sequence[_Condition] = ()
    _deciding: Sequence[_Condition] = ()
    _next: asyncio.Future[None] | None = None
    _current: asyncio.Future[None] | None = None
    _gate: asyncio.Future[None] | None = None

    def __init__(self, store: "SqlStore", id: str, flow: StoredFlow | None = None) -> None:
        self._store, self.id, self._new = store, id, flow
        if flow is not None:
            # It is submitted when first awaited, so that a run's row and its first step's start
            # are one commit. No step starts and no run ends without that wait.
            self.adds, self._queued, self._unsent = 1, True, True
        self._records: list[Record] = []
        self._statements: list[tuple[Any, ...]] = []
        self._blobs: list[Blob] = []

    @property
    def length(self) -> int:
        return self.stored + self._count + len(self._records)

    def read_ahead(self) -> list[Record] | None:
        data, self.whole = self.whole, None
        return None if data is None else [*self._store.unpack(data), FENCE]

    @property
    def left(self) -> object:
        """With the time, since a server that has lost commits may get as many others."""
        return self.number * SPAN + self.length, self._parked

    def attach(self, recipient: Recipient) -> None:
        self._recipient = recipient
        if self._error is not None:
            recipient.crash(self._error)
        elif self._inbox is not None:
            recipient.deliver(*self._inbox)

    def deliver(self, cancelled: bool, answers: dict[str, Wire]) -> None:
        if self._recipient is None:
            self._inbox = cancelled, answers
            return
        # The store counts this mail as seen, so it would let a parking that is on its way pass.
        self._statements = [each for each in self._statements if each[0] is not _PARK]
        self._recipient.deliver(cancelled, answers)

    def fail(self, error: Exception) -> None:
        self._error = error
        if self._recipient is not None:
            self._recipient.crash(error)
        self.abandon()

    def log(self, record: Record) -> None:
        self._records.append(record)
        if not self._queued:
            self._queued = True
            self._store.writer.submit(self)

    def log_if(
        self, transaction: Transaction, record: Record
    ) -> asyncio.Future[str | Exception | None]:
        condition = _Condition(len(self._records), transaction)
        self._conditions = [*self._conditions, condition]
        self.log(record)
        return condition.outcome

    def hold(self) -> Callable[[], None]:
        gate = self._gate = self._store.loop.create_future()

        def let_go(_: object = None) -> None:
            self._gate = None
            if (stored := self.pending()) is not None:
                stored.add_done_callback(let_go)
            elif not gate.done():
                gate.set_result(None)

        return let_go

    @property
    def is_awaited(self) -> bool:
        return self._next is not None

    def pending(self, alone: bool = False) -> asyncio.Future[None] | None:
        if self._gate is not None:
            return self._gate
        if self._unsent:
            self._unsent = False
            self._store.writer.submit(self)
        if alone and self._queued:
            self._store.writer.start_now()
        if self._queued:
            if self._next is None:
                self._next = self._store.loop.create_future()
            return self._next
        if self._flying and self._current is None:
            self._current = self._store.loop.create_future()
        return self._current

    def _execute(self, *statement: Any) -> None:
        """SQL and its values after the run's number, or else a function of the connection."""
        if not self._records:
            self.log(FENCE)  # it is the record's place that refuses a former owner
        self._statements.append(statement)

    def _pack(self, wire: Wire) -> bytes:
        packed = self._store.packer.pack(wire)
        if self._store.packer.blobs:
            self._blobs += self._store.packer.take()
        return packed

    def set_status(
        self, status: Status, attempt: int, outcome: str | None = None, error: Wire = None
    ) -> None:
        if self._new is None or self._flying or status != "running":  # it is inserted as running
            owner = None if status in ENDS or status == "pending" else self._store.owner.id
            packed, wake = error and self._pack(error), 0.0 if status == "pending" else None
            self._execute(STATUS, status, attempt, outcome, packed, self._store.now(), owner, wake)

    def park(self, wake: float | None, *, release: bool) -> None:
        self._parked = self._store.now()
        self._execute(_PARK, wake, self._parked, None if release else self._store.owner.id)

    def set_wake(self, wake: float) -> None:
        self._execute("UPDATE runs SET wake = ?2 WHERE number = ?1", wake)

    def set_flow(self, flow: StoredFlow, waits: Iterable[Renamed]) -> None:
        self._execute(lambda db: db.execute(ADD_FLOW, flow))
        self._execute("UPDATE runs SET digest = ?2 WHERE number = ?1", flow.digest)
        # By way of a name that no wait has, since two waits may have swapped theirs.
        aside = [(each, f"\n{each.wait}") for each in waits]
        steps = [each._replace(new_wait=name) for each, name in aside]
        steps += [each._replace(flow=each.new_flow, wait=name) for each, name in aside]
        for step in steps:
            for statement in _RENAME:
                self._execute(statement, *step)

    def enqueue(self, run: Pending) -> None:
        self._execute(Enqueuing(self._store, run))

    def open_wait(self, wait: StoredWait) -> None:
        ask = self._pack(wait.ask)
        row = (wait.id, wait.name, wait.flow, wait.key, ask, wait.expires, wait.shielded)
        self._execute(lambda db: inbox.open_wait(db, self.number, *row))

    def close_wait(self, id: str, *, used: bool) -> None:
        change = "'used', answer = NULL WHERE" if used else "'closed' WHERE state = 'open' AND"
        self._execute(f"UPDATE waits SET state = {change} run = ? AND id = ?", id)

    def compact(self, start: int, end: int, record: Record) -> None:
        self._execute(partial(compact, self.number, start, end, self._pack([record])))

    def abandon(self) -> None:
        if self.owned:
            self._store.abandon(self)

    # As the writer's job

    def seal(self) -> None:
        # Most commits are a few records and no more, so all else is behind a test.
        records, self._records, packer = self._records, [], self._store.packer
        self._count += len(records)
        try:
            self._data = packer.pack(records)
        except Exception as error:  # the other runs of this transaction must not hang on it
            self._data = b""
            self.fail(self._explain(error))
        self.size = size = len(self._data)
        self.written += size
        if self.recent is not None:
            self.recent += records
        if self._statements:
            self._batch, self._statements = self._statements, []
        if self._blobs or packer.blobs:
            self._content, self._blobs = self._blobs + packer.take(), []
            self.size += sum(blob.size for blob in self._content)
            self.has_blobs = True
        if self._conditions:
            self._deciding, self._conditions, self.alone = self._conditions, (), True
        self._current, self._next = self._next, None
        self._queued, self._flying = False, True

    def write(self, db: Connection) -> None:
        if not self.owned:  # an earlier commit failed, and the journal must have no gap
            return
        if self._new is not None:
            self.number = self._store.insert(db, self, self._new)
        data = self._decide(db) if self._deciding else self._data
        db.execute(APPEND, (self.number * SPAN + self.stored, self._count, data))
        if self._batch:
            self._write_batch(db)
        if self._content:
            write_blobs(db, self.number, self._content)

    def _write_batch(self, db: Connection) -> None:
        self._released = False
        for statement, *values in self._batch:
            if callable(statement):
                statement(db)
                continue
            changed = db.execute(statement, (self.number, *values)).rowcount
            if statement is STATUS:
                self._released = values[-2] is None
            elif statement is _PARK:
                self._released = bool(changed) and values[-1] is None
        if self._released:
            self._store.writer.has_news = True

    def _decide(self, db: Connection) -> bytes:
        records = msgspec.msgpack.decode(self._data, type=list[msgspec.Raw])
        for each in self._deciding:
            each.obstacle = entries.apply(db, each.transaction, self._store.unpack)
            if each.obstacle is not None:
                records[each.index] = msgspec.Raw(msgspec.msgpack.encode(FENCE))
        return msgspec.msgpack.encode(records)

    def finish(self, error: Exception | None) -> None:
        waiting, self._current, self._flying = self._current, None, False
        self._data = b""
        self._batch = self._content = ()
        if error is not None:
            if self._new is not None and not isinstance(error, InDoubt):
                self.number = 0  # the row was rolled back, and its number may go to another run
            self.fail(self._explain(error))
        elif self.owned:
            if self._new is not None:
                self._new, self.adds, self._store.journals[self.number] = None, 0, self
            self.stored, self._count = self.stored + self._count, 0
            if self._released:
                self._store.forget(self)
            if self._recipient is not None:
                self._recipient.committed(self.stored)
        if self._deciding:
            for each in self._deciding:
                if not each.outcome.done():
                    each.outcome.set_result(each.obstacle)
            self._deciding, self.alone = (), False
        if waiting is not None and not waiting.done():
            waiting.set_result(None)

    def _explain(self, error: Exception) -> Exception:
        if not is_collision(error):
            return StoreError(
                f"Cannot write run {self.id} to {self._store.path}: {error}. "
                "Its committed steps are safe. Resume it once the store can be written."
            )
        if self._new is not None:
            return Taken()
        if self.length >= SPAN:
            advice = "Have a stream that never ends hand off to a new run now and then."
            return StoreError(f"Run {self.id} has logged {SPAN:,} records, the most. {advice}")
        return StoreError(f"Another process has taken over run {self.id}, and carries it on.")


class AnsweringJournal(SqlJournal):
    """Its first commit stores an answer too, so that this and its use are one transaction.

    That commit sets the run going, which names its owner and fills the journal's next place.
    """

    was_parked = True

    def __init__(self, store: "SqlStore", answer: inbox.Answer) -> None:
        super().__init__(store, answer.run)
        self._answer: inbox.Answer | None = answer
        self.alone = self._queued = self._unsent = True
        self.deliver(False, {answer.wait: store.unpack(answer.value)})

    def write(self, db: Connection) -> None:
        if self._answer is not None and self.owned:
            if not inbox.answer_idle(db, self.number, self._answer):
                raise Taken
            self._store.owner.enrol(db)
        super().write(db)

    def finish(self, error: Exception | None) -> None:
        super().finish(error)
        self._answer, self.alone = None, False

    def _explain(self, error: Exception) -> Exception:
        is_refused = self._answer is not None and not isinstance(error, InDoubt)
        return Taken() if is_refused else super()._explain(error)
