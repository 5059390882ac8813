"""The id of each box of a drawing: the one it had or is given, or else the usual one."""

from collections import defaultdict
from collections.abc import Mapping

from anabranch.authoring.ids import fork_id, gather_id, usual_id
from anabranch.authoring.lower import Placed, Ports
from anabranch.formats.drawings.graph import Graph
from anabranch.formats.drawings.nesting import Nesting
from anabranch.formats.drawings.shape import MAIN, unique
from anabranch.formats.drawings.sketch import ENDS, Anchor, text_of


class Ids:
    def __init__(
        self, graph: Graph, loose: Mapping[str, Placed | None], ports: Mapping[str, Ports],
        nesting: Nesting,
    ) -> None:  # fmt: skip
        self._graph, self._loose, self._ports = graph, loose, ports
        self._nesting, self._pairs = nesting, nesting.pairs
        self._ids: dict[str, str] = {}
        self._taken: dict[str | None, set[str]] = defaultdict(set)
        self._forced: set[str] = set()
        """The boxes that turned out to need their ids written."""
        self._renamed: set[str] = set()
        # Boxes that keep their ids go first, so that a newcomer takes none of them.
        gathers = set(self._pairs.values())
        own = [key for key in graph.boxes if key not in gathers]
        for key in sorted(own, key=graph.has_changed_scope):
            if (id := self._kept_id(key)) is not None:
                self._give(key, id)
        for key in own:
            if key not in self._ids and graph.boxes[key]["options"].get("id") not in (None, ""):
                self._give(key, text_of(graph.boxes[key]["options"]["id"]))
        for key in graph.boxes:
            self.of(key)

    def must_be_written(self, key: str) -> bool:
        return key in self._forced or self._usual(key) not in (None, self.of(key))

    def mend(self, ids: Mapping[str, str]) -> bool:
        """Given the ids that the steps turned out to have, whether they must be written again."""
        graph = self._graph
        wrong = {key for key, id in ids.items() if id != self._ids[key]} - self._forced
        is_wrong = bool(wrong)
        for key in sorted(wrong - graph.was.keys() - self._renamed):
            # A new box takes the id that it would have anyway, if that is free.
            if ids[key] not in self._taken[graph.scope(graph.lane_of(key))]:
                self._renamed.add(key)
                self._give(key, ids[key])
                wrong.remove(key)
        self._forced |= wrong
        return is_wrong

    def _kept_id(self, key: str) -> str | None:
        box, was = self._graph.boxes[key], self._graph.was.get(key)
        if was is None or box["kind"] in ENDS:
            return None
        naming = ["id", *[box["kind"]] * (box["kind"] in ("node", "wait", "flow"))]
        old, new = was.box["options"], box["options"]
        return was.box["id"] if all(old.get(each) == new.get(each) for each in naming) else None

    def _give(self, key: str, id: str) -> None:
        graph = self._graph
        taken = self._taken[graph.scope(graph.lane_of(key))]
        self._ids[key] = id = id if graph.boxes[key]["kind"] in ENDS else unique(id, taken, "-")
        taken.add(id)
        if key in self._pairs:
            self._ids[self._pairs[key]] = gather_id(id)
            taken.add(gather_id(id))

    def of(self, key: str) -> str:
        if key not in self._ids:
            split = next((each for each, gather in self._pairs.items() if gather == key), None)
            if split is not None:
                self.of(split)
            else:
                self._give(key, self._usual(key) or self._graph.boxes[key]["kind"])
        return self._ids[key]

    def _usual(self, key: str) -> str | None:
        """The id that it has unless it is given one. None if only loading it would tell."""
        graph, nesting = self._graph, self._nesting
        kind, first = graph.boxes[key]["kind"], None
        branches = self._ports[key].onward
        if kind == "split" and key not in self._pairs:
            return fork_id(branches)
        if kind == "split":
            wired = (each for each in branches if graph.wires[key].get(each) != self._pairs[key])
            first = nesting.inside.get(Anchor(key, next(wired, "")))
        elif kind in ("loop", "try", "scatter") and graph.has_body(key):
            lane = graph.held[key].get("body", "")
            first = next(iter(nesting.after[lane]), None)
            first = first if graph.wires.get(lane) == {MAIN: first} else None
        elif kind != "sleep":
            return placed.id if (placed := self._loose[key]) else None
        return None if first is None else usual_id(kind, self.of(first), graph.boxes[first]["kind"])
