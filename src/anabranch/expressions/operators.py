"""Arithmetic and comparisons, on plain data only and within the budget."""

import datetime as dt
import math
import operator
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from numbers import Number
from typing import Any

from anabranch.expressions.budget import CHARACTERS, COLLECTIONS, TEXTS, Budget, bits, limit_bits
from anabranch.expressions.values import SCALARS, kind, refuse_secret, to_text

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
}
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_QUANTITIES = (int, float, Number, dt.date, dt.timedelta)
_SEQUENCES = (*TEXTS, list, tuple)
_SCAN = 1 / 16
"""The price of passing one item in a search, which runs no Python code."""


def calculate(budget: Budget, sign: str, left: Any, right: Any) -> Any:
    if isinstance(left, _QUANTITIES) and isinstance(right, _QUANTITIES):
        limit_bits(longest := max(bits(left), bits(right)))
        budget.spend(2 + (longest // 128) ** 2 / 16, repr(sign))
        if sign == "**" and isinstance(left, int | Fraction) and isinstance(right, int | Fraction):
            base = max(abs(left.numerator), left.denominator)
            limit_bits(min(abs(right.numerator), 1 << 20) * math.log2(base))
    elif sign == "+" and isinstance(left, _SEQUENCES) and isinstance(right, _SEQUENCES):
        budget.touch(left, "'+'")
        budget.touch(right, "'+'")
    elif sign == "*" and isinstance(left, _SEQUENCES) and isinstance(right, int):
        each = len(left) / CHARACTERS if isinstance(left, TEXTS) else len(left)
        budget.spend(each * min(max(right, 0), 1 << 62), "the repetition")
    elif sign == "*" and isinstance(left, int) and isinstance(right, _SEQUENCES):
        return calculate(budget, sign, right, left)
    else:
        raise _unsuited(sign, left, right)
    try:
        result = ARITHMETIC[sign](left, right)
    except TypeError:
        raise _unsuited(sign, left, right) from None
    except ZeroDivisionError:
        raise ValueError("it divides by zero.") from None
    except ArithmeticError:
        result = math.inf
    if isinstance(result, complex) or (isinstance(result, float) and math.isinf(result)):
        raise ValueError(f"{sign!r} has no result here, or one that is too large.")
    limit_bits(bits(result))
    return result


def compare(budget: Budget, sign: str, left: Any, right: Any) -> bool:
    if sign in ("in", "not in"):
        return _contains(budget, right, left) == (sign == "in")
    if type(left) in SCALARS or type(right) in SCALARS:
        if type(left) is type(right) is str:
            budget.spend(min(len(left), len(right)) / CHARACTERS, "the comparison")
    elif not (isinstance(left, (dict, *COLLECTIONS)) and not (left and right)):
        budget.walk((left, right), "the comparison")
    if left is not None and right is not None:
        refuse_secret(left, right)
    try:
        return bool(COMPARISONS[sign](left, right))
    except (TypeError, ArithmeticError):
        raise _unsuited(sign, left, right) from None


def _contains(budget: Budget, holder: Any, item: Any) -> bool:
    refuse_secret(holder, item)
    if isinstance(holder, TEXTS):
        budget.touch(holder, "'in'")
    elif isinstance(holder, Mapping | set | frozenset):
        budget.walk(item, "'in'")
    elif isinstance(holder, COLLECTIONS):
        budget.walk(item, "searching a list with 'in'", 1 + len(holder) * _SCAN)
        if type(item) not in SCALARS:
            budget.walk(holder, "searching a list with 'in'")
    else:
        raise _unsuited("in", item, holder)
    try:
        return item in holder
    except TypeError:
        raise _unsuited("in", item, holder) from None


def text(budget: Budget, value: Any) -> str:
    budget.walk(value, "the text")
    return to_text(value)


def _unsuited(sign: str, left: Any, right: Any) -> ValueError:
    refuse_secret(left, right)
    advice = ""
    if isinstance(left, str) != isinstance(right, str) and left is not None and right is not None:
        advice = " Join texts with '~', or make a number of one with '| int' or '| float'."
    elif {type(left), type(right)} == {Decimal, float}:
        advice = " Convert one with '| decimal' or '| float'."
    return ValueError(f"{sign!r} does not work on {kind(left)} and {kind(right)}.{advice}")
