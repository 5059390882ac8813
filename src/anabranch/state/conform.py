"""Checks input and answers against a declared type, and builds it from JSON-like data."""

import dataclasses
import typing
from collections import defaultdict, deque
from collections.abc import Mapping, Set
from fractions import Fraction
from functools import lru_cache
from pathlib import PurePath
from typing import Any, get_args, get_origin

import msgspec

from anabranch.model.errors import ValueRefused, suggest
from anabranch.state import hints
from anabranch.state.blob import Blob
from anabranch.state.codec import MAX_DEPTH, SCALARS
from anabranch.state.records import is_model, is_typed_dict, unknown_field


def conform(value: Any, hint: Any, depth: int = 0) -> Any:
    """The value as the type that `hint` names. Nothing is guessed: "1" is no int, and 1 no bool."""
    if type(value) is hint or hint is Any:
        return value
    if depth > MAX_DEPTH:
        raise ValueRefused(f"the value contains itself, or is nested over {MAX_DEPTH} deep.")
    options = hints.options(hint)
    if type(value) in options:
        return value
    refusals = []
    for option in options:
        try:
            return _conform(value, option, depth + 1)
        except ValueRefused as refusal:
            if option is not type(None):
                refusals.append(refusal)
    deepest = max(refusals, key=lambda refusal: len(refusal.path), default=None)
    if deepest is not None and (deepest.path or len(refusals) == 1):
        raise deepest
    raise _misfit(value, hint)


def _misfit(value: Any, hint: Any) -> ValueRefused:
    shown = f"{value!r:.60}" if type(value) in SCALARS else f"a {type(value).__name__}"
    return ValueRefused(f"expected {hints.name_of(hint)}, got {shown}.")


def _under(key: Any, value: Any, hint: Any, depth: int) -> Any:
    try:
        return conform(value, hint, depth)
    except ValueRefused as refusal:
        raise refusal.under(key) from None


def _conform(value: Any, hint: Any, depth: int) -> Any:
    cls, arguments = hints.class_of(hint), get_args(hint)
    if hint is Any:
        return value
    if get_origin(hint) is typing.Literal:
        if any(type(value) is type(each) and value == each for each in arguments):
            return value
        raise ValueRefused(f"{value!r:.60} is not allowed. {suggest(value, arguments)}")
    if (fields := _fields(cls)) is not None:
        if not is_typed_dict(cls) and isinstance(value, cls):
            return value
        return _record(value, cls, fields, depth)
    if issubclass(cls, Mapping) and isinstance(value, Mapping):
        keys, values = arguments if len(arguments) == 2 else (Any, Any)
        made = {_key(key, keys): _under(key, each, values, depth) for key, each in value.items()}
        if isinstance(value, defaultdict):
            return defaultdict(value.default_factory, made)
        return (
            made if hints.is_abstract(cls) else cls(None, made) if cls is defaultdict else cls(made)
        )
    if _is_collection(cls) and isinstance(value, list | tuple | Set | deque):
        fixed = cls is tuple and arguments and arguments[-1] is not ...
        if fixed and len(arguments) != len(value):
            raise ValueRefused(f"expected {len(arguments)} items, got {len(value)}.")
        items = [
            _under(index, each, arguments[index if fixed else 0] if arguments else Any, depth)
            for index, each in enumerate(value)
        ]
        if isinstance(value, deque) and cls is deque:
            return deque(items, value.maxlen)
        return (
            (set if issubclass(cls, Set) else list)(items) if hints.is_abstract(cls) else cls(items)
        )
    return _leaf(value, cls, hint)


@lru_cache(maxsize=1024)
def _fields(cls: Any) -> dict[str, Any] | None:
    return hints.fields_of(cls)


_required = lru_cache(maxsize=1024)(hints.required_fields)


def _is_collection(cls: type) -> bool:
    return cls in (list, tuple, set, frozenset, deque) or (
        hints.is_abstract(cls) and not issubclass(cls, Mapping)
    )


def _key(key: Any, hint: Any) -> Any:
    try:  # JSON has only text for keys
        return conform(int(key) if hint is int and isinstance(key, str) else key, hint)
    except ValueError:
        raise _misfit(key, hint) from None


def _leaf(value: Any, cls: type, hint: Any) -> Any:
    try:
        if not getattr(cls, "_is_protocol", False) and isinstance(value, cls):
            if isinstance(value, bool) and cls is int:
                raise _misfit(value, hint)
            return value
        if issubclass(cls, PurePath | Fraction) and isinstance(value, str):
            return cls(value)
        if cls is Blob and isinstance(value, bytes):
            return Blob(value)
        return msgspec.convert(value, cls)
    except (TypeError, ValueError, ZeroDivisionError, msgspec.ValidationError):
        raise _misfit(value, hint) from None


def _record(value: Any, cls: Any, fields: dict[str, Any], depth: int) -> Any:
    if hasattr(cls, "_fields") and isinstance(value, list | tuple) and len(value) == len(fields):
        value = dict(zip(fields, value, strict=True))
    if is_model(cls):
        return _model(value, cls)
    if not isinstance(value, Mapping):
        raise _misfit(value, cls)
    made = {}
    for name, each in value.items():
        if name not in fields:
            raise unknown_field(cls, name, fields)
        made[name] = _under(name, each, fields[name], depth)
    if missing := [name for name in _required(cls) if name not in made]:
        raise ValueRefused(f"{cls.__name__} needs a value for {', '.join(map(repr, missing))}.")
    if is_typed_dict(cls):
        return made
    computed = (
        [f.name for f in dataclasses.fields(cls) if not f.init]
        if dataclasses.is_dataclass(cls)
        else []
    )
    try:
        record = cls(**{name: each for name, each in made.items() if name not in computed})
    except (TypeError, ValueError) as error:
        raise ValueRefused(f"{cls.__name__} refused it: {error}") from None
    for name in made.keys() & computed:
        object.__setattr__(record, name, made[name])
    return record


def _model(value: Any, cls: Any) -> Any:
    """A Pydantic model has its own rules for input. Only a misspelt field is ours to refuse."""
    from pydantic import ValidationError

    aliased = any(field.validation_alias for field in cls.model_fields.values())
    rewrites = any(
        each.info.mode != "after" for each in cls.__pydantic_decorators__.model_validators.values()
    )
    if isinstance(value, Mapping) and not (aliased or rewrites or cls.model_config.get("extra")):
        for name in value.keys() - cls.model_fields.keys():
            if not cls.__pydantic_root_model__:
                raise unknown_field(cls, name, cls.model_fields)
    try:
        return cls.model_validate(value, **({"by_name": True} if aliased else {}))
    except ValidationError as error:
        first = error.errors()[0]
        refusal = ValueRefused(f"{first['msg']}.")
        refusal.path += first["loc"]
        raise refusal from None
