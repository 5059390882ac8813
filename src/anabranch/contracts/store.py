"""Where runs are kept."""

from asyncio import Future
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from anabranch.model.errors import StoreError
from anabranch.model.lifecycle import Status
from anabranch.state.blob import Blob
from anabranch.state.wire import Wire

if TYPE_CHECKING:
    from pathlib import Path

    from anabranch.model.queue import Queue

Record = Any
"""A sequence of wire values. Only the runtime knows what it means."""

FENCE = (-1, -1, 0.0)
"""A record that means nothing. A store may put one in, to take up a place in a journal."""


class StoredFlow(NamedTuple):
    """The flow that a run started on. `origin` is a hint for people, and is never imported."""

    digest: str
    name: str
    model: bytes
    origin: str
    cleans_up: bool


class StoredRun(NamedTuple):
    id: str
    flow: str
    digest: str
    status: Status
    attempt: int
    outcome: str | None
    error: Wire
    created: float
    updated: float
    wake: float | None
    """When it next has something to do: a timer's time, or 0 if its inbox holds something."""
    owner: str | None


class StoredWait(NamedTuple):
    id: str
    run: str
    name: str
    flow: str
    key: str | None
    ask: Wire
    expires: float | None
    shielded: bool
    """It is part of a clean-up, so it stays open when the run is cancelled."""


class Snapshot(NamedTuple):
    """What the first `length` records of a journal fold to. It only ever saves time."""

    length: int
    size: int
    tree: Wire


class StoredOutline(NamedTuple):
    """What people are shown of the first records of a long journal. No run depends on it."""

    data: bytes | None
    covers: int
    length: int
    """Of the journal."""


class Transaction(NamedTuple):
    """What one step did to the key-value store. It stands only if what the step read still does."""

    read: dict[tuple[str, str], bytes | None]
    """By namespace and key, the version that `Store.entry` gave."""
    listed: dict[str, list[str]]
    writes: dict[tuple[str, str], Wire]
    """`ABSENT` deletes."""
    additions: dict[tuple[str, str], Wire]
    """Numbers or lists, to add to whatever is there."""


class Turn(NamedTuple):
    """Where a run stands in its flow's queue. Runs with one key have one `lane`."""

    priority: int = 0
    lane: str | None = None


class Pending(NamedTuple):
    """A run that is to wait in the store."""

    id: str
    flow: StoredFlow
    records: Sequence[Record]
    turn: Turn
    is_fresh: bool = False
    """Its id has just been made up, so it cannot be in use."""
    most: int | None = None
    """It is refused with `Overloaded` if this many of its flow are pending."""
    condition: Transaction | None = None
    """It is stored with this, or neither is."""


class Wanted(NamedTuple):
    """The runs that an engine would take: those that are due, of these flows, `but` these ids."""

    flows: Mapping[str, "Queue | None"]
    most: int
    cut_off: Collection[str]
    """Of these flows, also those that were running when their owner stopped or died."""
    but: Collection[str]


class Claiming(NamedTuple):
    """Claim a run in the transaction that gives it something to do, before a bystander can."""

    queue: "Queue | None"


class Renamed(NamedTuple):
    flow: str
    wait: str
    new_flow: str
    new_wait: str


class Pruned(NamedTuple):
    """What pruning removed. `size` is the bytes of those runs' journals and of those blobs."""

    runs: int
    blobs: int
    size: int


class Recipient(Protocol):
    """The execution that a journal belongs to."""

    def deliver(self, cancelled: bool, answers: dict[str, Wire]) -> None:
        """What is in the inbox. It may come more than once."""

    def committed(self, length: int) -> None:
        """That many records are stored."""

    def crash(self, error: BaseException) -> None:
        """A write has failed, and none will be accepted any more."""


