"""All that can be put in a flow, and the names of the secrets on offer."""

import asyncio
import os
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from anabranch.authoring.flow import Flow
from anabranch.authoring.nodes import Node
from anabranch.formats.documents import grammar
from anabranch.formats.documents.describing import declared
from anabranch.formats.documents.names import CODE, Names, plugins
from anabranch.model.graph import DONE
from anabranch.server.operations import Operations
from anabranch.server.site import Call, Site
from anabranch.server.studio import options
from anabranch.state.secret import NAME

operations = Operations()

_USED = re.compile(rf"\bsecrets\.({NAME.pattern})\b")
_OWN = "This project"
_UNLISTED = ("dagonizer", "n8n")
"""The nodes that other tools' files are translated into. They have forms, but are not offered."""
_GROUPS = {
    "Control": ("switch", "fail"),
    "Data": ("set", "append", "log"),
    "Lists": ("filter", "sort", "dedupe", "limit", "group_by", "pick_best"),
    "Web": ("http", "fanout"),
    "Files": ("read_file", "write_file"),
}
_STEPS: dict[str, tuple[str, dict[str, Any]]] = {
    "split": ("Split", {}),
    "gather": ("Join", {"gather": "all"}),
    "try": ("Try", {"retry": 3}),
    "loop": ("Loop", {}),
    "scatter": ("Scatter", {}),
    "group": ("Group", {}),
    "wait": ("Wait", {"wait": "approval"}),
    "sleep": ("Sleep", {"sleep": "1s"}),
    "flow": ("Flow", {}),
    "end": ("End", {"end": DONE}),
    "break": ("Break", {}),
    "continue": ("Continue", {}),
}
"""The title of each kind, and what a new box of it starts with."""
_BRANCHES = ["a", "b"]
_STARTS: dict[str, dict[str, Any]] = {
    "set": {"values": {}},
    "switch": {"cases": {}},
    "log": {"message": ""},
    "limit": {"count": 10},
}


class PaletteItem(TypedDict):
    name: str
    title: str
    kind: Annotated[str, Meta(description="A step's kind, or `source` or `strategy`.")]
    group: str
    about: str
    listed: Annotated[bool, Meta(description="Whether to offer it for a new box.")]
    ports: list[str]
    options: Annotated[dict[str, Any], Meta(description="Those that a new box starts with.")]
    schema: Annotated[dict[str, Any], Meta(description="Of its parameters.")]


class Palette(TypedDict):
    items: Annotated[list[PaletteItem], Meta(description="Kinds of step, nodes and flows.")]
    sources: list[PaletteItem]
    strategies: list[PaletteItem]
    functions: list[str]
    kinds: Annotated[dict[str, dict[str, Any]], Meta(description="The schema of each's options.")]
    settings: Annotated[dict[str, Any], Meta(description="The schema of a flow's own options.")]
    problems: Annotated[list[str], Meta(description="Why a plugin is left out.")]


class SecretName(TypedDict):
    name: str
    set: bool


class SecretList(TypedDict):
    secrets: list[SecretName]


def _step(kind: str) -> PaletteItem:
    title, start = _STEPS[kind]
    return {
        "name": kind,
        "title": title,
        "kind": kind,
        "group": "Steps",
        "about": grammar.KINDS[kind][kind].about,
        "listed": True,
        "ports": {"split": _BRANCHES, "end": [], "break": [], "continue": []}.get(kind, [DONE]),
        "options": start,
        "schema": {},
    }


def _group(name: str, kind: str, is_built_in: bool) -> str:
    prefix, dot, _ = name.partition(".")
    if dot and prefix in plugins():
        return "Models" if prefix == "llm" else prefix
    found = (group for group, names in _GROUPS.items() if name in names)
    return next(found, "Data") if is_built_in else "Flows" if kind == "flow" else _OWN


def _item(name: str, thing: Any, built_in: Mapping[str, Any]) -> PaletteItem:
    about, is_built_in = declared(name, thing), built_in.get(name) is thing
    kind, ports = about["kind"], about["ports"]
    given = _STARTS.get(name) if is_built_in else None
    if ports is None:
        try:
            ports = list(thing.ports(given or {}))
        except Exception:  # the user's code, which may count on its parameters
            ports = []
    return {
        "name": name,
        "title": name,
        "kind": kind,
        "group": _group(name, kind, is_built_in),
        "about": about["about"],
        "listed": name.partition(".")[0] not in _UNLISTED or "." not in name,
        "ports": ports,
        "options": {kind: name} | ({} if given is None else {"with": given}),
        "schema": options.of_parameters(thing, about["parameters"]),
    }


def _palette(names: Names, flows: Mapping[str, Flow[Any]]) -> Palette:
    problems: list[str] = []
    offered, built_in = names.offered(problems.append), Names().offered(lambda _: None)
    steps, sources, strategies = (
        [_item(name, things[name], ours) for name in sorted(things)]
        for things, ours in zip(offered, built_in, strict=True)
    )
    known = {each["name"] for each in steps if each["kind"] == "flow"}
    steps += [_item(name, flows[name], {}) for name in sorted(flows.keys() - known)]
    order = [*_GROUPS, "Models", _OWN, "Flows"]
    steps.sort(key=lambda each: [*order, each["group"]].index(each["group"]))
    code = names.known(*CODE)
    return {
        "items": [*map(_step, _STEPS), *steps],
        "sources": sources,
        "strategies": strategies,
        "functions": sorted(k for k, each in code.items() if not isinstance(each, Node | type)),
        "kinds": {kind: options.of_kind(kind) for kind in grammar.KINDS},
        "settings": options.of_flows(),
        "problems": problems,
    }


@operations.add("GET /api/palette", {200: Palette})
async def show_palette(call: Call) -> Palette:
    """List the kinds of step, nodes, flows, sources and strategies, each with its form."""
    flows, editor = dict(call.site.flows), call.site.editor
    names = editor.project.names if editor else Names(flows.values())
    return await asyncio.to_thread(_palette, names, flows)


def _in_use(site: Site) -> Iterator[str]:
    for flow in site.flows.values():
        yield from _USED.findall(bytes(flow.stored.model).decode())
        if (webhook := flow.definition.webhook) and webhook.secret:
            yield webhook.secret


@operations.add("GET /api/secrets", {200: SecretList})
async def list_secrets(
    call: Call, *, name: Annotated[str, Meta(pattern=f"^{NAME.pattern}$")] | None = None
) -> SecretList:
    """List the names of secrets, and whether each has a value. No value is ever given.

    They are the engine's own, those that requests may name, and those that the flows use. With
    `name`, it is only that one, which may be any other too if the server edits flows.
    """
    site = call.site
    given = site.inside.secrets or {}
    names = {*given, *site.allowed.secrets, *_in_use(site)}
    if name:
        edits = call.may_edit and site.editor is not None and not site.editor.project.read_only
        names = {name} if edits else names & {name}
    return {
        "secrets": [
            {"name": each, "set": each in given or each in os.environ}
            for each in sorted(names)
            if NAME.fullmatch(each)
        ]
    }
