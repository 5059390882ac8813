"""Checks input and answers against a declared type, and builds it from JSON-like data."""

import dataclasses
import sys
import typing
from collections import defaultdict, deque
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import timedelta
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple, get_args, get_origin

import msgspec

from anabranch.model.durations import parse_duration
from anabranch.model.errors import UsageError, ValueRefused, suggest
from anabranch.state import custom, hints, outside
from anabranch.state.blob import Blob
from anabranch.state.codec import MAX_DEPTH, SCALARS, Codec, TooDeep, are_scalars
from anabranch.state.libraries import kind_of
from anabranch.state.outside import Forbidden, check_paths
from anabranch.state.records import is_model, is_typed_dict, unknown_field
from anabranch.state.secret import Secret, mask, named
from anabranch.state.standard import is_textual


class _Option(NamedTuple):
    """One member of a union, taken apart."""

    hint: Any
    cls: Any
    arguments: tuple[Any, ...]
    fields: Any
    """The type of each by its name, or None."""


class _Analysis(NamedTuple):
    hint: Any  # held, so that its id stays its own
    constrained: bool
    plain: frozenset[type]
    options: list[_Option]
    record: _Option | None
    """Its only option, if that has fields."""


class _Making(NamedTuple):
    """How a class of records is made from its fields."""

    required: frozenset[str]
    computed: list[str]
    is_typed_dict: bool
    is_model: bool


_analysed: dict[int, _Analysis] = {}
"""By identity, because unions are equal whatever their order, and here the order counts."""
_KEPT = 4096
_FLAT = (Any, *SCALARS)


def _analyse(hint: Any) -> _Analysis:
    if len(_analysed) > _KEPT:
        _analysed.clear()
    options = [
        _Option(each, hints.class_of(each), get_args(each), hints.fields_of(each))
        for each in hints.options(hint)
    ]
    plain = frozenset(each.cls for each in options if each.cls is each.hint)
    record = options[0] if len(options) == 1 and options[0].fields is not None else None
    analysis = _Analysis(hint, get_origin(hint) is typing.Annotated, plain, options, record)
    return _analysed.setdefault(id(hint), analysis)


def conform(value: Any, hint: Any, codec: Codec | None = None, depth: int = 0) -> Any:
    """The value as the type that `hint` names. Nothing is guessed: "1" is no int, and 1 no bool.

    A class that has a codec in `codec` may be given as what its `encode` returns.
    """
    if type(value) is hint or hint is Any:
        return value
    if depth > MAX_DEPTH:
        raise TooDeep
    known = _analysed.get(id(hint)) or _analyse(hint)
    if known.constrained:
        return _constrained(value, hint, codec, depth)
    if known.record and type(value) is dict and not (codec and codec.custom):
        return _record(value, known.record, codec, depth + 1)
    if type(value) in known.plain:
        return value
    refusals = []
    for option in known.options:
        try:
            return _conform(value, option, codec, depth + 1)
        except (TooDeep, Forbidden):  # no other option would mend that
            raise
        except ValueRefused as refusal:
            if option.hint is not type(None):
                refusals.append(refusal)
    # The option that got furthest is the one that was meant.
    telling = [each for each in refusals if each.path or not isinstance(each, WrongType)]
    raise max(telling, key=lambda each: len(each.path), default=_misfit(value, hint))


def conform_written(value: Any, hint: Any, codec: Codec, written: Any) -> Any:
    """For a value that came in part from what a flow has `written`, which may name secrets."""
    try:
        return conform(value, hint, codec)
    except Forbidden:
        rules = outside.allowed.get() or outside.IN_RUN
    with outside.keeping_to(rules._replace(secrets={*rules.secrets, *outside.spelt_in(written)})):
        return conform(value, hint, codec)


class WrongType(ValueRefused):
    """The value is of another kind altogether."""


def _misfit(value: Any, hint: Any) -> ValueRefused:
    # What is given in the place of a secret's name may be the secret.
    harmless = type(value) in SCALARS and Secret not in hints.options(hint)
    shown = f"{mask(value)!r:.60}" if harmless else f"a {type(value).__name__}"
    return WrongType(f"expected {hints.name_of(hint)}, got {shown}.")


def _under(key: Any, value: Any, hint: Any, codec: Codec | None, depth: int) -> Any:
    try:
        return conform(value, hint, codec, depth)
    except ValueRefused as refusal:
        raise refusal.under(key) from None


