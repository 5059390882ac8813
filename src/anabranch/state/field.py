"""A changeable field of a working object, and whether it has to be looked at."""

from collections.abc import Iterator
from operator import is_
from sys import getrefcount
from typing import Any
from weakref import getweakrefcount

from anabranch.state.changes import Path
from anabranch.state.codec import Codec
from anabranch.state.records import shape_of
from anabranch.state.watch import Watch
from anabranch.state.wire import TAG, VALUE, Wire

LARGE = 200
"""From this many objects on, it pays to find out whether a look can be spared."""

_HOLDERS = 2
"""The working object, and the state's note of what that held at the last commit."""
_WATCHES = 16


def is_large(wire: Wire) -> bool:
    found, size = [wire], 0
    for each in found:
        if type(each) is list or type(each) is dict:
            if (size := size + len(each)) >= LARGE:
                return True
            found += each.values() if isinstance(each, dict) else each
    return False


class Field:
    """A list or dict is watched apart from its entries, so it can grow.

    A *sealed* field has not changed, and cannot: no code that can get at it has run since its
    last look, and before that look its reference counts showed that nobody else held a part of
    it. One that is also `growing` may have been appended to.
    """

    sealed = growing = False
    counted = False
    """Whether its reference counts were taken while all of it was new."""

    def __init__(self, codec: Codec, wire: Wire, *, is_entry: bool = False) -> None:
        """An entry of a stand-in is watched as a whole, and has only that for a holder."""
        inside = Watch()
        self.value = codec.decode(wire, inside)
        self._entries: list[Any] | None = None
        self._values: list[Any] = []
        if type(self.value) is list and not is_entry:
            self._entries = inside.sequences.pop().copy()
        elif type(self.value) is dict and not is_entry:
            self._entries, self._values = list(inside.mappings.pop()), list(self.value.values())
        self._watches: list[Watch] = []
        self.size = len(self._entries or ())
        self._watch(inside)
        if self.size >= LARGE or is_entry:
            self.counted = True
            self._own = getrefcount(self.value) + (1 if is_entry else _HOLDERS)
            self._parts: list[Any] = []
            self._counts: list[int] = []
            self._count(inside)

    def __bool__(self) -> bool:
        """Whether it can be changed in place."""
        return self._entries is not None or bool(self._watches)

    def _watch(self, watch: Watch) -> None:
        if watch:
            watch.start()
            self._watches.append(watch)
            self.size += watch.size

    def _count(self, watch: Watch) -> None:
        self.counted &= not watch.checks  # there is no telling what such a value shares
        start = len(self._parts)
        self._parts += [each for each in watch.parts() if each is not self.value]
        indexes = range(start, len(self._parts))
        self._counts += map(getrefcount, map(self._parts.__getitem__, indexes))

    def is_private(self) -> bool:
        return (
            self.counted
            and getrefcount(self.value) == self._own
            and list(map(getrefcount, self._parts)) == self._counts
            and not (getweakrefcount(self.value) or any(map(getweakrefcount, self._parts)))
        )

    def adopt(self, entries: "dict[Any, Field]") -> None:
        """Put entries that someone may hold in the place of their copies, while all else is new."""
        for key, entry in entries.items():
            self.value[key] = entry.value
        if type(self.value) is list:
            self._entries = self.value.copy()
        elif type(self.value) is dict:
            self._values = list(self.value.values())
        else:
            self._watches[0].start()
        if self.counted:
            self._counts = list(map(getrefcount, self._parts))
        for entry in filter(None, entries.values()):
            self._watches += entry._watches
            self.counted &= entry.counted
            if self.counted:
                # It had two holders, and has three: the value, our note of that, and `_parts`.
                self._parts += [entry.value, *entry._parts]
                self._counts += [entry._own + 1, *entry._counts]

    def identities(self) -> set[int]:
        """The dicts and records that were inside it at the last commit."""
        inner = (each for watch in self._watches for each in (*watch.mappings, *watch.records))
        return set(map(id, inner))

    def growth(self) -> int | None:
        """How many entries were added at the end; None if anything else has changed."""
        value, entries, watches = self.value, self._entries, self._watches
        if self.sealed:
            return len(value) - len(entries or ()) if self.growing else 0
        if watches:
            if not all(map(Watch.intact, watches)):
                return None
            if len(watches) > _WATCHES:
                watches[0].absorb(watches[1:])
                del watches[1:]
        if entries is None:
            return 0
        if self._values and not all(map(is_, value.values(), self._values)):
            return None
        added = len(value) - len(entries)
        return added if added >= 0 and all(map(is_, value, entries)) else None

    def renew(self, codec: Codec, tail: list[Wire], keys: list[Any] | None = None) -> None:
        """Put copies in the place of the entries that were added, and watch those too."""
        assert self._entries is not None
        watch = Watch()
        fresh = [codec.decode(each, watch) for each in tail]
        if keys is None:
            self.value[-len(tail) :] = fresh
            self._entries += fresh
        else:
            self.value.update(zip(keys, fresh, strict=True))
            self._entries += keys
            self._values += fresh
        del fresh  # or it would count as a holder
        self.size += len(tail)
        self._watch(watch)
        if self.counted:
            self._count(watch)
            self.sealed &= self.counted


def swaps(value: Any, old: Wire, known: set[int], path: Path) -> Iterator[Path]:
    """Where `value` has a new object in the place of one of the old dicts or records."""
    if id(value) not in known:
        yield path
    elif TAG not in old or VALUE not in old:
        shape = shape_of(type(value))
        fields = shape.read(value) if shape else value if isinstance(value, dict) else {}
        for key, each in fields.items():
            if type(inner := old.get(key)) is dict and (TAG not in inner or VALUE not in inner):
                yield from swaps(each, inner, known, (*path, key))
