"""From a document to a drawing, with a record of how each box was written."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from anabranch.authoring import steps as s
from anabranch.authoring.ids import candidates, gather_id
from anabranch.authoring.lower import END_OF_BODY, Placed, Ports
from anabranch.authoring.nodes import Node
from anabranch.formats.documents.grammar import BARE, WIRED, kind_of, options_of
from anabranch.formats.documents.names import parameters_of
from anabranch.formats.documents.options import Canvas
from anabranch.formats.documents.tree import Path
from anabranch.formats.drawings.shape import MAIN, Box, Drawing, lane_key, unique
from anabranch.formats.drawings.survey import Survey
from anabranch.model.graph import FAILED
from anabranch.runtime.code import Parameter

ENDS = ("end", "break", "continue")
GATHERING = ("join", "on_error", "losers", "merge", "report")
NOT_SETTINGS = ("pre", "entrypoints", "steps", "post", "flows", "canvas")
CONTAINERS = ("loop", "try", "group", "scatter")


class Anchor(NamedTuple):
    """Where a step stands: after this box or lane's start, or first in the body of its `port`."""

    key: str
    port: str | None = None


class Jump(NamedTuple):
    """An id as it is written, which may be of no step."""

    id: str


Target = str | Jump


@dataclass
class Written:
    """How a box stands in its document. A nested split and its gather share one step."""

    box: Box
    path: Path
    step: Any
    anchor: Anchor
    short: str | None = None
    """The key that names its node or flow, if that is the name itself."""
    is_junk: bool = False
    partner: str | None = None
    """A split's gather."""
    is_nested: bool = False
    goto: Path | None = None
    """Of the `goto` step that follows it."""
    following: str | None = None
    """Where its `next` or that step leads."""
    runs: list[str] = field(default_factory=list)
    """The flows that it names."""


def text_of(name: Any) -> str:
    return name if isinstance(name, str) else str(name).lower()


def ports_of(kind: str, placed: Placed | None) -> Ports:
    return Ports(()) if kind in ENDS else placed.ports if placed else Ports()


def declared_by(placed: Placed | None) -> Mapping[str, Parameter]:
    step = placed.step if placed else None
    if isinstance(step, s.Embed):
        return parameters_of(candidates(step)[0]) if candidates(step) else {}
    return parameters_of(step) if isinstance(step, Node) else {}


def flow_at(tree: Any, within: Path) -> Any:
    for key in within:
        tree = tree[key]
    return tree


