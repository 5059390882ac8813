"""Which steps make records for which gather, and what those must hold."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from anabranch.formats.dagonizer.dag import GATHER, SINGLE, STRATEGIES, Dag, path_of
from anabranch.formats.dagonizer.schema import Tree
from anabranch.model.topology import reachable


class Maker(NamedTuple):
    """A placement that leads to a gather, or with no `id` an entrypoint that is one."""

    label: str | None
    """The entrypoint at which its state began."""
    id: str | None


class Gathers:
    """`own` is the entrypoint that gets the run's state. Each of the others gets a clone."""

    def __init__(self, dag: Dag, own: str | None) -> None:
        self._dag, self._own = dag, own
        self._sources: dict[str, dict[Maker, str]] = defaultdict(dict)
        self._fed: dict[Maker, list[Tree]] = defaultdict(list)
        for maker, id in self._routes():
            gather = dag.placements[id]
            named = (each for each in self._iris(maker) if each in gather["sources"])
            if (iri := next(named, None)) is not None:
                self._sources[id][maker] = iri
                self._fed[maker].append(gather)
        self._slots = {maker: str(index) for index, maker in enumerate(self._fed, 1)}

    def _routes(self) -> Iterator[tuple[Maker, str]]:
        dag = self._dag
        # Every gather goes on with the run's own state.
        starts = [each["@id"] for each in dag.of_kind(GATHER)]
        starts += [] if self._own is None else [dag.entrypoints[self._own]]
        lines = {self._own: reachable(starts, dag.edges)}
        for label, id in dag.entrypoints.items():
            if dag.kind(id) == GATHER:
                yield Maker(label, None), id
            elif label != self._own:
                lines[label] = dag.before_gathers(label)
        for line, ids in lines.items():
            for id in dag.placements:
                if id in ids and dag.kind(id) != GATHER:
                    for target in dict.fromkeys(dag.edges[id]):
                        if dag.kind(target) == GATHER:
                            yield Maker(line, id), target

    def _iris(self, maker: Maker) -> list[str]:
        """What a gather may call it, best first."""
        labels = [] if maker.label is None else [maker.label]
        labels += [label for label, id in self._dag.entrypoints.items() if id == maker.id]
        return [*map(self._dag.entry_iri, labels), *filter(None, [maker.id])]

    def feeds(self, maker: Maker, gather: str) -> bool:
        return maker in self._sources[gather]

    def _name(self, maker: Maker) -> str:
        if maker.id is None:
            return f"entrypoint:{maker.label}"
        name: str = self._dag.placements[maker.id]["name"]
        return name if maker.label == self._own else f"entrypoint:{maker.label} > {name}"

    def making(self, maker: Maker) -> dict[str, Any]:
        """The parameters of `dagonizer.record`, or of `dagonizer.Records`."""
        keep: list[str] = []
        named = False
        for gather in self._fed.get(maker, ()):
            settings, sources = gather["gather"], self._sources[gather["@id"]]
            named |= len(sources) > 1 or is_offered(gather)
            if is_offered(gather):
                keep += filter(None, [gather["sources"][sources[maker]].get("resultField")])
                keep += [""] * (settings["strategy"] != "custom")
            elif settings["strategy"] == "map":
                keep += settings["mapping"]
            elif settings["strategy"] != "discard" and "field" in settings:
                keep.append(settings["field"])
        # The steps of a clone are a flow of their own, whose records get their slot on the way out.
        shared = len(self._dag.entrypoints) > 1 and (maker.label == self._own or maker.id is None)
        given = {
            "by": named and self._name(maker),
            "keep": list(dict.fromkeys(map(path_of, keep))),
            "slot": shared and self._slots.get(maker),
        }
        return {key: value for key, value in given.items() if value}

    def using(self, gather: Tree) -> dict[str, Any]:
        """The parameters of `dagonizer.gather`, or of `dagonizer.offer`."""
        settings, policy = gather["gather"], gather.get("policy", {})
        sources, listed = self._sources[gather["@id"]], list(gather["sources"])
        given: dict[str, Any] = {}
        if policy.get("mode", "all") == "all":
            makers = sorted(sources, key=lambda each: listed.index(sources[each]))
        else:
            makers = sorted(sources, key=lambda each: self._dag.turns.get(each.id or "", (-1, 0)))
            given["first"] = (
                1 if policy["mode"] == "any" else int(policy.get("quorum", len(listed)))
            )
        if not policy.get("includeErrors", True):
            given["errors"] = False
        if is_offered(gather):
            described = {self._name(each): self._described(gather, each) for each in makers}
            published = {"publish": True} if settings["strategy"] == "custom" else {}
            return {"sources": described, **given, **published}
        order = {"order": list(map(self._name, makers))} if len(makers) > 1 else {}
        return _strategy(settings) | order | given

    def _described(self, gather: Tree, maker: Maker) -> dict[str, Any]:
        iri = self._sources[gather["@id"]][maker]
        source: dict[str, Any] = {"iri": iri}
        if field := gather["sources"][iri].get("resultField"):
            source["result"] = path_of(field)
        if maker.id is not None and self._dag.kind(maker.id) != SINGLE:
            if self._dag.callees(self._dag.placements[maker.id]):
                source["flow"] = True
        return source


def is_offered(gather: Tree) -> bool:
    """Whether a node of the app's gets its records."""
    strategy = gather["gather"]["strategy"]
    return strategy == "custom" or strategy not in STRATEGIES


def _strategy(settings: Tree) -> dict[str, Any]:
    strategy = settings["strategy"]
    given = {"strategy": strategy}
    if strategy == "map":
        return given | {"mapping": {path_of(key): to for key, to in settings["mapping"].items()}}
    if needed := STRATEGIES[strategy]:
        given[needed] = settings[needed]
        if "field" in settings:
            given["field"] = path_of(settings["field"])
    return given
