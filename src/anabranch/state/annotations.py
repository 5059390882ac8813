"""Annotations as objects, however they were written."""

import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, ForwardRef, TypeVar, get_args, get_origin


def type_hints(owner: Any) -> dict[str, Any]:
    """The annotations of a class or function. One that is out of reach stands for Any."""
    if not isinstance(owner, type):
        written = getattr(owner, "__annotations__", None) or {}
        return {name: resolve(each, inspect.unwrap(owner)) for name, each in written.items()}
    hints: dict[str, Any] = {}
    for cls in reversed(owner.__mro__):
        for base in vars(cls).get("__orig_bases__", ()):
            for name in hints.keys() & _annotated(get_origin(base)):
                hints[name] = specialise(hints[name], base)
        hints |= {name: resolve(each, cls) for name, each in inspect.get_annotations(cls).items()}
    return hints


def _annotated(cls: Any) -> set[str]:
    return {name for base in getattr(cls, "__mro__", ()) for name in inspect.get_annotations(base)}


def resolve(annotation: Any, owner: Any) -> Any:
    """Evaluate what is quoted in an annotation of `owner`."""
    if isinstance(annotation, type):
        return annotation
    module = getattr(owner, "__module__", None)
    scope = getattr(owner, "__globals__", None) or getattr(
        sys.modules.get(module or ""), "__dict__", {}
    )
    names = {each.__name__: each for each in getattr(owner, "__type_params__", ())}
    if isinstance(owner, type):
        names[owner.__name__] = owner
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    while True:
        try:
            hint = typing.get_type_hints(holder, scope, names, include_extras=True)["it"]
        except NameError as error:
            if error.name is None or error.name in names:
                return Any
            names[error.name] = _look_up(error.name, owner)
        except (TypeError, AttributeError, SyntaxError):
            return Any
        else:
            return _rewrite(hint, lambda leaf: _anchored(leaf, module))


def _look_up(name: str, owner: Any) -> Any:
    """A name from the body of the class, or from a running function that defined it."""
    if isinstance(owner, type) and name in vars(owner):
        return vars(owner)[name]
    frame: types.FrameType | None = sys._getframe()
    while frame is not None:
        inside = f"{frame.f_code.co_qualname}.<locals>."
        if getattr(owner, "__qualname__", "").startswith(inside) and name in frame.f_locals:
            return frame.f_locals[name]
        frame = frame.f_back
    return vars(typing).get(name, Any)


def _anchored(leaf: Any, module: str | None) -> Any:
    """An alias that refers to itself stays quoted, so it must know where to look itself up."""
    unbound = isinstance(leaf, ForwardRef) and leaf.__forward_module__ is None
    return ForwardRef(leaf.__forward_arg__, module=module) if unbound else leaf


def follow(reference: ForwardRef) -> Any:
    owner = types.SimpleNamespace(__module__=reference.__forward_module__)
    return resolve(reference.__forward_arg__, owner)


def specialise(hint: Any, generic: Any) -> Any:
    """Fill in the type variables of a hint that was written inside `generic`, say `Page[int]`."""
    parameters = getattr(get_origin(generic), "__parameters__", ())
    given: Mapping[Any, Any] = dict(zip(parameters, get_args(generic), strict=False))
    if not given:
        return hint
    return _rewrite(hint, lambda leaf: given.get(leaf, leaf) if type(leaf) is TypeVar else leaf)


def _rewrite(hint: Any, change: Callable[[Any], Any]) -> Any:
    origin, old = get_origin(hint), get_args(hint)
    if not old or origin in (typing.Literal, Callable):
        return change(hint)
    new = tuple(_rewrite(each, change) for each in old)
    if all(a is b for a, b in zip(old, new, strict=True)):
        return hint
    generic: Any = typing.Union if origin is types.UnionType else origin
    return generic[new if len(new) > 1 else new[0]]
