"""The flows that a document comes to: its own, and one for each document and clone that it runs."""

from typing import Any

from anabranch.formats.dagonizer.dag import GATHER, PHASE, TERMINAL, Dag, literal
from anabranch.formats.dagonizer.gathers import Gathers, Maker
from anabranch.formats.dagonizer.registry import Registry
from anabranch.formats.dagonizer.schema import Tree
from anabranch.formats.dagonizer.steps import INHERITED, Placements
from anabranch.formats.dagonizer.wiring import OUTCOMES, Remarks, Wiring
from anabranch.formats.documents.tree import located
from anabranch.nodes.dagonizer import RECORDS


class Translation:
    def __init__(self, registry: Registry) -> None:
        self._registry, self._remarks = registry, Remarks(dict.fromkeys(registry.notes), {})
        self._flows: dict[str, Any] = {}
        root = registry.root
        # Embedded, a document has no phases and other ends, so that is a flow of its own.
        called = list(root.calls)
        for iri in called:
            if dag := registry.dags.get(iri):
                called += [each for each in dag.calls if each not in called]
        name = f"{root.iri} (top)" if root.iri in called else root.iri
        main = self._flow(name, root, embedded=False)
        for dag in filter(None, map(registry.dags.get, called)):
            self._flows[dag.iri] = located(self._flow(dag.iri, dag, embedded=True), dag.document)
        pre, post = self._phases(root, "pre"), self._phases(root, "post")
        if refusals := list(self._remarks.refusals):
            pre.insert(0, {"node": "dagonizer.refuse", "with": {"because": literal(refusals)}})
        self.notes = list(self._remarks.notes)
        about = (
            f"The Dagonizer document {root.document['name']}, version {root.document['version']}."
        )
        tree = {
            "name": name,
            "description": "\n".join([about, *self.notes]),
            "state": {"metadata": {}},
            "pre": pre,
            **main,
            "post": post,
            "flows": self._flows,
        }
        self.tree = located({key: value for key, value in tree.items() if value}, root.document)

    def _flow(self, name: str, dag: Dag, *, embedded: bool) -> Tree:
        own = "main" if "main" in dag.entrypoints else None
        if embedded:
            own = own or next(iter(dag.entrypoints))
        gathers, wiring = Gathers(dag, own), Wiring(dag, "embedded" if embedded else "top")
        placements = Placements(wiring, own, gathers, self._registry, self._remarks)
        entrypoints, placed = {}, set[str]()
        for label, id in dag.entrypoints.items():
            if dag.kind(id) == GATHER:
                of = "state" if label == own else "clone"
                entrypoints[label] = placements.record(Maker(label, None), id, "success", of)
            elif label == own or dag.kind(id) == TERMINAL:
                entrypoints[label] = wiring.enter(id)
            else:
                clone = Wiring(dag, "clone")
                entrypoints[label] = self._clone(name, label, clone, wiring, gathers)
                placed |= clone.reached
            placements.place_all()
        if embedded:  # whatever embeds it routes each outcome that the document has
            for terminal in dag.of_kind(TERMINAL):
                wiring.end(OUTCOMES[terminal["outcome"]], failed=terminal["outcome"] == "failed")
        self._note_losses(dag, own, placed | wiring.reached, embedded=embedded)
        steps = wiring.finish()
        first = steps[0].get("id") or f"end:{steps[0]['end']}"
        plain = list(entrypoints.values()) == [first]
        return {"steps": steps} if plain else {"entrypoints": entrypoints, "steps": steps}

    def _clone(
        self, outer: str, label: str, inner: Wiring, wiring: Wiring, gathers: Gathers
    ) -> str:
        """An entrypoint that gets a clone: its steps up to a gather have a state of their own."""
        dag, name = wiring.dag, f"{outer} ({label})"
        inner.enter(dag.entrypoints[label])
        Placements(inner, label, gathers, self._registry, self._remarks).place_all()
        self._flows[name] = located({"steps": inner.finish()}, dag.document)
        step = wiring.add(
            dag.document, wiring.id("entrypoint", label), flow=name, inputs=dict(INHERITED)
        )
        gathered = GATHER in map(dag.kind, inner.exits.values())
        if gathered:
            slot = f"_{list(dag.entrypoints).index(label)}"
            step["outputs"] = {f"metadata.{RECORDS}{slot}": f"metadata.{RECORDS}?"}
        routes = {}
        for port, id in inner.exits.items():
            routes[port] = wiring.enter(id)
            if gathered and dag.kind(id) != GATHER:
                routes[port] = wiring.forget(dag.document, step["id"], port, routes[port])
        wiring.route(step, routes)
        return str(step["id"])

    def _note_losses(self, dag: Dag, own: str | None, placed: set[str], *, embedded: bool) -> None:
        note = self._remarks.note
        for id, each in dag.placements.items():
            if each["@type"] == PHASE and embedded:
                note(dag, each, "is left out where the document is embedded, as in Dagonizer.")
            elif each["@type"] not in (PHASE, TERMINAL) and id not in placed:
                note(dag, each, "is left out, since no port that can be taken leads to it.")
        ahead = {label: set(map(dag.kind, dag.before_gathers(label))) for label in dag.entrypoints}
        if own is not None and TERMINAL in ahead.pop(own):
            if any(GATHER in kinds for kinds in ahead.values()):
                message = "changes nothing if its branch ends while others go on to a gather."
                note(dag, dag.placements[dag.entrypoints[own]], message)

    def _phases(self, dag: Dag, phase: str) -> list[Tree]:
        steps = []
        for each in dag.of_kind(PHASE):
            if each["phase"] == phase:
                name = dag.absolute(each["node"])
                ports = self._registry.ports(name) or ()
                routes: Tree = {port: [] for port in ports} if len(ports) > 1 else {}
                if phase == "post":
                    routes["failed"] = [{"id": f"{each['name']}:warn", "node": "dagonizer.warn"}]
                step = {"id": each["name"], "node": name} | ({"route": routes} if routes else {})
                steps.append(located(step, each))
        return steps