class Journal(Protocol):
    """The owner's pen for one run.

    Calls are buffered, and reach the store soon and in order. Calls with no `await` between them
    are in one transaction. The inbox is delivered before that transaction is reported done.
    """

    id: str
    stored: int
    written: int
    """How many bytes of records this pen has stored."""
    has_blobs: bool
    """Whether it has stored long text, bytes or a blob beside them."""
    recent: list[Record] | None
    """If it is set to a list, the records of each commit are added to that."""
    owned: bool
    orphaned: bool
    """The run's last owner died while it was running it."""
    flow: str
    digest: str
    """Of a run that was claimed: its flow's name and version at that moment."""
    found: object
    """How the run stood when it was claimed. It equals the `left` of the last pen to touch it."""

    @property
    def left(self) -> object:
        """How the run stood when this pen parked it."""

    @property
    def length(self) -> int:
        """How many records there are, stored or not."""

    def read_ahead(self) -> list[Record] | None:
        """All its records, if they came with the claim. It gives them once."""

    def attach(self, recipient: Recipient) -> None:
        """The inbox is delivered at once."""

    def log(self, record: Record) -> None: ...

    def log_if(self, transaction: Transaction, record: Record) -> Future[str | Exception | None]:
        """Store both or neither.

        The future gives None for both; or else the name of what was read and is out of date, or
        why an addition is impossible.
        """

    def pending(self, alone: bool = False) -> Future[None] | None:
        """None if all is stored. Otherwise a future that ends once it is, or cannot be.

        If the caller is `alone`, so that nobody could share the commit, it may be made at once.
        """

    def hold(self) -> Callable[[], None]:
        """Keep `pending` from ending, and so any step from starting, until the result is called."""

    def abandon(self) -> None:
        """Give the run up, as it stands."""

    def set_status(
        self, status: Status, attempt: int, outcome: str | None = None, error: Wire = None
    ) -> None:
        """An end also gives the run up, and so does "pending"."""

    def park(self, wake: float | None, *, release: bool) -> None:
        """The run stays ours, whatever `release` says, if something came into its inbox."""

    def set_wake(self, wake: float) -> None:
        """When a timer is due, should this process no longer be there to fire it."""

    def set_flow(self, flow: StoredFlow, waits: Iterable[Renamed]) -> None:
        """The run goes on with another version of its flow."""

    def enqueue(self, run: Pending) -> None:
        """Like `Store.enqueue`, in the same transaction as what was last logged."""

    def open_wait(self, wait: StoredWait) -> None: ...

    def close_wait(self, id: str, *, used: bool) -> None:
        """An answer that is stored but not `used` is kept for the next attempt."""

    def compact(self, start: int, end: int, record: Record) -> None:
        """Put one record in the place of the commits between two indexes. `end` starts a commit.

        Reading from any index in there gives that record, and then those from `end` on.
        """


Posted = Journal | bool
"""Whether the inbox has taken something in, or the journal if the run was claimed as well."""

on_outage: ContextVar[Callable[[object, StoreError], None] | None] = ContextVar(
    "anabranch.on_outage", default=None
)
"""Is given the store and its error when a read fails that the current run's step may have made."""


