"""A flow as boxes, clusters and arrows, which Mermaid and DOT then spell."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Literal, NamedTuple

from anabranch.model import graph as g
from anabranch.runtime.code import Definition

Shape = Literal["node", "control", "wait", "terminal", "flow", "point"]
Scope = ChainMap[str, str]
"""The box that each route's target stands for, innermost graph first."""

_BREAK, _CONTINUE = "\0break", "\0continue"


class Box(NamedTuple):
    id: str
    lines: list[str]
    shape: Shape


class Cluster(NamedTuple):
    id: str
    label: str
    parts: list["Box | Cluster"]


class Arrow(NamedTuple):
    """A dashed one is no route: it shows `needs`, a handler, a hand-off, or a way back."""

    source: str
    target: str
    label: str = ""
    dashed: bool = False


class Diagram:
    """Its ids are made up, so that no name needs escaping in one and none is used twice."""

    def __init__(self, definition: Definition) -> None:
        self.root = Cluster("", definition.model.name, [])
        self.arrows: list[Arrow] = []
        self._ids = (f"n{number}" for number in count())
        self._open: dict[Definition, str] = {}
        """The flows that are being drawn, outermost first, and the box that each starts at."""
        self._flow(definition, self._box(self.root, ["start"], "terminal"), None, self.root)

    def _box(self, within: Cluster, lines: list[str], shape: Shape, id: str = "") -> str:
        within.parts.append(box := Box(id or next(self._ids), lines, shape))
        return box.id

    def _cluster(self, within: Cluster, label: str) -> Cluster:
        within.parts.append(cluster := Cluster(next(self._ids), label, []))
        return cluster

    def _link(self, source: str, ports: Mapping[str, str], dashed: bool = False) -> None:
        """One arrow for each target, labelled with the ports that lead there."""
        targets: dict[str, list[str]] = {}
        for port, target in ports.items():
            targets.setdefault(target, []).append(port)
        for target, names in targets.items():
            label = "" if list(ports) == [g.DONE] else ", ".join(names)
            self.arrows.append(Arrow(source, target, label, dashed))

    def _flow(self, flow: Definition, start: str, exit: str | None, within: Cluster) -> None:
        model, self._open[flow] = flow.model, start
        if model.pre is not None:
            pre, prepared = self._cluster(within, "pre"), next(self._ids)
            self._link(start, self._graph(model.pre, ChainMap({g.OUT: prepared}), pre))
            start = self._box(pre, [], "point", prepared)
        ends: list[str] = []
        self._link(start, self._graph(model.graph, ChainMap(), within, ends))
        entries = {} if exit is None else {g.DONE: exit}
        if model.post is not None:
            post = self._cluster(within, "post")
            out = exit or self._box(post, [], "point")
            entries = self._graph(model.post, ChainMap({g.OUT: out}), post)
        for end in ends:
            self._link(end, entries, dashed=model.post is not None)
        del self._open[flow]

    def _graph(
        self, graph: g.Graph, outer: Scope, within: Cluster, ends: list[str] | None = None
    ) -> dict[str, str]:
        """Draw a graph, and add its terminals' boxes to `ends`. Returns its entrypoints' boxes."""
        ends = [] if ends is None else ends
        placements = {each.id: each for each in graph.placements}
        scope = outer.new_child({id: next(self._ids) for id in placements})
        exits = {id: self._placement(each, scope, within, ends) for id, each in placements.items()}
        for id, each in placements.items():
            self._link(exits[id], {port: scope[to] for port, to in each.routes.items()})
            if each.undo is not None:
                self._undo(each.undo, exits[id], within)
            if isinstance(each, g.Split):
                self.arrows += (
                    Arrow(exits[last], scope[each.routes[branch]], f"{branch} needs {needed}", True)
                    for branch, names in each.needs.items()
                    for needed in names
                    for last in _last(each, needed, placements)
                )
        entries = {name: scope[id] for name, id in graph.entrypoints.items()}
        return {g.DONE: next(iter(entries.values()))} if len(entries) == 1 else entries

    def _placement(self, each: g.Placement, scope: Scope, within: Cluster, ends: list[str]) -> str:
        """Draw a placement. Returns the box that its routes leave from."""
        head, notes = scope[each.id], list(_notes(each))
        if not isinstance(each, g.Try | g.Loop | g.Scatter | g.Embedded):
            self._box(within, [_title(each), *notes], _SHAPES.get(each.kind, "control"), head)
            if isinstance(each, g.Terminal):
                ends.append(head)
                self._hand_off(each, head, within)
            elif jump := {"break": _BREAK, "continue": _CONTINUE}.get(each.kind):
                self.arrows.append(Arrow(head, scope[jump], dashed=True))
            return head
        cluster = self._cluster(within, each.id)
        self._box(cluster, [each.kind, *notes], "control", head)
        exit = next(self._ids)
        if isinstance(each, g.Try):
            self._try(each, scope.new_child({g.OUT: exit}), cluster, ends)
        elif isinstance(each, g.Loop):
            inner = scope.new_child({g.OUT: head, _CONTINUE: head, _BREAK: exit})
            entries = self._graph(each.body, inner, cluster, ends)
            self._link(head, {"each pass": entries[g.DONE]} if g.DONE in entries else entries)
            self.arrows.append(Arrow(head, exit))
        elif isinstance(each, g.Embedded):
            self._embed(each.flows, head, exit, cluster)
        elif each.flow is not None:
            self._embed([each.flow], head, exit, cluster)
        else:
            function = self._box(cluster, [str(each.function).partition("@")[0]], "node")
            self.arrows += [Arrow(head, function), Arrow(function, exit)]
        return self._box(cluster, [], "point", exit)

    def _undo(self, body: g.Graph, step: str, within: Cluster) -> None:
        cluster, out = self._cluster(within, "undo"), next(self._ids)
        entries = self._graph(body, ChainMap({g.OUT: out}), cluster)
        self._box(cluster, [], "point", out)
        self.arrows += (Arrow(step, to, "undo", True) for to in entries.values())

    def _hand_off(self, end: g.Terminal, box: str, within: Cluster) -> None:
        """The next flow is one box: it has runs of its own, and a diagram of its own."""
        if end.start is not None:
            started = self._box(within, [end.start, "a new run"], "flow")
            self.arrows.append(Arrow(box, started, "starts", True))

    def _try(self, each: g.Try, scope: Scope, within: Cluster, ends: list[str]) -> None:
        head = scope[each.id]
        if each.finally_ is not None:
            cleanup = self._cluster(within, "finally")
            entries = self._graph(each.finally_, scope, cleanup, ends)
            if (first := entries.get(g.DONE)) is None:
                self._link(first := self._box(cleanup, [], "point"), entries)
            scope = scope.new_child({g.OUT: first})
        self._link(head, self._graph(each.body, scope, within, ends))
        if each.catch is not None:
            entries = self._graph(each.catch, scope, self._cluster(within, "catch"), ends)
            self.arrows += (Arrow(head, to, g.FAILED, True) for to in entries.values())
        if each.fallback is not None:
            self.arrows.append(Arrow(head, scope[g.OUT], "fallback", True))

    def _embed(self, names: list[str], head: str, exit: str, within: Cluster) -> None:
        for name in names:
            flow = next(reversed(self._open)).flows[name]
            if flow in self._open:
                self.arrows += [Arrow(head, self._open[flow], name, True), Arrow(head, exit)]
            else:
                self._flow(flow, head, exit, self._cluster(within, name) if names[1:] else within)


