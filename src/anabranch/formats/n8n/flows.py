"""The flows that an export comes to: its workflow, and those that this one runs."""

from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

from anabranch.formats.documents.names import Names
from anabranch.formats.n8n.boxes import Boxes, policy
from anabranch.formats.n8n.canvas import canvas
from anabranch.formats.n8n.choosing import choose, name_of
from anabranch.formats.n8n.containers import Containers
from anabranch.formats.n8n.core.given import number
from anabranch.formats.n8n.export import Node, Remarks, Tree, Wire, standing_at, workflows_in
from anabranch.formats.n8n.graph import Graph
from anabranch.formats.n8n.nesting import Nesting
from anabranch.formats.n8n.routing import Box, Out, step
from anabranch.model.errors import FlowError
from anabranch.nodes.n8n.triggers import REQUEST
from anabranch.nodes.n8n.turns import TRIGGER

MOST_WORKFLOWS = 200
_HARMLESS = (
    "executionOrder", "timezone", "executionTimeout", "errorWorkflow", "callerPolicy", "callerIds",
    "saveManualExecutions", "saveExecutionProgress", "saveDataErrorExecution",
    "saveDataSuccessExecution", "timeSavedPerExecution", "timeSavedMode", "availableInMCP",
    "binaryMode",
)  # fmt: skip