class Store(Protocol):
    """Reads are quick, never wait for a writer, and work from any thread, even after `close`."""

    interval: float
    """Seconds between polls."""
    on_news: Callable[[], None]
    """Called on the event loop when a poll would find something, if the store can tell."""

    @property
    def path(self) -> object:
        """Where it is. As text, it holds no password."""

    async def open(self) -> None: ...

    def ping(self) -> None:
        """Raises StoreError unless it can be read, and its last write went through."""

    async def close(self) -> None:
        """Write what is buffered, and give up every run."""

    def create(self, id: str, flow: StoredFlow) -> Journal:
        """A new run, stored with its first commit. That fails with `Taken` if the id is in use."""

    async def enqueue(self, run: Pending) -> bool:
        """Add a run that is due at once, unless its id is in use or its condition is stale."""

    async def claim(self, run: StoredRun, queue: "Queue | None" = None) -> Journal | None:
        """Take the run over, unless it has moved on since, its owner is alive, or it has no slot.

        An ended run loses its cancellation. Do not cancel a call that claims: that would stand.
        """

    async def take(self, wanted: Wanted) -> Sequence[Journal]:
        """Claim the runs whose turn it is."""

    async def answer(
        self, run: str, wait: str, value: Wire, claiming: Claiming | None = None
    ) -> Posted:
        """Answer the wait with this id, if it is still open."""

    def claim_by_answer(self, run: StoredRun, wait: str, value: Wire) -> Journal | None:
        """A pen whose first commit also answers the wait and claims the run. Await that commit.

        It is only for a parked run with nothing else in its inbox. If that no longer holds, or the
        commit fails for another reason, the journal fails with `Taken` and nothing was stored.
        """

    async def answer_early(self, run: str, name: str, value: Wire) -> bool:
        """Keep an answer for a wait, if none of that name has ever opened or been answered."""

    async def cancel(self, run: str, claiming: Claiming | None = None) -> Posted: ...

    def poll(self) -> bool:
        """Whether another process may have written since. Our runs' inboxes are delivered."""

    def progress(self, ids: Sequence[str]) -> dict[str, object]:
        """For each run, a value that changes whenever the run does."""

    def counts(self, flows: Collection[str]) -> dict[tuple[str, str], int]:
        """How many runs are pending and how many running, by flow and status."""

    def flows(self) -> list[str]:
        """The names of all that have had a run."""

    def blob(self, run: str, sha256: str) -> Blob | None:
        """Content that the run holds."""

    def run(self, id: str) -> StoredRun | None: ...

    def runs(
        self, *, status: Collection[str] = (), flow: str | None = None, before: str | None = None,
        limit: int = -1, prefix: str | None = None,
    ) -> list[StoredRun]:  # fmt: skip
        """Newest first. `prefix` is what their ids start with."""

    def due(self, now: float, flows: Collection[str]) -> list[StoredRun]:
        """Those that have something to do, and no live owner, each flow's in their turn."""

    def is_free(self, run: StoredRun, queue: "Queue | None" = None) -> bool:
        """Whether it has no owner, or a dead one, and there is a slot for it."""

    def flow(self, digest: str) -> StoredFlow: ...

    def waits(
        self, *, run: str | None = None, key: str | None = None, flow: str | None = None,
        name: str | None = None, after: tuple[str, str] | None = None, limit: int = -1,
        id: str | None = None,
    ) -> list[StoredWait]:  # fmt: skip
        """Those that are open and not past their deadline, of the oldest run first.

        `flow` is the run's, and `after` the run and the id of the last one on the page before.
        """

    def count_waits(self) -> dict[str, int]:
        """How many `waits` each flow's runs have, if they have any."""

    def unpack(self, data: bytes) -> Wire:
        """What a `Packer` has packed, with its blobs read from here when they are used."""

    def records(self, run: str, start: int = 0) -> Iterator[Record]: ...

    def journal_size(self, run: str, start: int) -> int:
        """The bytes that the records from this one on take up."""

    def snapshot(self, run: str) -> Snapshot | None: ...

    def keep_snapshot(self, run: str, length: int, packed: bytes) -> None:
        """Replace an older one, soon. No harm is done if that fails."""

    def outline(self, run: str) -> StoredOutline: ...

    def keep_outline(self, run: str, length: int, packed: bytes, failures: bytes | None) -> None:
        """As for a snapshot. `failures` are of the records since the last one, and stay."""

    def failures(self, run: str, start: int) -> Iterator[Wire]:
        """Those that were kept with outlines of over `start` records, unpacked."""

    def entry(self, namespace: str, key: str) -> tuple[bytes | None, Wire]:
        """The version and the value of a key; None and `ABSENT` if it has none."""

    def keys(self, namespace: str) -> list[str]:
        """In sorted order."""

    async def apply(self, transaction: Transaction) -> None:
        """Write to the key-value store from outside a run."""

    async def export(self, run: str, path: "Path") -> None:
        """Write a run, as it stands at one moment, to a file that does not exist yet."""

    async def import_run(self, path: "Path") -> str:
        """Add all of an exported run, with no owner, or none of it. Returns its id."""

    async def prune(
        self, before: float, statuses: Collection[str], flow: str | None, *, dry_run: bool
    ) -> Pruned:
        """Remove runs that took one of these ends before a time, and blobs that nothing holds."""


class Away(StoreError):
    """A read has failed because the server cannot be reached. It may come back."""


class Taken(Exception):
    """A pen's first commit was refused: another process has created or claimed the run first."""
