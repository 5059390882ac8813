"""From nested Python steps to a flat graph."""

import builtins
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from anabranch.authoring import steps as s
from anabranch.authoring import wiring
from anabranch.authoring.arguments import mend
from anabranch.authoring.base import Step, name_of
from anabranch.authoring.catalog import Catalog
from anabranch.authoring.ids import (
    MAX_NESTING,
    TooDeep,
    candidates,
    flatten,
    gather_id,
    id_of,
    text_of,
)
from anabranch.authoring.items import flow_of, is_guarded, item_steps, item_type
from anabranch.authoring.nodes import Node
from anabranch.authoring.parameters import written
from anabranch.authoring.sources import sources_of
from anabranch.expressions.texts import has_expression
from anabranch.model import graph as g
from anabranch.model.errors import Fault
from anabranch.model.pace import Batch
from anabranch.model.retry import seconds
from anabranch.model.validate import choice, port_faults
from anabranch.runtime.code import Definition
from anabranch.runtime.strategy import Strategy, Together

RESULT = "result"
"""The field of an embedded flow's state that `into` takes."""
END_OF_BODY = "(end)"
_DONE = id_of(s.End())


class Ports(NamedTuple):
    """The ports of a step, beside `failed`."""

    onward: Sequence[str] = (g.DONE,)
    """These lead to the next step unless they are routed."""
    others: Collection[str] | None = ()
    """These may be routed too. None if that cannot be known yet."""
    required: Sequence[str] = ()


class Placed(NamedTuple):
    """What a step of a document has become."""

    step: Step[Any]
    id: str
    ports: Ports


