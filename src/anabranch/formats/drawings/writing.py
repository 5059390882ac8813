"""From a drawing to the steps of a document, nested as a person would type them."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from anabranch.authoring.lower import END_OF_BODY, Placed, Ports
from anabranch.formats.documents.tree import Path, same
from anabranch.formats.drawings.graph import Graph
from anabranch.formats.drawings.naming import Ids
from anabranch.formats.drawings.nesting import Nesting
from anabranch.formats.drawings.pairing import lead_on, nests, partners_of
from anabranch.formats.drawings.shape import MAIN, Box
from anabranch.formats.drawings.sketch import (
    ENDS,
    Anchor,
    declared_by,
    ports_of,
    text_of,
)
from anabranch.formats.drawings.spelling import finished, spelt
from anabranch.formats.drawings.values import in_order
from anabranch.model.graph import DONE, FAILED

Tree = dict[str, Any]


class Step(NamedTuple):
    """A step of the new tree. `key` is its box's, and `origin` is where the old tree has it."""

    value: Any
    key: str | None
    origin: Path | None


def loose_steps(graph: Graph) -> list[Tree]:
    """Each box by itself, with no id, for the loader to say what id and ports it would have."""
    steps = []
    for key, box in graph.boxes.items():
        kind, options = box["kind"], box["options"]
        step = {kind: None} | {name: each for name, each in options.items() if name != "id"}
        if kind in ("split", "loop", "try", "group"):
            step[kind] = {} if kind == "split" else []
        elif kind not in ENDS:
            step["route"] = {port: [] for port in graph.wires[key]}
        steps.append(step)
    return steps


