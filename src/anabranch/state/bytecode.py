"""Reads in a function's bytecode what it does with a variable."""

import dis
import re
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

Instruction = tuple[str, Any]

_IS_KNOWN = sys.implementation.name == "cpython" and sys.version_info < (3, 14)
"""A later Python may give an instruction another meaning, or count references in another way."""
_FRAME_READERS = frozenset({"locals", "vars", "eval", "exec", "_getframe", "currentframe"})
_FRAME_READERS |= {"f_locals", "breakpoint", "set_trace"}

LOADS = ("LOAD_FAST", "LOAD_FAST_CHECK")
CALLS = ("PRECALL", "CALL")
_OPERANDS = {
    **dict.fromkeys((*LOADS, "LOAD_CONST", "LOAD_DEREF", "LOAD_GLOBAL", "PUSH_NULL"), (0, 1)),
    **dict.fromkeys(("LOAD_ATTR", "UNARY_NEGATIVE", "CONVERT_VALUE", "FORMAT_SIMPLE"), (1, 1)),
    **dict.fromkeys(("BINARY_OP", "BINARY_SUBSCR", "FORMAT_WITH_SPEC"), (2, 1)),
    **dict.fromkeys(("PRECALL", "KW_NAMES"), (0, 0)),
    "LOAD_CALLEE": (0, 2), "LOAD_METHOD": (1, 2), "BINARY_SLICE": (3, 1),
}  # fmt: skip
"""How many values the instructions that make up a key take from the stack, and put on it."""
_COUNTED = {"CALL": 2, "CALL_KW": 3, "BUILD_TUPLE": 0, "BUILD_STRING": 0, "BUILD_SLICE": 0}
"""Those that take as many as their argument says, and this many more."""
_TESTS = re.compile(r"TO_BOOL|UNARY_NOT|POP_JUMP_(FORWARD_|BACKWARD_)?IF_(TRUE|FALSE)")


def shows(code: CodeType, name: str) -> bool:
    """Whether every use of a variable is among the `uses` in the code's own instructions."""
    if "__class__" in code.co_freevars and name == code.co_varnames[0]:
        return False  # `super()` takes it from the frame
    return _IS_KNOWN and name not in code.co_cellvars and _FRAME_READERS.isdisjoint(code.co_names)


def instructions(code: CodeType) -> Iterator[Instruction]:
    """In the form that Python 3.11 gives them."""
    for each in dis.get_instructions(code):
        name = each.opname
        if "FAST" in name and isinstance(each.argval, tuple):  # two in one
            first, _, second = name.partition("FAST_")
            yield from zip((f"{first}FAST", second), each.argval, strict=True)
        elif name == "LOAD_ATTR" and "NULL|self" in each.argrepr:
            yield "LOAD_METHOD", each.argval
        elif name == "LOAD_GLOBAL" and each.arg and each.arg & 1:  # with the NULL for a call
            yield "LOAD_CALLEE", each.argval
        elif name != "EXTENDED_ARG":
            yield name, each.argval


def uses(steps: list[Instruction], name: str) -> list[int]:
    return [at for at, (operation, it) in enumerate(steps) if "FAST" in operation and it == name]


def field_used(following: list[Instruction]) -> tuple[str, str, int] | None:
    """The kind and the name of a field, and how many instructions it takes if it is only read."""
    match following:
        case [("LOAD_ATTR", name), *_]:
            return "attributes", name, 1
        case [("STORE_ATTR", name), *_] | [("COPY", 1), ("LOAD_ATTR", name), *_]:
            return "attributes", name, 0
        case [("LOAD_CONST", str(name)), ("BINARY_SUBSCR", _), *_]:
            return "keys", name, 2
        case [("LOAD_CONST", str(name)), ("STORE_SUBSCR", _), *_]:
            return "keys", name, 0
        case [("LOAD_CONST", str(name)), ("COPY", 2), ("COPY", 2), ("BINARY_SUBSCR", _), *_]:
            return "keys", name, 0
        case [("LOAD_METHOD", "get"), ("LOAD_CONST", str(name)), first, second, *_]:
            if first[0] in CALLS or (first[0] == "LOAD_CONST" and second[0] in CALLS):
                return "keys", name, 0
    return None


def methods_called(steps: list[Instruction], start: int, in_len: bool) -> list[str] | None:
    """What becomes of the value that is on top of the stack at `start`. None if it may be held."""
    above = 0
    for at in range(start, len(steps)):
        match above, steps[at : at + 3]:
            case 0, [("LOAD_METHOD", name), *_]:
                return [name]
            case 0, [("CONTAINS_OP", _), *_]:
                return ["__contains__"]
            case 0, [(name, count), *_] if _TESTS.fullmatch(name) or (
                in_len and name in CALLS and count == 1
            ):
                return ["__len__"]
            case (1, [("BINARY_SUBSCR", _), *_]) | (2, [("BINARY_SLICE", _), *_]):
                return ["__getitem__"]
            case 1, [("STORE_SUBSCR", _), *_]:
                return ["__setitem__"]
            case 1, [("DELETE_SUBSCR", _), *_]:
                return ["__delitem__"]
            case 1, [("COPY", 2), ("COPY", 2), ("BINARY_SUBSCR", _)]:
                return ["__getitem__", "__setitem__"]
        operands = _operands(*steps[at])
        if operands is None or operands[0] > above:
            break
        above += operands[1] - operands[0]
    return None


def _operands(name: str, argument: Any) -> tuple[int, int] | None:
    if name == "FORMAT_VALUE":
        return 1 + argument[1], 1
    return (argument + _COUNTED[name], 1) if name in _COUNTED else _OPERANDS.get(name)
