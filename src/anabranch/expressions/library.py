"""The filters, tests and methods. There are no others.

Jinja's own filters forgive too much (`"x" | int` is 0), write values as Python prints them, and
cannot be paid for in advance. These keep their names and the order of their arguments.
"""

import datetime as dt
import json
import math
import re
from collections.abc import Callable, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Context, Decimal
from functools import partial, reduce
from numbers import Number
from typing import Any, NoReturn
from urllib.parse import quote

from anabranch.expressions.budget import CHARACTERS, COLLECTIONS, DIGITS, Budget, bits, limit_bits
from anabranch.expressions.operators import COMPARISONS, calculate, compare, text
from anabranch.expressions.values import (
    Missing,
    as_dict,
    check_order,
    identity,
    in_order,
    kind,
    look_up,
    refuse_secret,
    to_json,
)
from anabranch.model.errors import suggest
from anabranch.state.secret import Secret

Function = Callable[..., Any]
DEFAULTS = ("default", "d")
PRESENCE = ("defined", "undefined")
_UNSET: Any = object()
_CALL = 4
"""The steps that a call costs, so that one for each item of a list is paid for."""


def _wrong(value: Any, wanted: str) -> NoReturn:
    refuse_secret(value)
    raise TypeError(f"it needs {wanted}, but got {kind(value)}.")


def _str(value: Any) -> str:
    return str.__str__(value) if isinstance(value, str) else _wrong(value, "a text")


def _list(value: Any) -> list[Any]:
    if isinstance(value, set | frozenset):
        return in_order(value)
    return list(value) if isinstance(value, (dict, *COLLECTIONS)) else _wrong(value, "a list")


def _dict(value: Any) -> Mapping[Any, Any]:
    return _wrong(value, "a dict") if (fields := as_dict(value)) is None else fields


def _number(value: Any) -> Any:
    limit_bits(bits(value))
    return value if isinstance(value, Number) else _wrong(value, "a number")


def _at(item: Any, attribute: Any) -> Any:
    if not isinstance(attribute, str):
        return item if attribute is None else look_up(item, attribute)
    for part in attribute.split("."):
        is_index = part.isdecimal() and not (isinstance(item, dict) and part in item)
        item = look_up(item, int(part) if is_index else part)
    return item


def _each(budget: Budget, value: Any, attribute: Any, default: Any = _UNSET) -> list[Any]:
    items = _list(value)
    if attribute is None:
        return items
    budget.walk(attribute, "the attribute", len(items))
    found = []
    for item in items:
        try:
            found.append(_at(item, attribute))
        except Missing:
            if default is _UNSET:
                raise
            found.append(default)
    return found


def _converter(convert: Function, what: str) -> Function:
    def converted(_: Budget, value: Any, default: Any = _UNSET) -> Any:
        try:
            if isinstance(value, Number) or (isinstance(value, str) and len(value) <= DIGITS):
                limit_bits(bits(value))
                if not isinstance(made := convert(value), float) or math.isfinite(made):
                    return made
        except (ValueError, ArithmeticError):
            pass
        if default is _UNSET:
            shown = repr(value[:40]) if isinstance(value, str) else kind(value)
            raise ValueError(f"cannot make {what} of {shown}.")
        return default

    return converted


def _decimal(value: Any) -> Decimal:
    made = Decimal(str(value) if isinstance(value, float) else value)
    limit_bits(bits(made) if made.is_finite() else math.inf)
    return made


_ROUNDINGS = {"common": ROUND_HALF_UP, "ceil": ROUND_CEILING, "floor": ROUND_FLOOR}
_EXACT = Context(prec=3 * DIGITS)


def _round(_: Budget, value: Any, precision: int = 0, method: str = "common") -> Any:
    """As the number is written, so that 2.5 gives 3 and 2.675 gives 2.68."""
    if _str(method) not in _ROUNDINGS:
        raise ValueError(
            f"there is no way to round called {method!r}. {suggest(method, _ROUNDINGS)}"
        )
    if type(precision) is not int or abs(precision) > 100:
        raise ValueError("'round' keeps a whole number of places, from -100 to 100.")
    unit = Decimal(1).scaleb(-precision)
    made = _decimal(_number(value)).quantize(unit, _ROUNDINGS[method], _EXACT)
    return (
        made if isinstance(value, Decimal) else (float if isinstance(value, float) else int)(made)
    )


