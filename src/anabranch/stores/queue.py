"""Choosing the runs that have something to do, within their queues' limits, and claiming them."""

from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from anabranch.contracts.store import FENCE, Wanted
from anabranch.model.lifecycle import ENDS, Status
from anabranch.model.queue import Queue
from anabranch.state.wire import Packer
from anabranch.stores.journal import SqlJournal
from anabranch.stores.owner import is_alive
from anabranch.stores.reader import END
from anabranch.stores.runs import APPEND
from anabranch.stores.schema import DUE, SPAN, STARTED
from anabranch.stores.sql import Connection, marks

if TYPE_CHECKING:
    from anabranch.stores.store import SqlStore

IN_TURN = "priority DESC, number"
_ENDED = f"status IN ({', '.join(map(repr, sorted(ENDS)))})"
"""Such a run has an owner only on its way to a new attempt, and for good if that one dies."""
_ANY_FLOW = "flow || ''"
"""Spelt so that the flow's own index, with all its ended runs, is of no use."""
_CUT_OFF = "status = 'running' AND owner IS NULL"
_WOKEN = f"wake <= ?1 AND {DUE}"
_FENCE = Packer().pack([FENCE])
_MOST_LANES = 200
"""How many full lanes a query names, so that the database steps over their runs."""


class Candidate(NamedTuple):
    number: int
    id: str
    flow: str
    digest: str
    status: Status
    attempt: int
    owner: str | None
    cancelled: int
    priority: int
    lane: str | None
    updated: float


_SELECT = f"SELECT {', '.join(Candidate._fields)} FROM runs"


def candidates(db: Connection, condition: str, *values: Any) -> list[Candidate]:
    return list(map(Candidate._make, db.execute(f"{_SELECT} WHERE {condition}", values).fetchall()))


class Slots:
    """What a flow's queue has room for, in one transaction."""

    def __init__(self, db: Connection, flow: str, queue: Queue | None) -> None:
        self._db, self._flow, self._queue = db, flow, queue or Queue()
        self._lanes: dict[str, int] = {}
        self.full_lanes: list[str] = []
        self.free = self._queue.limit
        if self.free is not None:
            query = (
                f"SELECT count(*) FROM runs WHERE owner > '' AND {_ANY_FLOW} = ? AND NOT {_ENDED}"
            )
            self.free = max(0, self.free - db.execute(query, (flow,)).fetchone()[0])

    def admit(self, run: Candidate) -> bool:
        """A dead owner's run has its slot, an ended one only queues again, and a cancelled one
        only cleans up."""
        if run.owner is not None or run.status in ENDS or run.cancelled:
            return True
        if self.free == 0 or (run.status == "pending" and not self._enter(run.lane)):
            return False
        self.free = self.free and self.free - 1
        return True

    def _enter(self, lane: str | None) -> bool:
        if lane is None or self._queue.key is None:
            return True
        if (used := self._lanes.get(lane)) is None:
            query = (
                "SELECT count(*) FROM runs"
                f" WHERE flow = ? AND lane = ? AND {STARTED} AND NOT {_ENDED}"
            )
            [used] = self._db.execute(query, (self._flow, lane)).fetchone()
        self._lanes[lane] = used + 1
        if used >= self._queue.per_key and lane not in self.full_lanes[:_MOST_LANES]:
            self.full_lanes.append(lane)
        return bool(used < self._queue.per_key)