class Lowering:
    """Builds one definition. What cannot be said in the model is noted in `faults`."""

    def __init__(self, name: str, state: Any, outer: "Lowering | None" = None) -> None:
        self._catalog = Catalog(self._report)
        self._strategies: dict[str, Strategy] = {}
        model = g.FlowModel(name, g.Graph({}, []))
        self.definition = Definition(model, state, self._catalog.code, self._strategies)
        self.definition.nodes = self._catalog.nodes
        self.sources: dict[str, Any] = outer.sources if outer else {}
        """Where a document has each place."""
        self.placed: list[Placed] = outer.placed if outer else []
        self.faults: list[Fault] = outer.faults if outer else []
        self.own: list[Definition] = outer.own if outer else []
        """The flow, and the bodies of its scatters, which are flows over their items."""
        self.own.append(self.definition)
        self._within = within(self.definition, self.own[0])
        self._depth: int = outer._depth if outer else 0
        self._placed: dict[int, str] = {}
        self._jumps: dict[str, Step[Any]] = {}

    def lower(self, body: Any, pre: Any = (), post: Any = ()) -> Definition:
        model = self.definition.model
        model.graph = graph = self._wire(body, "start")
        if _lead_on(graph, _DONE):
            graph.placements.append(g.Terminal(id=_DONE, name=g.DONE))
        model.pre = self._graph(pre, "pre") if pre else None
        model.post = self._graph(post, "post") if post else None
        if self._jumps:
            self._land_jumps()
        return self.definition

    def _report(self, place: str, message: str) -> None:
        self.faults.append(Fault(self._within + place, message))

    # Wiring

    def _graph(self, body: Any, label: str) -> g.Graph:
        _lead_on(graph := self._wire(body, label), g.OUT)
        return graph

    def _wire(self, body: Any, label: str) -> g.Graph:
        placements: list[g.Placement] = []
        match list(flatten(body)):
            case [wiring.Wired() as wired]:
                self._body(wired.body, END_OF_BODY, placements, label)
                return g.Graph(dict(wired.entrypoints), placements)
        return g.Graph({"main": self._body(body, END_OF_BODY, placements, label)}, placements)

    def _body(self, body: Any, end: str, out: list[g.Placement], label: str) -> str:
        """Add a body's placements to `out`, leading on to `end`. Returns the id of its first."""
        steps = list(self._identified(body, label))
        if self._depth > MAX_NESTING and not all(isinstance(it, s.End) for _, it in steps):
            raise TooDeep
        self._depth += 1
        ids = [*(id for id, _ in steps), end]
        for (id, step), following in zip(steps, ids[1:], strict=True):
            if not isinstance(step, s.Goto):
                self._place(step, id, following, out)
        self._depth -= 1
        return ids[0]

    def _identified(self, body: Any, label: str) -> Iterator[tuple[str, Step[Any]]]:
        id = label
        for given in flatten(body):
            if not isinstance(given, Step):
                self._report(label if id is label else f"after {id}", _no_step(given))
                continue
            step, problems = mend(given)
            if not isinstance(step, s.Goto):
                id = self._placed[builtins.id(step._original)] = id_of(step, id)
                yield id, step
            elif not problems:
                yield self._jump(step), step
            for message in problems:
                self._report(id, message)

    def _jump(self, goto: s.Goto) -> str:
        target = id_of(goto)
        if isinstance(goto.step, Step) and target != id_of(goto.step, "elsewhere"):
            target += f" {len(self._jumps)}"  # a Sleep's id depends on where it stands
            self._jumps[target] = goto.step
        return target

    def _land_jumps(self) -> None:
        graphs = self.definition.model.graphs() + self.definition.model.bodies()
        for routes in (each for graph in graphs for each in graph.wires()):
            for port, target in routes.items():
                if step := self._jumps.get(target):
                    routes[port] = self._placed.get(builtins.id(step._original), id_of(step))

    def _place(self, step: Step[Any], id: str, following: str, out: list[g.Placement]) -> None:
        if step._source is not None:
            self.sources[self._within + id] = step._source
        if isinstance(step, wiring.Fork):
            self._fork(step, id, step.rejoin, step.rejoin or following, out)
            self.placed.append(Placed(step, id, Ports(())))
            return
        placement, ports = self._placement(step, id, out)
        if step._source is not None:
            self.placed.append(Placed(step, id, ports))
        out.append(placement)
        if not isinstance(placement, g.Gather):
            placement.executor = step.executor
        placement.routes = dict.fromkeys(ports.onward, following)
        if step._undo is not None:
            placement.undo = self._graph(step._undo, f"{id}:undo")
        routes = {text_of(port): body for port, body in step.routes.items()}
        if ports.others is not None and not step._bad_routes:
            known = [*ports.onward, *ports.others]
            for message in port_faults(routes, known, ports.required, _advice(step)):
                self._report(id, message)
        for port, body in routes.items():
            placement.routes[port] = self._body(body, following, out, f"{id}:{port}")

    # Each kind of step

    def _placement(
        self, step: Step[Any], id: str, out: list[g.Placement]
    ) -> tuple[g.Placement, Ports]:
        match step:
            case Node():
                return self._single(step, id)
            case s.Split():
                self._fork(step, id, gather := gather_id(id), gather, out)
                return self._gather(step, gather), Ports()
            case wiring.Gather():
                return self._gather(step, id), Ports()
            case s.Scatter():
                ports = Ports() if step.on_error == "fail" else Ports(g.SCATTER_PORTS)
                return self._scatter(step, id), ports
            case s.Loop():
                return self._loop(step, id), Ports(others=["exhausted"])
            case s.Try():
                return self._try(step, id), Ports()
            case s.Group():
                return self._group(step, id), Ports()
            case s.Embed():
                return self._embedded(step, id)
            case s.Wait():
                return self._wait(step, id), Ports(others=["timeout"] * (step.timeout is not None))
            case s.Sleep():
                return g.Sleep(id=id, seconds=seconds(step.duration)), Ports()
            case s.End():
                return self._terminal(step, id), Ports(())
            case s.Break() | s.Continue():
                return (g.Break if isinstance(step, s.Break) else g.Continue)(id=id), Ports(())
        self._report(id, f"{type(step).__name__} is no kind of step. Write a function with @node.")
        return g.Single(id=id, node=""), Ports(others=None)

    def _single(self, node: Node[Any, ..., Any], id: str) -> tuple[g.Single, Ports]:
        name = self._catalog.node(node, id)
        single = g.Single(id=id, node=name, retry=node.retry, timeout=seconds(node.timeout))
        single.rate = node.rate
        single.once, single.parameters = bool(node.once), written(node.parameters)
        if (code := self._catalog.code.get(name)) is None:
            return single, Ports(others=None)
        if single.once and g.AGAIN in code.ports:
            self._report(id, f"has once=True, so the answer {g.AGAIN!r} cannot be a port as well.")
        return single, Ports(code.ports, required=code.ports if len(code.ports) > 1 else ())

    def _fork(
        self,
        step: s.Split[Any] | wiring.Fork,
        id: str,
        gather: str | None,
        end: str,
        out: list[g.Placement],
    ) -> None:
        """Adds a split and its branches. What follows is routed from the gather."""
        split = g.Split(id=id, gather=gather, timeout=seconds(step.timeout), executor=step.executor)
        out.append(split)
        for branch, needed in (step.needs or {}).items():
            names = [needed] if isinstance(needed, str) else dict.fromkeys(needed)
            split.needs[text_of(branch)] = list(map(text_of, names))
        for branch, body in step.branches.items():
            split.routes[text_of(branch)] = self._body(body, end, out, text_of(branch))

    def _gather(self, step: s.Split[Any] | wiring.Gather, id: str) -> g.Gather:
        gather = g.Gather(
            id=id, join=step.join, on_error=step.on_error, losers=step.losers, report=step.report
        )
        for path, rule in (step.merge or {}).items():
            is_name = isinstance(rule, str)
            gather.merge[path] = (
                str(rule) if is_name else self._catalog.rule(rule, path, id.removesuffix(":gather"))
            )
        return gather

    def _scatter(self, step: s.Scatter, id: str) -> g.Scatter:
        scatter = g.Scatter(
            id=id, item=step.item, inputs=dict(step.inputs or {}), concurrency=step.concurrency,
            on_error=step.on_error, deadline=seconds(step.deadline), rate=step.rate,
            parameters=written(step.parameters),
        )  # fmt: skip
        for label, each in sources_of(step.over).items():
            scatter.sources[label] = g.Source(
                self._catalog.source(each, id), written(each.parameters)
            )
        scatter.over = None if scatter.sources else cast(str, step.over)
        scatter.batch = Batch(step.batch) if type(step.batch) is int else cast(Batch, step.batch)
        if isinstance(batch := scatter.batch, Batch) and callable(batch.key):
            scatter.key_function = self._catalog.function(batch.key, f"{id}.key", id, "key=")
            scatter.batch = replace(batch, key=None)
        scatter.into, scatter.strategy = self._gathering(step.into, id)
        scatter.errors, scatter.errors_strategy = self._gathering(step.errors, f"{id}.errors")
        if isinstance(step.body, Step | list | tuple):
            flow = None if is_guarded(step) else flow_of(step.body)
            scatter.flow = self._include(flow or self._item_flow(step, id), id)
        else:
            scatter.function = self._catalog.function(
                step.body, name_of(step.body), id, "its body", scatter.inputs
            )
            scatter.retry, scatter.timeout = step.retry, seconds(step.timeout)
        return scatter

    def _gathering(self, given: Any, place: str) -> tuple[Any, str | None]:
        """A path, or else the name of a strategy."""
        if (
            isinstance(given, list | tuple)
            and given
            and all(isinstance(it, Strategy) for it in given)
        ):
            given = Together(given)
        if not isinstance(given, Strategy):
            return given, None
        self._strategies[name := f"{given.name}@{place}"] = given
        return None, name

    def _item_flow(self, step: s.Scatter, id: str) -> Definition:
        name, state = f"{self.definition.model.name}/{id}", item_type(step, self.definition.state)
        return Lowering(name, state, self).lower(item_steps(step))

    def _loop(self, step: s.Loop[Any], id: str) -> g.Loop:
        return g.Loop(
            id=id, body=self._graph(step.body, id), over=step.over, item=step.item,
            batch=step.batch, max_iterations=step.max_iterations,
            until=self._question(step.until, "until", id),
            skip=self._question(step.skip, "skip", id),
        )  # fmt: skip

    def _question(self, function: Any, option: str, id: str) -> str | None:
        if function is None:
            return None
        if isinstance(function, str) and has_expression(function):
            return self._catalog.expression(function)
        return self._catalog.function(function, f"{id}.{option}", id, f"{option}=")

    def _try(self, step: s.Try[Any], id: str) -> g.Try:
        def graph(body: Any, part: str) -> g.Graph | None:
            return None if body is None else self._graph(body, f"{id}:{part}")

        return g.Try(
            id=id, body=self._graph(step.body, id), retry=step.retry, timeout=seconds(step.timeout),
            catch=graph(step.catch, "catch"), finally_=graph(step.finally_, "finally"),
            fallback=None if step.fallback is None else dict(step.fallback),
        )  # fmt: skip

    def _group(self, step: s.Group[Any], id: str) -> g.Try:
        for message in choice("on_error", step.on_error, ("fail", "continue")):
            self._report(id, message)
        return g.Try(
            id=id, body=self._graph(step.body, id), timeout=seconds(step.timeout),
            fallback={} if step.on_error == "continue" else None,
        )  # fmt: skip

    def _wait(self, step: s.Wait, id: str) -> g.Wait:
        wait = g.Wait(id=id, ask=step.ask, into=step.into, timeout=seconds(step.timeout))
        if callable(step.key) or has_expression(step.key):
            wait.key_function = self._question(step.key, "key", id)
        else:
            wait.key = step.key
        return wait

    def _embedded(self, step: s.Embed, id: str) -> tuple[g.Embedded, Ports]:
        root, flows = self.own[0], []
        for each in candidates(step):
            if flow := root if each == root.model.name else flow_of(each):
                flows.append(flow)
                if flow.prepare is not None and flow is not root:
                    self.definition.embeds[flow.model.name] = each
            else:
                advice = f"Give a Flow, or this flow's own name, {root.model.name!r}."
                self._report(id, f"cannot embed {each!r:.60}. {advice}")
        inputs, outputs, parameters = step.inputs, step.outputs, written(step.parameters)
        if (into := parameters.pop("into", None)) is not None:
            outputs = {**(outputs or {}), text_of(into): RESULT}
        alike = all(flow.state == self.definition.state and not flow.prepare for flow in flows)
        if inputs is None and alike and not parameters:
            inputs, outputs = {"": ""}, {"": ""} if outputs is None else outputs
        embedded = g.Embedded(
            id=id, by=step.by, inputs=dict(inputs or {}), outputs=dict(outputs or {}),
            flows=[self._include(flow, id) for flow in flows] or [""] * len(candidates(step)),
            parameters=parameters,
        )  # fmt: skip
        # The terminals of a flow that is still being built are checked later.
        if not (flows and all(flow.model.graph.entrypoints for flow in flows)):
            return embedded, Ports(others=None)
        ends = g.terminals_of(flow.model for flow in flows)
        ports = [name for name, end in ends.items() if not end.failed]
        required = [port for port in ports if port != g.DONE and len(ports) > 1]
        return embedded, Ports(ports, ends, required)

    def _terminal(self, step: s.End, id: str) -> g.Terminal:
        end = g.Terminal(id=id, name=text_of(step.name), failed=step.failed)
        end.inputs, own = dict(step.inputs or {}), self.own[0].model.name
        if step.start is None:
            return end
        if step.start != own and flow_of(step.start) is None:
            advice = f"Give a Flow, or this flow's own name, {own!r}."
            self._report(id, f"cannot start {step.start!r:.60}. {advice}")
            return g.Terminal(id=id, name=end.name, failed=end.failed)
        end.start = step.start if isinstance(step.start, str) else step.start.name
        end.inputs = {"": ""} if step.inputs is None else end.inputs
        if self.definition.starts.setdefault(end.start, step.start) != step.start:
            self._report(id, f"starts a second flow called {end.start!r}. Rename one.")
        return end

    def _include(self, flow: Definition, id: str) -> str:
        name = flow.model.name
        if flow is not self.own[0]:
            self.definition.depth = max(self.definition.depth, flow.depth + 1)
        # The bodies of two scatters have one name only if the scatters have one id.
        if self.definition.flows.setdefault(name, flow) is not flow and flow not in self.own[1:]:
            self._report(id, f"runs a second flow called {name!r}. Rename one.")
        return name


