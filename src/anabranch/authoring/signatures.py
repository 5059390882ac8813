"""What a callable's signature declares."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Coroutine
from dataclasses import replace
from enum import Enum
from functools import partial
from typing import Any, Literal, get_args, get_origin

from anabranch.model.graph import DONE, FAILED
from anabranch.runtime.code import Code, Parameter
from anabranch.runtime.context import Context
from anabranch.state import hints
from anabranch.state.annotations import type_hints


class BadSignature(TypeError):
    """The engine could not call it, or could not tell its ports."""


def _layers(function: Any) -> list[Any]:
    """The functions that a call passes through, outermost first, without what only passes it on."""
    layers: list[Any] = []
    while function is not None:
        if isinstance(function, partial):
            function = function.func
        elif inspect.isclass(function):
            return [*layers, function]
        elif inspect.isfunction(getattr(function, "__func__", function)):
            layers.append(function)
            function = getattr(function, "__wrapped__", None)
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif inspect.isfunction(type(function).__call__):
            function = function.__call__
        else:
            return [*layers, function]
    return layers


def _signature(function: Any, layers: list[Any]) -> tuple[inspect.Signature | None, bool]:
    """Its signature, and whether that is sure. A decorator may supply arguments of its own."""
    try:
        if len(layers) == 1:
            return inspect.signature(function), True
        own = inspect.signature(function, follow_wrapped=False)
        if all(each.kind is not each.VAR_POSITIONAL for each in own.parameters.values()):
            return own, True
        return inspect.signature(function), False
    except ValueError:  # some built-ins have none
        return None, False


def _is_context(parameter: inspect.Parameter, hint: Any) -> bool:
    if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
        return False
    if parameter.name in ("ctx", "context") and parameter.default in (None, parameter.empty):
        return hints.can_be(Context, hint)
    return Context in map(hints.class_of, hints.options(hint))


def describe(function: Any, keywords: Collection[str] = (), *, yields: bool = False) -> Code:
    """Raises BadSignature, with advice, if the engine could not call it."""
    if not callable(function):
        raise BadSignature(f"must be a function, not {function!r:.60}.")
    layers = _layers(function)
    outer, inner = layers[0], layers[-1]
    if not yields and (inspect.isgeneratorfunction(outer) or inspect.isasyncgenfunction(outer)):
        raise BadSignature("is a generator, so calling it would run nothing. Remove the `yield`.")
    is_async = inspect.iscoroutinefunction(outer)
    if yields:
        is_async = any(map(inspect.isasyncgenfunction, layers))
        if not (is_async or any(map(inspect.isgeneratorfunction, layers))):
            raise BadSignature("must be a generator function: one that has `yield` in it.")
    declared = {"return": inner} if inspect.isclass(inner) else type_hints(inner)
    gives = declared.get("return", Any)
    if hints.class_of(gives) in (Awaitable, Coroutine):
        gives = (Any, *get_args(gives))[-1]
    signature, sure = _signature(function, layers)
    if signature is None:
        return Code(function, is_async, takes_context=False, gives=gives)
    first, second, *_ = (*signature.parameters.values(), None, None)
    takes_context = (
        second is not None
        and second.name not in keywords
        and _is_context(second, declared.get(second.name, Any))
    )
    takes = declared.get(first.name, Any) if first else Any
    parameters = {
        name: _parameter(each, declared.get(name, Any), sure)
        for name, each in signature.parameters.items()
        if each.kind is each.KEYWORD_ONLY
        and name not in keywords
        and Context not in map(hints.class_of, hints.options(declared.get(name, Any)))
    }
    try:
        signature.bind(*[None] * (1 + takes_context), **dict.fromkeys([*keywords, *parameters]))
    except TypeError as error:
        if sure:
            raise BadSignature(
                f"takes ({', '.join(signature.parameters)}), but is called with the state or item "
                f"and, if it comes second, `ctx: Context`: {error}."
            ) from None
        takes = Any
    return Code(function, is_async, takes_context, takes=takes, gives=gives, parameters=parameters)


def _parameter(parameter: inspect.Parameter, hint: Any, sure: bool) -> Parameter:
    about = next((each for each in getattr(hint, "__metadata__", ()) if isinstance(each, str)), "")
    supplied = not sure and parameter.default is parameter.empty
    return Parameter(hint, None if supplied else parameter.default, about)


def describe_source(function: Any) -> Code:
    """It `gives` the type of an item."""
    code = describe(function, yields=True)
    kinds = [
        each
        for each in hints.options((*get_args(code.gives), Any)[0])
        if not hints.is_a(each, Exception)
    ]
    return replace(code, gives=kinds[0] if len(kinds) == 1 else Any)


def item_of(kinds: list[Any]) -> Any:
    """The type of a scatter's items, given what each of its sources gives."""
    return kinds[0] if kinds.count(kinds[0]) == len(kinds) else Any


def describe_rule(function: Any) -> Code:
    advice = 'must be "same", "sum", "first", "last" or a plain function of (base, values).'
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise BadSignature(advice)
    signature, sure = _signature(function, _layers(function))
    try:
        if signature and sure:
            signature.bind(None, None)
    except TypeError:
        raise BadSignature(advice) from None
    return Code(function, is_async=False, takes_context=False)


def describe_node(
    function: Callable[..., Any], *, batch: bool, ports: tuple[str, ...] = ()
) -> Code:
    """`ports` take the place of those in its return type."""
    code = describe(function)
    takes, gives = code.takes, code.gives
    if batch:
        takes = hints.element_of(takes)
        gives = None if gives is type(None) else hints.element_of(gives) or list
        if takes is None or gives is list:
            raise BadSignature(
                "has batch=True, so it takes a list of states, and returns None or a list of ports."
            )
    return replace(code, ports=ports or _ports(gives), batch=batch, takes=takes, gives=Any)


def _ports(gives: Any) -> tuple[str, ...]:
    ports: list[Any] = []
    for option in hints.options(gives):
        if get_origin(option) is Literal:
            ports += get_args(option)
        elif hints.is_a(option, Enum):
            ports += option
        else:
            ports.append(DONE if option in (Any, type(None)) else option)
    ports = [DONE if port is None else port for port in ports]
    if not all(isinstance(port, str) and port for port in ports):
        raise BadSignature(
            f"is declared to return {hints.name_of(gives)}. A node changes the state in place, and "
            'returns None, or a port that it declares like this: -> Literal["yes", "no"]. '
            "Only a plain function in a Scatter returns a result."
        )
    if FAILED in ports:
        raise BadSignature(
            f"declares the port {FAILED!r}, which is reserved for exceptions. Rename it."
        )
    return tuple(dict.fromkeys(map(str.__str__, ports)))
