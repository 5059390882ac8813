"""Text that may hold secrets, which stay names until a request is sent."""

import re
from typing import Any, TypeVar, cast

import msgspec

from anabranch.expressions.template import Template
from anabranch.expressions.texts import has_expression
from anabranch.model.errors import ValueRefused
from anabranch.nodes.web.errors import RequestRefused
from anabranch.runtime.parameters import Expression
from anabranch.state import masking
from anabranch.state.secret import Secret, mask

T = TypeVar("T")

# With `str` in it, text from run data is never taken for the name of a secret.
Word = str | Secret
Text = Word | list[Word]
Piece = tuple[Word, bool]
"""A part of a text, and whether it is run data."""

_SECRET = re.compile(r"\{\{\s*secrets\.([A-Z_][A-Z0-9_]*)\s*\}\}")


def pieces(parameter: Expression[Any], source: str) -> list[Piece]:
    """The parts of a text, given as it is written in a parameter."""
    if Template(source).is_whole:
        value = parameter.within(source)()
        return [(value, False) if isinstance(value, Secret) else (reveal(value), True)]
    found: list[Piece] = []
    for index, part in enumerate(_SECRET.split(source)):
        if index % 2:
            found.append((Secret(part), False))
        elif has_expression(part):
            found += parameter.within(part).parts()
        elif part:
            found.append((part, False))
    return found or [("", False)]


def deferred(parameter: Expression[Any], source: Any, value: Any) -> Any:
    """What `source` came to, but with each text that has a secret in it back in pieces."""
    if isinstance(source, dict):
        return {key: deferred(parameter, source[key], each) for key, each in value.items()}
    if isinstance(value, str) and _SECRET.search(source):
        return [piece for piece, _ in pieces(parameter, source)]
    return value


def reveal(value: Any) -> str:
    """A Text, or a number, a date or the like as JSON spells it."""
    if isinstance(value, str):
        return value
    if isinstance(value, Secret):
        return value.reveal().strip()  # one that is read from a file often ends in a newline
    if isinstance(value, list) and any(isinstance(each, Secret) for each in value):
        return "".join(map(reveal, value))
    plain = msgspec.to_builtins(value, enc_hook=str)
    if not isinstance(plain, str | int | float):
        raise RequestRefused(f"expected text or a number, got a {type(value).__name__}.")
    return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()


def scrubbed(value: T, source: str | bytes) -> T:
    """What was read from `source`, masked if it echoes a secret, which no state may hold."""
    try:
        masking.refuse_revealed(source)
    except ValueRefused:
        return cast(T, mask(value))
    return value
