"""One way to read and build dataclasses, Pydantic models and msgspec Structs."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable
from enum import Enum
from functools import cache, cached_property
from itertools import chain, filterfalse
from typing import Any

import msgspec

from anabranch.model.errors import ValueRefused, suggest
from anabranch.state.annotations import type_hints
from anabranch.state.wire import UNSET

Fields = dict[Any, Any]

_HOLD_MORE = (BaseException, Enum, dict, list, tuple, set, frozenset, str, bytes, int, float)
"""A dataclass that inherits from one of these holds more than its fields."""


class Shape:
    """A class of records. Building one runs no `__init__` or validator: it had its turn."""

    private_hints: tuple[Any, ...] = ()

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

    @cached_property
    def inert(self) -> frozenset[str]:
        """The fields that can be read and assigned without running the user's code."""
        hooks = ("__getattribute__", "__setattr__")
        makers = {base.__module__ for base in self.cls.__mro__ if vars(base).keys() & hooks}
        if not makers <= {"builtins", "msgspec", "msgspec._core", "pydantic.main"}:
            return frozenset()
        if getattr(self.cls, "model_config", {}).get("validate_assignment"):
            return frozenset()
        return self.names - self.described

    @cached_property
    def described(self) -> frozenset[str]:
        """The fields that have a property, or another descriptor that is no slot."""
        found = {name: inspect.getattr_static(self.cls, name, None) for name in self.names}
        return frozenset(
            name
            for name, each in found.items()
            if not inspect.ismemberdescriptor(each)
            and (hasattr(type(each), "__get__") or hasattr(type(each), "__set__"))
        )

    @property
    def required(self) -> list[str]:
        return [name for name, default in self.defaults.items() if default is None]

    def read(self, record: Any) -> Fields:
        """The fields. The dict may be the record's own, so it must not be changed."""
        return {name: getattr(record, name) for name in self.defaults}

    def read_all(self, records: list[Any]) -> list[Fields]:
        return list(map(self.read, records))

    def build(self, fields: Fields) -> Any:
        record = object.__new__(self.cls)
        for name, value in self.complete(fields).items():
            object.__setattr__(record, name, value)
        return record

    def put(self, record: Any, name: str, value: Any) -> None:
        """Swap a field's value for its copy or view, which is no assignment."""
        object.__setattr__(record, name, value)

    def write(self, record: Any, name: str, value: Any) -> None:
        if name not in self.names:
            raise self.unknown(name)
        self.put(record, name, value)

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

    def refuse_strays(self, record: Any) -> None:
        for name in record.__dict__.keys() - self.names:
            cached = isinstance(getattr(self.cls, name, None), cached_property)
            if not cached and not name.startswith("__"):
                raise self.unknown(name)

    def deleted(self, name: object) -> ValueRefused:
        return ValueRefused(f"{self.cls.__name__} has lost its field {name!r}. Give it a value.")

    def unknown(self, name: object) -> ValueRefused:
        return unknown_field(self.cls, name, self.defaults)


class _Dataclass(Shape):
    def __init__(self, cls: Any) -> None:
        fields = dataclasses.fields(cls)
        super().__init__(cls, {each.name: _default(each, dataclasses.MISSING) for each in fields})
        self._unset = {each.name for each in fields if not each.init}
        self._slotted = any(vars(base).get("__slots__") for base in cls.__mro__)
        self.open_ended = bool(cls.__dictoffset__)
        self._plain = self.open_ended and not any(
            hasattr(type(inspect.getattr_static(cls, name, None)), "__set__") for name in self.names
        )

    def build(self, fields: Fields) -> Any:
        if not self._plain or fields.keys() != self.names:
            return super().build(fields)
        record = object.__new__(self.cls)
        record.__dict__.update(fields)
        return record

    def read_all(self, records: list[Any]) -> list[Fields]:
        if self._plain and not self._slotted:
            own: list[Any] = list(map(vars, records))
            if list(chain.from_iterable(own)) == list(self.defaults) * len(own):
                return own
        return super().read_all(records)

    @property
    def required(self) -> list[str]:
        return [name for name in super().required if name not in self._unset]

    def read(self, record: Any) -> Fields:
        if self.open_ended:
            own: Fields = record.__dict__
            if own.keys() == self.names and not self._slotted:
                return own
            self.refuse_strays(record)
        try:
            return super().read(record)
        except AttributeError:
            present = [name for name in self.defaults if hasattr(record, name)]
            for name in self.names.difference(present, self._unset):
                raise self.deleted(name) from None
            return {name: getattr(record, name) for name in present}


