"""An export's workflows, nodes and wires, however they were saved."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from anabranch.formats.documents.options import Spot
from anabranch.formats.documents.tree import Located, located
from anabranch.formats.n8n.core import BASE, Translated
from anabranch.formats.n8n.core.given import number
from anabranch.model.errors import Fault
from anabranch.nodes.n8n.wires import Output

Tree = dict[str, Any]

STICKY = BASE + "stickyNote"
MOST_NODES, MOST_WIRES = 5_000, 20_000
_ON_ERROR = {
    "stopWorkflow": "stop",
    "continueRegularOutput": "regular_output",
    "continueErrorOutput": "error_output",
}


def workflows_in(tree: Any, depth: int = 0) -> list[Tree]:
    """The command line writes a list, the API puts `data` around it, and a template `workflow`."""
    if isinstance(tree, dict) and isinstance(nodes := tree.get("nodes"), list):
        if "connections" in tree or any(isinstance(n, dict) and "typeVersion" in n for n in nodes):
            return [tree]
    if depth > 3 or not isinstance(tree, dict | list):
        return []
    inner = tree if isinstance(tree, list) else map(tree.get, ("data", "workflow", "workflows"))
    return [found for each in inner for found in workflows_in(each, depth + 1)]


@dataclass
class Remarks:
    """What the user is told. With a fault there is no flow."""

    faults: list[Fault] = field(default_factory=list)
    unsupported: list[Fault] = field(default_factory=list)
    """What the placeholders will say."""
    notes: dict[str, None] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)

    def refuse(self, written: Any, place: str, message: str) -> None:
        self.faults.append(Spot(None, None).at(written).fault(place, message))

    def note(self, message: str) -> None:
        self.notes[message] = None

    def secret_lines(self) -> dict[str, str]:
        return {name: f"Set the secret {name}: {what}." for name, what in self.secrets.items()}


@dataclass(eq=False)
class Node:
    name: str
    raw: Tree
    id: str = ""
    """That of its step."""
    made: Translated = field(default_factory=lambda: Translated("n8n.relay"))
    wires: list["Wire"] = field(default_factory=list)
    """Those out of it, in the order of their turns."""
    inputs: int = 1
    """How many it waits for, which n8n tells from its wires."""
    remember: bool = False
    names: frozenset[str] = frozenset()
    """The nodes that its expressions name."""
    knows: list[str] = field(default_factory=list)
    """What its expressions need to be told of the workflow."""

    @property
    def type(self) -> str:
        return str(self.raw.get("type"))

    @property
    def kind(self) -> str:
        """The name of a core node, without its package. A disabled node is of no kind."""
        is_core = self.type.startswith(BASE) and not self.disabled
        return self.type.removeprefix(BASE) if is_core else ""

    @property
    def disabled(self) -> bool:
        return self.raw.get("disabled") is True

    @property
    def version(self) -> Any:
        return self.raw.get("typeVersion", 1)

    @property
    def position(self) -> tuple[float, float]:
        given = self.raw.get("position")
        x, y, *_ = [*given, 0, 0] if isinstance(given, list) else [0, 0]
        return number(x, 0), number(y, 0)

    @property
    def on_error(self) -> str | None:
        """None for a way that is not known."""
        if self.disabled:
            return "stop"
        if (given := self.raw.get("onError")) in (None, "stopWorkflow"):
            return "regular_output" if self.raw.get("continueOnFail") is True else "stop"
        return _ON_ERROR.get(str(given))


@dataclass(eq=False)
class Wire:
    source: Node
    output: Output
    target: Node
    input: int

    def __str__(self) -> str:
        return f"the wire from {self.source.name!r} to {self.target.name!r}"


def listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def reached(
    starts: Iterable[Node], wires: Callable[[Node], list[Wire]] = lambda node: node.wires
) -> list[Node]:
    """Depth first, so that a node comes after any that all ways to it pass."""
    seen: dict[Node, None] = {}
    pending = list(starts)[::-1]
    while pending:
        if (node := pending.pop()) not in seen:
            seen[node] = None
            pending += [wire.target for wire in reversed(wires(node))]
    return list(seen)


def standing_at(made: Tree, written: Tree) -> Tree:
    """Its faults are reported where `written` begins, since its keys are not in the file."""
    if isinstance(tree := located(made, written), Located):
        tree.lines = {}
    return tree


def read(workflow: Tree, remarks: Remarks) -> list[Node]:
    """Its nodes, with their wires as they are written."""
    nodes: dict[str, Node] = {}
    if len(workflow["nodes"]) > MOST_NODES:
        remarks.refuse(workflow, "", f"it has over {MOST_NODES:,} nodes. Make sub-workflows.")
        return []
    for index, raw in enumerate(workflow["nodes"]):
        name = raw.get("name") if isinstance(raw, dict) else None
        if not isinstance(name, str) or not name or not isinstance(raw.get("type"), str):
            where = raw if isinstance(raw, dict) else workflow
            remarks.refuse(where, f"node {index + 1}", "needs a `name` and a `type`, as text.")
        elif name in nodes and raw["type"] == STICKY:
            nodes[f"\0{index}"] = Node(name, raw)
        elif name in nodes:
            remarks.refuse(raw, name, "is the name of two nodes, which wires cannot tell apart.")
        else:
            nodes[name] = Node(name, raw)
            if isinstance(version := raw.get("typeVersion"), str):
                raw["typeVersion"] = number(version, 0) or version
    count = 0
    for source, output, written in _connections(workflow, remarks):
        if (count := count + 1) > MOST_WIRES:
            remarks.refuse(workflow, "", f"it has over {MOST_WIRES:,} wires. Make sub-workflows.")
            return []
        target, input = written["node"], written.get("index") or 0
        if source not in nodes or target not in nodes:
            gone = target if source in nodes else source
            remarks.note(f"The wire from {source!r} to {target!r} is left out: {gone!r} is gone.")
        elif (input := int(number(input, -1))) not in range(100):
            remarks.refuse(written, source, f"has a wire to no input of {target!r}.")
        else:
            nodes[source].wires.append(Wire(nodes[source], output, nodes[target], input))
            nodes[target].inputs = max(nodes[target].inputs, input + 1)
    return list(nodes.values())


def _connections(workflow: Tree, remarks: Remarks) -> Iterator[tuple[str, int, Tree]]:
    def refuse(name: str) -> None:
        shape = '{NODE: {"main": [[{"node": NODE, "index": 0}]]}}'
        remarks.refuse(connections or workflow, name, f"its `connections` are not like {shape}.")

    if not isinstance(connections := workflow.get("connections") or {}, dict):
        return refuse("")
    for source, kinds in connections.items():
        slots = kinds.get("main") or [] if isinstance(kinds, dict) else kinds and 1
        if not isinstance(slots := slots or [], list):
            refuse(source)
            continue
        for output, slot in enumerate(slots):
            for each in filter(None, slot if isinstance(slot, list) else [slot]):
                if isinstance(each, dict) and isinstance(each.get("node"), str):
                    yield source, output, each
                else:
                    refuse(source)


class Ids:
    """Ids that no two steps of a flow share."""

    def __init__(self) -> None:
        self._taken = {"(end)", "(entrypoints)", "end:done", "break", "done", "empty", "failed"}
        self._counts: dict[str, int] = {}

    def new(self, wanted: str) -> str:
        id = wanted = wanted.replace("{", "(").replace("}", ")")
        while id in self._taken or id.endswith(":gather"):
            self._counts[wanted] = self._counts.get(wanted, 1) + 1
            id = f"{wanted} {self._counts[wanted]}"
        self._taken.add(id)
        return id