class Writer:
    """`loose` is what the loader made of `loose_steps`, by key."""

    def __init__(
        self, graph: Graph, loose: Mapping[str, Placed | None], flows: Collection[str]
    ) -> None:
        self._graph, self._loose, self._flows = graph, loose, flows
        self.ports = {key: self._ports(box) for key, box in graph.boxes.items()}
        self._partners = partners = partners_of(graph, self.ports)
        lead_on(graph, self.ports, partners)
        pairs = {key: each for key, each in partners.items() if nests(graph, key, partners)}
        splits = {key for key, box in graph.boxes.items() if box["kind"] == "split"}
        forks = {key for key in splits - pairs.keys() if key not in self._partners}
        self._nesting = Nesting(graph, self.ports, pairs, forks)
        self.pairs = self._nesting.pairs
        self.ids = Ids(graph, loose, self.ports, self._nesting)

    def _ports(self, box: Box) -> Ports:
        if box["kind"] != "split":
            return ports_of(box["kind"], self._loose[box["key"]])
        names = box["options"].get("split")
        return Ports(list(dict.fromkeys(map(text_of, names if isinstance(names, list) else ()))))

    def _name(self, source: str, target: str) -> str:
        """What is written to lead there. A way that there cannot be gets a name that is a fault."""
        graph = self._graph
        if target == (lane := graph.lane_of(source)):
            return END_OF_BODY
        if target in graph.lanes:
            return "the end of another body"
        is_near = graph.scope(graph.lane_of(target)) == graph.scope(lane)
        return self.ids.of(target) if is_near else f"{self.ids.of(target)}, across a scatter's edge"

    def flow(self) -> Tree:
        """Its keys that hold steps."""
        made: Tree = {}
        for name in ("pre", "steps", "post"):
            if (lane := self._graph.held[None].get(name)) is not None:
                body = self._lane(lane)
                made |= body if name == "steps" and isinstance(body, dict) else {name: body}
        return made

    def _lane(self, lane: str) -> Any:
        graph = self._graph
        keys = self._nesting.sequence(self._nesting.after[lane])
        old: Any = graph.bodies.get(lane)
        starts = {port: self._name(lane, to) for port, to in graph.wires[lane].items()}
        starts |= {port: id for (key, port), id in graph.astray.items() if key == lane}
        steps = self._steps(keys, lane)
        is_wired = isinstance(old, dict) and "steps" in old
        had = old.get("entrypoints") if is_wired else None
        if starts.keys() - {MAIN} or (isinstance(had, dict) and starts):
            named = {port: _spelling(id, (had or {}).get(port)) for port, id in starts.items()}
            return in_order({"entrypoints": named, "steps": steps}, old if is_wired else ())
        if (first := starts.get(MAIN, END_OF_BODY)) != self._name(lane, [*keys, lane][0]):
            steps.insert(0, Step({"goto": first}, None, None))
        if is_wired:
            return {"steps": _shaped(steps, old["steps"], words=True)}
        owner = graph.lanes[lane]["box"]
        is_scatter = owner is not None and graph.boxes[owner]["kind"] == "scatter"
        return _shaped(steps, old, words=not is_scatter) if lane in graph.bodies else steps

    def _steps(self, keys: list[str], end: str) -> list[Step]:
        steps: list[Step] = []
        for key, following in zip(keys, [*keys[1:], end], strict=False):
            steps += self._step(key, following)
        return steps

    def _step(self, key: str, following: str) -> list[Step]:
        graph = self._graph
        box, was, last = graph.boxes[key], graph.was.get(key), self.pairs.get(key, key)
        if was and was.is_junk and not box["options"]:
            to = graph.wires[key].get(DONE, following)
            jump = [Step({"goto": self._name(key, to)}, None, None)] * (to != following)
            return [Step(was.step, key, was.path), *jump]
        kind, old = box["kind"], was.step if was and isinstance(was.step, dict) else {}
        is_shared = bool(was and was.is_nested and kind == "gather")
        old = {} if is_shared else old
        step = spelt(box, None if is_shared else was, declared_by(self._loose[key]), self._flows)
        id, given = self.ids.of(key), step.pop("id", None)
        if given not in (None, "") or self.ids.must_be_written(key):
            step = step if kind == "end" else {"id": _spelling(id, given)} | step
        if graph.has_body(key):
            step[kind] = self._lane(lane) if (lane := graph.held[key].get("body")) else []
        for name in ("catch", "finally"):
            if lane := graph.held[key].get(name):
                step[name] = self._lane(lane)
        if kind == "split":
            step |= self._split(key, old)
        jumps: list[Step] = []
        if kind not in ENDS and (kind != "split" or last != key):
            jumps = self._wire(step, last, following, old)
        if lane := graph.held[last].get("undo"):
            step["undo"] = self._lane(lane)
        made = finished(in_order(step, old), box, was)
        return [Step(made, key, was.path if was and not is_shared else None), *jumps]

    def _split(self, key: str, old: Tree) -> Tree:
        gather, had = self._partners.get(key), old.get("split") or {}
        branches = {name: self._route(key, name, gather, had) for name in self.ports[key].onward}
        if key not in self.pairs:
            rejoin = {"rejoin": _spelling(self.ids.of(gather), old.get("rejoin"))} if gather else {}
            return {"split": branches} | rejoin
        if not any(isinstance(each, list | Step) or each is None for each in branches.values()):
            # Branches that are all ids would have no gather.
            branches = {name: [Step({"goto": id}, None, None)] for name, id in branches.items()}
        own = dict(self._graph.boxes[self.pairs[key]]["options"])
        join = own.pop("gather", None) or "all"
        return (
            {"split": branches} | ({"join": join} if join != "all" or "join" in old else {}) | own
        )

    def _wire(self, step: Tree, key: str, following: str, old: Tree) -> list[Step]:
        """Gives a step its `route` and `next`, or gives the `goto` that stands for that."""
        graph, ports, was = self._graph, self.ports[key], self._graph.was.get(key)
        wires, had = graph.wires[key], old.get("route") or {}
        onward = [
            port
            for port in ports.onward
            if port not in ports.required
            and port not in had
            and Anchor(key, port) not in self._nesting.inside
            # A node that is not known has only the ports that are routed.
            and (
                port == DONE or graph.boxes[key]["kind"] != "node" or (key, port) in graph.old_wires
            )
        ]
        said = graph.now.get(was.following or "") if was else None
        targets = {wires.get(port) for port in onward}
        to = (targets.pop() if len(targets) == 1 else said) or following
        jumps = []
        if to != following or to == said:
            name = self._name(key, to)
            if was and was.goto and "next" not in old:
                goto = graph.old.step_at(was.goto)
                jumps.append(Step(goto | {"goto": _spelling(name, goto["goto"])}, None, was.goto))
            else:
                step["next"] = _spelling(name, old.get("next"))
        known = [*ports.onward, *(ports.others or ()), FAILED]
        routes = {
            port: self._route(key, port, to, had)
            for port in dict.fromkeys([*known, *wires, *had])
            if (key, port) in graph.astray
            or (port in wires and not (port in onward and wires[port] == to))
        }
        if DONE in onward and "next" in old and (key, DONE) in graph.astray and len(routes) == 1:
            step["next"] = routes.pop(DONE)
        if routes:
            step["route"] = in_order(routes, had)
        return jumps

    def _route(self, key: str, port: str, following: str | None, had: Tree) -> Any:
        """Where a port leads: through a body, to an id, or on to what follows."""
        graph, old = self._graph, had.get(port, [])
        if following and (first := self._nesting.inside.get(Anchor(key, port))):
            return _shaped(
                self._steps(self._nesting.sequence([first]), following), old, words=False
            )
        target = graph.wires[key].get(port)
        id = graph.astray[key, port] if target is None else self._name(key, target)
        if following and same(old, [{"goto": id}]):
            return [Step({"goto": id}, None, (*graph.was[key].path, "route", port, 0))]
        if target == following and not (isinstance(old, str | int) and text_of(old) == id):
            return None if old is None else []
        return _spelling(id, old)


def _spelling(name: str, old: Any) -> Any:
    return old if isinstance(old, int) and text_of(old) == name else name


def _shaped(steps: list[Step], old: Any, *, words: bool) -> Any:
    """A body that was written with no list needs none now, if it has no more steps than it had."""
    if old is None and not steps:
        return None
    is_alone = len(steps) == 1 and (isinstance(old, dict) or (words and isinstance(old, str)))
    return steps[0] if is_alone and (words or isinstance(steps[0].value, dict)) else steps


def unwrapped(value: Any, path: Path, steps: dict[Path, Step]) -> Any:
    """The plain tree. `steps` gets each step by its path there."""
    if isinstance(value, Step):
        steps[path], value = value, value.value
    if isinstance(value, dict):
        return {key: unwrapped(each, (*path, key), steps) for key, each in value.items()}
    if isinstance(value, list):
        return [unwrapped(each, (*path, index), steps) for index, each in enumerate(value)]
    return value
