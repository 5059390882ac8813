"""The steps of one node, with the settings that every node has."""

import json
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from anabranch.formats.documents.tree import plain
from anabranch.formats.n8n.core.given import number
from anabranch.formats.n8n.export import Ids, Node, Tree, Wire, standing_at
from anabranch.formats.n8n.routing import Box, Out, step
from anabranch.nodes.n8n.pauses import ANSWER, PAUSE
from anabranch.nodes.n8n.subflows import CALL

_VERSIONED = ("n8n.batches", "n8n.pause", "n8n.code")


def _outs(node: Node, wires: list[Wire]) -> list[Out]:
    labels = node.made.outputs
    return [
        Out("error" if wire.output == "error" else labels[wire.output], wire.output, wire)
        for wire in wires
    ]


def policy(node: Node) -> Tree:
    """The parameters that shape its steps, and are not given to one."""
    found: Tree = node.made.parameters.get("policy", {})
    return found


def _own(node: Node) -> Tree:
    return {key: each for key, each in node.made.parameters.items() if key != "policy"}


def _retry_of(node: Node) -> Tree | None:
    if node.raw.get("retryOnFail") is not True or node.disabled:
        return None
    tries = min(5, max(2, int(number(node.raw.get("maxTries"), 0) or 3)))
    delay = min(5000, max(0, number(node.raw.get("waitBetweenTries"), 0) or 1000))
    return {"tries": tries, "backoff": "constant", "delay": delay / 1000}