class Choice:
    """What was started comes before what was not: dead owners' runs, timers, then the queues."""

    def __init__(self, store: "SqlStore", db: Connection, wanted: Wanted) -> None:
        self._db, self._wanted, self._now = db, wanted, store.now()
        self._me, self._ours = store.owner.id, store.journals
        self._page = wanted.most + len(wanted.but)
        self._slots: dict[str, Slots] = {}

    def runs(self) -> list[Candidate]:
        chosen: dict[str, Candidate] = {}
        for run in chain(self._orphans(), self._unowned()):
            is_out = run.id in self._wanted.but or run.id in chosen or run.number in self._ours
            if not is_out and self._of(run.flow).admit(run):
                chosen[run.id] = run
                if len(chosen) == self._wanted.most:
                    break
        return list(chosen.values())

    def _of(self, flow: str) -> Slots:
        if flow not in self._slots:
            self._slots[flow] = Slots(self._db, flow, self._wanted.flows[flow])
        return self._slots[flow]

    def _orphans(self) -> Iterator[Candidate]:
        db, flows, cut_off = self._db, self._wanted.flows, self._wanted.cut_off
        has_work = (
            f"({_ANY_FLOW} IN ({marks(flows)}) AND wake <= ?"
            f" OR {_ANY_FLOW} IN ({marks(cut_off)}) AND status = 'running')"
        )
        values = (*flows, self._now, *cut_off)
        # Two ranges of the index, which step over our own runs.
        others = (
            f"SELECT owner FROM runs WHERE owner > '' AND owner < ? AND {has_work}"
            f" UNION SELECT owner FROM runs WHERE owner > ? AND {has_work}"
        )
        for (owner,) in db.execute(others, (self._me, *values) * 2).fetchall():
            if not is_alive(db, owner):
                theirs = f"owner = ? AND {has_work} LIMIT ?"
                yield from candidates(db, theirs, owner, *values, self._page)

    def _unowned(self) -> Iterator[Candidate]:
        cut_off, woken, pending = self._flows_with(_CUT_OFF, _WOKEN, "status = 'pending'")
        yield from self._started([f for f in cut_off if f in self._wanted.cut_off], _CUT_OFF)
        yield from self._started(woken, f"{_WOKEN} ORDER BY wake")
        yield from merge(*map(self._pending, pending), key=lambda run: (-run.priority, run.number))

    def _flows_with(self, *tests: str) -> list[list[str]]:
        """For each test, the flows with such a run. It is one query, since most looks find none."""
        flows = self._wanted.flows
        exist = (f"EXISTS (SELECT 1 FROM runs WHERE flow = column1 AND {each})" for each in tests)
        names = ", ".join(f"(?{at})" for at, _ in enumerate(flows, 2))
        query = f"SELECT column1, {', '.join(exist)} FROM (VALUES {names}) AS flows"
        rows = self._db.execute(query, (self._now, *flows)).fetchall()
        return [[row[0] for row in rows if row[at]] for at, _ in enumerate(tests, 1)]

    def _started(self, flows: list[str], test: str) -> Iterable[Candidate]:
        pages = [
            candidates(self._db, f"flow = ?2 AND {test} LIMIT ?3", self._now, flow, self._page)
            for flow in flows
            if self._of(flow).free != 0
        ]
        return merge(*pages, key=lambda run: run.number)

    def _pending(self, flow: str) -> Iterator[Candidate]:
        slots, after, values = self._of(flow), "", list[int]()
        size = max(self._page, 16)
        while slots.free != 0:
            full = slots.full_lanes[:_MOST_LANES]
            lanes = f"AND (lane IS NULL OR lane NOT IN ({marks(full)}))" * bool(full)
            page = candidates(
                self._db,
                f"flow = ? AND status = 'pending' AND owner IS NULL {lanes} {after}"
                f" ORDER BY {IN_TURN} LIMIT ?",
                flow, *full, *values, size,
            )  # fmt: skip
            yield from page
            if len(page) < size:
                return
            after, size = "AND priority <= ? AND (priority < ? OR number > ?)", size * 2
            values = [page[-1].priority, page[-1].priority, page[-1].number]


def claim(store: "SqlStore", db: Connection, runs: list[Candidate]) -> list[SqlJournal]:
    """A fence at the end of each journal refuses what its former owner may still write."""
    if not runs:
        return []
    store.owner.enrol(db)
    numbers = [run.number for run in runs]
    query = (
        f"UPDATE runs SET owner = ?, mail = 1, cancelled = CASE WHEN {_ENDED} THEN 0"
        f" ELSE cancelled END WHERE number IN ({marks(numbers)}) RETURNING number, {END}"
    )
    places = dict(db.execute(query, (store.owner.id, *numbers)).fetchall())
    # A run that has not started has one row. Reading each by itself costs a server a round trip.
    starts = [run.number * SPAN for run in runs if run.status == "pending" and run.attempt == 1]
    query = f"SELECT place, place + count, records FROM journal WHERE place IN ({marks(starts)})"
    rows = db.execute(query, starts).fetchall() if starts else ()
    whole = {place // SPAN: data for place, end, data in rows if end == places[place // SPAN]}
    journals = []
    for run in runs:
        db.execute(APPEND, (places[run.number], 1, _FENCE))
        journals.append(journal := SqlJournal(store, run.id))
        journal.number, journal.was_parked = run.number, run.status in ("parked", "pending")
        journal.flow, journal.digest, journal.whole = run.flow, run.digest, whole.get(run.number)
        journal.found = places[run.number], run.updated
        journal.orphaned = run.status == "running" and run.owner not in (None, store.owner.id)
        journal.stored = places[run.number] % SPAN + 1
    return journals
