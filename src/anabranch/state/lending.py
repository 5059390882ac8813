"""Builds the object that nodes change, and knows which of its large fields they can get at."""

from functools import partial
from sys import getrefcount
from typing import Any
from weakref import getweakrefcount, ref

from anabranch.model.errors import ValueRefused
from anabranch.state.changes import ABSENT
from anabranch.state.codec import SCALARS, Codec, are_scalars
from anabranch.state.field import Field, is_large
from anabranch.state.moving import has_odd_keys
from anabranch.state.reach import Reach, reach_of
from anabranch.state.records import Shape, shape_of
from anabranch.state.stand_ins import StandIn, kind_for
from anabranch.state.wire import TAG, VALUE, Wire

_PATIENCE = 16
"""After this many looks in a row that a stand-in would have spared, a field gets one. At once
would be worse where every other step needs all of it, since a copy costs about that many looks.
If it cannot have one yet, or its stand-in gives way, the next try is after twice as many."""


class Lender:
    """The half of a `State` that comes before a step. A commit is the other."""

    loose = False
    _working: Any = ABSENT
    _shape: Shape | None = None
    _seen: dict[Any, Any] | None = None  # the object in each field, as of the last commit
    _fields: dict[Any, Field]
    _needless: dict[Any, int]
    """How many such looks each field has had."""
    _large = False
    """Whether it has had a field that is worth sealing."""
    deferred: tuple[Any, ...] = ()
    """Large fields that have a `StandIn` in the working object until some code may read them. So
    a branch or an undo copies only what it uses, and what a flow ends with is in memory once."""

    def __init__(self, codec: Codec, wire: Wire) -> None:
        self.codec = codec
        self.wire = wire

    @property
    def minds_reach(self) -> bool:
        """False if it is sure to make no difference whom it is lent to."""
        return self._large or self._working is ABSENT

    def _defer(self, name: Any, wire: Wire) -> Any:
        """A stand-in, unless the user's code could see it being put there."""
        assert self._seen is not None
        if TAG in self.wire and self.codec.shape(self.wire[TAG]).described:
            self._seen[name] = self._decode(name, wire)
        else:
            self._seen[name] = kind_for(wire)(self.codec, name, wire, partial(_leave, ref(self)))
            self.deferred += (name,)
            self._large = True
        return self._seen[name]

    def _bring(self, name: Any) -> Any:
        """Go on with the value that a stand-in was there for."""
        assert self._seen is not None
        self._fields[name] = field = self._seen[name].give_way()
        self._end_deferral(name, field.value)
        return field.value

    def _end_deferral(self, name: Any, value: Any) -> None:
        assert self._seen is not None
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

    def _unseal(self, reach: Reach | None, *, stands_in: bool = True) -> None:
        """Where no commit follows, the value itself is quicker than one that `stands_in`."""
        if reach is not None:
            shape = self._shape
            plain = (
                not reach.keys and reach.attributes <= shape.inert
                if shape
                else not reach.attributes
            )
            reach = reach if plain else None
        for name in self.deferred:
            assert self._seen is not None
            try:
                if reach is None or self._seen[name].whole or self._needs(reach, name, stands_in):
                    self._bring(name)
            except ValueRefused as refusal:
                raise refusal.under(name) from None
        for name, field in list(self._fields.items()):
            if reach is None or self._needs(reach, name, stands_in):
                self._needless[name] = 0
            elif name in reach.methods and name not in reach.appended and self._is_spared(name):
                continue
            if reach is not None and name in reach.appended and type(field.value) is list:
                field.growing = True
            elif reach is None or reach.others or name in reach.attributes or name in reach.keys:
                field.sealed = False

    def _needs(self, reach: Reach, name: Any, stands_in: bool) -> bool:
        """Whether a stand-in would not do."""
        reads, shape = reach.reads, self._shape
        if reads is None or name in reads or (shape and not reads <= shape.inert):
            return True
        if name in reach.appended:
            return type(self.wire[name]) is not list
        if stands_in and name in reach.methods:
            return not reach.methods[name] <= kind_for(self.wire[name]).offers
        return reach.others or name in reach.attributes or name in reach.keys

    def _is_spared(self, name: Any) -> bool:
        """Give a field a stand-in if it is time, and if nobody can tell."""
        field = self._fields[name]
        self._needless[name] = looks = self._needless.get(name, 0) + 1
        if looks < _PATIENCE or looks.bit_count() > 1 or self.loose:
            return False
        if not (field.is_private() and self._is_alone()):
            return False
        if self._read().get(name) is not field.value or field.growth() != 0:
            return False
        del self._fields[name]
        self._put(name, self._defer(name, self.wire[name]))
        return True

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
        self._fields, self._needless = {}, {}
        seen = self._seen = wire.copy()
        for name, value in () if are_scalars(map(type, wire.values())) else wire.items():
            if type(value) not in SCALARS:
                try:
                    seen[name] = (self._defer if is_large(value) else self._decode)(name, value)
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


def _leave(lender: "ref[Lender]", stand_in: StandIn, value: Any) -> None:
    """Spare the rest of a step the stand-in. The lender learns of it only at the commit, since
    this may be a thread that it has abandoned, along with the object that had the stand-in.
    """
    working: Any = getattr(lender(), "_working", None)
    if type(working) is dict:
        if working.get(stand_in.name) is stand_in:
            working[stand_in.name] = value
    elif (shape := shape_of(type(working))) and getattr(working, stand_in.name, None) is stand_in:
        shape.put(working, stand_in.name, value)
