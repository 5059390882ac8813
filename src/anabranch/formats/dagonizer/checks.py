"""What Dagonizer refuses when a document is registered, and what we could not translate."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from anabranch.authoring.nodes import Node
from anabranch.formats.dagonizer.dag import (
    GATHER,
    PHASE,
    SCATTER,
    SINGLE,
    STRATEGIES,
    TERMINAL,
    Dag,
    expand,
    path_of,
    reference_in,
)
from anabranch.formats.dagonizer.schema import Tree, fault
from anabranch.model.errors import Fault, nearest, suggest
from anabranch.model.topology import reachable
from anabranch.nodes.dagonizer import REDUCERS

if TYPE_CHECKING:
    from anabranch.formats.dagonizer.registry import Registry

PARKED = "parked"

_Problem = tuple[str, Tree, str | None]
"""What is wrong, in which mapping, and at which key."""


def registration(dag: Dag, registry: "Registry") -> Iterator[Fault]:
    for problem in _document(dag):
        yield fault(dag.iri, *problem)
    seen: set[tuple[str, str]] = set()
    for each in dag.document["nodes"]:
        for key in ("@id", "name"):
            if (key, each[key]) in seen:
                yield fault(each["name"], f"its {key} is another placement's too.", each, key)
            seen.add((key, each[key]))
        for problem in _placement(each, dag, registry):
            yield fault(each["name"], *problem)


def _document(dag: Dag) -> Iterator[_Problem]:
    yield from _expands(dag, dag.document["@id"], dag.document, "@id")
    first: dict[str, str] = {}
    for prefix, value in dag.prefixes.items():
        if first.setdefault(value, prefix) != prefix:
            message = f"the prefixes {first[value]!r} and {prefix!r} stand for the same IRI."
            yield message, dag.document["@context"], prefix
    yield from _targets(dag, dag.entrypoints)


def _expands(dag: Dag, reference: str, holder: Tree, key: str) -> Iterator[_Problem]:
    if expand(reference, dag.prefixes) is None:
        prefix, colon, _ = reference.partition(":")
        if prefix and colon:
            advice = suggest(prefix, dag.prefixes)
            yield f"{reference!r} has a prefix that @context lacks. {advice}", holder, key
        else:
            yield f"{reference!r} is no IRI. Write one such as 'urn:app:{reference}'.", holder, key


def _targets(dag: Dag, routes: Tree) -> Iterator[_Problem]:
    for port, target in routes.items():
        if target not in dag.placements:
            advice = suggest(target, dag.placements)
            yield f"{port!r} leads to {target!r}, which is no placement. {advice}", routes, port
        elif dag.kind(target) == PHASE:
            yield f"{port!r} leads to {target!r}, but nothing may lead to a phase.", routes, port


def _placement(placement: Tree, dag: Dag, registry: "Registry") -> Iterator[_Problem]:
    kind = placement["@type"]
    yield from _targets(dag, placement.get("outputs", {}))
    for holder, key in _nodes_in(placement):
        yield from _expands(dag, holder[key], holder, key)
    holder, references = reference_in(placement)
    for reference in references:
        yield from _expands(dag, reference, holder, "dag")
    if len(set(references)) < len(references):
        yield "it lists a candidate twice.", holder["dag"], "candidates"
    if isinstance(holder.get("dag"), dict):
        yield from _path(holder["dag"]["path"], holder["dag"], "path")
    for mapping in placement.get("stateMapping", {}).values():
        for destination, source in mapping.items():
            yield from _path(destination, mapping, destination, written=True)
            yield from _path(source, mapping, destination)
    if kind == SINGLE:
        outputs = placement["outputs"]
        for port in registry.outputs(dag.absolute(placement["node"]), outputs).values():
            if port != PARKED and port not in outputs:
                near = nearest(port, outputs)
                advice = f"Is {near!r} meant to be that?" if near else "Add it to `outputs`."
                yield f"has no route for its node's port {port!r}. {advice}", placement, "outputs"
    elif kind == SCATTER:
        yield from _scatter(placement)
        yield from _misspelt(placement, "reducer", REDUCERS, registry)
    elif kind == GATHER:
        yield from _gather(placement, dag)
        yield from _misspelt(placement["gather"], "strategy", STRATEGIES, registry)


def _misspelt(
    holder: Tree, key: str, built_in: Collection[str], registry: "Registry"
) -> Iterator[_Problem]:
    """Any other name is a node's, and the loader would look for the nearest among those."""
    if key not in holder or (name := holder[key]) in built_in:
        return
    if isinstance(found := registry.code(name) or registry.names.get(name), type):
        takes = "outputs" if key == "reducer" else "records"
        yield f"{name!r} is a class. Make it a node with the parameter {takes!r}.", holder, key
    elif found is None and (near := nearest(name, built_in, cutoff=0.8)):
        yield f"there is no {key} {name!r}. Did you mean {near!r}?", holder, key


