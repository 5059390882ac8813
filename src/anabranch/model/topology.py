"""What the wiring of one graph implies for its splits and gathers."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from anabranch.model.graph import ENDS, FAILED, Gather, Graph, Placement, Split

ENTRYPOINTS = "(entrypoints)"
"""The id of the split that several entrypoints amount to."""

Exits = dict[int, list[str]]
"""Where each body leads, by its `id()`. The graphs of a flow share one, so each is read once."""


def reachable(
    starts: Iterable[str],
    edges: Mapping[str, Iterable[str]],
    passes: Callable[[str], bool] = lambda _: True,
) -> set[str]:
    """The starts and all that they lead to. An id that does not pass is reached but not left."""
    seen = set(starts)
    pending = list(seen)
    while pending:
        if passes(current := pending.pop()):
            fresh = [each for each in edges.get(current, ()) if each not in seen]
            seen.update(fresh)
            pending += fresh
    return seen


def targets(placement: Placement, exits: Exits, *, failing: bool = True) -> list[str]:
    """Where a strand can go from here, by a port, a jump out of a body, or an end in one."""
    found = [
        target
        for port, target in placement.routes.items()
        if failing or port != FAILED or isinstance(placement, Split)
    ]
    for body in placement.bodies().values():
        if id(body) not in exits:
            inner = [to for each in body.placements for to in targets(each, exits)]
            own = {each.id for each in body.placements if not isinstance(each, ENDS)}
            every = dict.fromkeys([*body.entrypoints.values(), *inner])
            exits[id(body)] = [to for to in every if to not in own]
        found += exits[id(body)]
    return found


class Topology:
    """Answers questions about the placements that stand directly in one graph."""

    def __init__(self, graph: Graph, exits: Exits, start: str = ENTRYPOINTS) -> None:
        self._exits = exits
        self.placements = {each.id: each for each in graph.placements}
        if len(graph.entrypoints) == 1:
            [self.entry] = graph.entrypoints.values()
        else:
            self.entry = start
            self.placements[start] = Split(id=start, routes=graph.entrypoints)
        self.edges = self._edges(failing=True)
        self._cyclic: dict[str, bool] = {}
        self.gathers = [id for id, each in self.placements.items() if isinstance(each, Gather)]

    def _edges(self, *, failing: bool) -> dict[str, list[str]]:
        return {
            id: [
                to
                for to in dict.fromkeys(targets(each, self._exits, failing=failing))
                if to in self.placements
            ]
            for id, each in self.placements.items()
        }

    @cached_property
    def ordinary(self) -> set[str]:
        """What can be reached without leaving by a `failed` port."""
        return reachable([self.entry], self._edges(failing=False))

    @cached_property
    def sources(self) -> dict[str, list[str]]:
        sources: dict[str, list[str]] = {id: [] for id in self.placements}
        for id, following in self.edges.items():
            for target in following:
                sources[target].append(id)
        return sources

    @cached_property
    def _dominator(self) -> dict[str, str]:
        """The nearest placement that every way to each placement passes through."""
        order: dict[str, int] = {}  # by the time at which a depth-first search leaves each
        seen, stack = {self.entry}, [(self.entry, iter(self.edges.get(self.entry, ())))]
        while stack:
            child = next((each for each in stack[-1][1] if each not in seen), None)
            if child is None:
                order[stack.pop()[0]] = len(order)
            else:
                seen.add(child)
                stack.append((child, iter(self.edges[child])))
        above, changed = {self.entry: self.entry}, True
        while changed:
            changed = False
            for id in list(order)[-2::-1]:
                best, *others = (each for each in self.sources[id] if each in above)
                for other in others:
                    while best != other:
                        if order[best] < order[other]:
                            best = above[best]
                        else:
                            other = above[other]
                changed |= above.get(id) != best
                above[id] = best
        return above

    @cached_property
    def owners(self) -> dict[str, str | None]:
        """The split above each gather's sources: one visit of it is one round of the gather."""
        owners: dict[str, str | None] = dict.fromkeys(self.gathers)
        closed = {
            each.gather: id for id, each in self.placements.items() if isinstance(each, Split)
        }
        for gather in filter(self._dominator.__contains__, self.gathers):
            id = gather
            while id != self.entry and owners[gather] is None:
                id = self._dominator[id]
                if isinstance(self.placements[id], Split):
                    owners[gather] = id
        return {gather: closed.get(gather, owner) for gather, owner in owners.items()}

    @cached_property
    def ahead(self) -> dict[str, set[str]]:
        """The gathers that each placement leads to without starting their round anew."""
        ahead: dict[str, set[str]] = {id: set() for id in self.placements}
        for gather, owner in self.owners.items():
            for id in reachable([gather], self.sources, lambda id: id != owner) - {owner}:  # noqa: B023
                ahead[id].add(gather)
        return ahead

    def nearest(self, start: str) -> list[str]:
        """The gathers ahead of a placement that no other one comes before."""
        ahead = self.ahead.get(start, set())

        def passes(id: str) -> bool:
            return id not in ahead and not ahead.isdisjoint(self.ahead.get(id, ()))

        return sorted(reachable([start], self.edges, passes) & ahead)

    def is_on_a_cycle(self, id: str) -> bool:
        if id not in self._cyclic:
            self._cyclic[id] = id in reachable(self.edges[id], self.edges)
        return self._cyclic[id]

    def beyond(self, gather: str) -> set[str]:
        """What a gather leads to before its round starts anew."""
        return reachable([gather], self.edges, lambda id: id != self.owners[gather])

    @cached_property
    def widened(self) -> set[str]:
        """The gathers that one branch can send several strands to, through an open split."""
        splits = [id for id, each in self.placements.items() if isinstance(each, Split)]
        return {gather for id in splits if not self.is_closed(id) for gather in self.ahead[id]}

    def is_closed(self, split: str) -> bool:
        """Whether at most one strand of the split can go on to a gather around it.

        A closed split is an ordinary step to what encloses it. The branches of an open one
        become strands of the enclosing round.
        """
        outer = self.ahead[split]
        if not outer:
            return True

        def seals(gather: str) -> bool:
            def passes(id: str) -> bool:
                return id != gather and id not in outer

            return not outer & reachable([split], self.edges, passes)

        starts = self.edges[split]
        own = {each for id in starts for each in self.ahead[id] if self.owners[each] == split}
        return any(map(seals, own))