def _conform(value: Any, option: _Option, codec: Codec | None, depth: int) -> Any:
    hint, cls, arguments, fields = option
    if hint is Any:
        return value
    if cls is list and type(value) is list:
        return _items(value, arguments[0] if arguments else Any, codec, depth)
    if cls is typing.Literal:
        return _one_of(value, arguments)
    if codec is not None and (own := codec.codec_for(cls)):
        if isinstance(value, cls):
            return value
        try:
            if isinstance(made := custom.join(own, codec.copy(value)), cls):
                check_paths(made)
                return made
        except ValueRefused as refusal:
            if isinstance(refusal, Forbidden) or fields is None or not isinstance(value, Mapping):
                raise
    if fields is not None:
        is_made = not is_typed_dict(cls) and isinstance(value, cls)
        return value if is_made else _record(value, option, codec, depth)
    if hints.is_protocol(cls):
        return value
    if issubclass(cls, Mapping) and isinstance(value, Mapping):
        keys, values = arguments if len(arguments) == 2 else (Any, Any)
        made = {
            _key(key, keys, codec): _under(key, each, values, codec, depth)
            for key, each in value.items()
        }
        if isinstance(value, defaultdict) and isinstance(value, cls):
            return defaultdict(value.default_factory, made)
        if cls is defaultdict:
            makes = hints.class_of(values)
            return defaultdict(makes if makes in (list, dict, set, int, float) else None, made)
        return _like(value, cls, dict)(made)
    if _is_collection(cls) and isinstance(value, list | tuple | Set | deque):
        return _collection(value, cls, arguments, codec, depth)
    return _leaf(value, cls, hint)


def _items(value: Any, hint: Any, codec: Codec | None, depth: int) -> list[Any]:
    return [
        each if type(each) is hint else _under(index, each, hint, codec, depth)
        for index, each in enumerate(value)
    ]


def _like(value: Any, cls: Any, plain: type) -> Any:
    """The class to build: the value's own if that will do."""
    if isinstance(value, cls) and type(value).__module__ in ("builtins", "collections"):
        return type(value) if isinstance(value, dict | list | tuple | Set | deque) else plain
    return plain if hints.is_abstract(cls) else cls


def _is_collection(cls: type) -> bool:
    return cls in (list, tuple, set, frozenset, deque) or (
        hints.is_abstract(cls) and (issubclass(list, cls) or issubclass(set, cls))
    )


def _collection(
    value: Any, cls: Any, arguments: tuple[Any, ...], codec: Codec | None, depth: int
) -> Any:
    if cls is not tuple or not arguments or arguments[-1] is ...:
        items = _items(value, arguments[0] if arguments else Any, codec, depth)
    elif len(arguments) == len(value):
        items = [_under(at, each, arguments[at], codec, depth) for at, each in enumerate(value)]
    else:
        raise ValueRefused(f"expected {len(arguments)} items, got {len(value)}.")
    if type(value) is deque and isinstance(value, cls):
        return deque(items, value.maxlen)
    try:
        return _like(value, cls, set if issubclass(cls, Set) else list)(items)
    except TypeError as error:
        raise ValueRefused(f"it cannot be made a set: {error}.") from None


def _one_of(value: Any, allowed: tuple[Any, ...]) -> Any:
    spelt = [each.value if isinstance(each, Enum) else each for each in allowed]
    for each, spelling in zip(allowed, spelt, strict=True):
        if value is each or (type(value) is type(spelling) and value == spelling):
            return each
    raise ValueRefused(f"{value!r:.60} is not allowed. {suggest(value, spelt)}")


def _key(key: Any, hint: Any, codec: Codec | None) -> Any:
    try:
        return conform(key, hint, codec)
    except ValueRefused as refusal:
        if isinstance(key, str) and not isinstance(refusal, Forbidden):
            # JSON has only text for keys.
            try:
                return conform(msgspec.json.decode(key), hint, codec)
            except Forbidden:
                raise
            except (msgspec.DecodeError, UnicodeError, ValueRefused):
                pass
        raise refusal.under(key) from None


def _leaf(value: Any, cls: type, hint: Any) -> Any:
    if isinstance(value, cls) and not (isinstance(value, bool) and cls is int):
        return value
    if hints.is_from_pydantic(cls):
        return _by_pydantic(value, cls)
    if cls is Secret:
        try:
            return named(value)
        except UsageError as error:
            raise ValueRefused(str(error)) from None
    if (kind := kind_of(cls)) and kind.make:
        with suppress(Exception):  # each library has errors of its own
            if isinstance(made := kind.make(value, hint), cls):
                return made
        raise _misfit(value, hint)
    try:
        if isinstance(value, str) and is_textual(cls):
            check_paths(made := cls(value))
            return made
        if cls is timedelta and isinstance(value, str):
            if (seconds := parse_duration(value)) is not None:
                return timedelta(seconds=seconds)
        if cls is Blob and isinstance(value, bytes):
            return Blob(value)
        return msgspec.convert(value, cls)
    except (TypeError, ValueError, ArithmeticError, msgspec.ValidationError):
        if issubclass(cls, Enum):
            return _one_of(value, tuple(cls))
        raise _misfit(value, hint) from None


def _constrained(value: Any, hint: Any, codec: Codec | None, depth: int) -> Any:
    """`Annotated` may carry the limits of Pydantic or of msgspec."""
    inner, *notes = get_args(hint)
    makers = {type(note).__module__.partition(".")[0] for note in notes}
    value = conform(value, inner, codec, depth + 1)
    if "pydantic" in makers:
        return _by_pydantic(value, hint)
    if "msgspec" in makers:
        try:
            with suppress(TypeError):  # a type that msgspec does not know
                msgspec.convert(value, hint)
        except msgspec.ValidationError as error:
            raise ValueRefused(f"{error}.") from None
    return value


