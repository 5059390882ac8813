"""A strand's state: what is committed, and the object that nodes change."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import is_
from sys import getrefcount
from typing import Any
from weakref import getweakrefcount

from anabranch.model.errors import ValueRefused
from anabranch.state.changes import (
    ABSENT,
    APPEND,
    DROP,
    SET,
    SWAP,
    Change,
    Path,
    apply,
    diff,
    edit,
    keeps_order,
)  # fmt: skip
from anabranch.state.codec import SCALARS, Codec, are_scalars
from anabranch.state.field import LARGE, Field, StandIn, is_large
from anabranch.state.masking import under
from anabranch.state.moving import has_odd_keys, is_long, move
from anabranch.state.reach import Reach, reach_of
from anabranch.state.records import Shape, shape_of
from anabranch.state.wire import TAG, VALUE, Wire

_FLAT = SCALARS | {type(ABSENT)}


class State:
    """`wire` is the committed state. `working` is built from it on demand, and can be dropped.

    Without a journal a state may be *loose*: nodes have changed the working object, and
    nobody has needed to know how. `commit` catches up.
    """

    loose = False
    swapped: frozenset[Path] | None = None
    """In a branch, where a dict or record was replaced rather than edited. Its encoding cannot
    tell, but an unrelated branch's edit was meant for the old one."""
    _working: Any = ABSENT
    _shape: Shape | None = None
    _seen: dict[Any, Any] | None = None  # the object in each field, as of the last commit
    _fields: dict[Any, Field]
    _edits: tuple[Change, ...] = ()
    """Those changes of the commit under way that it has yet to make to the wire."""
    _large = False
    """Whether it has had a field that is worth sealing."""
    deferred: tuple[Any, ...] = ()
    """Large fields that have a `StandIn` in the working object until some code may read them. So
    a branch or an undo copies only what it uses, and what a flow ends with is in memory once."""

    def __init__(self, codec: Codec, wire: Wire) -> None:
        self.codec = codec
        self.wire = wire

    @classmethod
    def of(cls, codec: Codec, value: Any) -> "State":
        """A loose state, around an object that nobody else holds."""
        state = cls(codec, ABSENT)
        state._working, state.loose = value, True
        return state

    def reset(self, wire: Wire) -> None:
        """Go to a committed state. Whoever still holds the old object can do no harm."""
        self.wire, self._working, self._seen, self.loose = wire, ABSENT, None, False
        self.deferred = self._edits = ()

    @property
    def minds_reach(self) -> bool:
        """False if it is sure to make no difference whom it is lent to."""
        return self._large or self._working is ABSENT

    def loosen(self, to: object = None) -> Any:
        """Like `lend`, for changes that need not be committed one by one."""
        if self._working is ABSENT:
            if self.swapped is None and (to is None or not is_large(self.wire)):
                self._working = self.codec.decode(self.wire)
            else:
                self._build()
        if self._large:
            if self.deferred and to is None and self.swapped is None:
                self._take_back()
            self.lend(to)
        self.loose = True
        return self._working

    def _take_back(self) -> None:
        """A loose state has no use for the wire form of its long fields."""
        assert self._seen is not None
        wire = self.wire = self.wire.copy()
        for name in [name for name in self.deferred if is_long(wire[name])]:
            move(wire, name, lambda part, _: self.codec.decode(part))
            self._end_deferral(name, wire[name])
            wire[name] = self._seen[name] = ABSENT  # so a commit finds the value to be new

    def _defer(self, name: Any) -> StandIn:
        assert self._seen is not None
        self._seen[name] = stand_in = StandIn()
        self.deferred += (name,)
        self._large = True
        return stand_in

    def _end_deferral(self, name: Any, value: Any) -> None:
        assert self._seen is not None
        if appended := self._seen[name].tail:
            value += appended
        self._seen[name] = value
        self._put(name, value)
        self.deferred = tuple(each for each in self.deferred if each != name)

    @property
    def working(self) -> Any:
        return self.lend(None)

    def lend(self, to: object) -> Any:
        """The working object, for a function to be called with or for a `Reach` to be used in.

        The next commit need not look at a large field that this cannot get at.
        """
        if self._working is ABSENT:
            self._build()
        if self._large:
            self._unseal(to if isinstance(to, Reach) else reach_of(to))
        return self._working

    def expose(self, lent: object, path: str, *, appends: bool = False) -> None:
        """Let whoever was lent the working object get at a path too, or only append there."""
        if self._large and lent is self._working:
            self._unseal(self.reach_to(path, appends=appends))

    def reach_to(self, path: str, *, appends: bool = False) -> Reach:
        field = frozenset({name := path.partition(".")[0], name.removesuffix("?")})
        appended = field if appends and "." not in path else frozenset()
        if type(self.wire) is dict and TAG in self.wire:
            return Reach(attributes=field, appended=appended, reads=field)
        return Reach(keys=field, appended=appended, reads=field)

    def _unseal(self, reach: Reach | None) -> None:
        if reach is not None:
            shape = self._shape
            plain = (
                not reach.keys and reach.attributes <= shape.inert
                if shape
                else not reach.attributes
            )
            reach = reach if plain else None
        for name in self.deferred:
            try:
                if reach is None or self._may_read(reach, name):
                    self._end_deferral(name, self._decode(name, self.wire[name]))
            except ValueRefused as refusal:
                raise refusal.under(name) from None
        for name, field in self._fields.items():
            if reach is not None and name in reach.appended and type(field.value) is list:
                field.growing = True
            elif reach is None or reach.others or name in reach.attributes or name in reach.keys:
                field.sealed = False

    def _may_read(self, reach: Reach, name: Any) -> bool:
        reads, shape = reach.reads, self._shape
        if reads is None or name in reads or (shape and not reads <= shape.inert):
            return True
        if name in reach.appended:
            return type(self.wire[name]) is not list
        return name in reach.attributes or name in reach.keys

    def _sealable(self) -> list[Field]:
        """The fields that nobody else holds a part of. It is asked before they are looked at."""
        fields = [each for each in self._fields.values() if each.counted and not each.sealed]
        return [each for each in fields if each.is_private()] if fields and self._is_alone() else []

    def _one_holder(self) -> int:
        """The reference count of what has one holder, which differs between Pythons."""
        self._alone = object()
        return getrefcount(self._alone)

    def _is_alone(self) -> bool:
        """Whether nobody else holds the working object."""
        alone = self._one_holder()
        if getrefcount(self._working) != alone or getweakrefcount(self._working):
            return False
        has_dict = type(self._working).__dictoffset__
        return not has_dict or getrefcount(self._working.__dict__) == alone

    def _build(self) -> None:
        wire = self.wire
        if type(wire) is not dict or (VALUE in wire if TAG in wire else has_odd_keys(wire)):
            self._working = self.codec.decode(wire)  # no fields to track one by one
            return
        self._fields = {}
        seen = self._seen = wire.copy()
        for name, value in () if are_scalars(map(type, wire.values())) else wire.items():
            if type(value) not in SCALARS:
                try:
                    seen[name] = self._defer(name) if is_large(value) else self._decode(name, value)
                except ValueRefused as refusal:
                    raise refusal.under(name) from None
        if TAG in wire:
            self._working = self.codec.build(seen.pop(TAG), seen)
            self._shape = shape_of(type(self._working))
        else:
            self._working, self._shape = seen.copy(), None

    def _decode(self, name: Any, wire: Wire) -> Any:
        if field := Field(self.codec, wire):
            self._fields[name] = field
            self._large |= field.counted
        return field.value

    def commit(self) -> list[Change]:
        """Take in what was done to the working object. After a refusal, `discard` it."""
        if (seen := self._seen) is None:
            return [] if self._working is ABSENT else self._commit_whole()
        private = self._sealable() if self._large else ()
        if self._shape is not None:
            now = self._shape.read(self._working)
        elif not _goes_on(seen, now := self._working):
            return self._commit_whole()
        changes: list[Change] = []
        wire = self.wire.copy()
        later: tuple[Any, ...] = ()
        for name, value in now.items():
            if (old := wire.get(name, ABSENT)) is value:
                continue  # a scalar is its own wire form
            try:
                if type(value) in SCALARS and type(old) in _FLAT:
                    if old is ABSENT:
                        self.codec.encode(name)  # a new key may hold a secret
                    seen[name] = value
                    wire[name] = new = self.codec.encode(value)
                    if type(old) is not float and old != new:
                        changes.append((SET, (name,), new))
                    else:
                        changes += diff(old, new, (name,))
                elif (found := self._look(wire, name, value)) is None:
                    later += (name,)
                else:
                    changes += found
            except ValueRefused as refusal:
                self._unseal(None)
                self._seen = None
                raise under(refusal, name) from None
        if len(seen) != len(now):
            for name in seen.keys() - now.keys():
                changes.append((DROP, (name,)))
                del seen[name], wire[name]
                self._fields.pop(name, None)
        if self._large:
            for name in self.deferred:
                seen[name].tail.clear()
            for field in private:
                field.sealed = field.counted
        if later:
            del now, value, old, private  # they would count as holders
            changes = self._move_in(wire, later, changes)
        self.wire, self.loose = wire, False
        if self._edits:
            old = None  # with the old wire gone too, what nobody else holds needs no copy
            edit(wire, self._edits)
            self._edits = ()
        return changes

    def _look(self, wire: Wire, name: Any, value: Any) -> list[Change] | None:
        """The changes to a field. None for a long one, which is left to `_move_in`."""
        assert self._seen is not None
        if value is not self._seen.get(name, ABSENT):
            added = None
        elif name in self.deferred:
            return self._append(name, value.tail) if value.tail else []
        elif name not in self._fields or (added := self._fields[name].growth()) == 0:
            return []
        if type(value) not in SCALARS and self._is_worth_moving(value, added):
            self._seen[name], wire[name] = None, wire.get(name, ABSENT)  # they keep their order
            return None
        return self._grow(wire, name, added) if added else self._replace(wire, name, value)

    def _is_worth_moving(self, value: Any, added: int | None) -> bool:
        """A branch needs the old objects to tell swaps by, and a loose state has no other copy."""
        is_mostly_new = added is None or 2 * added > len(value)
        return is_mostly_new and is_long(value) and self.swapped is None and not self.loose

    def _move_in(self, wire: Wire, names: Iterable[Any], changes: list[Change]) -> list[Change]:
        """Add the long fields to a commit. A replay makes new keys in the order of the changes."""
        is_alone = self._is_alone()
        for name in names:
            try:
                if is_alone:
                    changes += self._move(wire, name)
                else:
                    changes += self._replace(wire, name, self._read()[name])
            except ValueRefused as refusal:
                self.discard()
                raise under(refusal, name) from None
        places = {name: at for at, name in enumerate(wire)}
        return sorted(changes, key=lambda change: places.get(change[1][0], len(places)))

    def _move(self, wire: Wire, name: Any) -> list[Change]:
        old, codec = wire[name], self.codec
        codec.encode(name)  # a new key may hold a secret
        tags, wire[name] = codec.tags_written, self._read()[name]
        self._put(name, None)
        self._fields.pop(name, None)
        move(wire, name, codec.encode)
        if codec.tags_written == tags:
            self._put(name, self._defer(name))
        else:
            self._renew(name, wire[name])  # what cannot be read back has to be refused now
        return diff(old, wire[name], (name,))

    def discard(self) -> None:
        """Forget what a failed step did. A loose state has nothing to go back to."""
        if not self.loose:
            self.reset(self.wire)

    def _commit_whole(self) -> list[Change]:
        if self.deferred:
            self._unseal(None)
        old, new = self.wire, self.codec.encode(self._working)
        self.reset(new)
        return [] if old is ABSENT else diff(old, new)

    def _replace(self, wire: Wire, name: Any, value: Any) -> list[Change]:
        assert self._seen is not None
        old = wire.get(name, ABSENT)
        if old is ABSENT:
            self.codec.encode(name)  # a new key may hold a secret
        new = wire[name] = self.codec.encode(value, 1)
        field = self._fields.pop(name, None)
        changes = diff(old, new, (name,))
        if self.swapped is not None and changes and type(old) is dict:
            known = field.identities() if field else set()
            changes += self.swap(_swaps(value, old, known, (name,)))
        if type(value) not in SCALARS:
            self._renew(name, new)  # the next step gets what a resumed run would: no sharing
        else:
            self._seen[name] = value
        return changes

    def _renew(self, name: Any, wire: Wire) -> None:
        assert self._seen is not None
        self._seen[name] = value = self._decode(name, wire)
        self._put(name, value)

    def _read(self) -> Any:
        return self._working if self._shape is None else self._shape.read(self._working)

    def _put(self, name: Any, value: Any) -> None:
        if self._shape is None:
            self._working[name] = value
        else:
            self._shape.put(self._working, name, value)

    def mind_swaps(self) -> None:
        """Start keeping `swapped`, or go on from what a journal has put there."""
        self.swapped = self.swapped or frozenset()

    def swap(self, paths: Iterable[Path]) -> list[Change]:
        """Add to `swapped`, and return what the journal needs to do so again."""
        if self.swapped is None:
            return []
        fresh = [path for path in paths if path not in self.swapped]
        self.swapped = self.swapped.union(fresh)
        return [(SWAP, path) for path in fresh]

    def redo(self, changes: Sequence[Change]) -> None:
        """Apply changes from a journal."""
        self.wire = apply(self.wire, changes)
        if swapped := [tuple(change[1]) for change in changes if change[0] == SWAP]:
            self.swapped = (self.swapped or frozenset()).union(swapped)

    def _append(self, name: Any, items: list[Any]) -> list[Change]:
        try:
            tail = self.codec.encode(items, 1)
        except ValueRefused as refusal:
            refusal.path[0] += len(self.wire[name])  # type: ignore[operator]
            raise
        if name in self._fields:
            self._fields[name].renew(self.codec, tail)
        else:
            self.codec.decode(tail)  # what cannot be read back has to be refused now
        self._edits += (change := (APPEND, (name,), tail),)
        return [change]

    def _grow(self, wire: Wire, name: Any, added: int) -> list[Change]:
        field, codec = self._fields[name], self.codec
        value, small = field.value, field.size < LARGE
        changes: list[Change]
        if type(value) is list:
            changes = self._append(name, value[-added:])
        else:
            keys = list(islice(reversed(value), added))[::-1]
            if not all(type(key) is str or type(key) is int for key in keys):
                return self._replace(wire, name, value)  # such a key needs a copy of its own
            tail = codec.encode({key: value[key] for key in keys}, 1)
            field.renew(codec, list(tail.values()), keys)
            changes = [(SET, (name, key), each) for key, each in tail.items()]
            self._edits += tuple(changes)
        if small and field.size >= LARGE:
            # Only a new value's counts are known to be all ours.
            self._renew(name, apply(wire, changes)[name])
        return changes

    def snapshot(self) -> Any:
        """A private copy."""
        if not self.loose:
            return self.codec.decode(self.wire)
        if not self.deferred:
            return self.codec.copy(self._working)
        fields = self._read().copy()  # a node may be at work on the object itself
        for name in self.deferred:
            value, tail = self.codec.decode(self.wire[name]), fields[name].tail
            fields[name] = value + tail if tail else value
        return self.codec.copy(fields if self._shape is None else self._shape.build(fields))

    def settled(self) -> Wire:
        """The state in wire form, loose or not."""
        if self.loose:
            self.commit()
        return self.wire


def _goes_on(seen: dict[Any, Any], now: dict[Any, Any]) -> bool:
    """Whether a state that is a dict can still be tracked key by key."""
    if not all(map(is_, seen, now)):
        return keeps_order(seen, now) and not has_odd_keys(now)
    return len(now) == len(seen) or not has_odd_keys(now)


def _swaps(value: Any, old: Wire, known: set[int], path: Path) -> Iterator[Path]:
    """Where `value` has a new object in the place of one of the old dicts or records."""
    if id(value) not in known:
        yield path
    elif TAG not in old or VALUE not in old:
        shape = shape_of(type(value))
        fields = shape.read(value) if shape else value if isinstance(value, dict) else {}
        for key, each in fields.items():
            if type(inner := old.get(key)) is dict and (TAG not in inner or VALUE not in inner):
                yield from _swaps(each, inner, known, (*path, key))
