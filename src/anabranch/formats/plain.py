"""Any storable value as plain JSON data, for other programs to read. It is not read back."""

import datetime as dt
import json
import math
from collections import deque
from collections.abc import Mapping, Set
from enum import Enum
from typing import Any

import msgspec

from anabranch.state import custom
from anabranch.state.blob import Blob
from anabranch.state.codec import Codec
from anabranch.state.libraries import kind_of
from anabranch.state.records import fields_in
from anabranch.state.secret import Secret

_MAX_BITS = 14_000
"""Python refuses to write or read a number of over 4,300 digits."""
_SMALL = 1 << 63
_TEXT = frozenset({str})
_AS_THEY_ARE = _TEXT | {bool, type(None)}


def plain(value: Any, codec: Codec | None = None) -> Any:
    """What has a codec in `codec` is shown encoded, as it is when the flow is not at hand."""
    cls: type = type(value)
    if cls in _AS_THEY_ARE or (cls is int and -_SMALL < value < _SMALL):
        return value
    if cls is list:
        return [each if type(each) in _AS_THEY_ARE else plain(each, codec) for each in value]
    if cls is dict and _TEXT.issuperset(map(type, value)):
        return _named(value, codec)
    if cls is float and math.isfinite(value):
        return value
    if codec is not None and (own := codec.codec_for(cls)):
        return plain(custom.split(own, value), codec)
    if (fields := fields_in(value)) is not None:
        return _named(fields, codec)
    if kind := kind_of(cls):
        return plain(kind.show(value), codec)
    match value:
        case Enum():
            return plain(value.value, codec)
        case str():
            return value
        case int():
            return value if value.bit_length() < _MAX_BITS else hex(value)
        case float():
            return value if math.isfinite(value) else json.dumps(value)
        case list() | tuple() | deque():
            return [plain(each, codec) for each in value]
        case Mapping():
            return _mapping(value, codec)
        case Set():
            return _ordered([plain(each, codec) for each in value])
        case Secret():
            return value.name
        case Blob():
            return {key: getattr(value, key) for key in ("name", "media_type", "size", "sha256")}
        case bytes() | bytearray() | dt.timedelta():
            return msgspec.to_builtins(value)
        case dt.date() | dt.time():
            return value.isoformat()
        case range():
            return plain({"start": value.start, "stop": value.stop, "step": value.step})
    return str(value)


def _named(fields: dict[Any, Any], codec: Codec | None) -> dict[str, Any]:
    return {
        key: each if type(each) in _AS_THEY_ARE else plain(each, codec)
        for key, each in fields.items()
        if type(key) is str  # the others mark a Pydantic field as never assigned
    }


def _mapping(value: Mapping[Any, Any], codec: Codec | None) -> Any:
    pairs = [[plain(key, codec), plain(each, codec)] for key, each in value.items()]
    named = {key if isinstance(key, str) else json.dumps(key): each for key, each in pairs}
    return named if len(named) == len(pairs) else pairs  # 1 and "1" must both survive


def _ordered(members: list[Any]) -> list[Any]:
    try:
        return sorted(members)
    except TypeError:
        return sorted(members, key=json.dumps)
