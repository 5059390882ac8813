"""Which fields of the state a function can get at, as far as its bytecode shows.

It shows only if every use of the argument is `state.name`, `state["name"]` or
`state.get("name")`. Anything else, an instruction of a later Python included, gives None.
"""

import dis
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

Instruction = tuple[str, Any]

_FRAME_READERS = frozenset({"locals", "vars", "eval", "exec", "_getframe", "currentframe"})
_FRAME_READERS |= {"breakpoint", "set_trace"}
_LOADS = ("LOAD_FAST", "LOAD_FAST_CHECK")
_CALLS = ("PRECALL", "CALL")
_AROUND_LOOPS = ("GET_ITER", "LOAD_FAST_AND_CLEAR", "SWAP", "BUILD_LIST")
"""What stands between a list and the loop over it, in a comprehension too."""


class Reach(NamedTuple):
    attributes: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()
    appended: frozenset[str] = frozenset()
    """Those of both kinds that it only calls `append` on."""
    reads: frozenset[str] | None = None
    """The fields that it may read besides, as an expression does. None for any."""
    others: bool = False
    """Whether it may do anything to the fields that are not `appended`, whatever their names."""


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
    # A library may look a name up in its caller's frame, as pandas does for "@state.ids".
    texts = (each for each in code.co_consts if isinstance(each, str))
    is_quoted = any(re.search(rf"\b{state}(\.\w|\[)", each) for each in texts)
    return Reach(attributes, keys, (attributes | keys) - used, None if is_quoted else frozenset())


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
    steps = list(_instructions(code))
    found: list[Writes | None] = []
    members = set() if batch else {argument}
    for at in _uses(steps, argument) if batch else ():
        before, after = (
            steps[max(at - 2, 0) : at],
            [each for each in steps[at + 1 : at + 10] if each[0] not in _AROUND_LOOPS],
        )
        match before, after:
            case _, [("FOR_ITER", _), ("STORE_FAST", name), *_]:
                members.add(name)
            case [("LOAD_CONST", CodeType() as inner), ("MAKE_FUNCTION", 0)], [(call, _), *_] if (
                call in _CALLS and inner.co_name == "<listcomp>"
            ):
                found.append(_writes(inner, ".0", True))
            case [*_, ("LOAD_GLOBAL", "len")], [(call, 1), *_] if call in _CALLS:
                pass
            case _:
                return None
    if not _FRAME_READERS.isdisjoint(code.co_names) or {argument, *members} & {*code.co_cellvars}:
        return None
    for at in (at for name in members for at in _uses(steps, name)):
        if steps[at][0] in _LOADS:
            found.append(_write(steps[at + 1 : at + 6]))
        elif steps[at][0] not in ("STORE_FAST", "LOAD_FAST_AND_CLEAR"):
            return None
    known = [each for each in found if each is not None]
    if len(known) < len(found):
        return None
    attributes = frozenset(name for each in known for name in each.reach.attributes)
    keys = frozenset(name for each in known for name in each.reach.keys)
    return Writes(Reach(attributes, keys), frozenset().union(*(each.names for each in known)))


def _uses(steps: list[Instruction], name: str) -> list[int]:
    return [at for at, (operation, it) in enumerate(steps) if "FAST" in operation and it == name]


def _write(following: list[Instruction]) -> Writes | None:
    if (use := _use(following)) is None:
        return None
    names = frozenset([use[1]])
    reads = {"LOAD_ATTR", "LOAD_METHOD", "BINARY_SUBSCR"} & {following[0][0], following[1][0]}
    is_read = reads and following[0][0] not in ("COPY", "STORE_ATTR")
    reach = Reach(keys=names) if use[0] == "keys" else Reach(attributes=names)
    return Writes(reach, frozenset() if is_read else names)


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
