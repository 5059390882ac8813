"""The loader's faults, each on the box and the option that it is about."""

import re

from anabranch.formats.documents.tree import Path
from anabranch.formats.drawings.shape import DrawnFault
from anabranch.formats.drawings.sketch import GATHERING, NOT_SETTINGS, Sketch, Written
from anabranch.model.errors import Fault

_ADVICE = {
    r"Has no route for (.*?)\. Add `route: .*": r"Nothing is wired to \1. Wire each port to a box, "
    "or to the end.",
    r"Can never run, because no route leads to it\.": "Can never run, because no wire leads to it.",
}


def faults_of(sketch: Sketch) -> list[DrawnFault]:
    faults = [_placed(sketch, *each) for each in sketch.survey.faults]
    for fault in faults:
        for written, drawn in _ADVICE.items():
            fault["message"] = re.sub(written, drawn, fault["message"])
    return faults


def _placed(sketch: Sketch, fault: Fault, path: Path | None) -> DrawnFault:
    message, depth = fault.message[:1].upper() + fault.message[1:], len(sketch.within)
    if path is None:
        return {"message": str(fault), "box": None, "option": None}
    if path[:depth] != sketch.within or (path[depth:][:1] == ("flows",) and path[1:]):
        where = f"In the flow {path[1]!r}" if path[:1] == ("flows",) else "In the main flow"
        text = ": ".join(filter(None, (where, fault.place, fault.message)))
        return {"message": text, "box": None, "option": None}
    size = next((n for n in range(len(path), 0, -1) if path[:n] in sketch.at), None)
    if size is None:
        setting = next((key for key in path[depth:][:1] if key not in NOT_SETTINGS), None)
        return {"message": message, "box": None, "option": str(setting) if setting else None}
    written, rest = sketch.written[sketch.at[path[:size]]], path[size:]
    if written.is_nested and written.partner and rest[:1] and rest[0] in (*GATHERING, "route"):
        written = sketch.written[written.partner]
    option = _option(written, rest)
    return {"message": message, "box": written.box["key"], "option": option}


def _option(written: Written, rest: Path) -> str | None:
    options, first = written.box["options"], rest[0] if rest else None
    if first is not None and first in ("with", written.short):
        given = options.get("with")
        names = list(given) if isinstance(given, dict) else []
        if rest[1:] and rest[1] in (*names, "into"):
            return "into" if rest[1] == "into" else f"with.{rest[1]}"
        return f"with.{names[0]}" if names and first != "with" else None
    return "gather" if first == "join" else str(first) if first in options else None
