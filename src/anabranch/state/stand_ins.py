"""What takes a large field's place in a working object, while no code needs all of the field.

A stand-in answers from the committed value, copies only the entries that it is asked for, and
knows what was done to it. So a commit costs what the step touched. Code never finds out that it
has one, since it gets one only if its bytecode uses the field in no way but those that are offered.
In any doubt, a stand-in makes the whole value and passes the call on to that.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any

from anabranch.model.errors import ValueRefused
from anabranch.state.changes import APPEND, DROP, EDIT, SET, SPLICE, Change, Path, apply, at, diff
from anabranch.state.codec import SCALARS, Codec
from anabranch.state.field import LARGE, Field, swaps
from anabranch.state.wire import TAG, VALUE, Packer, Wire

_SHARE = 16
"""A step may use a stand-in this often, and once more for each so many entries. Beyond that, the
whole value is quicker."""
_ENTRIES_AT: dict[str | None, Path] = {
    None: (),
    "Counter": (VALUE,),
    "defaultdict": (VALUE, "items"),
}
"""Where each kind of dict has its entries."""
_NEW: Any = object()


def kind_for(wire: Wire) -> "type[StandIn]":
    if type(wire) is list:
        return _List
    tag = wire.get(TAG) if type(wire) is dict else ""
    return _Dict if tag in _ENTRIES_AT else _Set if tag == "set" else StandIn


def _offered(method: Callable[..., Any]) -> Callable[..., Any]:
    """A faulty call is left to the whole value too, so that it fails in that one's words."""

    def call(self: "StandIn", /, *args: Any, **kwargs: Any) -> Any:
        self._uses += 1
        if self.whole is None and (self._uses - _SHARE) * _SHARE <= len(self._stored):
            try:
                return method(self, *args, **kwargs)
            except (TypeError, IndexError):
                pass
        return getattr(self.give_way().value, method.__name__)(*args, **kwargs)

    return call


class StandIn:
    offers: frozenset[str] = frozenset()
    """The methods that do just what the value's own would."""
    whole: Field | None = None
    """The value, once it has given way to that. A call that was under way still comes here."""
    _inside: Path = ()
    _uses = 0

    def __init__(
        self, codec: Codec, name: Any, wire: Wire, leave: Callable[["StandIn", Any], None]
    ) -> None:
        """`leave` puts a value in its place."""
        self._codec, self.name, self._leave = codec, name, leave
        self.wire = wire
        """The committed value."""
        self.out: dict[Any, Any] = {}
        """The entries that were assigned, or that code has been given and may yet change."""
        self._copies: dict[Any, Field] = {}
        self._resting: dict[Any, Field] = {}
        """Copies that nobody else holds, and that are too large to make again and again."""
        self._intact: dict[Any, bool] = {}
        """The copies that a commit has found unchanged, and whether each was private."""

    def __repr__(self) -> str:
        return "<left out, since this step does not need all of it>"

    @property
    def _stored(self) -> Wire:
        """The committed entries."""
        return at(self.wire, self._inside)

    def changes(self) -> list[Change]:
        """What was done to it. If anything is refused, it stays as it was."""
        return []

    def settle(self, wire: Wire) -> None:
        """Go on from the value that the changes have made."""
        self.wire, self._uses = wire, 0
        if self.out or self._copies:
            copies, self._copies, self.out = self._copies, {}, {}
            for key, is_private in self._intact.items():
                if not is_private:
                    self._copies[key], self.out[key] = copies[key], copies[key].value
                elif copies[key].size >= LARGE:
                    self._resting[key] = copies[key]
            self._intact = {}

    def fill(self, value: Any) -> Any:
        """Do to a copy of the committed value what was done to this."""
        return value

    def give_way(self) -> Field:
        """To the whole value, which has the very entries in it that code has been given."""
        if self.whole is None:
            field = Field(self._codec, self.wire)
            if self._copies:
                field.adopt(self._copies)
            field.value = self._become(field.value)
            self.whole = field
            self._leave(self, field.value)
        return self.whole

    def _become(self, value: Any) -> Any:
        return self.fill(value)

    def swaps(self) -> Iterator[Path]:
        """Where the changes have put another dict or record in the place of one."""
        yield from ()

    def _is_intact(self, key: Any) -> bool:
        copy = self._copies.get(key)
        return copy is not None and copy.value is self.out[key] and copy.growth() == 0

    def _copy(self, key: Any, wire: Wire) -> Any:
        if type(wire) in SCALARS:
            return wire
        if (copy := self._resting.pop(key, None)) is None:
            try:
                copy = Field(self._codec, wire, is_entry=True)
            except ValueRefused as refusal:
                raise refusal.under(key).under(self.name) from None
        self._copies[key], self.out[key] = copy, copy.value
        return copy.value

    def _has_changed(self, key: Any) -> bool:
        copy = self._copies.get(key)
        is_private = not copy or copy.is_private()  # first, or a holder could act and let go
        if is_intact := self._is_intact(key):
            self._intact[key] = is_private
        return not is_intact

    def _encode(self, value: Any, depth: int) -> Wire:
        codec, tags = self._codec, self._codec.tags_written
        wire = codec.encode(value, depth)
        if codec.tags_written != tags:
            codec.decode(wire)  # what cannot be read back has to be refused now
        return wire