class _Struct(Shape):
    def __init__(self, cls: Any) -> None:
        names, given = cls.__struct_fields__, cls.__struct_defaults__
        values = dict(zip(names[len(names) - len(given) :], given, strict=True))
        super().__init__(cls, {name: _struct_default(values, name) for name in names})
        self.open_ended = bool(cls.__dictoffset__)
        self._runs_code = hasattr(cls, "__post_init__")

    def read(self, record: Any) -> Fields:
        if self.open_ended:
            self.refuse_strays(record)
        try:
            return msgspec.structs.asdict(record)
        except AttributeError:
            raise self.deleted(next(n for n in self.defaults if not hasattr(record, n))) from None

    def build(self, fields: Fields) -> Any:
        if not self._runs_code:
            return self.cls(**self.complete(fields))
        record = self._twin(**self.complete(fields))
        vars(object)["__class__"].__set__(record, self.cls)
        return record

    @cached_property
    def _twin(self) -> Any:
        """The class without its `__post_init__`, which is the only way around that."""
        body = {"__post_init__": lambda _: None, "__module__": __name__}
        return type(self.cls)(f"{self.cls.__name__} twin", (self.cls,), body)

    def put(self, record: Any, name: str, value: Any) -> None:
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
        self._marked = {mark: name for name, mark in self._marks.items()}
        self._private = cls.__private_attributes__
        self._extra = cls.model_config.get("extra") == "allow"
        self._root = cls.__pydantic_root_model__
        if self._private:
            self.private_hints = tuple(map(type_hints(cls).get, self._private))

    @cached_property
    def hints(self) -> dict[str, Any]:
        from pydantic import Field

        if not self.cls.__pydantic_complete__:
            self.cls.model_rebuild(raise_errors=False)
        annotated: Any = typing.Annotated
        # The Field() shows `conform` whose rules these are, since an answer must keep them too.
        return {
            name: annotated[field.annotation, Field(), *field.metadata]
            if field.metadata or "pydantic.types." in repr(field.annotation)
            else field.annotation
            for name, field in self.cls.model_fields.items()
        }

    def read(self, record: Any) -> Fields:
        fields: Fields = record.__dict__.copy()
        if len(fields) != len(self.names):  # a cached property lives there too
            for name in self.names - fields.keys():
                raise self.deleted(name)
            fields = {name: value for name, value in fields.items() if name in self.names}
        if self._extra:
            fields.update(record.__pydantic_extra__ or ())
        if self._private:
            fields.update(record.__pydantic_private__ or ())
        for name in self.names - record.__pydantic_fields_set__:
            fields[self._marks[name]] = True
        return fields

    def build(self, fields: Fields) -> Any:
        own = fields.copy()
        extra: Fields = {}
        private, assigned = {}, set(fields)
        for name in filterfalse(self.names.__contains__, fields):
            if name in self._private:
                private[name] = own.pop(name)
                assigned.remove(name)
            elif type(name) is not str:
                del own[name]
                assigned -= {name, self._marked.get(name)}
            elif self._extra:
                extra[name] = own.pop(name)
        record, put = object.__new__(self.cls), object.__setattr__
        put(record, "__dict__", self.complete(own))
        put(record, "__pydantic_fields_set__", assigned)
        if not self._root:
            put(record, "__pydantic_extra__", extra if self._extra else None)
        if self._private or not self._root:
            put(record, "__pydantic_private__", private if self._private else None)
        return record

    def put(self, record: Any, name: str, value: Any) -> None:
        if name in self.names:
            record.__dict__[name] = value
        elif name in self._private:
            record.__pydantic_private__[name] = value
        else:
            record.__pydantic_extra__[name] = value

    def write(self, record: Any, name: str, value: Any) -> None:
        if name not in self._private:
            if name not in self.names and not self._extra:
                raise self.unknown(name)
            record.__pydantic_fields_set__.add(name)
        self.put(record, name, value)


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


def is_url(cls: type) -> bool:
    """Whether it is one of Pydantic's classes of URL, which are made from their text."""
    return any(  # the `__module__` of Cython's metaclass is no text
        base.__name__.endswith("Url") and str(base.__module__).startswith("pydantic")
        for base in cls.__mro__
    )


def is_typed_dict(cls: object) -> bool:
    # typing.is_typeddict does not know the TypedDict of typing_extensions.
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def _shape_of(cls: type) -> Shape | None:
    if dataclasses.is_dataclass(cls) and not issubclass(cls, _HOLD_MORE):
        return _Dataclass(cls)
    if issubclass(cls, msgspec.Struct):
        return _Struct(cls)
    return _Model(cls) if is_model(cls) else None


shape_of: Callable[[type], Shape | None] = cache(_shape_of)
"""The shape of a class of records; None for any other class."""


def fields_in(value: Any) -> Fields | None:
    """None unless it is a record that holds just its fields. One with a codec may hold more."""
    try:
        return shape.read(value) if (shape := shape_of(type(value))) else None
    except ValueRefused:
        return None


def unknown_field(cls: type, name: object, valid: typing.Iterable[str]) -> ValueRefused:
    return ValueRefused(f"{cls.__name__} has no field {name!r}. {suggest(name, valid)}")
