"""What a state's declared type says about its paths and the classes in it."""

import datetime as dt
import inspect
import types
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, get_args, get_origin

from anabranch.model.errors import suggest
from anabranch.state.annotations import follow, resolve, specialise, type_hints
from anabranch.state.codec import SCALARS, is_storable_class
from anabranch.state.libraries import kind_of
from anabranch.state.records import is_typed_dict, shape_of
from anabranch.state.standard import standard_types

_WRAPPERS = ("Annotated", "Required", "NotRequired", "Final", "ReadOnly")
_NESTING = 8
"""How deep types are compared. An alias that refers to itself has no bottom."""

# Pydantic has classes that only stand for a rule. The values are of these types.
_STAND_INS: dict[str, Any] = {
    **dict.fromkeys(
        ("AwareDatetime", "NaiveDatetime", "PastDatetime", "FutureDatetime"), dt.datetime
    ),
    **dict.fromkeys(("PastDate", "FutureDate"), dt.date),
    **dict.fromkeys(("IPvAnyAddress", "IPvAnyInterface", "IPvAnyNetwork", "Json"), Any),
    "EmailStr": str,
}


def options(hint: Any) -> list[Any]:
    """The members of a union, without aliases and wrappers. What says nothing becomes Any."""
    if isinstance(hint, type):
        if is_from_pydantic(hint):
            return [_STAND_INS.get(hint.__name__, hint)]
        return [Any if hint is object else hint]
    origin = get_origin(hint)
    if origin in (typing.Union, types.UnionType):
        return [each for member in get_args(hint) for each in options(member)]
    if getattr(origin, "__name__", "") in _WRAPPERS and origin.__module__.startswith("typing"):
        return options(get_args(hint)[0])
    if isinstance(origin, type) or origin is typing.Literal:
        return [hint]
    if type(alias := origin or hint).__name__ == "TypeAliasType":
        return options(specialise(_value_of(alias), hint))
    if isinstance(hint, typing.NewType):
        return options(hint.__supertype__)
    if isinstance(hint, typing.ForwardRef):
        return options(_follow(hint))
    return [type(None) if hint is None else Any]


_follow = lru_cache(maxsize=256)(follow)


@lru_cache(maxsize=256)
def _value_of(alias: Any) -> Any:
    try:
        return resolve(alias.__value__, alias)
    except NameError:
        return Any


def is_from_pydantic(cls: type) -> bool:
    return cls.__module__.startswith("pydantic.")


def class_of(hint: Any) -> Any:
    return get_origin(hint) or hint


def is_a(hint: Any, base: Any) -> bool:
    return isinstance(cls := class_of(hint), type) and issubclass(cls, base)