class _List(StandIn):
    offers = frozenset({"__len__", "__getitem__", "append", "extend", "pop"})
    _first = _last = 0
    """How many of the committed entries were taken from each end."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._tail: list[Any] = []
        self.append, self.extend = self._tail.append, self._tail.extend

    def __len__(self) -> int:
        return len(self._tail) + (self._left if self.whole is None else 0)

    @property
    def _left(self) -> int:
        return len(self.wire) - self._first - self._last

    @_offered
    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if type(place) is range:
            return list(map(self.__getitem__, place))
        if place >= self._left:
            return self._tail[place - self._left]
        return self._entry(self._first + place)

    def _entry(self, place: int) -> Any:
        return self.out[place] if place in self.out else self._copy(place, self.wire[place])

    @_offered
    def pop(self, index: Any = -1, /) -> Any:
        if (place := range(len(self))[index]) >= self._left:
            return self._tail.pop(place - self._left)
        if 0 < place < self._left - 1:
            raise IndexError  # only the ends are worth keeping track of
        entry = self._entry(gone := self._first + place)
        self.out.pop(gone, None)
        self._copies.pop(gone, None)
        self._first, self._last = self._first + (place == 0), self._last + (place > 0)
        return entry

    def changes(self) -> list[Change]:
        path = (self.name,)
        changes: list[Change] = []
        for place in filter(self._has_changed, self.out):
            if inner := diff(self.wire[place], self._encode(self.out[place], 2)):
                changes.append((EDIT, path, place, inner))
        if self._last:
            changes.append((SPLICE, path, len(self.wire) - self._last, len(self.wire), []))
        if self._first:
            changes.append((SPLICE, path, 0, self._first, []))
        if self._tail:
            changes.append((APPEND, path, self._encode(self._tail, 1)))
        return changes

    def settle(self, wire: Wire) -> None:
        super().settle(wire)
        self._tail.clear()
        if self._first:
            self.out, self._copies, self._resting = (
                {place - self._first: each for place, each in entries.items()}
                for entries in (self.out, self._copies, self._resting)
            )
        self._first = self._last = 0

    def fill(self, value: Any) -> Any:
        for place, item in self.out.items():
            value[place] = item
        del value[len(value) - self._last :], value[: self._first]
        value += self._tail
        return value

    def _become(self, value: Any) -> Any:
        """The tail becomes the list, since code may be about to call its `append`."""
        self._tail[:0] = value[self._first : len(value) - self._last]
        return self._tail


class _Keyed(StandIn):
    _index: dict[Any, Any] | None = None

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._gone: dict[Any, Wire] = {}
        self._come: dict[Any, int] = {}
        """The new keys, with the hashes that they came with."""
        self._new: dict[Any, Wire] = {}
        """Their wire forms, during a commit."""

    @property
    def _keys(self) -> dict[Any, Wire]:
        """The wire form of each key or member, or `_NEW`. It is made when first needed."""
        if self._index is None:
            self._index = self._indexed()
        return self._index

    def _indexed(self) -> dict[Any, Wire]:
        raise NotImplementedError

    def _decode_key(self, wire: Wire) -> Any:
        raise NotImplementedError

    def _own(self, key: Any) -> Any:
        """The key that is there, since the caller may go on to change its equal."""
        return key if (wire := self._keys[key]) is _NEW else self._decode_key(wire)

    @_offered
    def __len__(self) -> int:
        return len(self._keys)

    @_offered
    def __contains__(self, key: Any) -> bool:
        return key in self._keys

    def _add(self, key: Any) -> None:
        if key not in self._keys:
            self._keys[key], self._come[key] = _NEW, hash(key)

    def _drop(self, key: Any) -> None:
        key = self._own(key)
        if (wire := self._keys.pop(key)) is _NEW:
            del self._come[key]
        else:
            self._gone[key] = wire

    def _is_touched(self) -> bool:
        if not (self.out or self._come or self._gone):
            return False
        if any(hash(key) != was for key, was in self._come.items()):
            raise ValueRefused("a key has changed.")
        if len(self._keys) - len(self._come) + len(self._gone) != len(self._stored):
            raise ValueRefused("a merge has left equal keys, such as 1 and 1.0.")
        return True

    def settle(self, wire: Wire) -> None:
        super().settle(wire)
        for key, each in self._new.items():
            del self._keys[key]  # the next step gets what a resumed run would
            self._keys[self._decode_key(each)] = each
        self._gone, self._come, self._new = {}, {}, {}


class _Dict(_Keyed):
    offers = frozenset({"__len__", "__contains__", "__getitem__", "__setitem__", "__delitem__"})
    offers |= {"get", "setdefault", "pop"}

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._inside = _ENTRIES_AT[self.wire.get(TAG)]

    def _indexed(self) -> dict[Any, Wire]:
        keys = self._stored
        is_plain = bytes not in map(type, keys)
        return dict(zip(keys if is_plain else map(self._decode_key, keys), keys, strict=True))

    def _decode_key(self, wire: Wire) -> Any:
        return self._codec.decode_key(wire) if type(wire) is bytes else wire

    def _empty(self) -> Any:
        """A dict of its kind, which knows what to do about a missing key."""
        return self._codec.decode(apply(self.wire, [(SET, self._inside, {})]))

    @_offered
    def __getitem__(self, key: Any) -> Any:
        if key in self.out:
            return self.out[key]
        if key in self._keys:
            return self._copy(self._own(key), self._stored[self._keys[key]])
        value = (empty := self._empty())[key]
        if empty:
            self[key] = value
        return value

    @_offered
    def __setitem__(self, key: Any, value: Any) -> None:
        self._add(key)
        self.out[self._own(key)] = value
        self._resting.pop(key, None)

    @_offered
    def __delitem__(self, key: Any) -> None:
        if key in self._keys:
            self._drop(key)
            self.out.pop(key, None)
            self._resting.pop(key, None)
        else:
            del self._empty()[key]

    @_offered
    def get(self, key: Any, default: Any = None, /) -> Any:
        return self[key] if key in self._keys else default

    @_offered
    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        if key not in self._keys:
            self[key] = default
        return self[key]

    @_offered
    def pop(self, key: Any, default: Any = _NEW, /) -> Any:
        if key in self._keys:
            default = self[key]
            del self[key]
        elif default is _NEW:
            raise KeyError(key)
        return default

    def _is_intact(self, key: Any) -> bool:
        return key not in self._come and super()._is_intact(key)

    def changes(self) -> list[Change]:
        if not self._is_touched():
            return []
        path, old = (self.name, *self._inside), self._stored
        changes: list[Change] = [(DROP, (*path, each)) for each in self._gone.values()]
        gone, come = set(self._gone.values()), set()
        for key in filter(self._has_changed, self.out):
            new = self._encode(self.out[key], 2 + ("items" in self._inside))
            if (stored := self._keys[key]) is not _NEW:
                changes += diff(old[stored], new, (*path, stored))
                continue
            stored = self._new[key] = self._codec.encode_key(key)
            if stored in come or (stored in old and stored not in gone):
                raise ValueRefused("two keys would be the same once stored.")
            self._decode_key(stored)
            come.add(stored)
            changes.append((SET, (*path, stored), new))
        return changes

    def swaps(self) -> Iterator[Path]:
        stored = ((self._new.get(key, self._keys[key]), each) for key, each in self.out.items())
        out = {key: each for key, each in stored if type(key) is not bytes}
        known = {id(out)}.union(*map(Field.identities, self._copies.values()))
        yield from swaps(out, self.wire, known, (self.name,))

    def fill(self, value: Any) -> Any:
        for key in self._gone:
            del value[key]
        for key, each in self.out.items():
            value[key] = each
        return value


class _Set(_Keyed):
    offers = frozenset({"__len__", "__contains__", "add", "discard", "remove"})
    _inside = (VALUE,)

    def _indexed(self) -> dict[Any, Wire]:
        return dict(zip(self._codec.decode(self._stored), self._stored, strict=True))

    def _decode_key(self, wire: Wire) -> Any:
        return self._codec.decode(wire)

    @_offered
    def add(self, member: Any, /) -> None:
        self._add(member)

    @_offered
    def discard(self, member: Any, /) -> None:
        if member in self._keys:
            self._drop(member)

    @_offered
    def remove(self, member: Any, /) -> None:
        if member not in self._keys:
            raise KeyError(member)
        self._drop(member)

    def changes(self) -> list[Change]:
        """Members are sorted by their bytes. Working from the back keeps each place true."""
        if not self._is_touched():
            return []
        old, pack = self._stored, Packer().pack
        edits: list[tuple[int, int, bytes, list[Wire]]] = []
        for member in self._come:
            new = self._new[member] = self._encode(member, 2)
            place = bisect_left(old, packed := pack(new), key=pack)
            edits.append((place, place, packed, [new]))
        for each in self._gone.values():
            place = bisect_left(old, packed := pack(each), key=pack)
            if place == len(old) or old[place] is not each:  # NaNs, or a class has another name
                place = list(map(id, old)).index(id(each))
            edits.append((place, place + 1, packed, []))
        edits.sort(key=lambda each: each[:3], reverse=True)
        splices = [(SPLICE, (), start, stop, items) for start, stop, _, items in edits]
        return [(EDIT, (self.name,), VALUE, splices)]

    def fill(self, value: Any) -> Any:
        value.difference_update(self._gone)
        value.update(self._come)
        return value