def within(flow: Definition, root: Definition) -> str:
    """What leads up to the ids of a scatter's body, in the place of a fault."""
    if flow is root:
        return ""
    return flow.model.name.removeprefix(f"{root.model.name}/").replace("/", " > ") + " > "


def _lead_on(graph: g.Graph, end: str) -> bool:
    """Give the routes that leave a graph their target. False if there are none."""
    last = [(each, port) for each in graph.wires() for port in each if each[port] == END_OF_BODY]
    for routes, port in last:
        routes[port] = end
    return bool(last)


def _no_step(given: object) -> str:
    if isinstance(given, type) and issubclass(given, Step):
        return f"{given.__name__} is a class. Did you mean {given.__name__}(...)?"
    if isinstance(given, type) and issubclass(given, BaseException):
        advice = "A `catch` is the steps that recover. They find the failure in ctx.error."
    elif isinstance(given, str):
        advice = f"Give the step itself, or jump to it with Goto({given!r})."
    elif isinstance(given, dict):
        advice = "For branches use Split({...}), and for ports .route({...})."
    else:
        advice = "A body is a step, a function, or a list of them; [] is an empty one."
    return f"{given!r:.60} is no step. {advice}"


def _advice(step: Step[Any]) -> dict[str, str]:
    """How a step gets a port that it lacks. The key "" stands for any that is like none."""
    match step:
        case Node():
            return {"": 'A node declares its ports in its return type: -> Literal["yes", "no"].'}
        case s.Wait():
            return {"timeout": "Only a Wait with timeout= has it."}
        case s.Scatter():
            return dict.fromkeys(g.SCATTER_PORTS, 'Only a Scatter with on_error="continue" has it.')
    return {}
