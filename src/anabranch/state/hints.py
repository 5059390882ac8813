"""What a state's declared type says about its paths and the classes in it."""

import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, get_args, get_origin

from anabranch.model.errors import suggest
from anabranch.state.codec import SCALARS, is_storable_class
from anabranch.state.records import is_typed_dict, shape_of, type_hints
from anabranch.state.standard import FORMS

_WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired, typing.Final)


def options(hint: Any) -> list[Any]:
    """The members of a union, without aliases and wrappers. What says nothing becomes Any."""
    origin = get_origin(hint)
    if origin in (typing.Union, types.UnionType):
        return [each for member in get_args(hint) for each in options(member)]
    if origin in _WRAPPERS:
        return options(get_args(hint)[0])
    if type(hint).__name__ == "TypeAliasType":
        return options(hint.__value__)
    if isinstance(hint, typing.NewType):
        return options(hint.__supertype__)
    if hint is None:
        return [type(None)]
    known = origin is typing.Literal or isinstance(origin or hint, type)
    return [hint if known and hint is not object else Any]


def class_of(hint: Any) -> Any:
    return get_origin(hint) or hint


def is_a(hint: Any, base: Any) -> bool:
    return isinstance(cls := class_of(hint), type) and issubclass(cls, base)


def name_of(hint: Any) -> str:
    plain = isinstance(hint, type) and not get_args(hint)
    return str(hint.__name__ if plain else hint).replace("typing.", "").replace("NoneType", "None")


def fields_of(hint: Any) -> dict[str, Any] | None:
    """The fields of a record, TypedDict or named tuple."""
    cls = class_of(hint)
    if not isinstance(cls, type):
        return None
    if shape := shape_of(cls):
        return shape.hints
    if is_typed_dict(cls) or hasattr(cls, "_fields"):
        hints = type_hints(cls)
        return {name: hints.get(name, Any) for name in getattr(cls, "_fields", cls.__annotations__)}
    return None


def required_fields(hint: Any) -> list[str]:
    cls = class_of(hint)
    if shape := isinstance(cls, type) and shape_of(cls):
        return shape.required
    if not is_typed_dict(cls):
        return []
    # __required_keys__ cannot see through annotations that are strings.
    marks = {name: str(mark).split("[")[0] for name, mark in cls.__annotations__.items()}
    return [
        name
        for name, mark in marks.items()
        if "NotRequired" not in mark and (name in cls.__required_keys__ or "Required" in mark)
    ]


def _union(hints: list[Any]) -> Any:
    return Any if Any in hints else typing.Union[tuple(hints)]  # noqa: UP007


def hint_at(hint: Any, path: str) -> Any:
    """The type at a dotted path. Raises LookupError, with advice, if there is no such path."""
    for part in path.split(".") if path else ():
        found: list[Any] = []
        names: list[str] = []
        for option in options(hint):
            if (fields := fields_of(option)) is not None:
                names += fields
                found += [fields[part]] if part in fields else []
            elif option is Any or is_a(option, Mapping):
                found.append(
                    (get_args(option) or (Any,))[-1] if len(get_args(option)) != 1 else int
                )
            elif part.isdecimal() and (element := element_of(option)) is not None:
                found.append(element)
        if not found or not part:
            advice = suggest(part, names) if names else ""
            raise LookupError(f"{name_of(hint)} has no field {part!r}. {advice}".strip())
        hint = _union(found)
    return hint


def element_of(hint: Any) -> Any:
    """The type of the items if this can be a list or a tuple, and otherwise None."""
    found = []
    for option in options(hint):
        cls = class_of(option)
        if option is Any or cls in (list, tuple) or (is_abstract(cls) and issubclass(list, cls)):
            found += [each for each in get_args(option) if each is not ...] or [Any]
    return _union(found) if found else None


def is_abstract(cls: Any) -> bool:
    return getattr(cls, "__module__", "") == Sequence.__module__


def can_be(hint: Any, wanted: Any) -> bool:
    """False only if the types show that a value of `hint` is never a `wanted`."""
    return any(_meets(a, b) for a in options(hint) for b in options(wanted))


def _meets(a: Any, b: Any) -> bool:
    if a is Any or b is Any:
        return True
    one, other = (
        type(get_args(each)[0]) if get_origin(each) is typing.Literal else class_of(each)
        for each in (a, b)
    )
    if getattr(other, "_is_protocol", False) or getattr(one, "_is_protocol", False):
        return True
    one, other = (dict if is_typed_dict(each) else each for each in (one, other))
    if one is list and other is list and get_args(a) and get_args(b):
        return can_be(get_args(a)[0], get_args(b)[0])
    return issubclass(one, other) or issubclass(other, one) or {one, other} == {int, float}


def survey(hint: Any, path: str, classes: dict[type, None]) -> Iterator[tuple[str, Any]]:
    """Add the user's classes in a type to `classes`, and yield what can never be stored."""
    for option in options(hint):
        cls = class_of(option)
        if get_origin(option) is typing.Literal:
            for value in get_args(option):
                yield from survey(type(value), path, classes)
            continue
        if cls is Callable or cls is type:
            yield path, option
            continue
        for argument in get_args(option):
            if argument is not ... and not isinstance(argument, list | tuple):
                yield from survey(argument, path, classes)
        if option is Any or cls in classes or cls in SCALARS or cls in FORMS:
            continue
        if is_storable_class(cls) or is_typed_dict(cls):
            classes[cls] = None
            for name, field in (fields_of(cls) or {}).items():
                yield from survey(field, f"{path}.{name}" if path else name, classes)
        elif heirs := [each for each in type.__subclasses__(cls) if is_storable_class(each)]:
            if not is_abstract(cls) and cls not in (list, dict) and not is_a(cls, PurePath):
                yield from survey(_union(heirs), path, classes)
        elif not (cls in (list, dict) or is_a(cls, PurePath) or _is_interface(cls)):
            yield path, option


def _is_interface(cls: type) -> bool:
    return is_abstract(cls) or inspect.isabstract(cls) or getattr(cls, "_is_protocol", False)
