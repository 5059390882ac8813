"""From nested Python steps to a flat graph."""

import builtins
from collections.abc import Callable, Collection, Mapping
from typing import Any

from anabranch.authoring import steps as s
from anabranch.authoring.base import Step
from anabranch.authoring.ids import candidates, flatten, id_of, inside
from anabranch.authoring.nodes import Node
from anabranch.authoring.signatures import describe, describe_node, name_of
from anabranch.model import graph as g
from anabranch.model.errors import Fault, suggest
from anabranch.model.retry import seconds
from anabranch.model.validate import choice
from anabranch.runtime.code import Code, Definition, Strategy
from anabranch.state import hints

_END = "end:done"


class Lowering:
    """Builds one definition. What cannot be said in the model is noted in `faults`."""

    def __init__(self, name: str, state: Any, outer: "Lowering | None" = None) -> None:
        self.code: dict[str, Code] = {}
        self.strategies: dict[str, Strategy] = {}
        model = g.FlowModel(name, g.Graph({}, []))
        self.definition = Definition(model, state, self.code, self.strategies)
        self.faults: list[Fault] = outer.faults if outer else []
        self.own: list[Definition] = outer.own if outer else []
        """The flow, and the bodies of its scatters, which are flows over their items."""
        self.own.append(self.definition)
        self._described: dict[tuple[int, bool], Code] = {}

    def lower(self, body: Any, pre: Any = (), post: Any = ()) -> Definition:
        model = self.definition.model
        model.graph = graph = self._graph(body, "start", _END)
        routes = [graph.entrypoints, *(each.routes for each in graph.placements)]
        if any(_END in each.values() for each in routes):
            graph.placements.append(g.Terminal(id=_END, name=g.DONE))
        model.pre = self._graph(pre, "pre") if pre else None
        model.post = self._graph(post, "post") if post else None
        return self.definition

    def _graph(self, body: Any, label: str, end: str = g.OUT) -> g.Graph:
        placements: list[g.Placement] = []
        return g.Graph({"main": self._body(body, end, placements, label)}, placements)

    def _body(self, body: Any, end: str, out: list[g.Placement], after: str) -> str:
        """Add a body's placements to `out`, leading on to `end`. Returns the id of its first."""
        steps, ids = [], []
        for step in flatten(body):
            if isinstance(step, Step):
                steps.append(step)
                ids.append(after := id_of(step, after))
            else:
                advice = f"Did you mean {step.__name__}()?" if isinstance(step, type) else (
                    "A body is a step or a list of steps; to jump, use Goto(...)."
                )  # fmt: skip
                self.faults.append(
                    Fault(after, f"is followed by {step!r:.60}, which is no step. {advice}")
                )
        ids.append(end)
        for step, id, following in zip(steps, ids, ids[1:], strict=False):
            if not isinstance(step, s.Goto):
                self._step(step, id, following, out)
        return ids[0]

    def _step(self, step: Step[Any], id: str, following: str, out: list[g.Placement]) -> None:
        if not id:
            self.faults.append(Fault(self.definition.model.name, "has a step with an empty name."))
        optional: Collection[str] = ()
        ports: Collection[str] = (g.DONE,)
        placement: g.Placement
        match step:
            case s.End():
                out.append(g.Terminal(id=id, name=step.name, failed=step.failed))
                return
            case s.Break() | s.Continue():
                out.append((g.Break if isinstance(step, s.Break) else g.Continue)(id=id))
                return
            case Node():
                placement = self._node(step, id)
                if (code := self.code.get(placement.node)) is None:
                    ports, optional = (g.DONE,), step.routes
                elif len(ports := code.ports) > 1:
                    self._require(step, id, ports)
            case s.Split():
                placement = self._split(step, id, out)
            case s.Scatter():
                placement = self._scatter(step, id)
                ports = g.SCATTER_PORTS if step.on_error == "continue" else ports
            case s.Loop():
                placement, optional = self._loop(step, id), ("exhausted",)
            case s.Try() | s.Group():
                placement = self._try(step, id)
            case s.Embed():
                placement, ports, optional = self._embed(step, id)
            case s.Wait():
                placement = g.Wait(
                    id=id, ask=step.ask, into=step.into, timeout=seconds(step.timeout)
                )
                if callable(step.key):
                    placement.key_function = self._function(step.key, f"{id}.key", id)
                else:
                    placement.key = step.key
                optional = () if step.timeout is None else ("timeout",)
            case _:
                assert isinstance(step, s.Sleep), step
                placement = g.Sleep(id=id, seconds=seconds(step.duration) or 0)
        out.append(placement)
        placement.routes = dict.fromkeys(ports, following)
        known = [*ports, *optional, g.FAILED]
        for port, body in step.routes.items():
            if port not in known:
                self.faults.append(Fault(id, f"has no port {port!r}. {suggest(port, known)}"))
            port = str.__str__(port) if isinstance(port, str) else str(port)
            placement.routes[port] = self._body(body, following, out, f"{id}:{port}")

    def _require(self, step: Step[Any], id: str, ports: Collection[str]) -> None:
        if missing := [port for port in ports if port not in step.routes]:
            self.faults.append(
                Fault(
                    id,
                    f"has no route for {', '.join(map(repr, missing))}. Add "
                    f".route({{{missing[0]!r}: ...}}); the body [] leads to the next step.",
                )
            )

    def _register(self, name: str, id: str, describe: Callable[[], Code]) -> str:
        try:
            code = describe()
        except TypeError as error:
            self.faults.append(Fault(id, str(error)))
            return ""
        # Closures and bound methods may share a name, and differ.
        name = name if self.code.get(name, code) == code else f"{name}@{id}"
        self.code[name] = code
        return name

    def _function(self, function: Any, name: str, id: str, keywords: Collection[str] = ()) -> str:
        if not callable(function):
            self.faults.append(Fault(id, f"needs a function, not {function!r:.60}."))
            return ""
        return self._register(name, id, lambda: describe(function, keywords))

    def _node(self, node: Node[Any, Any, ..., Any], id: str) -> g.Single:
        def described() -> Code:
            key = (
                builtins.id(node.function),
                node.batch,
            )  # one node may be placed thousands of times
            if key not in self._described:
                self._described[key] = describe_node(node.function, batch=node.batch)
            return self._described[key]

        name = self._register(node.node_name, id, described)
        return g.Single(id=id, node=name, retry=node.retry, timeout=seconds(node.timeout))

    def _split(self, step: s.Split[Any], id: str, out: list[g.Placement]) -> g.Gather:
        gather = g.Gather(
            id=f"{id}:gather", join=step.join, on_error=step.on_error, losers=step.losers,
            report=step.report,
        )  # fmt: skip
        gather.merge = {
            path: rule if isinstance(rule, str) else self._rule(rule, f"{id}.merge.{path}")
            for path, rule in step.merge.items()
        }
        needs = {
            branch: [n] if isinstance(n, str) else list(dict.fromkeys(n))
            for branch, n in step.needs.items()
        }
        split = g.Split(id=id, gather=gather.id, needs=needs, timeout=seconds(step.timeout))
        out.append(split)
        if not all(isinstance(branch, str) and branch for branch in step.branches):
            self.faults.append(Fault(id, 'needs a name for each branch: {"name": body, ...}.'))
        split.routes = {
            str(branch): self._body(body, gather.id, out, str(branch))
            for branch, body in step.branches.items()
        }
        return gather

    def _rule(self, rule: Any, name: str) -> str:
        if callable(rule):
            self.code[name] = Code(rule, is_async=False, takes_context=False)
        return name if callable(rule) else repr(rule)

    def _loop(self, step: s.Loop[Any], id: str) -> g.Loop:
        until, skip = (
            None if test is None else self._function(test, f"{id}.{name}", id)
            for name, test in (("until", step.until), ("skip", step.skip))
        )
        return g.Loop(
            id=id, body=self._graph(step.body, id), over=step.over, item=step.item,
            batch=step.batch, until=until, skip=skip, max_iterations=step.max_iterations,
        )  # fmt: skip

    def _try(self, step: s.Try[Any] | s.Group[Any], id: str) -> g.Try:
        placement = g.Try(id=id, body=self._graph(step.body, id), timeout=seconds(step.timeout))
        if isinstance(step, s.Group):
            problems = choice("on_error", step.on_error, ("fail", "continue"))
            self.faults += (Fault(id, message) for message in problems)
            placement.fallback = {} if step.on_error == "continue" else None
            return placement
        placement.retry = step.retry
        placement.fallback = None if step.fallback is None else dict(step.fallback)
        if step.catch is not None:
            placement.catch = self._graph(step.catch, f"{id}:catch")
        if step.finally_ is not None:
            placement.finally_ = self._graph(step.finally_, f"{id}:finally")
        return placement

    def _include(self, flow: Definition, id: str) -> str:
        name = flow.model.name
        if self.definition.flows.setdefault(name, flow) is not flow:
            self.faults.append(Fault(id, f"runs a second flow called {name!r}. Rename one."))
        return name

    def _embed(self, step: s.Embed, id: str) -> tuple[g.Embedded, list[str], list[str]]:
        root, flows = self.own[0], []
        for each in candidates(step):
            flow = root if each == root.model.name else getattr(each, "definition", None)
            if flow is None:
                advice = f"Give a Flow, or this flow's own name, {root.model.name!r}."
                self.faults.append(Fault(id, f"cannot embed {each!r}. {advice}"))
            else:
                flows.append(flow)
        inputs, outputs = step.inputs, step.outputs
        if inputs is None and all(flow.state == self.definition.state for flow in flows):
            inputs, outputs = {"": ""}, {"": ""} if outputs is None else outputs
        names = [self._include(flow, id) for flow in flows] or [""]
        placement = g.Embedded(
            id=id, flows=names, by=step.by, inputs=dict(inputs or {}), outputs=dict(outputs or {})
        )
        ends = [end for flow in flows for end in flow.model.terminals().values()]
        if root in flows or not flows:  # its terminals are not known yet, so they are checked later
            return placement, [g.DONE], list(step.routes)
        ports = list(dict.fromkeys(end.name for end in ends if not end.failed))
        return (
            placement,
            ports if len(ports) == 1 else [g.DONE] * (g.DONE in ports),
            [end.name for end in ends],
        )

    def _scatter(self, step: s.Scatter, id: str) -> g.Scatter:
        placement = g.Scatter(
            id=id, over=step.over, item=step.item, inputs=dict(step.inputs),
            concurrency=step.concurrency, on_error=step.on_error, errors=step.errors,
        )  # fmt: skip
        if isinstance(step.into, Strategy):
            placement.strategy = f"{step.into.name}@{id}"
            self.strategies[placement.strategy] = step.into
        else:
            placement.into = step.into
        if isinstance(step.body, Step | list | tuple):
            placement.flow = self._include(self._item_flow(step, id), id)
        else:
            placement.function = self._function(step.body, name_of(step.body), id, step.inputs)
            placement.retry, placement.timeout = step.retry, seconds(step.timeout)
        return placement

    def _item_flow(self, step: s.Scatter, id: str) -> Definition:
        """The body as a flow whose terminals are the item's ports."""
        body, guarded = inside(step), step.retry is not None or step.timeout is not None
        flow: Definition | None = getattr(step.body, "definition", None)
        if flow is not None and not guarded:
            return flow
        ends: Mapping[str, bool] = {}
        if flow is not None:
            ends = {name: end.failed for name, end in flow.model.terminals().items()}
        elif len(body) == 1 and isinstance(body[0], Node):
            ends = dict.fromkeys(_code_of(body[0]).ports, False)
        # A failed terminal stays unrouted, which makes it a failure that can be retried.
        routes = {port: s.End(port) for port, failed in ends.items() if not failed}
        if routes:
            body = [body[0]._with(routes={**routes, **body[0].routes})]
        if guarded:
            body = [s.Try(body, retry=step.retry, timeout=step.timeout, name="try")]
        state = flow.state if flow else self._item_type(step)
        return Lowering(f"{self.definition.model.name}/{id}", state, self).lower(body)

    def _item_type(self, step: s.Scatter) -> Any:
        """What the body's first node says it takes, or else what the list says it holds."""
        pending = inside(step)[::-1]
        while pending:
            each = pending.pop()
            if isinstance(each, Node) and (takes := _code_of(each).takes) is not Any:
                return takes
            if isinstance(each, s.Split | s.Loop | s.Try | s.Group):
                pending += inside(each)[::-1]
        try:
            element = hints.element_of(hints.hint_at(self.definition.state, step.over))
        except (LookupError, AttributeError):
            element = None
        return dict if step.item else element or Any


def _code_of(node: Node[Any, Any, ..., Any]) -> Code:
    try:
        return describe_node(node.function, batch=node.batch)
    except TypeError:  # reported where the node is placed
        return Code(node.function, is_async=False, takes_context=False)
