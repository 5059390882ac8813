"""Pickles a msgspec Struct class by value. cloudpickle would add its fields too late."""

import inspect
import types
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary, WeakValueDictionary

import msgspec

_OPTIONS = (
    "frozen", "eq", "order", "repr_omit_defaults", "omit_defaults", "forbid_unknown_fields",
    "array_like", "gc", "weakref", "dict", "cache_hash", "tag", "tag_field",
)  # fmt: skip
_MADE = ("__slots__", "__dict__", "__weakref__", "__match_args__", "__msgspec_cache__")

_ids = WeakKeyDictionary[type, str]()
_classes = WeakValueDictionary[str, type]()
"""So that two parcels which hold one class bring one class."""


def reduce_struct(cls: Any) -> Any:
    """What may refer to the class itself, such as its methods, is set once it exists."""
    names, given = cls.__struct_fields__, cls.__struct_defaults__
    defaults = dict(zip(names[len(names) - len(given) :], given, strict=True))
    annotations = inspect.get_annotations(cls)
    fields: dict[str, Any] = {}
    for name, spelt in zip(names, cls.__struct_encode_fields__, strict=True):
        if name in annotations:
            fields[name] = {"name": spelt}
            if hasattr(default := defaults.get(name, msgspec.NODEFAULT), "factory"):
                fields[name]["default_factory"] = default.factory
            elif default is not msgspec.NODEFAULT:
                fields[name]["default"] = default
    options = {name: getattr(cls.__struct_config__, name) for name in _OPTIONS}
    parameters = inspect.signature(cls).parameters
    options["kw_only"] = any(parameters[n].kind is inspect.Parameter.KEYWORD_ONLY for n in fields)
    rest = {
        name: value
        for name, value in vars(cls).items()
        if name not in (*fields, *_MADE) and not name.startswith(("__struct_", "_abc_"))
        if not isinstance(value, types.WrapperDescriptorType)
    }
    rest |= {"__qualname__": cls.__qualname__, "__annotations__": annotations}
    bases = vars(cls).get("__orig_bases__", cls.__bases__)
    made = (_ids.setdefault(cls, uuid4().hex), cls.__name__, bases, fields, options)
    return _make, (*made, "__post_init__" in rest), rest, None, None, _fill


def _make(
    id: str, name: str, bases: Any, fields: dict[str, Any], options: dict[str, Any], hooked: bool
) -> type:
    body: dict[str, Any] = {name: msgspec.field(**each) for name, each in fields.items()}
    body["__annotations__"] = dict.fromkeys(fields, Any)
    if hooked:  # msgspec looks it up only now
        body["__post_init__"] = lambda self: vars(cls)["__post_init__"](self)
    cls: type = _classes.get(id) or types.new_class(
        name, bases, options, lambda ns: ns.update(body)
    )
    return _classes.setdefault(id, cls)


def _fill(cls: type, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(cls, name, value)
