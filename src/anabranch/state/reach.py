"""Which fields of the state a function can get at, as far as its bytecode shows.

It shows only if every use of the argument is `state.name`, `state["name"]` or
`state.get("name")`. Anything else, an instruction of a later Python included, gives None.
"""

import dis
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

Instruction = tuple[str, Any]

_FRAME_READERS = frozenset({"locals", "vars", "eval", "exec", "_getframe", "currentframe"})
_LOADS = ("LOAD_FAST", "LOAD_FAST_CHECK")
_CALLS = ("PRECALL", "CALL")


class Reach(NamedTuple):
    attributes: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()
    appended: frozenset[str] = frozenset()
    """Those of both kinds that it only calls `append` on."""


_declared = WeakKeyDictionary[object, Reach | None]()


def reach_of(function: object, position: int = 0) -> Reach | None:
    """`position` chooses an argument other than the state."""
    bound = type(function) is MethodType
    function = function.__func__ if type(function) is MethodType else function
    if type(function) is not FunctionType:
        return None
    if function in _declared:
        return None if position else _declared[function]
    return _reach(function.__code__, position + bound)


def lends(function: Callable[..., Any], reach: Reach | None) -> None:
    """For a function of ours that changes the state only by passing it to one with this reach."""
    _declared[function] = reach


@lru_cache(maxsize=4096)
def _reach(code: CodeType, position: int) -> Reach | None:
    if code.co_argcount <= position or not _FRAME_READERS.isdisjoint(code.co_names):
        return None
    if (state := code.co_varnames[position]) in code.co_cellvars:
        return None
    instructions = list(_instructions(code))
    names: dict[str, set[str]] = {"attributes": set(), "keys": set()}
    used: set[str] = set()
    for at, (operation, argument) in enumerate(instructions):
        if "FAST" in operation and argument == state:
            use = _use(instructions[at + 1 : at + 6]) if operation in _LOADS else None
            if use is None:
                return None
            kind, name, then = use
            names[kind].add(name)
            if then != [("LOAD_METHOD", "append")]:
                used.add(name)
    attributes, keys = map(frozenset, names.values())
    return Reach(attributes, keys, (attributes | keys) - used)


def _use(following: list[Instruction]) -> tuple[str, str, list[Instruction]] | None:
    """The kind and the name of a field, and the instruction that is given its value."""
    match following:
        case [("LOAD_ATTR", name), *rest]:
            return "attributes", name, rest[:1]
        case [("STORE_ATTR", name), *_] | [("COPY", 1), ("LOAD_ATTR", name), *_]:
            return "attributes", name, []
        case [("LOAD_CONST", str(name)), ("BINARY_SUBSCR", _), *rest]:
            return "keys", name, rest[:1]
        case [("LOAD_CONST", str(name)), ("STORE_SUBSCR", _), *_]:
            return "keys", name, []
        case [("LOAD_CONST", str(name)), ("COPY", 2), ("COPY", 2), ("BINARY_SUBSCR", _), *_]:
            return "keys", name, []
        case [("LOAD_METHOD", "get"), ("LOAD_CONST", str(name)), first, second, *_]:
            if first[0] in _CALLS or (first[0] == "LOAD_CONST" and second[0] in _CALLS):
                return "keys", name, []
    return None


def _instructions(code: CodeType) -> Iterator[Instruction]:
    """In the form that Python 3.11 gives them."""
    for each in dis.get_instructions(code):
        name = each.opname
        if "FAST" in name and isinstance(each.argval, tuple):  # two in one
            first, _, second = name.partition("FAST_")
            yield from zip((f"{first}FAST", second), each.argval, strict=True)
        elif name == "LOAD_ATTR" and "NULL|self" in each.argrepr:
            yield "LOAD_METHOD", each.argval
        elif name != "EXTENDED_ARG":
            yield name, each.argval
