"""What a callable's signature declares."""

import inspect
from collections.abc import Callable, Collection
from enum import Enum
from functools import partial
from typing import Any, Literal, get_args, get_origin

from anabranch.model.graph import DONE, FAILED
from anabranch.runtime.code import Code
from anabranch.runtime.context import Context
from anabranch.state import hints
from anabranch.state.records import type_hints


def name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _underlying(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    return (
        function if inspect.isroutine(function) or inspect.isclass(function) else function.__call__
    )


def describe(function: Callable[..., Any], keywords: Collection[str] = ()) -> Code:
    """Raises TypeError, with advice, if the engine could not call it."""
    target = _underlying(function)
    if inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target):
        raise TypeError("is a generator, so calling it would run nothing. Remove the `yield`.")
    is_async = inspect.iscoroutinefunction(target)
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-ins have none
        return Code(function, is_async, takes_context=False)
    declared = {} if inspect.isclass(target) else type_hints(target)
    first, second, *_ = (*signature.parameters.values(), None, None)
    takes_context = (
        second is not None
        and second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
        and second.name not in keywords
        and (
            second.name in ("ctx", "context")
            or Context in map(hints.class_of, hints.options(declared.get(second.name, Any)))
        )
    )
    try:
        signature.bind(*[None] * (1 + takes_context), **dict.fromkeys(keywords))
    except TypeError as error:
        raise TypeError(
            f"cannot be called with the state or item, and optionally `ctx: Context`: {error}."
        ) from None
    takes = declared.get(first.name, Any) if first else Any
    gives = target if inspect.isclass(target) else declared.get("return", Any)
    return Code(function, is_async, takes_context, takes=takes, gives=gives)


def describe_node(function: Callable[..., Any], *, batch: bool) -> Code:
    code = describe(function)
    takes, gives = code.takes, code.gives
    if batch:
        takes, gives = hints.element_of(takes) or Any, hints.element_of(gives)
    ports: list[Any] = []
    for option in hints.options(gives):
        if get_origin(option) is Literal:
            ports += get_args(option)
        elif hints.is_a(option, Enum):
            ports += option
        else:
            ports.append(DONE if option in (Any, type(None)) else option)
    ports = [DONE if port is None else port for port in ports]
    if not all(isinstance(port, str) for port in ports):
        raise TypeError(
            f"is declared to return {hints.name_of(gives)}. A node changes the state in place, and "
            'returns None, or a port that it declares like this: -> Literal["yes", "no"].'
        )
    if FAILED in ports:
        raise TypeError(
            f"declares the port {FAILED!r}, which is reserved for exceptions. Rename it."
        )
    names = tuple(dict.fromkeys(map(str.__str__, ports)))
    return Code(function, code.is_async, code.takes_context, names, batch, takes)
