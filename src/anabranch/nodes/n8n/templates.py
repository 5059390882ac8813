"""Parameters as n8n writes them: a text that starts with `=` is a template, at any depth."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from anabranch.nodes.n8n.errors import Unsupported
from anabranch.state.secret import NAME

Path = tuple[str | int, ...]

SECRET = re.compile(rf"\s*\$env\.({NAME.pattern})\s*")
"""An expression that is only a secret's name. It needs no JavaScript."""
WITHHELD = "*** (secret {})"
"""What an item has in the place of a token that was typed into a Set."""
_WITHHELD = re.compile(rf"\*\*\* \(secret ({NAME.pattern})\)")
_BRACES = [re.compile(rf"(?<!\\)(\\*+){each}") for each in (r"\{\{", r"\}\}")]


def secret(name: str) -> str:
    """What stands for a secret in a template."""
    return f"{{{{ $env.{name} }}}}"


def refuse_withheld(node: str, sent: Any) -> None:
    """A whole item or a sub-workflow can bring the mark where no import could follow it."""
    if found := _WITHHELD.search(str(sent)):
        raise Unsupported(
            f"node {node!r} would send the mark that an item has in the place of a token. Have it "
            f"read {{{{ $env.{found[1]} }}}} where it needs the token, and leave the field out."
        )


def templates(value: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        if value.startswith("="):
            yield path, value
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from templates(each, (*path, key))


def is_template(value: Any) -> bool:
    """Whether a parameter is, or holds, something that is known only in a run."""
    return any(templates(value))


def filled(value: Any, values: Iterator[Any]) -> Any:
    """A copy, with the next of `values` in the place of each template."""
    if isinstance(value, str):
        return next(values) if value.startswith("=") else value
    if isinstance(value, dict):
        return {key: filled(each, values) for key, each in value.items()}
    return [filled(each, values) for each in value] if isinstance(value, list) else value


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def pieces_of(text: str) -> list[str]:
    """The same as `pieces`, of a text that need not be a template."""
    return list(pieces(text)) if text.startswith("=") else [text]


@lru_cache(maxsize=4096)
def pieces(template: str) -> tuple[str, ...]:
    """Text and code in turn, beginning and ending with text.

    As in n8n, code ends at the first `}}` that no backslash escapes, even inside a string.
    """
    found: list[str] = []
    start = 1
    while True:
        is_code = len(found) % 2
        ends = _BRACES[is_code].finditer(template, start)
        end = next((each for each in ends if len(each[1]) % 2 == 0), None)
        piece = template[start : end.end() - 2 if end else None]
        if is_code:
            found.append(piece.replace("\\}}", "}}", 1))
        else:
            found.append(piece.replace("\\\\", "\\") if end else piece)
        if end is None:
            return (*found, "") if is_code else tuple(found)
        start = end.end()
