"""JSON, with the line of each key, which the parser does not tell."""

import json
import re
from collections.abc import Iterator
from typing import Any

from anabranch.formats.documents.tree import MAX_DEPTH, Located, Unreadable, repeated, too_deep

# A text that is never closed runs to the end of its line, so that nothing is scanned twice.
_TOKEN = re.compile(r'("(?:[^"\\\n]++|\\.)*+"?)([ \t\r\n]*:)?|[{}\[\]]')


def parse_json(text: str, file: str) -> Any:
    shapes = iter(list(_objects(text)))

    def mapping(pairs: list[tuple[str, Any]]) -> Located:
        line, *lines = next(shapes)
        made = Located(file, line)
        for (key, value), line in zip(pairs, lines, strict=True):
            if key in made:
                raise repeated(key, made.lines[key], line)
            made[key], made.lines[key] = value, line
        return made

    try:
        return json.loads(text, object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise Unreadable(f"it is not valid JSON: {problem}.", error.lineno) from None
    except ValueError:
        raise Unreadable("it holds a number that is too long.", None) from None


def _objects(text: str) -> Iterator[list[int]]:
    """The lines of each object and of its keys, in the order in which the objects end."""
    line, counted = 1, 0
    open: list[list[int]] = []
    for token in _TOKEN.finditer(text):
        line, counted = line + text.count("\n", counted, token.start()), token.start()
        if token[0] in ("{", "["):
            open.append([line])
            if len(open) > MAX_DEPTH:
                raise too_deep(line)
        elif open and token[0] == "}":
            yield open.pop()
        elif open and token[0] == "]":
            open.pop()
        elif open and token[2]:
            open[-1].append(line)
