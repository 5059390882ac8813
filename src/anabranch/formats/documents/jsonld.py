"""JSON-LD: the same tree as in YAML, with an IRI for each flow and each placement."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote

from anabranch.formats.documents import grammar
from anabranch.formats.documents.text import stem
from anabranch.formats.documents.tree import Located, located
from anabranch.model.errors import Fault, FlowError

TERMS = "urn:anabranch:term:"
_FLOWS = "urn:anabranch:flow:"
_TABLES = (grammar.FLOW, grammar.COMMON, *grammar.KINDS.values())
_FORMS = {key: each.form for table in _TABLES for key, each in table.items()}
_BODIES = [key for key, form in _FORMS.items() if form == "body"]
_WIRES = ("route", "split", "entrypoints")
_LINKS = ("rejoin", "next", "goto")
_DATA = (
    "values", "paths", "needs", "rules", "retry", "state", "migrations", "into",
    "source", "sources", "batch", "rate", "concurrency", "queue", "webhook", "schedules",
    "canvas",
)  # fmt: skip

CONTEXT = {
    "@version": 1.1,
    "@vocab": TERMS,
    **{key: {"@container": "@list"} for key in (*_BODIES, *_WIRES)},
    "to": {"@type": "@id"},
    **{key: {"@type": "@id"} for key in _LINKS},
    **{key: {"@type": "@json"} for table in _TABLES for key in table if table[key].form in _DATA},
}


def to_jsonld(tree: dict[str, Any]) -> dict[str, Any]:
    """From a tree that is flat, and has every id and route."""
    made = {"@context": CONTEXT} | _flow(tree["name"], tree)
    if "flows" in tree:
        made["flows"] = [_flow(name, {"name": name} | each) for name, each in tree["flows"].items()]
    return made


def _flow(name: str, tree: dict[str, Any]) -> dict[str, Any]:
    base = _FLOWS + _escaped(name)
    return {"@id": base, "@type": "Flow", **_linked(tree, base)}


def _escaped(name: str) -> str:
    return quote(name, safe=":()", errors="replace")


def _linked(part: Any, base: str) -> Any:
    if isinstance(part, list):
        return [_linked(each, base) for each in part]
    if not isinstance(part, dict):
        return part
    made = part | {key: f"{base}#{_escaped(part[key])}" for key in part.keys() & _LINKS}
    for key in part.keys() & _WIRES:
        # Not an index map: that would put the port on its target, which may have only one.
        made[key] = [
            {"port": port, "to": f"{base}#{_escaped(to)}"} for port, to in part[key].items()
        ]
    kind = grammar.kind_of(part)
    id = f"end:{part['end']}" if kind == "end" else made.pop("id", None)
    for key in part.keys() & _BODIES:
        # The body of a scatter is a flow of its own, whose ids may be used outside it too.
        made[key] = _linked(part[key], f"{base}/{_escaped(id)}" if key == "scatter" else base)
    return made if kind is None else {"@id": f"{base}#{_escaped(id)}", "@type": kind.title()} | made


def recognises(tree: Any) -> bool:
    return isinstance(tree, dict) and "@context" in tree and "steps" in tree


def translate(tree: Any, names: Any, others: Iterable[Any]) -> Any:
    made = _unlinked(tree, is_step=False)
    flows = made.get("flows")
    if isinstance(flows, list) and all(isinstance(each, dict) and "name" in each for each in flows):
        flows = [_unlinked(each, is_step=False) for each in flows]
        if len(by_name := {str(each.pop("name")): each for each in flows}) == len(flows):
            made["flows"] = by_name
    return made


def _by_port(wires: Any) -> Any:
    if not isinstance(wires, list):
        return wires
    made = located({}, wires[0] if wires else None)
    lines: dict[str, int] = {}
    for wire in wires:
        if not isinstance(wire, Located) or wire.keys() != {"port", "to"}:
            return wires
        if (port := str(wire["port"])) in made:
            fault = Fault("", f"the port {port!r} is routed twice.", wire.file, wire.line)
            raise FlowError(stem(wire.file), [fault])
        made[port], lines[port] = _id(wire["to"]), wire.line
    if isinstance(made, Located):
        made.lines = lines
    return made


def _id(iri: Any) -> Any:
    """An IRI that is not one of ours is an id as it stands."""
    is_ours = isinstance(iri, str) and iri.startswith((_FLOWS, "#")) and "#" in iri
    return unquote(iri.partition("#")[2]) if is_ours else iri


def _unlinked(part: Any, *, is_step: bool = True) -> Any:
    if isinstance(part, list):
        return list(map(_unlinked, part))
    if not isinstance(part, dict):
        return part
    made = located(part | {key: _id(part[key]) for key in part.keys() & _LINKS}, part)
    for key in part.keys() & _WIRES:
        made[key] = _by_port(part[key])
    iri = made.pop("@id", None)
    for key in ("@type", "@context"):
        made.pop(key, None)
    for key in part.keys() & _BODIES:
        made[key] = _unlinked(part[key])
    if is_step and isinstance(iri, str) and not part.keys() & {"end", "goto", "steps"}:
        made["id"] = _id(iri)
    return made