class Boxes:
    """`workflow` is what expressions know of it. `flows` names the flow that a node runs."""

    def __init__(
        self, ids: Ids, workflow: Tree, flows: Callable[[Node], str], *, is_queued: bool
    ) -> None:
        self.ids, self._workflow, self._flows, self.is_queued = ids, workflow, flows, is_queued
        self.positions: dict[str, tuple[float, float]] = {}

    def box(self, node: Node, wires: list[Wire] | None = None, **more: Any) -> Box:
        """`more` are parameters that follow from where the node stands."""
        made, leaving = node.made, _outs(node, node.wires if wires is None else wires)
        if made.node == "n8n.pause":
            box = self._wait(node, leaving)
        elif made.node == "n8n.call":
            box = self._call(node, leaving)
        elif made.node == "n8n.relay" and self._is_plain(node, leaving):
            box = Box([self.marked(node, step(node.id, "n8n.noop"))], leaving)
        else:
            box = self.item_node(node, node.id, made.node, _own(node) | more, leaving)
        for each in reversed(deepcopy(made.before)):
            box.steps.insert(0, self.marked(node, each | {"id": self.ids.new(each["id"])}))
        box.inputs, box.exclusive = node.inputs, made.node in ("n8n.batches", "n8n.dag_loop")
        if made.node == "n8n.batches" and node.version < 2:
            box.fixed["ended"] = (1, None)
        given = node.raw.get("parameters")
        box.chooses = isinstance(given, dict) and given.get("mode") == "chooseBranch"
        return box

    def item_node(
        self,
        node: Node,
        id: str,
        name: str,
        parameters: Tree,
        leaving: list[Out],
        *,
        last: bool = True,
    ) -> Box:
        """Of a node's several steps, the `last` is the one that gives its outputs."""
        given: Tree = {"name": node.name}
        if name in _VERSIONED and node.version != 1:
            given["version"] = node.version
        given |= {"parameters": plain(parameters)} if parameters else {}
        settings = {
            "remember": node.remember and last,
            "on_error": last and node.on_error != "stop" and node.on_error,
            "execute_once": node.raw.get("executeOnce") is True and not node.disabled,
            "always_output": node.raw.get("alwaysOutputData") is True and last,
            "workflow": bool(parameters) and self._known(node),
        }
        given |= {key: value for key, value in settings.items() if value}
        is_ours = name.startswith("n8n.")
        made: Tree = {"id": id} | ({name: given} if is_ours else {"node": name, "with": given})
        if (retry := _retry_of(node)) and name == node.made.node and last:
            made["retry"] = retry
            given |= {"tries": retry["tries"]} if "on_error" in given else {}
        if not last:
            given["wires"] = {}
        return Box([self.marked(node, made)], leaving, given, node.name)

    def _known(self, node: Node) -> Tree:
        return {key: self._workflow[key] for key in node.knows if key in self._workflow}

    def marked(self, node: Node, made: Tree) -> Tree:
        """A step that stands where the node does: in the file, and on the canvas."""
        self.positions[made["id"]] = node.position
        if made["id"] == node.id and isinstance(note := node.raw.get("notes"), str) and note:
            made = {"id": node.id, "note": note} | made
        return standing_at(made, node.raw)

    def helper(self, node: Node, role: str, name: str, /, **given: Any) -> Tree:
        return self.marked(node, step(self.ids.new(f"{node.id}:{role}"), name, **given))

    def _is_plain(self, node: Node, leaving: list[Out]) -> bool:
        """Whether a step with one port, which leaves the items alone, does all that it has to."""
        if self.is_queued or node.remember or node.inputs > 1 or leaving[1:]:
            return False
        if node.raw.get("executeOnce") is True and not node.disabled:
            return False
        wires = [each.to for each in leaving if isinstance(each.to, Wire)]
        return all(wire.output == 0 and wire.target.inputs == 1 for wire in wires)

    def _wait(self, node: Node, leaving: list[Out]) -> Box:
        own, before = policy(node), []
        parks: Tree = {"sleep": own.get("sleep", f"{{{{ state.{PAUSE} }}}}")}
        if "wait" in own:
            parks = {"wait": node.id, "into": ANSWER}
            parks |= {"timeout": own["timeout"], "route": {"timeout": []}} if own["timeout"] else {}
        elif not own:
            id = self.ids.new(f"{node.id}:time")
            before = self.item_node(
                node, id, "n8n.pause", node.made.parameters, [], last=False
            ).steps
        parks = self.marked(node, {"id": node.id} | parks)
        if "sleep" in own and self._is_plain(node, leaving):
            return Box([parks], leaving)
        box = self.item_node(node, self.ids.new(f"{node.id}:resume"), "n8n.resume", {}, leaving)
        box.steps[:0] = [*before, parks]
        return box

    def _call(self, node: Node, leaving: list[Out]) -> Box:
        parameters = _own(node)
        id, flow, retry = self.ids.new(f"{node.id}:call"), self._flows(node), _retry_of(node)
        before = self.item_node(node, id, "n8n.call", parameters, [], last=False).steps
        goes_on = node.on_error != "stop"
        runs: Tree = {"id": node.id}
        if parameters.get("mode") == "each":
            runs |= {"scatter": flow, "over": f"{CALL}.inputs", "into": f"{CALL}.results"}
            runs |= {"concurrency": 1} | ({"retry": retry} if retry else {})
            runs |= {"on_error": "continue", "errors": f"{CALL}.errors"} if goes_on else {}
        else:
            runs |= {"flow": flow, "inputs": {"items": f"{CALL}.inputs.0.items"}}
            runs["outputs"] = {f"{CALL}.items": "items"}
            if retry or goes_on:
                errors = [{"index": 0, "failure": {"message": "{{ error.message }}"}}]
                runs = {"id": self.ids.new(f"{node.id}:try"), "try": [self.marked(node, runs)]}
                runs |= {"retry": retry} if retry else {}
                runs |= {"fallback": {f"{CALL}.errors": errors}} if goes_on else {}
        box = self.item_node(node, self.ids.new(f"{node.id}:result"), "n8n.returned", {}, leaving)
        box.steps[:0] = [*before, self.marked(node, runs)]
        return box


def mentions(node: Node, text: str) -> bool:
    return text in json.dumps(node.raw.get("parameters"), default=str)