class Sketch:
    """One flow of a tree. `within` is the path to it."""

    def __init__(self, tree: Any, within: Path, name: str, survey: Survey) -> None:
        self._placed, self.survey, self.within = survey.placed, survey, within
        self.flow = flow = flow_at(tree, within)
        settings = {key: each for key, each in flow.items() if key not in NOT_SETTINGS}
        self.drawing = Drawing(
            settings={"name": name} | settings, lanes=[], boxes=[], wires=[], notes=[]
        )
        self.written: dict[str, Written] = {}
        self.bodies: dict[str, Any] = {}
        """What each lane is written as."""
        self.astray: dict[tuple[str, str], str] = {}
        """The ids that ports lead to, and that no box has."""
        self.at: dict[Path, str] = {}
        self._wires: list[tuple[str, str, Target, str]] = []
        self._around: dict[str, str | None] = {}
        self._scopes: dict[str, str] = {}
        self._later: list[tuple[Written, str, Target]] = []
        for part in ("pre", "steps", "post"):
            if part == "steps":
                self._lane(None, part, flow, within, "", wired=True)
            elif flow.get(part) is not None:
                self._lane(None, part, flow[part], (*within, part), "")
        self._resolve()
        self._place()

    def scope(self, key: str) -> str:
        """What the keys of the boxes in this one's flow start with."""
        return self._scopes[key]

    def step_at(self, path: Path) -> Any:
        return flow_at(self.flow, path[len(self.within) :])

    # Lanes and sequences

    def _lane(
        self, box: Box | None, name: Any, body: Any, path: Path, scope: str, *, wired: bool = False
    ) -> None:
        lane = lane_key(box["key"] if box else None, name)
        self.drawing["lanes"].append(
            {"key": lane, "box": box["key"] if box else None, "name": name}
        )
        self._around[lane], self._scopes[lane] = box["lane"] if box else None, scope
        self.bodies[lane], entrypoints = body, None
        if wired or (isinstance(body, dict) and "steps" in body and body.keys() <= WIRED.keys()):
            entrypoints, body, path = body.get("entrypoints"), body.get("steps"), (*path, "steps")
        first = self._sequence(body, path, lane, lane, Anchor(lane))
        if not isinstance(entrypoints, dict):
            self._wires.append((lane, MAIN, first, lane))
        else:
            self._wires += [(lane, k, Jump(text_of(id)), lane) for k, id in entrypoints.items()]

    def _sequence(self, body: Any, path: Path, lane: str, end: Target, anchor: Anchor) -> Target:
        """Adds the boxes of a body that leads on to `end`, and gives where it starts."""
        steps = list(_steps(body, path))
        targets: list[Target] = []
        for at, step in steps:
            if isinstance(step, dict) and kind_of(step) == "goto" and step["goto"] is not None:
                targets.append(Jump(text_of(step["goto"])))
            else:
                targets.append(self._key(at, step, lane))
        targets.append(end)
        for index, (at, step) in enumerate(steps):
            if isinstance(key := targets[index], Jump):
                continue
            following, goto = targets[index + 1], None
            if isinstance(following, Jump) and index + 1 < len(steps):
                goto = steps[index + 1][0]
            if has_next := isinstance(step, dict) and step.get("next") is not None:
                following, goto = Jump(text_of(step["next"])), None
            last = self._step(key, at, step, lane, following, anchor)
            last.goto, anchor = goto, Anchor(last.box["key"])
            if goto or has_next:
                self._later.append((last, "following", following))
        return targets[0]

    def _key(self, path: Path, step: Any, lane: str, suffix: str = "") -> str:
        key = unique(self._scopes[lane] + self._id(path, step) + suffix, self._scopes)
        self._scopes[key] = self._scopes[lane]
        return key

    def _id(self, path: Path, step: Any) -> str:
        if placed := self._placed.get(path):
            return placed.id
        given = step.get("id") if isinstance(step, dict) else None
        return text_of(given or kind_of(step) or (step if isinstance(step, str) else "") or "step")

    def _target(self, to: Any, path: Path, lane: str, end: Target, anchor: Anchor) -> Target:
        if isinstance(to, str | int) and to != "":
            return Jump(text_of(to))
        return self._sequence(to, path, lane, end, anchor)

    # Steps

    def _step(
        self, key: str, path: Path, step: Any, lane: str, following: Target, anchor: Anchor
    ) -> Written:
        """Gives the box that what follows comes after."""
        placed, given = self._placed.get(path), step if isinstance(step, dict) else {}
        kind, options, short = _long(step, placed)
        written = self._box(
            key, lane, kind, options or {}, self._id(path, step), path, step, anchor
        )
        written.short, written.is_junk, self.at[path] = short, options is None, key
        box, options, scope = written.box, written.box["options"], self._scopes[lane]
        if kind in ("break", "continue") and options.get(kind, True) in (True, None):
            options.pop(kind, None)
        if kind in ("flow", "scatter") and isinstance(named := options.get(kind), str | list):
            if kind == "flow" or isinstance(named, str):
                names = named if isinstance(named, list) else [named]
                written.runs = [each for each in names if isinstance(each, str)]
        if kind in CONTAINERS and not written.runs:
            inner = f"{key}/" if kind == "scatter" else scope
            self._lane(box, "body", options.pop(kind), (*path, kind), inner)
        for part in ("catch", "finally") * (kind == "try"):
            if options.get(part) is not None:
                self._lane(box, part, options.pop(part), (*path, part), scope)
        if kind == "split":
            if (written := self._split(written, following)).box is box:
                return written
            key, kind = written.box["key"], "gather"
        routes: dict[str, Any] = {}
        if kind not in ENDS and not written.is_junk:
            options.pop("next", None)
            routes = options.pop("route", None) or {}
            if options.get("undo") is not None:
                self._lane(written.box, "undo", options.pop("undo"), (*path, "undo"), scope)
        ports = ports_of(kind, placed)
        written.box["ports"], written.box["spare"] = _listed(kind, ports, routes)
        for port in ports.onward:
            if port not in routes and port not in ports.required:
                self._wires.append((key, port, following, lane))
        for port in routes:
            at, inside = (*path, "route", port), Anchor(key, port)
            to = self._target(given["route"][port], at, lane, following, inside)
            self._wires.append((key, port, to, lane))
        return written

    def _box(
        self, key: str, lane: str, kind: Any, options: dict[str, Any], id: str, path: Path,
        step: Any, anchor: Anchor,
    ) -> Written:  # fmt: skip
        box = Box(
            key=key, lane=lane, kind=kind, options=options, id=id, ports=[], spare=[], at=None,
            collapsed=False, opens=[],
        )  # fmt: skip
        self.drawing["boxes"].append(box)
        self.written[key] = Written(box, path, step, anchor)
        return self.written[key]

    def _split(self, split: Written, following: Target) -> Written:
        box, path = split.box, split.path
        key, lane, options = box["key"], box["lane"], box["options"]
        branches, rejoin = options["split"], options.pop("rejoin", None)
        options["split"], box["ports"] = list(branches), list(branches)
        are_ids = branches and all(isinstance(each, str | int) for each in branches.values())
        end, gather = following, None
        if rejoin is not None:
            self._later.append((split, "partner", end := Jump(text_of(rejoin))))
        elif not are_ids:
            end = gather = self._key(path, split.step, lane, ":gather")
        for name, body in branches.items():
            to = self._target(body, (*path, "split", name), lane, end, Anchor(key, name))
            self._wires.append((key, name, to, lane))
        if gather is None:
            options.pop("next", None)
            return split
        own = {name: options.pop(name) for name in GATHERING if name in options}
        own = {"gather": own.pop("join", "all")} | own
        made = self._box(
            gather, lane, "gather", own, gather_id(box["id"]), path, split.step, Anchor(key)
        )
        split.partner, split.is_nested, made.is_nested = gather, True, True
        return made

    # Afterwards

    def _resolve(self) -> None:
        by_lane: dict[tuple[str, str], str] = {}
        by_scope: dict[tuple[str, str], str] = {}
        for box in self.drawing["boxes"]:
            by_lane.setdefault((box["lane"], box["id"]), box["key"])
            by_scope.setdefault((self._scopes[box["lane"]], box["id"]), box["key"])

        def find(to: Target, lane: str) -> str | None:
            if not isinstance(to, Jump):
                return to
            if to.id == END_OF_BODY:
                return lane
            scope = self._scopes[lane]
            at: str | None = lane
            while at is not None and self._scopes[at] == scope:
                if key := by_lane.get((at, to.id)):
                    return key
                at = self._around[at]
            return by_scope.get((scope, to.id))

        for source, port, to, lane in self._wires:
            if (target := find(to, lane)) is not None:
                self.drawing["wires"].append({"source": source, "port": port, "target": target})
            elif isinstance(to, Jump):
                self.astray[source, port] = to.id
        for written, what, to in self._later:
            setattr(written, what, find(to, written.box["lane"]))

    def _place(self) -> None:
        canvas = canvas_of(self.flow)
        collapsed = set(canvas.collapsed)
        for box in self.drawing["boxes"]:
            box["at"], box["collapsed"] = canvas.boxes.get(box["key"]), box["key"] in collapsed
        self.drawing["notes"] = msgspec.to_builtins(canvas.notes)


