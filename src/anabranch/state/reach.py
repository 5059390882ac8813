"""Which fields of the state a function can get at, as far as its bytecode shows.

It shows only if every use of the argument is `state.name`, `state["name"]` or
`state.get("name")`. Anything else, a later Python included, gives None.
It also shows if a field's value is only subscripted, measured, tested, or has a method called.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from types import CodeType, FunctionType, MappingProxyType, MethodType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from anabranch.state.bytecode import (
    CALLS,
    LOADS,
    Instruction,
    field_used,
    instructions,
    methods_called,
    shows,
    uses,
)

_AROUND_LOOPS = ("GET_ITER", "LOAD_FAST_AND_CLEAR", "SWAP", "BUILD_LIST")
"""What stands between a list and the loop over it, in a comprehension too."""
_HOLDS = "holds"


class Reach(NamedTuple):
    attributes: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()
    appended: frozenset[str] = frozenset()
    """Those of both kinds that it only calls `append` on."""
    reads: frozenset[str] | None = None
    """The fields that it may read besides, as an expression does. None for any."""
    others: bool = False
    """Whether it may do anything to the fields that are not `appended`, whatever their names."""
    methods: Mapping[str, frozenset[str]] = MappingProxyType({})
    """For each field whose value it never holds, the methods that it calls on that."""


_declared = WeakKeyDictionary[object, Reach | None]()


def reach_of(function: object, position: int = 0) -> Reach | None:
    """`position` chooses an argument other than the state."""
    bound = type(function) is MethodType
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is not FunctionType:
        return None
    if function in _declared:
        return None if position else _declared[function]
    return _reach(function.__code__, position + bound, "len" not in function.__globals__)


def lends(function: Callable[..., Any], reach: Reach | None) -> None:
    """For a function of ours that changes the state only by passing it to one with this reach."""
    _declared[function] = reach


def reading(reach: Reach | None, fields: frozenset[str] | None) -> Reach | None:
    """The same reach, for a function that is given values from these fields too."""
    if reach is None or reach.reads is None:
        return reach
    return reach._replace(reads=None if fields is None else reach.reads | fields)


def joint(reaches: list[Reach | None]) -> Reach | None:
    """Of functions that take turns with one state."""
    known = [each for each in reaches if each is not None]
    if len(known) < len(reaches):
        return None
    attributes = frozenset(name for each in known for name in each.attributes)
    keys = frozenset(name for each in known for name in each.keys)
    used = (name for each in known for name in (each.attributes | each.keys) - each.appended)
    spared = [each.appended for each in known if each.others]
    appended = (attributes | keys).difference(used).intersection(*spared)
    alone: Reach | None = Reach(attributes, keys, appended, frozenset(), bool(spared))
    return reduce(reading, (each.reads for each in known), alone)


@lru_cache(maxsize=4096)
def _reach(code: CodeType, position: int, knows_len: bool) -> Reach | None:
    if code.co_argcount <= position or not shows(code, state := code.co_varnames[position]):
        return None
    steps = list(instructions(code))
    names: dict[str, set[str]] = {"attributes": set(), "keys": set()}
    methods: dict[str, frozenset[str]] = {}
    for at in uses(steps, state):
        use = field_used(steps[at + 1 : at + 6]) if steps[at][0] in LOADS else None
        if use is None:
            return None
        kind, name, length = use
        names[kind].add(name)
        in_len = knows_len and steps[at - 1] == ("LOAD_CALLEE", "len")
        called = methods_called(steps, at + 1 + length, in_len) if length else None
        methods[name] = methods.get(name, frozenset()).union(called or [_HOLDS])
    attributes, keys = map(frozenset, names.values())
    appended = frozenset(name for name, called in methods.items() if called == {"append"})
    methods = {name: called for name, called in methods.items() if _HOLDS not in called}
    # A library may look a name up in its caller's frame, as pandas does for "@state.ids".
    texts = (each for each in code.co_consts if isinstance(each, str))
    is_quoted = any(re.search(rf"\b{state}(\.\w|\[)", each) for each in texts)
    is_quoted |= "query" in code.co_names  # whose text may come from anywhere
    return Reach(attributes, keys, appended, None if is_quoted else frozenset(), methods=methods)


class Writes(NamedTuple):
    """What a function does to the members of a batch."""

    reach: Reach
    names: frozenset[str]
    """The fields that it may assign."""


def writes_of(function: object, *, batch: bool) -> Writes | None:
    """It shows for a batch only if each use of the list is `for member in list` or `len(list)`."""
    bound = type(function) is MethodType
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is not FunctionType or function.__code__.co_argcount <= bound:
        return None
    return _writes(function.__code__, function.__code__.co_varnames[bound], batch)


@lru_cache(maxsize=4096)
def _writes(code: CodeType, argument: str, batch: bool) -> Writes | None:
    steps = list(instructions(code))
    found: list[Writes | None] = []
    members = set() if batch else {argument}
    for at in uses(steps, argument) if batch else ():
        before, after = (
            steps[max(at - 2, 0) : at],
            [each for each in steps[at + 1 : at + 10] if each[0] not in _AROUND_LOOPS],
        )
        match before, after:
            case _, [("FOR_ITER", _), ("STORE_FAST", name), *_]:
                members.add(name)
            case [("LOAD_CONST", CodeType() as inner), ("MAKE_FUNCTION", 0)], [(call, _), *_] if (
                call in CALLS and inner.co_name == "<listcomp>"
            ):
                found.append(_writes(inner, ".0", True))
            case [*_, ("LOAD_CALLEE", "len")], [(call, 1), *_] if call in CALLS:
                pass
            case _:
                return None
    if not all(shows(code, name) for name in (argument, *members)):
        return None
    for at in (at for name in members for at in uses(steps, name)):
        if steps[at][0] in LOADS:
            found.append(_write(steps[at + 1 : at + 6]))
        elif steps[at][0] not in ("STORE_FAST", "LOAD_FAST_AND_CLEAR"):
            return None
    known = [each for each in found if each is not None]
    if len(known) < len(found):
        return None
    attributes = frozenset(name for each in known for name in each.reach.attributes)
    keys = frozenset(name for each in known for name in each.reach.keys)
    return Writes(Reach(attributes, keys), frozenset().union(*(each.names for each in known)))


def _write(following: list[Instruction]) -> Writes | None:
    if (use := field_used(following)) is None:
        return None
    names = frozenset([use[1]])
    reads = {"LOAD_ATTR", "LOAD_METHOD", "BINARY_SUBSCR"} & {following[0][0], following[1][0]}
    is_read = reads and following[0][0] not in ("COPY", "STORE_ATTR")
    reach = Reach(keys=names) if use[0] == "keys" else Reach(attributes=names)
    return Writes(reach, frozenset() if is_read else names)
