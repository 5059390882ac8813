"""Each kind of placement, as steps of ours."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from anabranch.formats.dagonizer import dag as d
from anabranch.formats.dagonizer.checks import PARKED
from anabranch.formats.dagonizer.dag import literal, path_of, quoted
from anabranch.formats.dagonizer.gathers import Gathers, Maker, is_offered
from anabranch.formats.dagonizer.registry import Registry
from anabranch.formats.dagonizer.schema import Tree
from anabranch.formats.dagonizer.settings import batch_of, concurrency_of, retry_of
from anabranch.formats.dagonizer.wiring import OUTCOMES, Remarks, Wiring
from anabranch.model.graph import DONE, FAILED
from anabranch.nodes.dagonizer import ANSWER, CHILD, CHOSEN, RECORDS, REDUCERS

INHERITED = {"metadata": "metadata"}
"""All that a child or a clone starts with."""

_KEY = "state.metadata.correlationKey"
_Lead = Callable[[str], str]
"""Gives the id that a port leads to."""


class Placements:
    """`label` is the entrypoint at which the state of these steps began."""

    def __init__(
        self, wiring: Wiring, label: str | None, gathers: Gathers, registry: Registry,
        remarks: Remarks,
    ) -> None:  # fmt: skip
        self._wiring, self._dag, self._label = wiring, wiring.dag, label
        self._gathers, self._registry, self._remarks = gathers, registry, remarks

    def place_all(self) -> None:
        """Depth first, so that most steps lead to the one below them."""
        place = {
            d.SINGLE: self._single,
            d.EMBEDDED: self._embedded,
            d.SCATTER: self._scatter,
            d.GATHER: self._gather,
        }
        stack: list[Tree] = []
        while stack or self._wiring.pending:
            stack += reversed(self._wiring.pending)
            self._wiring.pending.clear()
            placement = stack.pop()
            if role := placement.get("container"):
                message = f"runs in this process, since nothing is bound to the container {role!r}."
                self._remarks.note(self._dag, placement, message)
            place[placement["@type"]](placement)

    # Routes

    def _lead(self, placement: Tree, port: str) -> str:
        if (target := placement["outputs"].get(port)) is None:
            return self._wiring.end(f"{placement['name']} has no route for {port}", failed=True)
        return self._wiring.enter(target)

    def _gather_at(self, placement: Tree, port: str) -> str | None:
        target: str = placement["outputs"].get(port, "")
        return target if self._dag.kind(target) == d.GATHER else None

    def _maker(self, placement: Tree) -> Maker:
        return Maker(self._label, placement["@id"])

    def _delivered(self, maker: Maker, gather: str) -> str:
        if self._gathers.feeds(maker, gather):
            return self._wiring.enter(gather)
        name = self._dag.placements[gather]["name"]
        return self._wiring.end(f"{name} was reached by none of its sources", failed=True)

    def record(self, maker: Maker, gather: str, output: str, of: str) -> str:
        """The step that makes a record, on the way to a gather."""
        wiring = self._wiring
        if not self._gathers.feeds(maker, gather):
            return self._delivered(maker, gather)
        if maker.id is None:
            like, id = self._dag.document, wiring.id("entrypoint", str(maker.label))
        else:
            like = self._dag.placements[maker.id]
            id = wiring.id(like["name"], output)
        given = {"output": output, **self._gathers.making(maker)}
        if "keep" in given and of != "state":
            given["of"] = of
        following = wiring.enter(gather)
        wiring.add(like, id, node="dagonizer.record", with_=literal(given), next=following)
        return id

    def _recording(self, placement: Tree, of: str, *, kept: bool = False) -> _Lead:
        """`kept` says that the step leaves something for a record, which other ports must drop."""
        ids: dict[str, str] = {}

        def lead(port: str) -> str:
            if port not in ids:
                if gather := self._gather_at(placement, port):
                    ids[port] = self.record(self._maker(placement), gather, port, of)
                else:
                    ids[port] = self._lead(placement, port)
                    if kept:
                        ids[port] = self._wiring.forget(
                            placement, placement["name"], port, ids[port]
                        )
            return ids[port]

        return lead

    # Nodes

    def _single(self, single: Tree) -> None:
        name, retry = self._dag.absolute(single["node"]), None
        if "retry" in single:
            note = partial(self._remarks.note, self._dag, single)
            refuse = partial(self._remarks.refuse, self._dag, single)
            retry = retry_of(single["retry"], self._registry.names, note, refuse)
        step = self._wiring.add(single, self._wiring.id(single["name"]), node=name, retry=retry)
        outputs = self._registry.outputs(name, single["outputs"])
        self._route_node(self._wiring, single, step, outputs, self._recording(single, "state"))

    def _route_node(
        self, wiring: Wiring, placement: Tree, step: Tree, outputs: dict[str, str], lead: _Lead
    ) -> None:
        park = partial(self._park, wiring, placement, step["id"])
        routes = {port: park() if port == PARKED else lead(to) for port, to in outputs.items()}
        wiring.route(step, routes)

    def _park(self, wiring: Wiring, placement: Tree, node: str) -> str:
        wait, patch = (wiring.id(placement["name"], each) for each in (PARKED, "patch"))
        otherwise = quoted(placement["@id"])
        key = f"{{{{ {_KEY} if {_KEY} | default(none) is string else {otherwise} }}}}"
        wiring.add(placement, wait, wait=wait, key=key, into=f"metadata.{ANSWER}")
        wiring.add(
            placement, patch, node="dagonizer.patch", route={"patched": node, "refused": wait}
        )
        return wait

    # Other documents

    def _embedded(self, embedded: Tree) -> None:
        outputs = _mapped(embedded, "output")
        kept = "keep" in self._gathers.making(self._maker(embedded))
        if kept:
            outputs[f"metadata.{CHILD}"] = "?"  # the whole of its state
        mappings = {"inputs": INHERITED | _mapped(embedded, "input"), "outputs": outputs}
        self._call(
            self._wiring, embedded, "", mappings, self._recording(embedded, "child", kept=kept)
        )

    def _call(
        self, wiring: Wiring, placement: Tree, base: str, mappings: Tree, lead: _Lead
    ) -> None:
        """`base` leads to what a dynamic reference reads its path from."""
        dag, name = self._dag, placement["name"]
        reference, iris = d.reference_in(placement)[0]["dag"], dag.callees(placement)

        def embed(id: str, iris: list[str], by: str | None = None) -> str:
            step = wiring.add(placement, id, flow=iris if by else iris[0], by=by, **mappings)
            ports = {port: to for iri in iris for port, to in self._ends_of(iri)}
            step["route"] = {port: lead(to) for port, to in (ports | {FAILED: "error"}).items()}
            return id

        if isinstance(reference, str):
            embed(wiring.id(name), iris)
            return
        path, among = base + path_of(reference["path"]), {iri: dag.short(iri) for iri in iris}
        if not any(among.values()):
            embed(wiring.id(name), iris, path)
            return
        given = literal({"path": path, "among": among})
        step = wiring.add(placement, wiring.id(name), node="dagonizer.choose", with_=given)
        routes = {iri: embed(wiring.id(name, iri), [iri]) for iri in among}
        step["route"] = routes | {"error": lead("error")}

    def _ends_of(self, iri: str) -> Iterable[tuple[str, str]]:
        """The ports of an embedded flow, and which of `success` and `error` each is."""
        if flow := self._registry.flow(iri):
            ends = flow.definition.model.terminals().items()
            return [(name, "error" if end.failed else "success") for name, end in ends]
        outcomes: Iterable[str] = OUTCOMES
        if dag := self._registry.dags.get(iri):
            outcomes = sorted(each["outcome"] for each in dag.of_kind(d.TERMINAL))
        return [(OUTCOMES[each], OUTCOMES[each]) for each in outcomes]

    # Scatters

    def _scatter(self, scatter: Tree) -> None:
        wiring, name, maker = self._wiring, scatter["name"], self._maker(scatter)
        item = f"metadata.{scatter.get('itemKey', 'currentItem')}"
        execution = scatter.get("execution", {})
        step = wiring.add(
            scatter,
            wiring.id(name),
            scatter=self._body(scatter, item),
            over=f"{path_of(scatter['source'])}?",
            item=item,
            inputs=INHERITED | _mapped(scatter, "input"),
            with_={"metadata.itemIndex": "{{ index }}"},
            batch=batch_of(execution),
            concurrency=concurrency_of(execution, partial(self._remarks.note, self._dag, scatter)),
        )
        reducer, making = scatter.get("reducer", "aggregate"), self._gathers.making(maker)
        outputs = self._registry.outputs(reducer, scatter["outputs"])
        if reducer in REDUCERS:
            outputs = {port: port for port in REDUCERS[reducer]}
        gathered, routes = [], {}
        for port, to in outputs.items():
            if (gather := self._gather_at(scatter, to)) is None:
                routes[port] = self._lead(scatter, to)
            else:
                routes[port] = self._delivered(maker, gather)
                gathered += [port] * self._gathers.feeds(maker, gather)
        chooses = reducer not in REDUCERS or len(set(routes.values())) > 1
        if chooses or gathered:
            step["into"] = {"dagonizer.Records": making | self._release(scatter)}
        given: Tree
        if not chooses:
            [step["next"]] = set(routes.values())
        elif reducer in REDUCERS:
            given = {"reducer": reducer} | ({"gathered": gathered} if gathered else {})
            id = wiring.id(name, "reduce")
            wiring.add(scatter, id, node="dagonizer.reduce", with_=given, route=routes)
        else:
            records = f"state.metadata['{RECORDS}{making.get('slot', '')}'].records"
            given = {"outputs": f"{{{{ {records} | map(attribute='output') | list }}}}"}
            step = wiring.add(scatter, wiring.id(name, "reduce"), node=reducer, with_=given)
            for port in [port for port in routes if port not in gathered]:
                routes[port] = wiring.forget(scatter, name, port, routes[port])
            wiring.route(step, routes)

    def _release(self, scatter: Tree) -> Tree:
        """A gather that has one scatter to itself takes a reservoir's records batch by batch."""
        reservoir = scatter.get("execution", {}).get("reservoir")
        gathers = {self._gather_at(scatter, port) for port in scatter["outputs"] if port != "empty"}
        only = gathers.pop() if len(gathers) == 1 else None
        if reservoir is None or only is None or len(self._dag.placements[only]["sources"]) > 1:
            return {}
        return {"field": path_of(reservoir["keyField"]), "capacity": int(reservoir["capacity"])}

    def _body(self, scatter: Tree, item: str) -> list[Tree]:
        """Each item ends at its output, and never as failed: that would leave no record of it."""
        wiring = Wiring(self._dag, "embedded")
        if "dag" in scatter["body"]:
            self._call(wiring, scatter, f"{item}.", {}, wiring.end)
            return wiring.finish()
        name = self._dag.absolute(scatter["body"]["node"])
        step = wiring.add(scatter, wiring.id(scatter["name"]), node=name)
        outputs = {port: port for port in self._registry.ports(name) or ()}
        if self._registry.returns_none(name):
            outputs[DONE] = "success"
        if PARKED in outputs or outputs.get(DONE) == "success":
            self._route_node(wiring, scatter, step, outputs, wiring.end)
        return wiring.finish()

    # Gathers

    def _gather(self, gather: Tree) -> None:
        wiring, name, settings = self._wiring, gather["name"], gather["gather"]
        given = literal(self._gathers.using(gather))
        if wiring.joins:
            wiring.add(gather, wiring.id(name, "all"), gather="all")
        if is_offered(gather):
            wiring.add(gather, wiring.id(name, "offer"), node="dagonizer.offer", with_=given)
            node, leave = settings["strategy"], wiring.id(name, "leave")
            parameters: dict[str, Any] = {}
            if node == "custom":
                node = self._dag.absolute(settings["customNode"])
            else:
                parameters = literal({k: v for k, v in settings.items() if k != "strategy"})
                parameters["records"] = f"{{{{ state.metadata['{CHOSEN}'].records }}}}"
            own = wiring.add(gather, wiring.id(name), node=node, with_=parameters)
            wiring.route(own, dict.fromkeys(self._registry.ports(node) or (), leave))
            step = wiring.add(gather, leave, node="dagonizer.leave")
        else:
            step = wiring.add(gather, wiring.id(name), node="dagonizer.gather", with_=given)
        step["route"] = {port: self._lead(gather, port) for port in ("success", "error", "empty")}


def _mapped(placement: Tree, way: str) -> dict[str, str]:
    mapping = placement.get("stateMapping", {}).get(way, {})
    return {destination: f"{path_of(source)}?" for destination, source in mapping.items()}
