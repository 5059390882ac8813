"""The faults of a flow, in a document's words and at its lines."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from anabranch.authoring.flow import Flow
from anabranch.formats.documents.names import Names
from anabranch.formats.documents.options import Spot
from anabranch.formats.documents.tree import Located
from anabranch.model.errors import UsageError

_TERM = re.compile(r"\{\{ (.*?) \}\}|(?<!\w)'([^']*)'|`([^`]*)`|\b([a-z_]+): ")
_STEPS: Any = (Callable, Flow)
_QUOTED = re.compile(r"""((?<!\w)'[^']*'|"[^"]*")""")
_ADVICE = {
    r"\.route\(\{(.*?): \.\.\.\}\); the body \[\]": r"`route: {\1: ...}`; []",
    r"its own name, with \.named\(\.\.\.\) or name=": "its own `id`",
    r': End\("gave up", failed=True\)': "",
    r"seconds, or a timedelta,": "seconds,",
    r"\.undo\(\.\.\.\)": "`undo`",
    r"`finally_`": "`finally`",
}


def explained(
    message: str, step: Spot, jumps: Mapping[str, Spot], names: Names
) -> tuple[str, Spot]:
    """The line is that of the first thing in the step that the message names."""
    message, written = _reworded(message), list(_entries(step.written, 3))
    if astray := re.match(r"(leads|cannot jump) to '(.*?)'[,.] ", message):
        with suppress(UsageError):
            if astray[1] == "leads" and names.get(id := astray[2], *_STEPS):
                advice = f"To place that node here, write it as a list: [{id}]."
                message = f"leads to {id!r}, which is the id of no step. {advice}"
        if all(value != astray[2] for _, value, _ in written):
            return message, jumps.get(astray[2], step)
    for found in _TERM.finditer(message):
        term = found[found.lastindex or 0]
        word = re.compile(rf"(?<!\w){re.escape(term)}(?!\w)")
        lines = [line for key, _, line in written if key == term]
        lines += [line for _, value, line in written if term and word.search(value)]
        if lines:
            return message, step._replace(line=lines[0])
    return message, step


def _entries(written: Any, depth: int) -> Iterator[tuple[str, str, int]]:
    """Each key with its text and its line. The steps in lists have faults of their own."""
    if isinstance(written, Located) and depth:
        for key, value in written.items():
            yield key, value if isinstance(value, str) else "", written.lines.get(key, written.line)
        for value in written.values():
            yield from _entries(value, depth - 1)


def _reworded(message: str) -> str:
    """A message about a flow, with options spelt as a document spells them."""
    for python, document in _ADVICE.items():
        message = re.sub(python, document, message)
    pieces = _QUOTED.split(message)
    for at in range(0, len(pieces), 2):
        is_last = at == len(pieces) - 1
        piece = pieces[at] if is_last else re.sub(r"(?<![\w?&])([a-z_]+)=$", r"\1: ", pieces[at])
        piece = re.sub(r"\b([a-z_]+)=(?=\{)", r"\1: ", piece)
        pieces[at] = re.sub(r"\b([a-z_]+)=(?=[ ,.]|$)", r"`\1`", piece)
    return "".join(pieces)
