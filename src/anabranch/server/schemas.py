"""The JSON Schema of what `conform` takes for a type.

msgspec has the leaves. It cannot have the rest: it knows no Pydantic model, and refuses a union
of two records.
"""

from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import datetime, time
from pathlib import PurePath
from typing import Annotated, Any, get_args, get_origin

import msgspec

from anabranch.formats.plain import plain
from anabranch.runtime.parameters import StatePath
from anabranch.server.bodies import BLOB
from anabranch.server.forms import choices
from anabranch.state import hints
from anabranch.state.blob import Blob
from anabranch.state.records import shape_of
from anabranch.state.secret import Secret
from anabranch.state.standard import is_textual

Schema = dict[str, Any]

_TEXT = {"type": "string"}
PATH = {**_TEXT, "format": "path"}
_FILE = {
    "title": "Blob",
    "type": "object",
    "properties": {
        BLOB: {**_TEXT, "contentEncoding": "base64"},
        "name": _TEXT,
        "media_type": _TEXT,
    },
    "required": [BLOB],
    "additionalProperties": False,
}
_MOMENTS = {datetime: "date-time", time: "time"}
"""msgspec names these formats only where a time zone is a must."""
_MAX_DEPTH = 12


def schema_of(hint: Any, above: tuple[Any, ...] = ()) -> Schema:
    """It has no references, so that it can stand anywhere. A type within itself takes anything."""
    if hint in above or len(above) > _MAX_DEPTH:
        return {}
    if get_origin(hint) is Annotated and get_args(hint)[0] in (str, int, float):
        return msgspec.json.schema(hint)
    found = [_option(each, (*above, hint)) for each in hints.options(hint)]
    return found[0] if len(found) == 1 else {} if {} in found else {"anyOf": found}


def _option(hint: Any, above: tuple[Any, ...]) -> Schema:
    cls, arguments = hints.class_of(hint), get_args(hint)
    if hint is Any:
        return {}
    if (allowed := choices(hint)) is not None:
        return {"enum": allowed}
    if (fields := hints.fields_of(hint)) is not None:
        return _record(hint, fields, above)
    if hints.is_a(cls, Mapping):
        keys = {"propertyNames": dict(PATH)} if arguments[:1] == (StatePath,) else {}
        values = schema_of((Any, *arguments)[-1], above)
        return {"type": "object", "additionalProperties": values, **keys}
    element = (*arguments, Any)[0] if hints.is_a(cls, Set) else hints.element_of(hint)
    if element is not None:
        return {"type": "array", "items": schema_of(element, above)}
    if cls is StatePath:
        return dict(PATH)
    if cls in _MOMENTS:
        return {**_TEXT, "format": _MOMENTS[cls]}
    if cls is Blob:
        return dict(_FILE)
    if cls is Secret or (isinstance(cls, type) and is_textual(cls)):
        return {**_TEXT, "title": cls.__name__}
    with suppress(TypeError):
        return msgspec.json.schema(cls)
    return {}


def _record(hint: Any, fields: Mapping[str, Any], above: tuple[Any, ...]) -> Schema:
    cls = hints.class_of(hint)
    properties = {name: schema_of(each, above) for name, each in fields.items()}
    for name, default in shape.defaults.items() if (shape := shape_of(cls)) else ():
        with suppress(Exception):  # a factory is the user's code
            # One that differs each time is no use to a form, and a path is the server's own.
            if default and (value := default()) == default() and _is_public(value):
                properties[name]["default"] = plain(value)
    return {
        "title": cls.__name__,
        "type": "object",
        "properties": properties,
        "required": hints.required_fields(hint),
        "additionalProperties": getattr(cls, "model_config", {}).get("extra")
        in ("allow", "ignore"),
    }


def _is_public(value: Any) -> bool:
    if isinstance(value, PurePath | Secret | Blob | bytes):
        return False
    if isinstance(value, Mapping):
        return all(map(_is_public, [*value, *value.values()]))
    if shape := shape_of(type(value)):
        return all(_is_public(getattr(value, name)) for name in shape.names)
    if isinstance(value, list | tuple | Set):
        return all(map(_is_public, value))
    return not isinstance(plain(value), dict | list)
