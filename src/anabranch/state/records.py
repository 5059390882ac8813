"""One way to read and build dataclasses, Pydantic models and msgspec Structs."""

import dataclasses
import sys
import typing
from collections.abc import Callable
from functools import cached_property
from typing import Any

import msgspec

from anabranch.model.errors import ValueRefused, suggest
from anabranch.state.wire import UNSET

Fields = dict[Any, Any]


class Shape:
    """A class of records. Building one runs no `__init__` or validator: it had its turn."""

    def __init__(self, cls: Any, defaults: dict[str, Callable[[], Any] | None]) -> None:
        self.cls = cls
        self.defaults = defaults
        self.names = frozenset(defaults)
        self.open_ended = False
        """Whether an instance accepts a misspelt attribute, so that we have to look for one."""

    @cached_property
    def hints(self) -> dict[str, Any]:
        hints = type_hints(self.cls)
        return {name: hints.get(name, Any) for name in self.defaults}

    @property
    def required(self) -> list[str]:
        return [name for name, default in self.defaults.items() if default is None]

    def read(self, record: Any) -> Fields:
        """The fields. The dict may be the record's own, so it must not be changed."""
        return {name: getattr(record, name) for name in self.defaults if hasattr(record, name)}

    def build(self, fields: Fields) -> Any:
        record = object.__new__(self.cls)
        for name, value in self.complete(fields).items():
            object.__setattr__(record, name, value)
        return record

    def write(self, record: Any, name: str, value: Any) -> None:
        object.__setattr__(record, name, value)

    def complete(self, fields: Fields) -> Fields:
        """Fit stored fields to a class that may have gained some since."""
        if fields.keys() == self.names:
            return fields
        for name in fields.keys() - self.names:
            raise self.unknown(name)
        for name in set(self.required) - fields.keys():
            raise ValueRefused(f"{self.cls.__name__} needs a value for {name!r}.")
        added = {name: new() for name, new in self.defaults.items() if new and name not in fields}
        return fields | added

    def unknown(self, name: object) -> ValueRefused:
        return unknown_field(self.cls, name, self.defaults)


class _Dataclass(Shape):
    def __init__(self, cls: Any) -> None:
        fields = dataclasses.fields(cls)
        super().__init__(cls, {each.name: _default(each, dataclasses.MISSING) for each in fields})
        self._unset = {each.name for each in fields if not each.init}
        self._slotted = any(vars(base).get("__slots__") for base in cls.__mro__)
        self.open_ended = bool(cls.__dictoffset__)

    @property
    def required(self) -> list[str]:
        return [name for name in super().required if name not in self._unset]

    def read(self, record: Any) -> Fields:
        if not self.open_ended:
            return super().read(record)
        own: Fields = record.__dict__
        if own.keys() == self.names and not self._slotted:
            return own
        for name in own.keys() - self.names:
            cached = isinstance(getattr(self.cls, name, None), cached_property)
            if not cached and not name.startswith("__"):
                raise self.unknown(name)
        return super().read(record)


class _Struct(Shape):
    def __init__(self, cls: Any) -> None:
        names, given = cls.__struct_fields__, cls.__struct_defaults__
        values = dict(zip(names[len(names) - len(given) :], given, strict=True))
        super().__init__(cls, {name: _struct_default(values, name) for name in names})

    def read(self, record: Any) -> Fields:
        return msgspec.structs.asdict(record)

    def build(self, fields: Fields) -> Any:
        # A Struct cannot be made without its __post_init__, so undo whatever that did.
        record = self.cls(**self.complete(fields))
        if hasattr(record, "__post_init__"):
            for name, value in fields.items():
                self.write(record, name, value)
        return record

    def write(self, record: Any, name: str, value: Any) -> None:
        msgspec.structs.force_setattr(record, name, value)


