"""A box's options as the keys of a step: as they were written, or else as short as they can be."""

from collections.abc import Collection, Mapping
from typing import Any

from anabranch.formats.documents.grammar import BARE, KINDS, options_of
from anabranch.formats.documents.names import stands_alone, takes_a_mapping
from anabranch.formats.documents.tree import same
from anabranch.formats.drawings.shape import Box
from anabranch.formats.drawings.sketch import Written
from anabranch.runtime.code import Parameter

_OF_NODES = options_of("node")


def spelt(
    box: Box, was: Written | None, declared: Mapping[str, Parameter], flows: Collection[str]
) -> dict[str, Any]:
    """`flows` are the names that a short form would take for a flow."""
    kind, options = box["kind"], box["options"]
    usual = True if kind in ("break", "continue") else "all" if kind == "gather" else None
    known = options_of(kind)
    long: dict[str, Any] = {kind: usual} | {key: options[key] for key in known if key in options}
    long |= options
    old = was.step if was and isinstance(was.step, dict) else {}
    if kind in ("break", "continue") and kind in old and kind not in options:
        long[kind] = old[kind]
    if kind not in ("node", "flow") or not isinstance(name := long[kind], str) or not name:
        return long
    if not isinstance(given := options.get("with") or {}, dict):
        return long
    calling = (kind, "with", "into")
    rest = {key: each for key, each in long.items() if key not in calling}
    short = was.short if was and was.short == name else None
    if rest.keys() - _OF_NODES.keys() - old.keys() or (short == "note" and "note" in rest):
        short = None
    elif kind == "node" and "node" not in old and _can_be_short(name, flows):
        short = name
    if was and all(same(options.get(key), was.box["options"].get(key)) for key in calling):
        if short == was.short:
            own = {key: old[key] for key in (short or kind, "with", "into") if key in old}
            return (own or {name: None}) | rest
    into = {"into": options["into"]} if "into" in options else {}
    value = old.get(short or "with")
    is_mapping = takes_a_mapping(declared)
    if isinstance(value, dict) and "into" in value and "into" not in old and not is_mapping:
        given, into = given | into, {}
    first = next(iter(declared), None)
    if short and given:
        is_alone = given.get(first) is not None and isinstance(given[first], dict) == is_mapping
        was_alone = value is not None and not isinstance(value, dict)
        if is_alone and (is_mapping or was_alone or (value is None and len(given) == 1)):
            others = {key: each for key, each in given.items() if key != first}
            return {short: given[first]} | ({"with": others} if others else {}) | into | rest
        if not is_mapping:
            return {short: given} | into | rest
    if short and not given:
        return {short: None} | into | rest
    return {kind: name} | ({"with": given} if given else {}) | into | rest


def _can_be_short(name: str, flows: Collection[str]) -> bool:
    """As the key of a step, it must not be taken for an option either."""
    return stands_alone(name, flows) and name not in KINDS and name not in _OF_NODES


def finished(step: dict[str, Any], box: Box, was: Written | None) -> Any:
    """A step that has its wiring too. One with nothing to say is a word."""
    kind, old = box["kind"], was.step if was else None
    name = box["options"].get(kind)
    if kind in BARE:
        is_plain = list(step) == [kind] and step[kind] == ("done" if kind == "end" else True)
        return kind if is_plain and (old == kind or (old is None and kind != "end")) else step
    if kind in ("node", "flow") and isinstance(name, str) and step.get(name, True) is None:
        if name in options_of(kind) or (
            isinstance(old, dict) and name in old and old[name] is None
        ):
            return step
        if len(step) == 1:
            return name
        return {(kind if key == name else key): name if key == name else step[key] for key in step}
    return step
