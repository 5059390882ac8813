"""What shows in the texts of a value, without parsing them."""

import re
from collections.abc import Iterator
from typing import Any

_STATE = r"\bstate\b(?:\.(\w++)(?!\s*\())?"


def has_expression(value: Any) -> bool:
    return any("{{" in each for each in texts(value))


def fields_read(value: Any) -> frozenset[str] | None:
    """The fields of the state that its expressions may read. None unless each is written out."""
    names = frozenset(
        name for each in texts(value) if "{{" in each for name in re.findall(_STATE, each)
    )
    return None if "" in names else names


def texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts(each)