def _format(budget: Budget, value: Any, *arguments: Any) -> str:
    budget.spend(100 * _str(value).count("%"), "'format'")
    for width in re.findall(r"%%|%([-+ #0-9.*]*)", value):
        if re.search(r"\*|\d{4}", width):
            raise ValueError("'format' takes widths and precisions written out, up to 999.")
    given = [_number(each) if _is_number(each) else text(budget, each) for each in arguments]
    return _str(value) % tuple(given)


def _replace(budget: Budget, value: Any, old: Any, new: Any, count: int = -1) -> str:
    new, found = text(budget, new), _str(value).count(_str(old))
    budget.spend((found if count < 0 else min(found, count)) * len(new) / CHARACTERS, "'replace'")
    return _str(value).replace(old, new, count)


def _split(budget: Budget, value: Any, sep: Any = None, maxsplit: int = -1) -> list[str]:
    most = len(_str(value)) // 4 if sep is None else _str(value).count(_str(sep))
    budget.spend(most if maxsplit < 0 else min(most, maxsplit), "'split'")
    return _str(value).split(sep, maxsplit)


def _lines(budget: Budget, value: Any) -> list[str]:
    lines = _split(budget, _str(value).replace("\r\n", "\n"), "\n")
    return lines if lines[-1] else lines[:-1]


def _stripper(strip: Function) -> Function:
    def stripped(budget: Budget, value: Any, chars: Any = None) -> Any:
        if chars is not None:
            budget.spend(len(_str(value)) * len(_str(chars)) / CHARACTERS**2, "stripping")
        return strip(_str(value), chars)

    return stripped


def _affix(method: Function) -> Function:
    def called(budget: Budget, value: Any, affix: Any) -> Any:
        budget.walk(affix, "the search")
        return method(_str(value), tuple(affix) if isinstance(affix, list) else affix)

    return called


def _zfill(budget: Budget, value: Any, width: int) -> str:
    budget.spend(min(max(width, 0), 1 << 62) / CHARACTERS, "the padding")
    return _str(value).zfill(width)


def _join(budget: Budget, value: Any, d: Any = "", attribute: Any = None) -> str:
    items = _each(budget, value, attribute)
    budget.spend(len(items) * len(_str(d)) / CHARACTERS, "'join'")
    budget.walk(items, "'join'")
    return _str(d).join([each if type(each) is str else text(budget, each) for each in items])


def _tojson(budget: Budget, value: Any) -> str:
    budget.walk(value, "'tojson'")
    return to_json(value)


def from_json(source: str) -> Any:
    def refuse(word: str) -> NoReturn:
        raise ValueError(f"{word} is not a JSON value")

    try:
        return json.loads(source.removeprefix("\ufeff"), parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the text is not JSON: {error}.") from None


def _fromjson(budget: Budget, value: Any) -> Any:
    budget.spend(sum(map(_str(value).count, ",[{")), "'fromjson'")
    return from_json(value)


def _urlencode(budget: Budget, value: Any) -> str:
    if isinstance(value, dict):
        budget.walk(value, "'urlencode'", _CALL)
        return "&".join(
            f"{_urlencode(budget, text(budget, key))}={_urlencode(budget, text(budget, each))}"
            for key, given in value.items()
            for each in (given if isinstance(given, list | tuple) else [given])
        )
    raw = value if isinstance(value, bytes) else text(budget, value).encode()
    budget.spend(len(raw) / 2, "'urlencode'")
    return quote(raw, safe="")


def _length(_: Budget, value: Any) -> int:
    sized = isinstance(value, (str, bytes, dict, *COLLECTIONS))
    return len(value) if sized else _wrong(value, "a list, a dict or a text")


def _end(index: int, budget: Budget, value: Any) -> Any:
    if not isinstance(value, str | list | tuple):
        budget.touch(value, "the list")
        value = _list(value)
    return look_up(value, index)


def _keys(budget: Budget, value: Any, attribute: Any) -> list[Any]:
    keys = _each(budget, value, attribute)
    budget.walk(keys, "putting in order", 2)
    check_order(keys)
    return keys


def _sort(budget: Budget, value: Any, reverse: bool = False, *, attribute: Any = None) -> Any:
    items, keys = _list(value), _keys(budget, value, attribute)
    return [items[at] for at in sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)]