class Translation:
    def __init__(
        self, tree: Any, names: Names, others: Iterable[Any], remarks: Remarks, chosen: str
    ) -> None:
        self._own, self._others, self._names = workflows_in(tree), others, names
        self.remarks = remarks
        self.typed: dict[str, str] = {}
        """The tokens that were typed into parameters, by the names of their secrets."""
        self.name, main = choose(tree, chosen, remarks)
        self._called: dict[int, tuple[str, Tree]] = {}
        self._found: dict[int, Tree] = {}
        self._hooks: Tree = {}
        made = self._flow(main, self.name, called=False)
        flows = self._hooks
        while todo := [each for each in self._called.values() if each[0] not in flows]:
            if len(self._called) > MOST_WORKFLOWS:
                self.remarks.refuse(main, "", f"it runs over {MOST_WORKFLOWS} other workflows.")
                break
            flows |= {name: self._flow(written, name, called=True) for name, written in todo}
        if self.remarks.faults:
            faults = [*self.remarks.faults, *self.remarks.unsupported]
            raise FlowError(self.name, sorted(faults, key=lambda each: each.line or 0))
        told = [*self.remarks.notes, *self.remarks.secret_lines().values()]
        about = "\n".join(["Imported from n8n.", *told])
        made = (
            {"name": self.name, "description": about} | made | ({"flows": flows} if flows else {})
        )
        self.tree = standing_at(made, main)

    @cached_property
    def _beside(self) -> list[Tree]:
        return [each for tree in self._others for each in workflows_in(tree)]

    def _find(self, caller: Tree, node: Node) -> str:
        """Note the workflow that a node runs. Returns what is wrong, if it is not at hand."""
        wanted = policy(node)
        found = [caller] if "itself" in wanted else workflows_in(wanted.get("workflow"))[:1]
        if "id" in wanted:
            found = _with("id", wanted["id"], self._own) or _with("id", wanted["id"], self._beside)
        if not found and "id" in wanted:
            unnumbered = [each for each in (*self._own, *self._beside) if not each.get("id")]
            found = _with("name", wanted["name"], unnumbered)
        if not found:
            which = f"{wanted.get('id')!r}" + f" ({wanted.get('name')})" * bool(wanted.get("name"))
            advice = "Export it, and put it beside this file or give it with --app."
            return f"The workflow {which} that it runs is not here. {advice}"
        self._found[id(node.made)] = found[0]
        return ""

    def _flow_of(self, node: Node) -> str:
        written = self._found[id(node.made)]
        if id(written) not in self._called:
            name, taken = name_of(written), {self.name, *(it for it, _ in self._called.values())}
            while name in taken:
                name += " (called)"
            self._called[id(written)] = name, written
        return self._called[id(written)][0]

    def _flow(self, written: Tree, name: str, *, called: bool) -> Tree:
        faults = len(self.remarks.faults)
        graph = Graph(written, name, self._names, self.remarks, partial(self._find, written))
        self.typed |= graph.shared.typed
        if not (starts := graph.starts(called=called)):
            lack = "no trigger by which another workflow can run it" if called else "no nodes"
            if len(self.remarks.faults) == faults:
                self.remarks.refuse(written, name if called else "", f"it has {lack}.")
            return {}
        graph.review(starts, f"{name} > " * called)
        self._note_settings(graph, name)
        triggers = {} if called else self._triggers(starts)
        nesting = Nesting(starts, graph.ids, self.remarks)
        if len(self.remarks.faults) > faults:
            return {}
        boxes = Boxes(graph.ids, self._about(graph), self._flow_of, is_queued=graph.is_queued)
        finish = step(graph.ids.new("finish"), "n8n.return" if called else "n8n.finish")
        right = max((each.position for each in nesting.nodes), key=lambda place: place[0])
        boxes.positions[finish["id"]] = (right[0] + 200, right[1])
        first = starts[0] if len(starts) == 1 else _choice(starts, boxes)
        steps = Containers(nesting, boxes, self.remarks).top(first, [finish])
        if (limit := number(graph.settings.get("executionTimeout"), 0)) > 0:
            steps = [{"id": graph.ids.new("execution"), "group": steps, "timeout": limit}]
        made: Tree = {"state": {"items": []}} | triggers
        post = next((it.made.post for it in starts if it.made.webhook and not called), None)
        made |= {"steps": steps} | ({"post": post} if post else {})
        return standing_at(
            made | {"canvas": canvas(steps, boxes.positions, graph.stickies)}, written
        )

    def _about(self, graph: Graph) -> Tree:
        about = {key: graph.written.get(key) for key in ("id", "name", "active")}
        about["timezone"] = graph.shared.zone
        return {key: value for key, value in about.items() if isinstance(value, str | int)}

    def _triggers(self, starts: list[Node]) -> Tree:
        hooks = [node for node in starts if node.made.webhook is not None]
        for node in hooks[1:]:
            self._hooks[name := f"{self.name}: {node.id}"] = _entrance(self.name, node)
            self.remarks.note(f"The webhook {node.name!r} is served as the flow {name!r}.")
        schedules: list[Tree] = []
        for node in starts:
            for each in node.made.schedules:
                if starts[1:]:
                    input = each.get("input", {}) | {TRIGGER: node.id}
                    each = each | {"name": f"trigger-{len(schedules) + 1}", "input": input}
                schedules.append(each)
        made: Tree = {"webhook": hooks[0].made.webhook} if hooks else {}
        return made | ({"schedules": schedules} if schedules else {})

    def _note_settings(self, graph: Graph, name: str) -> None:
        if (handler := graph.settings.get("errorWorkflow")) not in (None, "", "DEFAULT"):
            self.remarks.note(
                f"The error workflow {handler!r:.40} of {name!r} is not run. A failed run is kept, "
                "and can be resumed; to act on one, give the imported flow a `post` step."
            )
        for key in (each for each in graph.settings if each not in _HARMLESS):
            self.remarks.note(f"The setting `{key}` of {name!r} has no effect here.")
        if graph.written.get("pinData"):
            self.remarks.note(
                f"The pinned data of {name!r} is ignored, as in n8n's production runs."
            )


def _entrance(flow: str, hook: Node) -> Tree:
    """A flow has one webhook. So a further one gets a flow that runs the workflow from there."""
    run = {"flow": flow, "inputs": {REQUEST: REQUEST, TRIGGER: TRIGGER}}
    return {
        "state": {"items": [], REQUEST: {"body": None}, TRIGGER: hook.id},
        "webhook": hook.made.webhook,
        "steps": [{"id": hook.id} | run | {"outputs": {"items": "items"}}],
    } | ({"post": hook.made.post} if hook.made.post else {})


def _choice(starts: list[Node], boxes: Boxes) -> Box:
    hooks = [node.id for node in starts if node.made.webhook is not None]
    given = {"triggers": [node.id for node in starts]} | ({"webhook": hooks[0]} if hooks else {})
    made = step(boxes.ids.new("start"), "n8n.start", **given)
    x, y = min(node.position for node in starts)
    boxes.positions[made["id"]] = (x - 200, y)
    return Box(
        [made], [Out(it.id, at, Wire(it, 0, it, 0)) for at, it in enumerate(starts)], exclusive=True
    )


def _with(key: str, value: Any, workflows: list[Tree]) -> list[Tree]:
    return [each for each in workflows if value and str(each.get(key)) == str(value)]