def _record(value: Any, option: _Option, codec: Codec | None, depth: int) -> Any:
    _, cls, _, fields = option
    required, computed, stays_dict, has_rules = _making(cls)
    if has_rules:
        return _model(value, cls)
    if type(value) is not dict and not isinstance(value, Mapping):
        is_row = hasattr(cls, "_fields") and isinstance(value, list | tuple)
        if not is_row or len(value) > len(fields):
            raise _misfit(value, cls)
        value = dict(zip(fields, value, strict=False))
    made = {}
    for key, each in value.items():
        if type(each) is fields.get(key):
            made[key] = each
        else:
            name = key if key in fields else _renamed(cls, key, fields)
            made[name] = _under(key, each, fields[name], codec, depth)
    if not made.keys() >= required:
        missing = [name for name in hints.required_fields(cls) if name not in made]
        raise ValueRefused(f"{cls.__name__} needs a value for {', '.join(map(repr, missing))}.")
    if stays_dict:
        return made
    given = [(name, made.pop(name)) for name in computed if name in made] if computed else ()
    try:
        record = cls(**made)
    except Exception as error:  # the user's __post_init__ may raise anything
        raise ValueRefused(f"{cls.__name__} refused it: {error}") from None
    for name, each in given:
        object.__setattr__(record, name, each)
    return record


@lru_cache(maxsize=1024)
def _making(cls: Any) -> _Making:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    computed = [each.name for each in fields if not each.init]
    required = frozenset(hints.required_fields(cls))
    return _Making(required, computed, is_typed_dict(cls), is_model(cls))


def _renamed(cls: Any, key: Any, fields: dict[str, Any]) -> str:
    """The field of a Struct that has another name in JSON."""
    names = dict(zip(getattr(cls, "__struct_encode_fields__", ()), fields, strict=False))
    if key not in names:
        raise unknown_field(cls, key, fields)
    return names[key]


def _model(value: Any, cls: Any) -> Any:
    """A Pydantic model has its own rules for input. Only a misspelt field is ours to refuse."""
    is_flat = type(value) is dict and are_scalars(map(type, value.values()))
    if not (is_flat and value.keys() <= (_input_keys(cls) or value).keys()):
        _refuse_misspelt(value, cls, 0)
    return _validated(cls.model_validate, value, by_name=True)


def _refuse_misspelt(value: Any, hint: Any, depth: int) -> None:
    known = _analysed.get(id(hint)) or _analyse(hint)
    options = [each for each in known.options if each.hint is not type(None)]
    if len(options) != 1:
        return
    if depth > MAX_DEPTH:
        raise TooDeep
    [(_, cls, arguments, fields)] = options
    inner: list[tuple[Any, Any, Any]] = []
    if type(value) is cls and cls in (list, dict) and arguments and arguments[-1] not in _FLAT:
        entries = enumerate(value) if cls is list else value.items()
        inner = [(key, each, arguments[-1]) for key, each in entries]
    elif fields and isinstance(value, Mapping) and is_model(cls) and (keys := _input_keys(cls)):
        for key in value.keys() - keys.keys():
            raise unknown_field(cls, key, keys)
        inner = [(key, each, keys[key]) for key, each in value.items()]
    for key, each, its in inner:
        if type(each) not in SCALARS:
            try:
                _refuse_misspelt(each, its, depth + 1)
            except ValueRefused as refusal:
                raise refusal.under(key) from None


@lru_cache(maxsize=1024)
def _input_keys(cls: Any) -> dict[str, Any] | None:
    """The type under each key that a model takes. None if it decides for itself."""
    decorators = cls.__pydantic_decorators__
    rewrites = any(each.info.mode != "after" for each in decorators.model_validators.values())
    if rewrites or cls.__pydantic_root_model__ or cls.model_config.get("extra"):
        return None
    rewritten = any(each.info.mode != "after" for each in decorators.field_validators.values())
    keys = dict.fromkeys(cls.model_computed_fields, Any)  # model_dump() writes these too
    for name, field in cls.model_fields.items():
        keys[name] = Any if rewritten or field.metadata else field.annotation
        for alias in getattr(field.validation_alias, "choices", [field.validation_alias]):
            if isinstance(alias, str):
                keys[alias] = keys[name]
            elif alias is not None:
                keys[alias.path[0]] = Any
    return keys


def _by_pydantic(value: Any, hint: Any) -> Any:
    from pydantic import TypeAdapter

    adapter = TypeAdapter(list[hint], config={"arbitrary_types_allowed": True})
    try:  # in a list, because a model would not accept the config
        return _validated(adapter.validate_python, [value])[0]
    except ValueRefused as refusal:
        del refusal.path[:1]
        raise


def _validated(validate: Any, value: Any, **options: bool) -> Any:
    try:
        check_paths(made := validate(value, **options))
        return made
    except sys.modules["pydantic_core"].ValidationError as error:
        first = error.errors()[0]
        refusal = ValueRefused(f"{first['msg'].rstrip('.')}.")
        refusal.path += first["loc"]
        raise refusal from None