_SHAPES: dict[str, Shape] = {
    "single": "node",
    "wait": "wait",
    "sleep": "wait",
    "terminal": "terminal",
}


def _title(placement: g.Placement) -> str:
    if isinstance(placement, g.Terminal):
        return f"{placement.name} (failed)" if placement.failed else placement.name
    return "gather" if placement.id.endswith(":gather") else placement.id


def _notes(placement: g.Placement) -> Iterator[str]:
    match placement:
        case g.Scatter(over=over) | g.Loop(over=str(over)):
            yield f"over {over}"
        case g.Gather(join=join) if join != "all":
            yield f"join {join}"
        case g.Embedded(by=str(by)):
            yield f"by {by}"
        case g.Single(once=True):
            yield "once"
        case g.Wait():
            yield "wait"
        case g.Sleep(seconds=seconds):
            yield f"{seconds:g} s"
    if retry := getattr(placement, "retry", None):
        yield f"{retry.tries} tries"
    if timeout := getattr(placement, "timeout", None):
        yield f"timeout {timeout:g} s"


def _last(split: g.Split, branch: str, placements: Mapping[str, g.Placement]) -> Iterable[str]:
    """The placements by which a branch reaches its gather."""
    if split.routes[branch] == split.gather:
        return [split.id]
    found, seen = [split.routes[branch]], {split.routes[branch], split.id, split.gather}
    for id in found:
        for target in placements[id].routes.values() if id in placements else ():
            if target not in seen:
                seen.add(target)
                found.append(target)
    return [
        id for id in found if id in placements and split.gather in placements[id].routes.values()
    ]