def name_of(hint: Any) -> str:
    """A type as its user would write it."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(name_of, arguments))
    if getattr(origin, "__name__", "") in _WRAPPERS:
        return name_of(arguments[0])
    if origin is typing.Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if arguments:
        return f"{name_of(origin)}[{', '.join(map(name_of, arguments))}]"
    if isinstance(hint, list):
        return f"[{', '.join(map(name_of, hint))}]"
    if hint is ... or hint is type(None):
        return "..." if hint is ... else "None"
    return str(getattr(hint, "__forward_arg__", None) or getattr(hint, "__name__", hint))


def fields_of(hint: Any) -> dict[str, Any] | None:
    """The fields of a record, TypedDict or named tuple."""
    cls = class_of(hint)
    fields = _own_fields(cls) if isinstance(cls, type) else None
    if fields is None or cls is hint:
        return fields
    return {name: specialise(field, hint) for name, field in fields.items()}


@lru_cache(maxsize=4096)
def _own_fields(cls: Any) -> dict[str, Any] | None:
    if shape := shape_of(cls):
        return shape.hints
    if is_typed_dict(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        hints = type_hints(cls)
        names = cls.__annotations__ if is_typed_dict(cls) else cls._fields
        return {name: hints.get(name, Any) for name in names}
    return None


def required_fields(hint: Any) -> list[str]:
    cls = class_of(hint)
    if shape := isinstance(cls, type) and shape_of(cls):
        return shape.required
    if not is_typed_dict(cls):
        return []
    fields = fields_of(cls) or {}
    return [name for name in fields if _is_required(fields[name], name in cls.__required_keys__)]


def _is_required(hint: Any, otherwise: bool) -> bool:
    """`__required_keys__` cannot see through annotations that are strings."""
    origin = get_origin(hint)
    if origin in (typing.Required, typing.NotRequired):
        return origin is typing.Required
    wrapped = getattr(origin, "__name__", "") in _WRAPPERS
    return _is_required(get_args(hint)[0], otherwise) if wrapped else otherwise


def _union(hints: list[Any]) -> Any:
    if len(hints) == 1:
        return hints[0]
    return Any if Any in hints else typing.Union[tuple(hints)]  # noqa: UP007


def hint_at(hint: Any, path: str, *, writing: bool = False) -> Any:
    """The type at a dotted path. Raises LookupError, with advice, if there is no such path."""
    path = path if writing else path.removesuffix("?")
    for part in path.split(".") if path else ():
        found = [each for option in options(hint) for each in _inside(option, part, writing)]
        if not found or not part:
            names = [name for option in options(hint) for name in fields_of(option) or ()]
            advice = suggest(part, names) if names else ""
            raise LookupError(f"{name_of(hint)} has no field {part!r}. {advice}".strip())
        hint = _union(found)
    return hint


def _inside(hint: Any, part: str, writing: bool) -> Iterator[Any]:
    cls, arguments, fields = class_of(hint), get_args(hint), fields_of(hint)
    if fields is not None and part in fields:
        yield fields[part]
    elif fields is None and is_a(hint, Mapping):
        yield arguments[1] if len(arguments) == 2 else Any
    elif part.isdecimal() and (element := element_of(hint)) is not None:
        yield element
    elif (
        hint is Any
        or getattr(cls, "model_config", {}).get("extra") == "allow"
        or (fields is None and is_interface(cls) and not is_abstract(cls))
        or (not writing and _is_computed(inspect.getattr_static(cls, part, None)))
    ):
        yield Any


def _is_computed(attribute: object) -> bool:
    return isinstance(attribute, property | cached_property) or inspect.isdatadescriptor(attribute)


def element_of(hint: Any) -> Any:
    """The type of the items if this can be a list or a tuple, and otherwise None."""
    found = []
    for option in options(hint):
        cls = class_of(option)
        if option is Any or cls in (list, tuple) or (is_abstract(cls) and issubclass(list, cls)):
            found += [each for each in get_args(option) if each is not ...] or [Any]
    return _union(found) if found else None


def is_abstract(cls: Any) -> bool:
    """Whether it is one of `collections.abc`."""
    return getattr(cls, "__module__", "") == Sequence.__module__


def is_protocol(cls: Any) -> bool:
    return bool(getattr(cls, "_is_protocol", False))


def is_interface(cls: Any) -> bool:
    return is_protocol(cls) or inspect.isabstract(cls)


def can_be(hint: Any, wanted: Any, depth: int = 0) -> bool:
    """False only if the types show that a value of `hint` is never a `wanted`."""
    if hint is wanted or depth > _NESTING:
        return True
    return any(_meets(a, b, depth) for a in _kinds(hint) for b in _kinds(wanted))


def _kinds(hint: Any) -> Iterator[Any]:
    for option in options(hint):
        if get_origin(option) is typing.Literal:
            yield from map(type, get_args(option))
        else:  # each Page[...] of a generic Pydantic model is a class of its own
            yield getattr(option, "__pydantic_generic_metadata__", {}).get("origin") or option


def _meets(a: Any, b: Any, depth: int) -> bool:
    one, other = class_of(a), class_of(b)
    if a is Any or b is Any or is_protocol(one) or is_protocol(other):
        return True
    if is_typed_dict(one) and is_typed_dict(other):
        return set(required_fields(other)) <= set(fields_of(one) or ())
    one, other = (dict if is_typed_dict(each) else each for each in (one, other))
    if one is list and other is list and get_args(a) and get_args(b):
        return can_be(get_args(a)[0], get_args(b)[0], depth + 1)
    return issubclass(one, other) or issubclass(other, one) or {one, other} == {int, float}


def standard() -> Iterator[type]:
    """The types that are stored without being declared."""
    return chain(SCALARS, (list, dict), standard_types())


class Survey:
    """Collects the user's classes that types name."""

    def __init__(self, with_codecs: Collection[type] = ()) -> None:
        self._with_codecs = with_codecs
        self.classes: dict[type, None] = {}
        self._open: list[Any] = []

    def add(self, hint: Any, path: str = "") -> list[tuple[str, Any]]:
        """Returns each part of the type that can never be stored, with its path."""
        if hint in self._open:  # an alias that refers to itself
            return []
        self._open.append(hint)
        found = [bad for option in options(hint) for bad in self._add(option, path)]
        self._open.pop()
        return found

    def _add(self, hint: Any, path: str) -> Iterator[tuple[str, Any]]:
        cls, arguments = class_of(hint), get_args(hint)
        if cls is typing.Literal:
            arguments = tuple(map(type, arguments))
        elif hint is Any or cls in self.classes:
            pass
        elif any(base in self._with_codecs for base in cls.__mro__):
            for argument in arguments:
                self.add(argument)  # the codec may have its own way with these
            return
        elif kind_of(cls):
            return
        elif is_storable_class(cls) or is_typed_dict(cls):
            self.classes[cls] = None
            shape = shape_of(cls)
            for name, field in (fields_of(cls) or {}).items():
                yield from self.add(field, f"{path}.{name}" if path else name)
            for field in shape.private_hints if shape else ():
                self.add(field)  # it may never be set, so it is refused only when it is
        elif is_protocol(cls) or not any(issubclass(each, cls) for each in standard()):
            heirs = [] if is_abstract(cls) else _storable_heirs(cls)
            has_heir = heirs or any(cls in each.__mro__ for each in self._with_codecs)
            if not has_heir and (is_abstract(cls) or not is_interface(cls)):
                yield path, hint
                return
            for heir in heirs:
                self.add(heir)  # and so is a subclass, which the state may never hold
        for argument in arguments:
            yield from self.add(argument, path)


def _storable_heirs(cls: type) -> list[type]:
    found: list[type] = type.__subclasses__(cls)
    for each in found:
        found += type.__subclasses__(each)
    return [each for each in found if is_storable_class(each)]