def _extreme(pick: Function, budget: Budget, value: Any, *, attribute: Any = None) -> Any:
    if not (keys := _keys(budget, value, attribute)):
        raise Missing("the list is empty. Add '| default(...)' for that case.")
    return _list(value)[pick(range(len(keys)), key=keys.__getitem__)]


def _sum(budget: Budget, value: Any, attribute: Any = None, start: Any = 0) -> Any:
    return reduce(partial(calculate, budget, "+"), _each(budget, value, attribute), start)


def _unique(budget: Budget, value: Any, *, attribute: Any = None) -> list[Any]:
    keys = _each(budget, value, attribute)
    budget.walk(keys, "'unique'")
    firsts: dict[Any, Any] = {}
    for key, item in zip(keys, _list(value), strict=True):
        firsts.setdefault(identity(key), item)
    return list(firsts.values())


def _flatten(budget: Budget, value: Any) -> list[Any]:
    lists = [each if isinstance(each, list | tuple) else [each] for each in _list(value)]
    budget.spend(sum(map(len, lists)), "'flatten'")
    return [item for each in lists for item in each]


def _merge(budget: Budget, value: Any, other: Any) -> dict[Any, Any]:
    budget.touch(other, "'merge'")
    return {**_dict(value), **_dict(other)}


def _map(budget: Budget, value: Any, *arguments: Any, **keywords: Any) -> list[Any]:
    if arguments:
        name, *rest = arguments
        return [apply(budget, "filter", name, each, *rest, **keywords) for each in _list(value)]
    if "attribute" not in keywords or keywords.keys() - {"attribute", "default"}:
        raise TypeError("it takes the name of a filter, or attribute= and perhaps default=.")
    return _each(budget, value, **keywords)


def _select(
    keep: bool, budget: Budget, value: Any, attribute: Any, test: Any = None, *arguments: Any
) -> list[Any]:
    found = _each(budget, value, attribute, Missing) if test in PRESENCE else None
    if found is not None:
        passed = [(each is Missing) == (test == "undefined") for each in found]
    elif test is None:
        passed = list(map(bool, _each(budget, value, attribute)))
    else:
        found = _each(budget, value, attribute)
        passed = [apply(budget, "test", test, each, *arguments) for each in found]
    return [item for item, passes in zip(_list(value), passed, strict=True) if passes == keep]


def _get(_: Budget, value: Any, key: Any, default: Any = None) -> Any:
    try:
        return look_up(value, key)
    except Missing:
        return default


def _strftime(budget: Budget, value: Any, format: Any) -> Any:
    if re.search(r"%[-_^#0-9]*\d", _str(format)):
        raise ValueError("'strftime' takes no widths.")
    budget.spend(len(format), "'strftime'")
    return value.strftime(format)


def _is_number(value: Any) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool)


def _on_text(method: Function) -> Function:
    return lambda _, value: method(_str(value))


def _comparison(sign: str) -> Function:
    return lambda budget, value, other: compare(budget, sign, value, other)


