"""One source, pulled as far as it is asked, and taken up again where the journal left it."""

import asyncio
import zlib
from collections import deque
from collections.abc import Callable
from contextlib import aclosing, closing
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any, NamedTuple

import msgspec

from anabranch.model.errors import Refusal, ValueRefused
from anabranch.runtime.code import Code
from anabranch.runtime.context import Context
from anabranch.runtime.strand import Strand
from anabranch.state.blob import Blob
from anabranch.state.table import PLAIN
from anabranch.state.wire import Bulk, Wire, same

_END: Any = object()
_STRIDE = 1024


class SourceChanged(Refusal):
    """A source that was replayed gave other items than the journal has seen."""


class Position(NamedTuple):
    """How far a source has been read: `since` items past its cursor, whose checksum is `digest`."""

    cursor: Wire = None
    since: int = 0
    digest: int = 0
    leads: bool = True
    """It has set its cursor before each item, so that the cursor may well cover that item."""
    ended: bool = False


class Bad(NamedTuple):
    """An item that its source has reported, or that cannot be stored."""

    error: Exception
    item: Any = None


class _SourceContext(Context[Any]):
    __slots__ = ("_feed",)
    _feed: "Feed"

    @property
    def cursor(self) -> Any:
        return self._feed.cursor

    @cursor.setter
    def cursor(self, cursor: Any) -> None:
        self._feed.mark(cursor)

    async def stored(self) -> None:
        await self._feed.stored()


