"""What one evaluation may do. Work is paid for before it is done, so a refusal comes at once."""

import sys
from collections import deque
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

from anabranch.state.readonly import ReadOnlyRecord, behind
from anabranch.state.records import fields_in

STEPS = 5_000_000
"""A step is one value made, copied or looked at, or `CHARACTERS` characters of text."""
CHARACTERS = 16
DIGITS = 4000
"""Of a number that is computed with. Python itself writes out no more than 4,300."""

TEXTS = (str, bytes, bytearray)
COLLECTIONS = (list, tuple, set, frozenset, deque)
_BITS: int = (10**DIGITS).bit_length()
_SMALL = frozenset({type(None), bool, float})


class Budget:
    """One evaluation: the names that it sees, and the steps that it has left."""

    __slots__ = ("left", "names")

    def __init__(self, names: Mapping[str, Any], steps: float = STEPS) -> None:
        self.names, self.left = names, steps

    def spend(self, steps: float, on: str) -> None:
        self.left -= steps
        if self.left < 0:
            raise ValueError(
                f"{on} takes it past the limit of {STEPS:,} steps of work. "
                "Do this much in a node written in Python."
            )

    def touch(self, value: Any, on: str) -> None:
        """Pay for one pass over a text, or over the top level of a collection."""
        if isinstance(value, TEXTS):
            self.spend(len(value) / CHARACTERS, on)
        elif isinstance(value, (dict, *COLLECTIONS)):
            self.spend(len(value), on)

    def walk(self, value: Any, on: str, times: float = 1) -> None:
        """Pay for going through all of a value. A part that it holds twice counts twice."""
        self.spend(times * self._weight(value, {}, on), on)

    def _weight(self, value: Any, seen: dict[int, float], on: str) -> float:
        if isinstance(value, TEXTS):
            return 1 + len(value) / CHARACTERS
        if isinstance(value, int):
            return 1 + (value.bit_length() // 128) ** 2  # converting one takes quadratic time
        if (known := seen.get(id(value))) is not None:
            return known
        if type(value) is ReadOnlyRecord:
            value = behind(value)
        parts: Any
        if isinstance(value, COLLECTIONS):
            parts = value
        elif isinstance(value, dict):
            parts = [*value, *value.values()]
        elif (fields := fields_in(value)) is not None:
            parts = fields.values()
        else:
            return 1 + sys.getsizeof(value) // 128
        total = 1.0
        for each in parts:
            if type(each) is str:
                total += 1 + len(each) / CHARACTERS
            else:
                total += 1 if type(each) in _SMALL else self._weight(each, seen, on)
            if total > self.left:
                self.spend(total, on)
        seen[id(value)] = total
        return total


def bits(number: Any) -> int:
    """About how long a number is when it is written in full."""
    if isinstance(number, int):
        return number.bit_length()
    if isinstance(number, Fraction):
        return max(number.numerator.bit_length(), number.denominator.bit_length())
    if isinstance(number, Decimal) and number.is_finite():
        return max(abs(number.adjusted()), len(number.as_tuple().digits)) * _BITS // DIGITS
    return 0


def limit_bits(count: float) -> None:
    if count > _BITS:
        raise ValueError(f"a number in it would pass the limit of {DIGITS:,} digits.")
