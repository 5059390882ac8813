"""Carries what an undo did to an earlier state into the present one."""

from decimal import Decimal
from fractions import Fraction
from itertools import chain
from typing import Any

from anabranch.state.changes import ABSENT, at, has_keys, shared
from anabranch.state.codec import Codec
from anabranch.state.wire import TAG, Wire, same

_TAGS = ("int", "Decimal", "Fraction", "timedelta", "set", "frozenset")


def carry(codec: Codec, before: Wire, after: Wire, now: Wire, first: Wire) -> Wire:
    """`now`, changed as `before` was into `after`. `first` is the state before any of the steps.

    What was done to a path since `before` stands too, if the path holds an amount or a collection.
    """
    if same(before, after):
        return now
    if same(before, now):
        return after
    sides = (before, after, now)
    if all(map(has_keys, sides)) and before.get(TAG) == after.get(TAG) == now.get(TAG):
        wires = {
            key: carry(codec, *(at(side, [key]) for side in (*sides, first))) for key in now | after
        }
        return {key: wire for key, wire in wires.items() if wire is not ABSENT}
    if all(type(side) is list for side in sides):
        return _items(before, after, now)
    if not all(map(_may_add_up, sides)):
        return after
    old, new, present = map(codec.decode, sides)
    if not _alike(old, new, present):
        return after
    if isinstance(new, set | frozenset):
        return codec.encode((present - (old - new)) | (new - old))
    # Undos that each put a number back to nothing, or to where it began, do not add up.
    if new == present and (not new or same(after, first)):
        return after
    return codec.encode(present + (new - old))


def _may_add_up(wire: Wire) -> bool:
    return type(wire) in (int, float) or (type(wire) is dict and wire.get(TAG) in _TAGS)


def _alike(*values: Any) -> bool:
    """An int goes with any number, as the 0 that a total starts from does."""
    kinds = set(map(type, values))
    return len(kinds) == 1 or kinds in ({int, float}, {int, Decimal}, {int, Fraction})


def _items(before: list[Wire], after: list[Wire], now: list[Wire]) -> list[Wire]:
    """Without the items that went, and with those that came."""
    start = shared(before, after)
    come, result = after[start:], now.copy()
    for item in before[start:]:
        if not _remove(come, item, 0):
            _remove(result, item, start)
    return result + come


def _remove(items: list[Wire], item: Wire, likely: int) -> bool:
    for index in chain(range(likely, len(items)), range(min(likely, len(items)))):
        if same(items[index], item):
            del items[index]
            return True
    return False