def _nodes_in(placement: Tree) -> Iterator[tuple[Tree, str]]:
    """Where it names nodes by IRI."""
    if "node" in (holder := placement.get("body", placement)):
        yield holder, "node"
    if (gather := placement.get("gather", {})).get("strategy") == "custom":
        if "customNode" in gather:
            yield gather, "customNode"


def _path(path: str, holder: Tree, key: str, *, written: bool = False) -> Iterator[_Problem]:
    if "{{" in path:
        yield f"the path {path!r} would look like an expression. Rename that field.", holder, key
    elif not all(path.split(".") if written else [path_of(path)]):
        yield f"the path {path!r} has an empty part, so it leads nowhere.", holder, key
    elif "[*]" in path and not written:
        yield f"the path {path!r} has [*], which selects nothing. Name the list.", holder, key


def _scatter(scatter: Tree) -> Iterator[_Problem]:
    yield from _path(scatter["source"], scatter, "source")
    if len(scatter["body"]) != 1:
        yield "its body needs either 'node' or 'dag'.", scatter, "body"
    elif "node" in scatter["body"] and "container" in scatter:
        yield "its body is a node, so it cannot have a container.", scatter, "container"
    if any(each in scatter.get("itemKey", "") for each in (".", "{{")):
        yield "its itemKey must be one part of a path, with no '.' or '{{'.", scatter, "itemKey"
    reservoir = scatter.get("execution", {}).get("reservoir")
    if reservoir and not reservoir["keyField"].strip():
        yield "its keyField is blank.", reservoir, "keyField"


def _gather(gather: Tree, dag: Dag) -> Iterator[_Problem]:
    sources, settings, policy = gather["sources"], gather["gather"], gather.get("policy", {})
    entries = list(map(dag.entry_iri, dag.entrypoints))
    for source in sources:
        if source not in dag.placements and source not in entries:
            advice = suggest(source, [*entries, *dag.placements])
            yield f"its source {source!r} is no placement or entrypoint. {advice}", sources, source
        elif source in dag.placements and dag.kind(source) is not None:
            if GATHER not in map(dag.kind, dag.edges[source]):
                yield f"its source {source!r} leads to no gather.", sources, source
    if "quorum" in policy and policy.get("mode") != "quorum":
        yield "it has a quorum, so its mode must be 'quorum'.", policy, "quorum"
    elif policy.get("quorum", 0) > len(sources):
        yield f"its quorum is more than its {len(sources)} sources.", policy, "quorum"
    if (needed := STRATEGIES.get(settings["strategy"])) is None:
        return
    if needed not in settings:
        yield f"the strategy {settings['strategy']!r} needs {needed!r}.", settings, "strategy"
    elif needed != "customNode":
        lists = settings[needed]
        for path in [lists] if isinstance(lists, str) else lists.values():
            if "" in path.split("."):
                yield from _path(path, settings, needed, written=True)


def recursion(dags: Mapping[str, Dag]) -> Iterator[Fault]:
    calls = {iri: dag.calls for iri, dag in dags.items()}
    reach = {iri: reachable(dag.calls, calls) for iri, dag in dags.items()}
    for iri, dag in dags.items():
        group = {each for each in reach[iri] if iri in reach.get(each, ())}
        if group and not _can_end(dag, group):
            message = "it embeds itself on every way to a terminal, so it could never end."
            yield fault(iri, message, dag.document, "@id")


def _can_end(dag: Dag, group: set[str]) -> bool:
    def passes(id: str) -> bool:
        return id in dag.placements and group.isdisjoint(dag.callees(dag.placements[id]))

    reached = reachable(dag.entrypoints.values(), dag.edges, passes)
    return any(dag.kind(id) in (TERMINAL, None) for id in reached)


def unknown_names(dag: Dag, registry: "Registry") -> Iterator[Fault]:
    """The loader finds these too, but never sees a document that has other faults."""
    for each in dag.placements.values():
        for holder, key in _nodes_in(each):
            if (name := expand(holder[key], dag.prefixes)) and registry.code(name) is None:
                advice = suggest(name, registry.names.known(Node))
                yield fault(each["name"], f"there is no node {name!r}. {advice}", holder, key)
        for iri in dag.callees(each):
            if iri not in registry.seen and not registry.flow(iri):
                advice = suggest(iri, [*registry.seen, *registry.nearby])
                message = f"there is no document {iri!r}. {advice}"
                yield fault(each["name"], message, reference_in(each)[0], "dag")