def _default(_: Budget, value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return default_value if boolean and not value else value


_CASES = {name: _on_text(getattr(str, name)) for name in ("lower", "upper", "title", "capitalize")}

FILTERS: dict[str, Function] = {
    **dict.fromkeys(DEFAULTS, _default),
    "int": _converter(int, "a whole number"),
    "float": _converter(float, "a number"),
    "decimal": _converter(_decimal, "a decimal"),
    "string": text,
    "abs": lambda _, value: abs(_number(value)),
    "round": _round,
    **_CASES,
    "trim": _stripper(str.strip),
    "replace": _replace,
    "split": _split,
    "format": _format,
    "tojson": _tojson,
    "fromjson": _fromjson,
    "urlencode": _urlencode,
    "length": _length,
    "count": _length,
    "first": partial(_end, 0),
    "last": partial(_end, -1),
    "list": lambda _, value: _list(value),
    "join": _join,
    "min": partial(_extreme, min),
    "max": partial(_extreme, max),
    "sum": _sum,
    "sort": _sort,
    "reverse": lambda _, value: (value if isinstance(value, str) else _list(value))[::-1],
    "unique": _unique,
    "flatten": _flatten,
    "map": _map,
    "select": lambda budget, value, *test: _select(True, budget, value, None, *test),
    "reject": lambda budget, value, *test: _select(False, budget, value, None, *test),
    "selectattr": partial(_select, True),
    "rejectattr": partial(_select, False),
    "items": lambda _, value: [list(pair) for pair in _dict(value).items()],
    "merge": _merge,
}

TESTS: dict[str, Function] = {
    "defined": lambda _, value: True,
    "undefined": lambda _, value: False,
    "none": lambda _, value: value is None,
    "true": lambda _, value: value is True,
    "false": lambda _, value: value is False,
    "boolean": lambda _, value: isinstance(value, bool),
    "number": lambda _, value: _is_number(value),
    "integer": lambda _, value: _is_number(value) and isinstance(value, int),
    "string": lambda _, value: isinstance(value, str),
    "list": lambda _, value: isinstance(value, list | tuple),
    "mapping": lambda _, value: isinstance(value, Mapping),
    "even": lambda budget, value: calculate(budget, "%", value, 2) == 0,
    "odd": lambda budget, value: calculate(budget, "%", value, 2) == 1,
    "divisibleby": lambda budget, value, num: calculate(budget, "%", value, num) == 0,
    "in": _comparison("in"),
    "equalto": _comparison("=="),
    **{function.__name__: _comparison(sign) for sign, function in COMPARISONS.items()},
    **{sign: _comparison(sign) for sign in COMPARISONS},
}

METHODS: dict[str, tuple[Any, Function]] = {
    **{name: (str, function) for name, function in _CASES.items()},
    **{name: (str, _stripper(getattr(str, name))) for name in ("strip", "lstrip", "rstrip")},
    **{
        name: (str, _affix(getattr(str, name)))
        for name in ("startswith", "endswith", "removeprefix", "removesuffix")
    },
    "isdigit": (str, _on_text(str.isdigit)),
    "replace": (str, _replace),
    "split": (str, _split),
    "splitlines": (str, _lines),
    "join": (str, lambda budget, value, items: _join(budget, items, value)),
    "zfill": (str, _zfill),
    "get": (Mapping, _get),
    "keys": (Mapping, lambda _, value: list(_dict(value))),
    "values": (Mapping, lambda _, value: list(_dict(value).values())),
    "items": (Mapping, FILTERS["items"]),
    "isoformat": (dt.date | dt.time, lambda _, value: value.isoformat()),
    "strftime": (dt.date | dt.time, _strftime),
    "total_seconds": (dt.timedelta, lambda _, value: value.total_seconds()),
}
"""What each is a method of, and what it does. A record counts as a mapping."""

TABLES = {
    "filter": FILTERS,
    "test": TESTS,
    "method": {name: function for name, (_, function) in METHODS.items()},
}
_GLANCES = frozenset({"length", "count", "first", "last", "get", *DEFAULTS})
"""These take no longer for a longer value."""


def find(sort: str, name: Any) -> Function:
    if (function := TABLES[sort].get(_str(name))) is None:
        raise ValueError(f"there is no {sort} {name[:100]!r}. {suggest(name[:100], TABLES[sort])}")
    return function


def apply(budget: Budget, sort: str, name: str, value: Any, /, *given: Any, **named: Any) -> Any:
    function = find(sort, name)
    if sort != "test" and type(value) is Secret:
        refuse_secret(value)
    if sort == "method":
        owner = METHODS[name][0]
        if not isinstance(value, owner) and (owner is not Mapping or as_dict(value) is None):
            raise ValueError(f"{kind(value)} has no method {name!r}.")
    budget.spend(_CALL + len(given), name)
    if sort != "test" and name not in _GLANCES:
        budget.touch(value, repr(name))
    try:
        return function(budget, value, *given, **named)
    except TypeError as error:
        raise ValueError(f"the {sort} {name!r} failed: {error}") from None


def numbers(budget: Budget, *bounds: Any) -> list[int]:
    """The function `range`."""
    if not all(type(each) is int and abs(each) < 1 << 62 for each in bounds):
        raise ValueError("'range' takes whole numbers of up to 18 digits.")
    budget.spend(len(made := range(*bounds)), "'range'")
    return list(made)
