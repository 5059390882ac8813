"""A scenario's flows as real ones, whose nodes do what the script says."""

import re
from dataclasses import replace
from typing import Any, Literal

import anabranch as a
from anabranch.model import graph as g
from anabranch.runtime.code import Definition
from simulation import flows as f
from simulation import script
from simulation.build_streams import Streams, Tally

_LAST = ("item", "answer", "refund", "out", "errors", "roster")
RULES = {"n": "sum"} | dict.fromkeys(_LAST, "last")
_INPUTS = {"items": "items", "n": "n", "who": "who"}


def chain(failure: a.Failure | None) -> list[tuple[str, str]]:
    """A failure and its causes, as the reference names them."""
    if failure is None:
        return []
    token = failure.message if re.fullmatch(r"\w+\.\w{8}", failure.message) else ""
    return [(failure.type, token), *chain(failure.cause)]


class Builder:
    def __init__(self, scenario: f.Scenario) -> None:
        self.script = script.Script(scenario)
        self.streams = Streams(scenario)
        self.sequel = scenario.sequel and self.flow(scenario.sequel)
        self.main = self.flow(scenario.flow, self.sequel)

    def flow(self, flow: f.Flow, sequel: a.Flow | None = None, state: Any = Tally) -> a.Flow:
        if isinstance(flow.body[0], f.Wired):
            return self.wired(flow)
        pre, body, post = (self.body(each, sequel) for each in flow.bodies())
        return a.Flow(flow.name, state, body, pre=pre, post=post)

    def body(self, body: f.Body, sequel: a.Flow | None = None) -> list[Any]:
        built = []
        for step in body:
            real = self.step(step, lambda inner: self.body(inner, sequel), sequel)
            routes = {port: self.body(to, sequel) for port, to in step.routes.items()}
            if isinstance(step, f.Scatter):
                routes = self.streams.audited(step, routes)
            if routes:
                real = real.route(routes)
            built.append(real.undo(self.body(step.undo)) if step.undo else real)
        return built

    def step(self, step: f.Step, body: Any, sequel: a.Flow | None) -> Any:
        name = step.name
        match step:
            case f.Node():
                return a.node(
                    self.node(step), name=name, retry=_retry(step.retry), timeout=step.timeout,
                    once=step.once, batch=step.batch is not None,
                )  # fmt: skip
            case f.Jump(kind="end"):
                return a.End(name, failed=name == "bad", start=sequel if name == "early" else None)
            case f.Jump():
                return {"goto": a.Goto, "break": a.Break, "continue": a.Continue}[step.kind](name)
            case f.Sleep():
                return a.Sleep(step.seconds, name=name)
            case f.Wait():
                return a.Wait(name, ask="n", into="answer", timeout=step.timeout)
            case f.Split():
                return a.Split(
                    {branch: body(each) for branch, each in step.branches.items()},
                    needs=step.needs, join=step.join, on_error=step.on_error, losers=step.losers,
                    merge=RULES | ({"tag": step.rule} if step.rule else {}), timeout=step.timeout,
                    name=name,
                )  # fmt: skip
            case f.Loop():
                skip = (lambda state: script.is_skipped(vars(state))) if step.skips else None
                if step.over:
                    return a.Loop(body(step.body), over="items", item="item", skip=skip, name=name)
                return a.Loop(
                    body(step.body), until=lambda state: script.is_finished(vars(state)), skip=skip,
                    max_iterations=2, name=name,
                )  # fmt: skip
            case f.Try():
                return a.Try(
                    body(step.body), retry=_retry(step.retry), timeout=step.timeout,
                    catch=body(step.catch) or None, finally_=body(step.finally_) or None,
                    fallback={"tag": name} if step.fallback else None, name=name,
                )  # fmt: skip
            case f.Embed(mapped=True):
                inputs, outputs = _INPUTS, {"answer": "n", "out": "log"}
                return self.flow(step.flow).embed(inputs=inputs, outputs=outputs, name=name)
            case f.Embed():
                return self.flow(step.flow).embed(name=name)
            case f.Scatter():
                return self.scatter(step)
        raise TypeError(step)

    def scatter(self, step: f.Scatter) -> a.Scatter:
        options = self.streams.options(step)
        if isinstance(step.body, f.Node):
            body = self.function(step.body)
        else:
            body = self.flow(step.body, state=dict[str, Any] if step.shape == "row" else Tally)
            if not step.loose:
                options |= {"item": "item", "inputs": _INPUTS}
            elif step.shape == "number":
                options |= {"item": "who", "inputs": {"items": "items"}}
        return a.Scatter(
            body=body, concurrency=step.concurrency, on_error=step.on_error, name=step.name,
            retry=_retry(step.retry), timeout=step.timeout, deadline=step.deadline, **options,
        )  # fmt: skip

    def node(self, node: f.Node) -> Any:
        if node.member:
            return self.streams.node(node)

        def see(state: Tally, ctx: a.Context) -> Any:
            return script.sight(vars(state), ctx.error.type if node.error and ctx.error else None)

        def finish(state: Tally, act: script.Act, ctx: a.Context | None = None) -> str:
            script.change(node, act, vars(state))  # even if it fails, which must leave no trace
            return _conclude(node, act, ctx).outcome

        async def bare(state):
            return finish(state, self.script.act(node, script.sight(vars(state)), 0))

        def sync(state, ctx: a.Context):
            return finish(state, ctx.deps.call_now(node, see(state, ctx), ctx), ctx)

        async def slow(state, ctx: a.Context):
            return finish(state, await ctx.deps.call(node, see(state, ctx), ctx), ctx)

        function = {"bare": bare, "sync": sync, "async": slow}[node.style]
        function.__annotations__["return"] = Literal[node.ports]
        return function

    def function(self, node: f.Node) -> Any:
        if node.member:
            return self.streams.function(node)

        async def bare(item):
            return self.script.act(node, (item, None), 0).token

        def sync(item, ctx: a.Context):
            return _conclude(node, ctx.deps.call_now(node, (item, ctx.parent.n), ctx), ctx).token

        async def slow(item, ctx: a.Context):
            return _conclude(node, await ctx.deps.call(node, (item, ctx.parent.n), ctx), ctx).token

        function = {"bare": bare, "sync": sync, "async": slow}[node.style]
        function.__name__ = function.__qualname__ = node.name
        return function

    def wired(self, flow: f.Flow) -> a.Flow:
        """Each vertex's steps are lowered as a flow of their own, and then wired up by hand."""
        graph, *tail = flow.body
        assert not tail or tail[0].routes["jump"][0].name == graph.name
        placements: list[g.Placement] = [g.Terminal(id="end:done", name="done")]
        code = {}

        def place(body: f.Body, onward: dict[str, str]) -> str:
            lowered = a.Flow("part", Tally, self.body(body)).definition
            code.update(lowered.code)
            for each in lowered.model.graph.placements:
                for port, target in each.routes.items():
                    if target == "end:done":
                        each.routes[port] = onward.get(port) or onward["done"]
                if not isinstance(each, g.Terminal):
                    placements.append(each)
            return lowered.model.graph.entrypoints["main"]

        def fork(id: str, targets: list[str]) -> str:
            placements.append(g.Split(id=id, routes={name: doors[name] for name in targets}))
            return id

        def unrouted(body: f.Body) -> f.Body:
            last = body[-1]
            return [*body[:-1], replace(last, routes={port: [] for port in last.ports})]

        doors, end = {}, "end:done"
        if tail:
            end = place(unrouted(tail), {"stay": end, "jump": graph.name})
        for vertex in graph.vertices[::-1]:
            body, targets = vertex.body, vertex.targets
            if vertex.chooses:
                door = place(unrouted(body), {name: doors[name] for name in targets})
            elif len(targets) > 1:
                door = place(body, {"done": fork(f"{vertex.name}:split", targets)})
            else:
                door = place(body, {"done": doors[targets[0]] if targets else end})
            if len(graph.sources(vertex.name)) > 1:
                gather = g.Gather(
                    id=vertex.name, routes={"done": door}, join=vertex.join,
                    on_error=graph.on_error, merge=RULES | {"tag": "last"},
                )  # fmt: skip
                placements.append(gather)
            doors[vertex.name] = vertex.name if len(graph.sources(vertex.name)) > 1 else door
        entries = {name: doors[name] for name in graph.entries}
        if tail:
            entries = {"main": fork(graph.name, graph.entries)}
        model = g.FlowModel(flow.name, g.Graph(entries, placements))
        return a.Flow.from_definition(Definition(model, Tally, code))


def _retry(retry: f.Retry | None) -> a.Retry | None:
    return retry and a.Retry(retry.tries, backoff=retry.backoff, delay=retry.delay)


def _conclude(node: f.Node, act: script.Act, ctx: a.Context | None) -> script.Act:
    if node.counts == "add":
        ctx.kv("counts").add("commits", 1)
    elif node.counts == "set":
        counts = ctx.kv("counts")
        counts["commits"] = counts.get("commits", 0) + 1
    if act.outcome == "raise":
        raise ctx.error if node.error == "raises" else ValueError(act.token)
    return act
