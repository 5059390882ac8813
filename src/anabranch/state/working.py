"""A strand's state: what is committed, and what nodes have changed since."""

from collections.abc import Iterable, Sequence
from itertools import islice
from operator import is_
from typing import Any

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
from anabranch.state.codec import SCALARS, Codec
from anabranch.state.field import LARGE, is_large, swaps
from anabranch.state.lending import Lender
from anabranch.state.masking import under
from anabranch.state.moving import has_odd_keys, is_long, move
from anabranch.state.reach import Reach, reach_of
from anabranch.state.wire import Wire

_FLAT = SCALARS | {type(ABSENT)}


class State(Lender):
    """`wire` is the committed state. `working` is built from it on demand, and can be dropped.

    Without a journal a state may be *loose*: nodes have changed the working object, and
    nobody has needed to know how. `commit` catches up.
    """

    swapped: frozenset[Path] | None = None
    """In a branch, where a dict or record was replaced rather than edited. Its encoding cannot
    tell, but an unrelated branch's edit was meant for the old one."""
    _edits: tuple[Change, ...] = ()
    """Those changes of the commit under way that it has yet to make to the wire."""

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
            self._unseal(to if isinstance(to, Reach) else reach_of(to), stands_in=False)
        self.loose = True
        return self._working

    def _take_back(self) -> None:
        """A loose state has no use for the wire form of its long fields."""
        assert self._seen is not None
        wire = self.wire = self.wire.copy()
        for name in [name for name in self.deferred if is_long(wire[name])]:
            if not (stand_in := self._seen[name]).out and stand_in.whole is None:
                stand_in.wire = None
                move(wire, name, lambda part, _: self.codec.decode(part))
                self._end_deferral(name, stand_in.fill(wire[name]))
                wire[name] = self._seen[name] = ABSENT  # so a commit finds the value to be new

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
            for field in private:
                field.sealed = field.counted
        if later:
            del now, value, old, private  # they would count as holders
            changes = self._move_in(wire, later, changes)
        self.wire, self.loose = wire, False
        if self._edits or self.deferred:
            old = None
            self._finish()
        return changes

    def _finish(self) -> None:
        """With the old wire gone, what nobody else holds in its old form needs no copy."""
        assert self._seen is not None
        for name in self.deferred:
            self._seen[name].wire = None
        edit(self.wire, self._edits)
        self._edits = ()
        for name in self.deferred:
            self._seen[name].settle(self.wire[name])

    def _look(self, wire: Wire, name: Any, value: Any) -> list[Change] | None:
        """The changes to a field. None for a long one, which is left to `_move_in`."""
        assert self._seen is not None
        if name in self.deferred:
            return self._ask(wire, name, value)
        if value is not self._seen.get(name, ABSENT):
            added = None
        elif name not in self._fields or (added := self._fields[name].growth()) == 0:
            return []
        if type(value) not in SCALARS and self._is_worth_moving(value, added):
            self._seen[name], wire[name] = None, wire.get(name, ABSENT)  # they keep their order
            return None
        return self._grow(wire, name, added) if added else self._replace(wire, name, value)

    def _ask(self, wire: Wire, name: Any, value: Any) -> list[Change] | None:
        """The changes to a field that was lent as a stand-in."""
        assert self._seen is not None
        if value is not (stand_in := self._seen[name]):  # it gave way, or a debugger replaced it
            self._bring(name)
            self._put(name, value)
            return self._look(wire, name, value)
        try:
            changes = stand_in.changes() if stand_in.whole is None else None
        except ValueRefused:  # a look at the value itself has the last word, and knows the path
            changes = None
        if changes is None:
            return self._look(wire, name, self._bring(name))
        self._edits += tuple(changes)
        return [*changes, *self.swap(stand_in.swaps())] if changes else []

    def _is_worth_moving(self, value: Any, added: int | None) -> bool:
        """A branch needs the old objects to tell swaps by, and a loose state has no other copy."""
        if self._shape and self._shape.described:
            return False  # its code would see the field being emptied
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
            self._put(name, self._defer(name, wire[name]))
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
            known = {id(field.value), *field.identities()} if field else set()
            changes += self.swap(swaps(value, old, known, (name,)))
        if type(value) not in SCALARS:
            self._renew(name, new)  # the next step gets what a resumed run would: no sharing
        else:
            self._seen[name] = value
        return changes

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
        """Apply changes from a journal, in place where nobody else holds the wire."""
        edit(vars(self), changes, ("wire",))
        if swapped := [tuple(change[1]) for change in changes if change[0] == SWAP]:
            self.swapped = (self.swapped or frozenset()).union(swapped)

    def _append(self, name: Any, items: list[Any]) -> list[Change]:
        try:
            tail = self.codec.encode(items, 1)
        except ValueRefused as refusal:
            refusal.path[0] += len(self.wire[name])  # type: ignore[operator]
            raise
        self._fields[name].renew(self.codec, tail)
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
            fields[name] = fields[name].fill(self.codec.decode(self.wire[name]))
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
