"""Any storable value as plain JSON data, for other programs to read. It is not read back."""

import datetime as dt
import json
import math
from collections import deque
from collections.abc import Mapping, Set
from enum import Enum
from typing import Any

import msgspec

from anabranch.state.blob import Blob
from anabranch.state.records import shape_of

_MAX_BITS = 14_000
"""Python refuses to write or read a number of over 4,300 digits."""


def plain(value: Any) -> Any:
    match value:
        case Enum():
            return plain(value.value)
        case None | bool() | str():
            return value
        case int():
            return value if value.bit_length() < _MAX_BITS else hex(value)
        case float():
            return value if math.isfinite(value) else json.dumps(value)
        case list() | tuple() | deque():
            return [plain(each) for each in value]
        case Mapping():
            return _mapping(value)
        case Set():
            return _ordered([plain(each) for each in value])
        case Blob():
            return {key: getattr(value, key) for key in ("name", "media_type", "size", "sha256")}
        case bytes() | bytearray() | dt.timedelta():
            return msgspec.to_builtins(value)
        case dt.date() | dt.time():
            return value.isoformat()
        case range():
            return plain({"start": value.start, "stop": value.stop, "step": value.step})
    if shape := shape_of(type(value)):
        # The other keys mark a Pydantic field as never assigned.
        return {key: plain(each) for key, each in shape.read(value).items() if type(key) is str}
    return str(value)


def _mapping(value: Mapping[Any, Any]) -> Any:
    pairs = [[plain(key), plain(each)] for key, each in value.items()]
    named = {key if isinstance(key, str) else json.dumps(key): each for key, each in pairs}
    return named if len(named) == len(pairs) else pairs  # 1 and "1" must both survive


def _ordered(members: list[Any]) -> list[Any]:
    try:
        return sorted(members)
    except TypeError:
        return sorted(members, key=json.dumps)
