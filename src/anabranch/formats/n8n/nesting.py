"""Which nodes lie inside each DAG Split, Try, Loop and Group.

A body is what only its opener leads to. The innermost is found first, and from then on it counts
as one node, whose wires are those that lead out of it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from anabranch.formats.n8n.export import MOST_NODES, Ids, Node, Remarks, Wire, reached

MOST_LEVELS = 20
SPLIT, JOIN, TRY, CATCH, FINALLY, LOOP, GROUP = (
    f"n8n.dag_{each}" for each in ("split", "join", "try", "catch", "finally", "loop", "group")
)


class Part(NamedTuple):
    """A body: the wires into it, its nodes, and the wires that lead out of it."""

    starts: list[Wire]
    nodes: list[Node]
    exits: list[Wire]


@dataclass(eq=False)
class Region:
    opener: Node
    parts: dict[str | int, Part]
    """A Split's by their outputs. The others have a "body", a Try also "catch" and "shared"."""
    closer: Node | None = None
    strays: list[Wire] = field(default_factory=list)
    """The wires that lead out of it, other than through its closer."""
    onward: list[Wire] = field(default_factory=list)
    """Those from its closer, or from a loop's second output."""
    is_joined: bool = False
    levels: int = 1


def kind(node: Node) -> str:
    return node.made.node


def _ends_after(start: Node) -> Iterator[Node]:
    """The Joins, Finally nodes and Loops that a node leads to, past any whole body on the way."""
    seen, pending = set(), [(start, 0, 0)]
    for node, splits, tries in pending:
        if node in seen:
            continue
        seen.add(node)
        splits += (kind(node) == SPLIT) - (kind(node) == JOIN)
        tries += (kind(node) == TRY) - (kind(node) == FINALLY)
        if splits < 0 or tries < 0 or (kind(node) == LOOP and not splits):
            yield node
        if splits >= 0 and tries >= 0:
            wires = node.wires
            if kind(node) in (LOOP, "n8n.batches"):
                done = [at for at, each in enumerate(node.made.outputs) if each == "done"]
                wires = [each for each in wires if each.output in done]
            pending += [(each.target, splits, tries) for each in wires]


def _midway(wire: Wire | None, opener: Node) -> str:
    advice = "Lead it to that node, or to a copy of its target."
    return f"{wire} leads into the body of {opener.name!r} midway. {advice}"