class Feed:
    """`wake` is called on the event loop when there is something to `take`."""

    error: BaseException | None = None
    is_plain = True
    """Whether all items so far are plain scalars, or dicts of them."""
    task: asyncio.Task[None] | None = None
    _peek: asyncio.TimerHandle | None = None

    def __init__(
        self, strand: Strand, label: str, code: Code, position: Position, wake: Callable[[], None],
        *, tolerant: bool,
    ) -> None:  # fmt: skip
        self.label, self.position, self._code, self._wake = label, position, code, wake
        self._run, self._codec, self._tolerant = strand.run, strand.run.codec, tolerant
        self.cursor = self._codec.decode(position.cursor)
        self._context = _SourceContext(strand)
        self._context._feed = self
        self._items: list[Any] = []
        self._marks: deque[tuple[int, Wire]] = deque()
        """Each cursor that was set, after how many items."""
        self._made = self._taken = self._granted = 0
        self._leads, self._marked = position.leads, -1
        self._grants: SimpleQueue[int] = SimpleQueue()
        self._more = asyncio.Event()
        self._storing: list[asyncio.Future[None]] = []
        self._ended = self._closed = self._is_slow = False

    # For the scatter

    def open(self, state: Any) -> None:
        if self._code.is_async:
            self.task = self._run.host.spawn(self._pull_async(state))
        else:
            self._run.host.threads.run(self._pull, state)

    def ask(self, count: int, patience: float) -> None:
        """For so many more items, unless some are owed. A thread tells of a part of them only after
        `patience`, because waking the loop for each would cost more than most items do.
        """
        if self._granted > self._taken or self._ended:
            return
        self._granted += count
        if self._code.is_async:
            self._more.set()
            return
        self._is_slow = False
        self._grants.put(count)
        if self._peek is not None:
            self._peek.cancel()
        self._peek = self._run.host.loop.call_later(patience, self._lose_patience)

    @property
    def owed(self) -> int:
        """The number of the item that it has been asked for and has not given, or else 0."""
        is_owing = self._granted > self._taken and not (self.position.ended or self._closed)
        return self._taken + 1 if is_owing else 0

    def _lose_patience(self) -> None:
        self._is_slow = True
        if self._items:
            self._wake()

    def take(self) -> list[Any]:
        """What has come, with `position` moved past it."""
        ended, items = self._ended and self.error is None, self._items[:]
        del self._items[: len(items)]
        first, self._taken = self._taken, self._taken + len(items)
        cursor, since, digest, *_ = self.position
        # A cursor that leads may cover an item that has not come yet.
        leads, fresh = self._leads, items
        while self._marks and self._marks[0][0] < self._taken + (not leads):
            after, cursor = self._marks.popleft()
            since, digest, fresh = 0, 0, items[after - first :]
        if self._run.journal is not None:
            digest = self._digest(fresh, digest)
        self.position = Position(cursor, since + len(fresh), digest, leads, ended)
        return items

    def confirm(self) -> None:
        """All that was taken has been logged."""
        waiting, self._storing = self._storing, []
        for each in waiting:
            if not each.done():
                each.set_result(None)

    def close(self) -> None:
        self._closed = self._context._abandoned = True
        self._grants.put(0)
        for each in (self.task, self._peek):
            if each is not None:
                each.cancel()

    # For the source

    def mark(self, cursor: Any) -> None:
        self._marks.append((self._made, self._codec.encode(cursor)))
        self.cursor, self._marked = cursor, self._made

    async def stored(self) -> None:
        self._storing.append(logged := self._run.host.loop.create_future())
        self._wake()
        await logged
        if self._run.journal is not None and (stored := self._run.journal.pending()) is not None:
            await asyncio.shield(stored)
        if self._run.crashed is not None:
            raise asyncio.CancelledError

    def _own(self, item: Any) -> Any:
        """A copy, because a source may well yield one object again and again."""
        kind = type(item)
        if kind is dict and PLAIN.issuperset(map(type, item.values())):
            return item.copy()
        if kind in PLAIN:
            return item
        self.is_plain = False
        try:
            if isinstance(item, Exception):
                raise item
            return self._codec.copy(item)
        except Exception as error:
            if not self._tolerant or not (error is item or isinstance(error, ValueRefused)):
                raise
            return Bad(error, self._codec.copy(getattr(error, "item", None)))

    def _digest(self, items: list[Any], digest: int) -> int:
        """It is the same however the items were divided."""
        if not items:
            return digest
        if not self.is_plain:
            items = [each.item if type(each) is Bad else each for each in items]
        try:
            packed = _pack(items if self.is_plain else self._wires(items))
        except (OverflowError, UnicodeError, TypeError):
            packed = _pack(self._wires(items))
        return zlib.crc32(
            memoryview(packed)[len(_pack([None] * len(items))) - len(items) :], digest
        )

    def _wires(self, items: list[Any]) -> list[Wire]:
        wires = []
        for each in items:
            try:
                wires.append(self._codec.encode(each))
            except ValueRefused:  # it is reported when it is logged
                wires.append(None)
        return wires

    def _is_covered(self) -> bool:
        """Whether the first item of a resumed source is a new one, though none was skipped."""
        moved = self._marks and not same(self._marks[-1][1], self.position.cursor)
        return self.position.leads and bool(moved)

    def _replayed(self, count: int, digest: int) -> None:
        self._marks.clear()
        self._marked = -1
        if (count, digest) != (self.position.since, self.position.digest):
            how = "other items" if count == self.position.since else f"only {count:,} items"
            start = "its start" if self.position.cursor is None else "its cursor"
            raise SourceChanged(
                f"the source {self.label!r} gave {how}, in place of the {self.position.since:,} "
                f"that were read from {start} before. Put back what it reads, or start a new run. "
                "To go on without a replay, a source sets ctx.cursor after what that covers."
            )

    def _pull(self, state: Any) -> None:
        """On one thread for the source's whole life, as a database cursor may need."""
        post, append, own = self._run.host.threads.post, self._items.append, self._own
        try:
            if not (count := self._grants.get()):
                return
            with closing(self._code.function(state, self._context)) as source:
                items = self._skipping(source)
                while count and not self._closed:
                    goal = self._made + count
                    for item in islice(items, count):
                        item = own(item)
                        if self._leads:
                            self._leads = self._marked == self._made
                        append(item)
                        self._made += 1
                        if self._is_slow:
                            if self._closed:
                                return
                            post(self._wake)
                    if self._made < goal:
                        break
                    post(self._wake)
                    count = self._grants.get()
        except BaseException as error:
            self.error = error
        finally:
            self._ended = True
            post(self._wake)

    def _skipping(self, source: Any) -> Any:
        if not (wanted := self.position.since):
            return source
        first = next(source, _END)
        if self._is_covered():
            return source if first is _END else chain([first], source)
        if first is _END and self.position.leads:
            return source
        items = islice(chain([] if first is _END else [first], source), wanted)
        count = digest = 0
        while not self._closed and (some := list(map(self._own, islice(items, _STRIDE)))):
            count, digest = count + len(some), self._digest(some, digest)
        self._replayed(count, digest)
        return source

    async def _pull_async(self, state: Any) -> None:
        try:
            await self._more.wait()
            async with aclosing(self._code.function(state, self._context)) as source:
                wanted, count, digest = self.position.since, 0, 0
                async for item in source:
                    item = self._own(item)
                    if count < wanted and not (count == 0 and self._is_covered()):
                        count, digest = count + 1, self._digest([item], digest)
                        if count == wanted:
                            self._replayed(count, digest)
                        await self._run.breathe()
                        continue
                    wanted = 0
                    self._leads = self._leads and self._marked == self._made
                    self._items.append(item)
                    self._made += 1
                    self._wake()
                    while self._made >= self._granted:
                        self._more.clear()
                        await self._more.wait()
                if count < wanted and not (count == 0 and self.position.leads):
                    self._replayed(count, digest)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if self._closed or self._run.host.closing:
                return
            self.error = error
        self._ended = True
        self._wake()


def _in_place(value: Blob | Bulk) -> Any:
    """Long text must give the bytes that it would as a plain scalar."""
    if isinstance(value, Blob):
        return value.sha256
    try:
        return msgspec.Raw(msgspec.msgpack.encode(value.value))
    except UnicodeError:
        return value.blob().content


_pack = msgspec.msgpack.Encoder(enc_hook=_in_place).encode
