"""One workflow's nodes, translated, with the wires and the nodes that can ever be reached."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from anabranch.authoring.nodes import Node as OurNode
from anabranch.formats.documents.names import Names, parameters_of
from anabranch.formats.documents.options import Spot
from anabranch.formats.n8n import core, export
from anabranch.formats.n8n.core import Translated
from anabranch.formats.n8n.core.typed import without_tokens
from anabranch.formats.n8n.export import Ids, Node, Remarks, Tree, Wire, listed, reached
from anabranch.formats.n8n.nesting import SPLIT
from anabranch.formats.n8n.tokens import Tokens, clean_notes
from anabranch.nodes.n8n.needs import Needs, needs
from anabranch.nodes.n8n.turns import CHOOSE_V1

PLACEHOLDER = "n8n.placeholder"
_STARTERS = ("n8n.called", "n8n.manual")
_TIMED = re.compile(
    r"\$now|\$today|[dD]ateTime|Interval\.|specificTime|timezone|plain\.(after|before)"
    r"|\.(plus|minus|format|extract|beginningOf|endOfMonth|diffTo|diffToNow|is(Weekend|Dst))\("
)
_OTHER_TRIGGERS = ("emailReadImap", "formTrigger")


class Graph:
    """`finds` tells whether the workflow that a node would run is at hand, or else what is not."""

    def __init__(
        self, written: Tree, name: str, names: Names, remarks: Remarks, finds: Callable[[Node], str]
    ) -> None:
        self.written, self._names, self._remarks, self._finds = written, names, remarks, finds
        settings = written.get("settings")
        self.settings: Tree = settings if isinstance(settings, dict) else {}
        self.shared = core.Workflow(name, self.settings)
        # What is copied from the canvas has no settings, and takes those of where it is pasted.
        is_fragment = not written.keys() & {"settings", "name", "id"}
        self._is_legacy = self.settings.get("executionOrder") != "v1" and not is_fragment
        self.is_queued = False
        """Whether the legacy order makes a difference. `review` finds out."""
        nodes = export.read(written, remarks)
        self.stickies = [each for each in nodes if each.type == export.STICKY]
        self._nodes = [each for each in nodes if each.type != export.STICKY]
        self.ids = Ids()
        self._needs: dict[Node, Needs] = {}
        self._lacks: dict[Node, str] = {}
        made = {it: core.translate(it.raw, self.shared) for it in self._nodes}
        Tokens(made, self.shared).carry()
        for node in nodes:
            clean_notes(node, self.shared)
        for node in self._nodes:
            node.id = self.ids.new(node.name)
            self._translate(node, made[node])
        for node in self._nodes:
            self._connect(node)
        self.triggers = [each for each in self._nodes if each.made.inputs == 0]
        self.triggers.sort(key=lambda node: (node.made.node not in _STARTERS, node.position[::-1]))

    def _translate(self, node: Node, made: Translated | None) -> None:
        if node.disabled:
            self._needs[node] = Needs()
            return
        is_trigger = node.type.lower().endswith("trigger") or node.kind in _OTHER_TRIGGERS
        if made is None:
            made = Translated("", inputs=int(not is_trigger), outputs=_outputs(node))
            made.unsupported = [f"the node type {node.type}"]
        code = core.PROGRAMS.get(made.node, "")
        parameters = {"parameters": made.parameters, "before": made.before}
        found = needs(node.name, parameters if made.before else made.parameters, code)
        lacking = [
            *dict.fromkeys(made.unsupported),
            *core.masked_headers(node.raw.get("parameters")),
        ]
        if node.on_error is None:
            lacking.append(f"`onError` as {node.raw['onError']!r:.40}")
        if made.node.startswith("n8n.dag_") and node.on_error == "error_output":
            lacking.append("an error output on a DAG node")
        if node.inputs > max(1, made.inputs) and made.node:
            lacking.append(f"a wire into its input {node.inputs}")
        reasons = [f"Not supported: {'; '.join(lacking)}."] if lacking else []
        reasons += found.unsupported
        if made.node == "n8n.call" and not reasons:
            node.made = made
            reasons = list(filter(None, [self._finds(node)]))
        node.made, self._needs[node] = made, found
        if reasons:
            self._replace(node, without_tokens(" ".join(reasons)))

    def _replace(self, node: Node, reason: str) -> None:
        """Its own parameters are left behind, since there is no telling which hold a token."""
        made, self._needs[node] = node.made, Needs()
        node.made = Translated(PLACEHOLDER, {"unsupported": reason}, made.inputs, made.outputs)
        if not made.inputs:
            given = {"name": f"{node.name}:input", "wires": {}}
            node.made.before = [{"id": given["name"], "n8n.manual": given}]
        if node.on_error is None:
            node.raw = node.raw | {"onError": None}
        for name in (node.name, node.type):
            found = self._names.get(name, OurNode)
            if found is not None and "wires" in parameters_of(found):
                node.made.node, node.made.parameters = name, {}
                return
        self._lacks[node] = reason

    def _connect(self, node: Node) -> None:
        count, wires = len(node.made.outputs), []
        is_split = node.made.node == SPLIT
        for wire in node.wires:
            if wire.output == count and node.on_error == "error_output":
                wire.output = "error"
            elif wire.output not in range(
                node.made.parameters["branchCount"] if is_split else count
            ):
                self._remarks.note(f"No item takes {wire}, so it is left out.")
                continue
            if wire.target.type != export.STICKY and wire.target.made.inputs:
                wires.append(wire)
        node.wires = wires if self._is_legacy else _in_turn(wires)

    def starts(self, *, called: bool) -> list[Node]:
        """The nodes that a run may start at. The first is the default."""
        if called:
            order = sorted(self.triggers, key=lambda node: node.made.node != _STARTERS[0])
            found = [each for each in order if each.made.node in _STARTERS][:1]
            for each in found:
                each.made.node = _STARTERS[0]  # a Manual trigger passes its caller's items on too
            return found
        if self.triggers or not self._nodes:
            return self.triggers
        targets = {wire.target for node in self._nodes for wire in node.wires}
        attached = _attached(self.written)
        roots = [it for it in self._nodes if it not in targets and it.name not in attached]
        roots = roots or [min(self._nodes, key=lambda node: node.position)]
        x, y = min(each.position for each in roots)
        start = Node("Start", {"type": "", "position": [x - 200, y]}, self.ids.new("Start"))
        start.made, self._needs[start] = Translated("n8n.manual", inputs=0), Needs()
        start.wires = _in_turn([Wire(start, 0, each, 0) for each in roots])
        names = listed([wire.target.name for wire in start.wires])
        self._remarks.note(f"It has no trigger, so it starts at {names}.")
        return [start]

    def review(self, starts: list[Node], place: str) -> None:
        """Tell the user of what these lead to, and have nodes remembered that others name."""
        live, remarks = reached(starts), self._remarks
        ever = set(reached([*starts, *self.triggers]))
        if idle := [place + it.name for it in self._nodes if it not in ever and not it.disabled]:
            remarks.note(f"No trigger leads to these, so they are left out: {listed(idle)}.")
        named = {name for node in live for name in self._needs[node].nodes}
        everything = any(self._needs[node].any_node for node in live)
        for node in live:
            found = self._needs[node]
            node.names = frozenset(found.nodes)
            node.remember = everything or node.name in named
            node.remember |= any(self._needs[wire.target].previous for wire in node.wires)
            text = json.dumps([node.made.parameters, node.made.before], default=str)
            node.knows = ["id", "name", "active"] * ("$workflow" in text)
            is_timed = _TIMED.search(text)
            node.knows += ["timezone"] * bool(is_timed or found.javascript)
            if is_timed and self.shared.zone_note:
                remarks.note(self.shared.zone_note)
            for note in node.made.notes:
                remarks.note(f"{node.name!r}: {note}")
            read = {name: f"what `$env.{name}` was in n8n" for name in sorted(found.secrets)}
            remarks.secrets |= read | remarks.secrets | node.made.secrets
            if node in self._lacks:
                spot = Spot(None, None).at(node.raw)
                remarks.unsupported.append(spot.fault(place + node.name, self._lacks[node]))
        if self._is_legacy and (wire := next(_out_of_turn(live), None)):
            self._review_legacy(wire, live, ever)

    def _review_legacy(self, wire: Wire, live: list[Node], ever: set[Node]) -> None:
        """The old order runs level by level, and starts the nodes that a Merge still waits for."""
        merges = {each for each in live if each.inputs > 1}
        idle = [each for each in self._nodes if each not in ever and not each.disabled]
        forced = [it for node in reached(idle) if node not in ever for it in node.wires]
        if forced := [each for each in forced if each.target in merges]:
            wire, problem = forced[0], "makes n8n run nodes that no trigger leads to"
        elif any(each.made.node.startswith("n8n.dag_") for each in live):
            problem = "has another turn than it can have beside DAG nodes"
        else:
            self.is_queued = True
            return
        message = f"the workflow has n8n's legacy execution order, in which {wire} {problem}."
        self._remarks.refuse(wire.source.raw, wire.source.name, f"{message} {CHOOSE_V1}")


def _out_of_turn(live: list[Node]) -> Iterator[Wire]:
    """The wires whose turn may differ between the two orders."""
    for node in (each for each in live if each.made.node != SPLIT):
        exclusive = node.made.node in ("n8n.batches", "n8n.dag_loop")
        last = {wire.output if exclusive else 0: wire for wire in node.wires}
        for wire in node.wires:
            is_overtaken = last[wire.output if exclusive else 0] is not wire and wire.target.wires
            if is_overtaken or wire.target.inputs > 1:
                yield wire


def _in_turn(wires: list[Wire]) -> list[Wire]:
    """Topmost first, then leftmost, and of two in one place the later."""
    return sorted(wires, key=lambda wire: wire.target.position[::-1], reverse=True)[::-1]


def _outputs(node: Node) -> list[str]:
    """Of a node that is not known, as its wires show them."""
    count = max((int(wire.output) + 1 for wire in node.wires), default=1)
    count = max(1, count - (node.on_error == "error_output"))
    return ["done"] if count == 1 else [f"output {at}" for at in range(count)]


def _attached(written: Tree) -> set[str]:
    """The models and tools of AI nodes, which are wired to those by other kinds than `main`."""
    connections: Any = written.get("connections")
    pairs = connections.items() if isinstance(connections, dict) else ()
    return {name for name, kinds in pairs if isinstance(kinds, dict) and kinds.keys() - {"main"}}
