"""The splits of a flat graph that can be drawn as containers."""

from collections import defaultdict
from collections.abc import Iterator

from anabranch.model import graph as g
from anabranch.model.topology import reachable, targets


class Splits:
    """A split is closed if nothing from elsewhere leads into its branches or to its gather."""

    def __init__(self, graph: g.Graph) -> None:
        self._placements = {each.id: each for each in graph.placements}
        self._entries = set(graph.entrypoints.values())
        self._edges = {
            id: self._placements.keys() & targets(each, {}) for id, each in self._placements.items()
        }
        self._sources: dict[str, set[str]] = defaultdict(set)
        for id, following in self._edges.items():
            for target in following:
                self._sources[target].add(id)
        self.closed: dict[str, tuple[g.Split, g.Placement]] = {}
        """Each with its gather, and after any that is around it."""
        self.around: dict[str, str] = {}
        """The innermost closed split that each placement is in."""
        found = [
            (each, self._placements[each.gather], self._inside(each.id, each.gather))
            for each in graph.placements
            if isinstance(each, g.Split) and each.gather in self._placements
        ]
        for split, gather, inside in sorted(found, key=lambda each: -len(each[2])):
            homes = {self.around.get(id) for id in (split.id, *inside)}
            if inside and len(homes) == 1 and self.closed.keys().isdisjoint(inside):
                self.closed[split.id] = split, gather
                self.around |= dict.fromkeys(inside, split.id)

    def _inside(self, split: str, gather: str) -> set[str]:
        """The gather, what leads to it, and what only that leads to. Empty if it is not closed."""
        inside = reachable([gather], self._sources, lambda id: id != split) - {split}
        if inside & self._entries or inside & self._edges[gather]:
            return set()
        inside.add(split)
        pending = list(inside - {gather})
        while pending:
            for id in self._edges[pending.pop()] - inside - self._entries:
                if gather not in self._sources[id] and self._sources[id] <= inside:
                    inside.add(id)
                    pending.append(id)
        return inside - {split}

    def needs(self, split: g.Placement) -> Iterator[tuple[str, str, str]]:
        """Each needed branch, a placement that ends it, and the start of the branch in need."""
        if not isinstance(split, g.Split):
            return
        for branch, names in split.needs.items():
            for name in names:
                stops = (split.id, split.gather)
                ahead = reachable([split.routes[name]], self._edges, lambda id: id not in stops)  # noqa: B023
                ends = sorted(id for id in ahead if split.gather in self._edges.get(id, ()))
                yield from ((name, id, split.routes[branch]) for id in ends if id not in stops)
