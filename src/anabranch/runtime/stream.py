"""A scatter whose items come from sources, or travel in batches.

Each pull is logged as a table of its items, with where the sources stand after it. The journal
forgets it once the fold has committed past its last item.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import filterfalse, islice, takewhile
from typing import Any

from anabranch.expressions.template import Template
from anabranch.expressions.texts import has_expression
from anabranch.model.errors import ValueRefused
from anabranch.runtime import records
from anabranch.runtime.batches import Batcher, Members
from anabranch.runtime.context import Context
from anabranch.runtime.convoy import BATCH, MEMBERS, Convoy, route_of
from anabranch.runtime.failure import Stopped
from anabranch.runtime.feed import Bad, Feed, Position
from anabranch.runtime.fold import Fold
from anabranch.runtime.pace import take_turn
from anabranch.runtime.parameters import Scope
from anabranch.runtime.scattering import Scattering
from anabranch.state import paths
from anabranch.state.readonly import read_only
from anabranch.state.table import Table, refusals, revise

PULLED, SOURCES = "pulled ", "sources"
_MOST = 1024
"""Items that one source is asked for at once, unless a batch has more."""


class _Queue(deque[Any]):
    """An iterator that may have more later."""

    def __next__(self) -> Any:
        if not self:
            raise StopIteration
        return self.popleft()


class Streaming(Scattering):
    items: dict[int, Any]
    """Those that are under way on their own, or waiting to start."""
    fresh: _Queue
    fold: Fold
    _batcher: Batcher | None = None
    _listed: Iterator[tuple[int, Any]] | None = None
    _is_open = False
    _latest: tuple[range, Table | None] = (range(0), None)

    def _prepare(self) -> None:
        strand, scatter = self.strand, self.scatter
        listed = None if scatter.over is None else strand.pinned_list(scatter.over)
        strand.begin(self.step, {"total": None if listed is None else len(listed)})
        strand.run.next_outline = 0  # its records are few, but may be large
        self._size = scatter.batch.size if scatter.batch else 1
        self.body = self.step.plan.flows.get(scatter.flow or "")
        self.order = route_of(self.body) if self.body and scatter.batch else {}
        self.items, self.fresh, self._convoys = {}, _Queue(), dict[int, Convoy]()
        self._pulls: deque[range] = deque()
        stored: Any = strand.notes.get(SOURCES) or (0, {})
        self.total, self._positions = stored
        self.feeds = [
            Feed(
                strand, label, code, Position(*self._positions.get(label, ())),
                self.crew.bell.ring, tolerant=self.tolerant,
            )
            for label, code in self.step.sources.items()
        ]  # fmt: skip
        if scatter.batch is not None:
            self._batcher = Batcher(scatter.batch, strand.run.host.clock, self.crew.bell.ring)
        self.harvest = self.fold = Fold(strand, self.step, self.items.pop, self.width * self._size)
        self.fold.release = self._release
        self._restore(listed)

    def _restore(self, listed: Sequence[Any] | None) -> None:
        strand, codec = self.strand, self.strand.run.codec
        known: dict[int, Any] = {}
        pulls = [key for key in strand.notes if str(key).startswith(PULLED)]
        for first, key in sorted((int(key.removeprefix(PULLED)), key) for key in pulls):
            count, table = strand.notes.pop(key)
            self._pulls.append(indexes := range(first, first + count))
            known.update(zip(indexes, revise(codec, table, count), strict=True))

        def item(index: int) -> Any:
            return known[index] if listed is None else codec.copy(listed[index])

        self.items |= {key: item(key) for key in strand.notes if type(key) is int}
        self._is_done = is_done = self.fold.restore()
        self._resumed, taken = set[Convoy](), set[int]()
        for (_, part), child in list(strand.children.items()):
            if str(part).startswith(BATCH) and MEMBERS in child.notes:
                taken.update(members := Convoy.indexes_of(child))
                self._resumed.add(self._depart(Members(members, list(map(item, members)))))
        if listed is None:
            waiting = [index for index in known if index not in taken and not is_done(index)]
            self._admit(waiting, list(map(item, waiting)))
        else:
            self.total = len(listed)
            indexes = range(self.fold.folded, self.total)
            self._listed = ((at, item(at)) for at in indexes if at not in taken and not is_done(at))

    async def _work_through(self) -> None:
        # A source is user code too, so the barrier holds for it, though no `call` starts it.
        if self.feeds and not self._is_open and (journal := self.strand.run.journal) is not None:
            if (stored := journal.pending()) is not None:
                await stored
        await super()._work_through()

    # Taking items in

    def _supply(self) -> None:
        if self.strand.stopped or self.failure is not None or self.expired:
            self._cut_off()
            return
        if not self._is_open:
            self._is_open, view = True, read_only(self.strand.state.snapshot())
            for feed in self.feeds:
                if not feed.position.ended:
                    feed.open(view)
        self._collect()
        while self._listed is not None and (room := self._room()) > 0:
            pulled = list(islice(self._listed, room))
            self._admit([at for at, _ in pulled], [item for _, item in pulled])
            self._listed = self._listed if len(pulled) == room else None
        live = [feed for feed in self.feeds if not feed.position.ended]
        if self.failure is not None:
            self._cut_off()
        elif live and (room := self._room()) > 0:
            most = max(_MOST // self._size, 1) * self._size - self._open
            share = min(-(-room // len(live)), most)
            for feed in live:
                feed.ask(share, max(0.02, share * 2e-5) if self._batcher else 0.001)
        elif not live and self._listed is None:
            self._flush()
        self.hands_wanted = len(self.fresh)

    def _room(self) -> int:
        """How many more items the free slots would take."""
        while self._batcher and self._batcher.full:
            self._depart(self._batcher.full.popleft())
        free = self.concurrency - self.crew.running - len(self.crew.ready) - len(self.fresh)
        return free * self._size - self._open

    @property
    def _open(self) -> int:
        """How full the next batch is, if there is no telling them apart by key."""
        unkeyed = self._batcher and self._batcher.open.get(None)
        return len(unkeyed.items) if unkeyed else 0

    def _flush(self) -> None:
        if self._batcher is not None:
            self._batcher.flush()
            self._room()

    def _collect(self) -> None:
        for feed in self.feeds:
            if feed.is_ready and not feed.position.ended:
                before, error = feed.position, feed.error
                if (items := feed.take()) or feed.position != before:
                    self._log(feed, items)
                feed.confirm()
                if error is not None and self.failure is None:
                    self.give_up(self.strand.fail(error))

    def _log(self, feed: Feed, items: list[Any]) -> None:
        strand, indexes = self.strand, range(self.total, self.total + len(items))
        codec, stores = strand.run.codec, strand.run.journal is not None
        errors: dict[int, BaseException] = {}
        table, pulled = feed.table_of(items), items
        for at, each in enumerate(() if table else items):
            if type(each) is Bad:
                errors[at], items[at] = each
        try:
            table = table or (Table.of(codec, items, stores=stores) if items else None)
        except ValueRefused as refusal:
            if not self.tolerant:
                self.give_up(strand.fail(refusal))
                return
            errors |= (refused := refusals(codec, items))
            items = [None if at in refused else each for at, each in enumerate(items)]
            table = Table.of(codec, items, stores=stores)
        if stores and table is not None:
            strand.log(records.NOTE, f"{PULLED}{self.total}", 0, [len(items), table.changes])
            self._pulls.append(indexes)
        if stores:
            feed.sum_up(pulled, table.packed if table and pulled is items else None)
            self._positions[feed.label] = list(feed.position)
            strand.log(records.NOTE, SOURCES, 0, [indexes.stop, self._positions.copy()])
        self.total, self._latest = indexes.stop, (indexes, table)
        self._admit(indexes, items, errors)

    def _admit(
        self,
        indexes: Sequence[int],
        items: list[Any],
        errors: dict[int, BaseException] | None = None,
    ) -> None:
        """`errors` are by the place in `items`."""
        errors, keys = errors or {}, None
        if self.scatter.batch and (self.scatter.batch.key or self.scatter.key_function):
            keys = self._keys(items, errors)
        for at in sorted(errors):
            self.items[indexes[at]] = items[at]
            self.failed(indexes[at], errors[at], None)
        if errors:
            kept = [at for at in range(len(items)) if at not in errors]
            indexes, items = [indexes[at] for at in kept], [items[at] for at in kept]
            keys = keys and [keys[at] for at in kept]
        if self._batcher is None:
            self.items.update(zip(indexes, items, strict=True))
            self.fresh.extend(indexes)
        else:
            self._batcher.add(indexes, items, keys)

    def _keys(self, items: list[Any], errors: dict[int, BaseException]) -> list[Any]:
        assert self.scatter.batch is not None
        written: Any = self.scatter.batch.key
        read: Callable[[Any], Any] = partial(_at, written)
        if self.scatter.key_function is not None:
            read = self.step.plan.definition.code[self.scatter.key_function].function
        elif has_expression(written):
            template, scope = Template(written), Scope(self.state, Context(self.strand))
            read = lambda item: template.evaluate(scope.plus({"item": item}))  # noqa: E731
        keys: list[Any] = []
        for at, item in enumerate(items):
            try:
                key = None if at in errors else read(item)
                # By its type too, or True would travel with 1.
                keys.append(key if type(key) is str else (type(key), repr(key)))
            except Exception as error:
                keys.append(None)
                errors[at] = error
        return keys

    def _cut_off(self) -> None:
        """Nothing more comes in. What is waiting is left, or fails for the deadline."""
        cut = [feed.label for feed in self.feeds if not feed.position.ended]
        self._close()
        if self.expired and not self.strand.stopped and self.failure is None:
            if cut:
                error = TimeoutError(
                    f"the deadline of {self.limit:g} s passed before {cut[0]!r} ended"
                )
                self.give_up(self.strand.fail(error))
            else:
                pulled, self._listed = list(self._listed or ()), None
                self._admit([at for at, _ in pulled], [item for _, item in pulled])
                self._flush()
        self.hands_wanted = len(self.fresh)

    def _close(self) -> None:
        for feed in self.feeds:
            feed.close()
        if self._batcher is not None and not self.expired:
            self._batcher.flush()

    @property
    def _is_cut_short(self) -> bool:
        return not all(each.position.ended for each in self.feeds)

    @property
    def _expects_more(self) -> bool:
        if self.strand.stopped or self.failure is not None:
            return False
        return self._listed is not None or not all(each.position.ended for each in self.feeds)

    # Batches

    def _depart(self, members: Members) -> Convoy:
        # A batch is mostly from the last pull, whose table need not be made again.
        (pulled, table), indexes = self._latest, members.indexes
        if table is None or indexes[0] < pulled.start:
            table = None
        elif type(indexes) is range:
            table = table.pick(range(indexes.start - pulled.start, indexes.stop - pulled.start))
        else:
            table = table.pick([index - pulled.start for index in indexes])
        convoy = self._convoys[members.indexes[0]] = Convoy(self, members, table)
        self.fresh.append(convoy)
        return convoy

    async def _travel(self, convoy: Convoy) -> None:
        strand, is_resumed = convoy.strand, convoy in self._resumed
        strand.stopped |= self.strand.stopped or self.failure is not None or self.expired
        if self.scatter.rate and self.body and not is_resumed:
            with suppress(Stopped):
                await take_turn(strand, self.scatter.rate)
        if is_resumed or self.expired or not strand.stopped:
            await convoy.go(self._is_done if is_resumed else None)
        for index in convoy.unfinished if self.expired else ():
            self.items[index] = convoy.item(index)
            self._missed(index, "before it ended")
        convoy.has_arrived = True
        self._resumed.discard(convoy)

    def _release(self, floor: int | None) -> None:
        """Forget the batches and pulls that are not needed, or only those below an index."""
        strand = self.strand
        for first, convoy in list(self._convoys.items()):
            if floor is None:
                is_over = convoy.has_arrived and self.items.keys().isdisjoint(convoy.indexes)
            else:
                is_over = convoy.indexes[-1] < floor and convoy.has_arrived
            if is_over:
                del self._convoys[first]
                strand.close(convoy.strand)
        if floor is None:
            needed = set(self.items).union(*(each.indexes for each in self._convoys.values()))
            if batcher := self._batcher:
                needed.update(*(each.indexes for each in (*batcher.open.values(), *batcher.full)))
            gone = [each for each in self._pulls if needed.isdisjoint(each)]
        else:
            floor = min([floor, *self._convoys])
            gone = list(takewhile(lambda each: each.stop <= floor, self._pulls))
        if gone:
            strand.log(records.FORGET, [f"{PULLED}{each.start}" for each in gone])
            self._pulls = deque(filterfalse(set(gone).__contains__, self._pulls))


def _at(path: str, item: Any) -> Any:
    return paths.read(item, path)