def canvas_of(flow: Any) -> Canvas:
    with suppress(msgspec.ValidationError):  # which is among the flow's faults
        return msgspec.convert(flow.get("canvas") or {}, Canvas)
    return Canvas()


def _listed(kind: str, ports: Ports, wired: Any) -> tuple[list[str], list[str]]:
    """A box's ports, and its spare ones."""
    own = list(ports.onward)
    spare = dict.fromkeys([*(ports.others or ()), *[FAILED] * (kind not in ENDS), *wired])
    return own, [port for port in spare if port not in own]


def _steps(body: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(body, list):
        yield from (((*path, index), each) for index, each in enumerate(body))
    elif body is not None:
        yield path, body


def _long(step: Any, placed: Placed | None) -> tuple[str, dict[str, Any] | None, str | None]:
    """A step's kind, its long form, and the name that it goes by if it is written short.

    What is no step has no long form.
    """
    if isinstance(step, str) and step in BARE:
        return step, {"end": "done"} if step == "end" else {}, None
    if isinstance(step, str) and step:
        step = {step: None}
        kind, short = None, next(iter(step))
    elif isinstance(step, dict):
        kind = kind_of(step)
        names = [key for key in step if key not in options_of("node")] or ["note"]
        short = None if kind or names[0] not in step else names[0]
    else:
        return "node", None, None
    is_odd = kind == "goto" or (kind == "split" and not isinstance(step["split"], dict))
    if is_odd or not (kind or short) or not isinstance(step.get("route") or {}, dict):
        return "node", None, None
    options = {key: each for key, each in step.items() if key != short}
    if kind not in (None, "node", "flow") or not isinstance(options.get("with") or {}, dict):
        return kind or "node", options if kind else {"node": short} | options, short
    given = dict(options.get("with") or {})
    if short is not None:
        kind = "flow" if placed and isinstance(placed.step, s.Embed) else "node"
        options, value = {kind: short} | options, step[short]
        found = dict(getattr(placed.step, "parameters", {})) if placed else {}
        if value is not None and not found.keys() - given.keys() - {"into"}:  # an unknown node
            found = (value if isinstance(value, dict) else {"value": value}) | given
        given = {key: each for key, each in found.items() if key != "into" or key not in options}
    if "into" in given and "into" not in options:
        options["into"] = given.pop("into")
    if given:
        options["with"] = given
    return kind or "node", options, short