class _Model(Shape):
    """Extra and private attributes are fields too, and so is the fact that one is unset."""

    def __init__(self, cls: Any) -> None:
        def default(field: Any) -> Callable[[], Any] | None:
            return (
                None
                if field.is_required()
                else lambda: field.get_default(call_default_factory=True)
            )

        super().__init__(cls, {name: default(field) for name, field in cls.model_fields.items()})
        self._marks = {name: UNSET + name.encode() for name in self.defaults}
        self._private = cls.__private_attributes__
        self._extra = cls.model_config.get("extra") == "allow"

    @cached_property
    def hints(self) -> dict[str, Any]:
        return {name: field.annotation for name, field in self.cls.model_fields.items()}

    def read(self, record: Any) -> Fields:
        fields: Fields = record.__dict__.copy()
        if len(fields) != len(self.names):  # a cached property lives there too
            fields = {name: value for name, value in fields.items() if name in self.names}
        if self._extra:
            fields.update(record.__pydantic_extra__ or ())
        if self._private:
            fields.update(record.__pydantic_private__ or ())
        for name in self.names - record.__pydantic_fields_set__:
            fields[self._marks[name]] = True
        return fields

    def build(self, fields: Fields) -> Any:
        own: Fields = {}
        extra: Fields = {}
        private, assigned = {}, set()
        for name, value in fields.items():
            if name in self._private:
                private[name] = value
            elif type(name) is str:
                (extra if self._extra and name not in self.names else own)[name] = value
                if self._marks.get(name) not in fields:
                    assigned.add(name)
        record, put = object.__new__(self.cls), object.__setattr__
        put(record, "__dict__", self.complete(own))
        put(record, "__pydantic_fields_set__", assigned)
        put(record, "__pydantic_extra__", extra if self._extra else None)
        put(record, "__pydantic_private__", private if self._private else None)
        return record

    def write(self, record: Any, name: Any, value: Any) -> None:
        if name in self.names:
            record.__dict__[name] = value
            record.__pydantic_fields_set__.add(name)
        else:
            setattr(record, name, value)


def _default(field: Any, missing: object) -> Callable[[], Any] | None:
    if field.default_factory is not missing:
        return typing.cast(Callable[[], Any], field.default_factory)
    return None if field.default is missing else lambda: field.default


def _struct_default(values: Fields, name: str) -> Callable[[], Any] | None:
    value = values.get(name, msgspec.NODEFAULT)
    return None if value is msgspec.NODEFAULT else getattr(value, "factory", lambda: value)


def is_model(cls: object) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and isinstance(cls, type) and issubclass(cls, pydantic.BaseModel)


def is_typed_dict(cls: object) -> bool:
    # typing.is_typeddict does not know the TypedDict of typing_extensions.
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


_shapes: dict[type, Shape | None] = {}


def shape_of(cls: type) -> Shape | None:
    """The shape of a class of records; None for any other class."""
    try:
        return _shapes[cls]
    except KeyError:
        shape: Shape | None = None
        if dataclasses.is_dataclass(cls):
            shape = _Dataclass(cls)
        elif issubclass(cls, msgspec.Struct):
            shape = _Struct(cls)
        elif is_model(cls):
            shape = _Model(cls)
        return _shapes.setdefault(cls, shape)


def type_hints(owner: Any) -> dict[str, Any]:
    """The annotations of a class or function. A name that is out of reach stands for Any."""
    names: dict[str, Any] = {owner.__name__: owner} if isinstance(owner, type) else {}
    while True:
        try:
            return typing.get_type_hints(owner, localns=names)
        except NameError as error:
            if error.name is None or error.name in names:
                return {}
            names[error.name] = vars(typing).get(error.name, Any)
        except (TypeError, AttributeError):
            return {}


def unknown_field(cls: type, name: object, valid: typing.Iterable[str]) -> ValueRefused:
    return ValueRefused(f"{cls.__name__} has no field {name!r}. {suggest(name, valid)}")