class Nesting:
    def __init__(self, starts: Sequence[Node], ids: Ids, remarks: Remarks) -> None:
        self._remarks = remarks
        self._count = len(nodes := reached(starts))
        for split in [each for each in reversed(nodes) if kind(each) == SPLIT]:
            self._unshare(split, ids)
        self.nodes = reached(starts)
        self._order = {node: at for at, node in enumerate(self.nodes)}
        self.into: dict[Node, list[Wire]] = defaultdict(list)
        for wire in (wire for node in self.nodes for wire in node.wires):
            self.into[wire.target].append(wire)
        self.regions: dict[Node, Region] = {}
        self._inside: set[Node] = set()
        self._unclosed: dict[Node, str] = {}
        finders = {SPLIT: self._split, TRY: self._try, LOOP: self._loop, GROUP: self._group}
        for node in reversed(self.nodes):
            if find := finders.get(kind(node)):
                self._contract(find(node))
        self.top = [node for node in self.nodes if node not in self._inside]
        closers = {each.closer for each in self.regions.values()}
        for node in (each for each in self.nodes if each not in closers):
            if node in self._unclosed:
                self._refuse(node, self._unclosed[node])
            elif kind(node) == JOIN:
                way = f"{self.into[node][0]} comes from" if self.into[node] else "it follows"
                self._refuse(node, f"{way} no DAG Split of its own. Put one before its branches.")

    def _refuse(self, node: Node, message: str) -> None:
        self._remarks.refuse(node.raw, node.name, message)

    def wires(self, node: Node) -> list[Wire]:
        """Those out of a node, or out of the region that it opens."""
        region = self.regions.get(node)
        return node.wires if region is None else [*region.strays, *region.onward]

    def within(self, part: Part) -> Iterator[Node]:
        """Its nodes, at any depth."""
        for node in part.nodes:
            yield node
            if region := self.regions.get(node):
                yield from (each for inner in region.parts.values() for each in self.within(inner))
                yield from filter(None, [region.closer])

    def _unshare(self, split: Node, ids: Ids) -> None:
        """n8n runs a node that several branches share once for each, so each gets a copy."""
        ways = [self._up_to_join(split, at) for at in range(6)]
        joins = {join for _, found in ways for join in found}
        if len(joins) != 1:
            return
        seen: set[Node] = set()
        for at, (nodes, _) in enumerate(ways):
            shared = [each for each in nodes if each in seen]
            seen.update(nodes)
            if any(each.inputs > 1 for each in shared) or self._count + len(shared) > MOST_NODES:
                return
            self._count += len(shared)
            copies = {each: replace(each, id=ids.new(f"{each.id} ({at + 1})")) for each in shared}
            for old, new in copies.items():
                new.wires = [replace(wire, source=new) for wire in old.wires]
            own = [copies.get(each, each) for each in nodes]
            wires = [wire for each in own for wire in each.wires]
            for wire in (*wires, *(each for each in split.wires if each.output == at)):
                wire.target = copies.get(wire.target, wire.target)

    def _up_to_join(self, split: Node, output: int) -> tuple[list[Node], list[Node]]:
        seen: dict[Node, None] = {split: None}
        pending = [(wire.target, 0) for wire in split.wires if wire.output == output]
        joins = []
        for node, depth in pending:
            if kind(node) == JOIN and not depth:
                joins.append(node)
            elif node not in seen:
                seen[node] = None
                depth += (kind(node) == SPLIT) - (kind(node) == JOIN)
                pending += [(wire.target, depth) for wire in node.wires]
        return list(seen)[1:], joins

    def _part(
        self,
        opener: Node,
        starts: list[Wire],
        stops: Callable[[Node], bool] = lambda node: kind(node) == JOIN,
        passes: Callable[[Node], bool] = lambda _: True,
    ) -> Part:
        """What these wires lead to, and no others do."""
        found: dict[Node, None] = {}
        wires = list(starts)
        for wire in wires:
            node = wire.target
            if node not in found and self._order[node] > self._order[opener] and not stops(node):
                found[node] = None
                wires += self.wires(node) if passes(node) else ()
        known = set(wires)
        shared = [each for each in found if not known.issuperset(self.into[each])]
        for node in shared:
            if node in found:
                del found[node]
                shared += [wire.target for wire in self.wires(node)]
        outgoing = [*starts, *(wire for node in found for wire in self.wires(node))]
        return Part(starts, list(found), [each for each in outgoing if each.target not in found])

    def _contract(self, region: Region) -> None:
        inner = [node for part in region.parts.values() for node in part.nodes]
        self._inside.update(inner, [region.closer] if region.closer else ())
        if region.closer is not None:
            region.strays = [each for each in region.strays if each.target is not region.closer]
            region.onward = region.closer.wires
        region.levels += max(
            (self.regions[it].levels for it in inner if it in self.regions), default=0
        )
        if region.levels == MOST_LEVELS + 1:
            self._refuse(region.opener, f"has DAG nodes nested over {MOST_LEVELS} deep in it.")
        self.regions[region.opener] = region

    def _note_intruders(self, opener: Node, part: Part, closes: Callable[[Node], bool]) -> None:
        """The way to a closer must not go through a node that a wire from elsewhere leads to."""
        own = set(part.exits)
        for shared in dict.fromkeys(each.target for each in part.exits):
            if shared is opener or kind(shared) in (JOIN, FINALLY):
                continue
            intruder = next((each for each in self.into[shared] if each not in own), None)
            for node in filter(closes, _ends_after(shared) if intruder else ()):
                self._unclosed[node] = _midway(intruder, opener)

    def _refuse_idle(self, opener: Node, body: Part) -> None:
        """A timeout or a retry must not come to nothing because all its nodes are shared."""
        for wire in body.starts:
            other = next((it for it in self.into[wire.target] if it.source is not opener), None)
            if other and not body.nodes and kind(wire.target) not in (JOIN, FINALLY, LOOP):
                is_told = any(each in self._unclosed for each in _ends_after(wire.target))
                self._unclosed |= {} if is_told else {opener: _midway(other, opener)}

    def _closer(self, opener: Node, exits: list[Wire], wanted: str) -> Node | None:
        """The one node of this kind that the wires lead to, if no other wire does."""
        closing = {each.target: each for each in exits if kind(each.target) == wanted}
        closing = {node: wire for node, wire in closing.items() if node not in self._inside}
        name, own = "DAG " + wanted.rpartition("_")[2].title(), set(exits)
        for node, wire in closing.items():
            other = next((each for each in self.into[node] if each not in own), None)
            if other is None and len(closing) == 1:
                return node
            if other is None:
                problem = f"{wire} leads to one of {len(closing)} {name} nodes of {opener.name!r}"
            else:
                problem = f"{other} does not come from {opener.name!r} alone, which it closes"
            advice = f"Give that one {name}, with only its own wires."
            self._unclosed.setdefault(node, f"{problem}. {advice}")
        return None

    def _split(self, split: Node) -> Region:
        starts: dict[int, list[Wire]] = defaultdict(list)
        for wire in split.wires:
            starts[int(wire.output)].append(wire)
        parts: dict[str | int, Part] = {}
        for at in sorted(starts):
            parts[at] = self._part(split, starts[at])
            self._note_intruders(split, parts[at], lambda node: kind(node) == JOIN)
        exits = [wire for part in parts.values() for wire in part.exits]
        join = self._closer(split, exits, JOIN)
        return Region(split, parts, join, exits, is_joined=join is not None)

    def _try(self, opener: Node) -> Region:
        def closes(node: Node) -> bool:
            return kind(node) in (JOIN, FINALLY)

        whole = self._part(opener, opener.wires, closes)
        self._note_intruders(opener, whole, lambda node: kind(node) == FINALLY)
        finals = {each.target for each in whole.exits if kind(each.target) == FINALLY}
        catches = [each for each in whole.nodes if kind(each) == CATCH]
        rethrows = any(each.made.parameters.get("recoveryMode") == "rethrow" for each in catches)
        closer = None
        if len(finals) > 1 and catches and not rethrows:
            # Every way ends in a Finally of its own, so those are steps like any other.
            whole = self._part(
                opener, opener.wires, lambda it: kind(it) == JOIN, lambda it: it not in finals
            )
        elif finals:
            closer = self._closer(opener, whole.exits, FINALLY)
        else:
            # The Finally of a Try in it is its own too, unless it has a Catch beyond that.
            short = self._part(opener, opener.wires, closes, lambda it: not self._has_finally(it))
            whole = short if set(catches) <= set(short.nodes) else whole
        members = set(whole.nodes)

        @cache
        def is_failure(wire: Wire) -> bool:
            """A Catch that leads back round a cycle is a step of the body like any other."""
            if wire.output != "error" or kind(wire.target) != CATCH:
                return False
            after = reached([wire.target], lambda it: self.wires(it) if it in members else [])
            return wire.source not in after

        body = self._part(
            opener,
            [each for each in opener.wires if each.output == 0],
            lambda node: node not in members or any(map(is_failure, self.into[node])),
        )
        own = opener.made.parameters["policy"]
        if own["timeout"] or own["tries"] > 1:
            self._refuse_idle(opener, body)
        failing = [*(it for it in opener.wires if it.output != 0), *filter(is_failure, body.exits)]
        catch = self._part(opener, failing, lambda node: node not in members)
        placed = {*body.nodes, *catch.nodes}
        shared = Part([], [each for each in whole.nodes if each not in placed], whole.exits)
        return Region(opener, {"body": body, "catch": catch, "shared": shared}, closer, whole.exits)

    def _has_finally(self, node: Node) -> bool:
        return kind(node) == TRY and self.regions[node].closer is not None

    def _loop(self, loop: Node) -> Region:
        body = self._part(loop, [each for each in loop.wires if each.output == 0])
        self._note_intruders(loop, body, lambda node: node is loop)
        back = {each for each in body.exits if each.target is loop}
        self.into[loop] = [each for each in self.into[loop] if each not in back]
        strays = [each for each in body.exits if each not in back]
        onward = [each for each in loop.wires if each.output != 0]
        return Region(loop, {"body": body}, None, strays, onward)

    def _group(self, group: Node) -> Region:
        """It ends with the Join of its Split, or else where what is around it ends."""

        def is_joined(node: Node) -> bool:
            return node in self.regions and self.regions[node].is_joined

        body = self._part(
            group, group.wires, lambda it: kind(it) in (JOIN, FINALLY), lambda it: not is_joined(it)
        )
        own = group.made.parameters["policy"]
        if own["timeout"]:
            self._refuse_idle(group, body)
        joins = [self.regions[each].closer for each in body.nodes if is_joined(each)]
        for join in filter(None, joins if own["strategy"] != "continueOnError" else ()):
            # Or the Join, by its own default, would have put up with every failure already.
            join.made.parameters.setdefault("errorStrategy", own["strategy"])
        return Region(group, {"body": body}, None, body.exits, is_joined=bool(joins))
