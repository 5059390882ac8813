"""The filters, tests and methods. There are no others.

Jinja's own filters forgive too much (`"x" | int` is 0), write values as Python prints them, and
cannot be paid for in advance. These keep their names and the order of their arguments.
"""

from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

from anabranch.expressions import scalars
from anabranch.expressions.budget import CHARACTERS, COLLECTIONS, Budget
from anabranch.expressions.operators import COMPARISONS, calculate, compare, text
from anabranch.expressions.scalars import UNSET, Function, as_text, is_number, wrong
from anabranch.expressions.values import (
    Missing,
    as_dict,
    check_order,
    identity,
    in_order,
    kind,
    look_up,
    refuse_secret,
)
from anabranch.model.errors import suggest
from anabranch.state.secret import Secret

DEFAULTS = ("default", "d")
PRESENCE = ("defined", "undefined")
_CALL = 4
"""The steps that a call costs, so that one for each item of a list is paid for."""


def _list(value: Any) -> list[Any]:
    if isinstance(value, set | frozenset):
        return in_order(value)
    return list(value) if isinstance(value, (dict, *COLLECTIONS)) else wrong(value, "a list")


def _dict(value: Any) -> Mapping[Any, Any]:
    return wrong(value, "a dict") if (fields := as_dict(value)) is None else fields


def _at(item: Any, attribute: Any) -> Any:
    if not isinstance(attribute, str):
        return item if attribute is None else look_up(item, attribute)
    for part in attribute.split("."):
        is_index = part.isdecimal() and not (isinstance(item, dict) and part in item)
        item = look_up(item, int(part) if is_index else part)
    return item


def _each(budget: Budget, value: Any, attribute: Any, default: Any = UNSET) -> list[Any]:
    items = _list(value)
    if attribute is None:
        return items
    budget.walk(attribute, "the attribute", len(items))
    found = []
    for item in items:
        try:
            found.append(_at(item, attribute))
        except Missing:
            if default is UNSET:
                raise
            found.append(default)
    return found


def _join(budget: Budget, value: Any, d: Any = "", attribute: Any = None) -> str:
    items = _each(budget, value, attribute)
    budget.spend(len(items) * len(as_text(d)) / CHARACTERS, "'join'")
    budget.walk(items, "'join'")
    return as_text(d).join([each if type(each) is str else text(budget, each) for each in items])


def _length(_: Budget, value: Any) -> int:
    sized = isinstance(value, (str, bytes, dict, *COLLECTIONS))
    return len(value) if sized else wrong(value, "a list, a dict or a text")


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


def _comparison(sign: str) -> Function:
    return lambda budget, value, other: compare(budget, sign, value, other)


def _default(_: Budget, value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    return default_value if boolean and not value else value


FILTERS: dict[str, Function] = {
    **dict.fromkeys(DEFAULTS, _default),
    **scalars.FILTERS,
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
    "number": lambda _, value: is_number(value),
    "integer": lambda _, value: is_number(value) and isinstance(value, int),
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
    **scalars.METHODS,
    "join": (str, lambda budget, value, items: _join(budget, items, value)),
    "get": (Mapping, _get),
    "keys": (Mapping, lambda _, value: list(_dict(value))),
    "values": (Mapping, lambda _, value: list(_dict(value).values())),
    "items": (Mapping, FILTERS["items"]),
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
    if (function := TABLES[sort].get(as_text(name))) is None:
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
    budget.spend(_CALL + len(given), on := f"'{name}'")
    if sort != "test" and name not in _GLANCES:
        budget.touch(value, on)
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
