"""From a definition to a plan."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from anabranch.expressions.texts import has_expression
from anabranch.lazy import later
from anabranch.model import graph as g
from anabranch.model.topology import ENTRYPOINTS, Exits, Topology
from anabranch.runtime.code import Code, Definition
from anabranch.runtime.parameters import Arguments, bound, with_context
from anabranch.runtime.step import Body, Plan, Step

if TYPE_CHECKING:
    from anabranch.runtime import once, undo
    from anabranch.runtime.observed import observe
    from anabranch.runtime.remote.calls import remote
    from anabranch.runtime.remote.roles import inherited, roles_in
else:
    once = later("anabranch.runtime.once")
    undo = later("anabranch.runtime.undo")
    observe = later("anabranch.runtime.observed", "observe")
    remote = later("anabranch.runtime.remote.calls", "remote")
    inherited = later("anabranch.runtime.remote.roles", "inherited")
    roles_in = later("anabranch.runtime.remote.roles", "roles_in")

_RUNNERS = {
    g.Single: ("single", "run"),
    g.Split: ("split", "run"),
    g.Gather: ("split", "run_lone_gather"),
    g.Scatter: ("scatter", "run"),
    g.Loop: ("loop", "run"),
    g.Try: ("try_", "run"),
    g.Embedded: ("embedded", "run"),
    g.Wait: ("wait", "run"),
    g.Sleep: ("wait", "run_sleep"),
}


@cache
def _runner(kind: type[g.Placement]) -> Any:
    """A kind's module is imported when a flow first has one. None for what ends a strand."""
    if kind not in _RUNNERS:
        return None
    module, name = _RUNNERS[kind]
    return getattr(import_module(f"anabranch.runtime.{module}"), name)


def observed_twin(plan: Plan) -> Plan:
    if plan.twin is None:
        plan.twin = compile_plan(plan.definition, observed=True)
    return plan.twin


def compile_plan(definition: Definition, *, observed: bool = False) -> Plan:
    plans = {each: Plan(each, observed=observed) for each in definition.family()}
    _spread_undoes(plans)
    if plans[definition].executors:
        own = {each: roles_in(each) for each in plans}
        for each, under in inherited(definition, own).items():
            plans[each].roles, plans[each].under = own[each], under
    for each, plan in plans.items():
        plan.flows = {name: plans[inner] for name, inner in each.flows.items()}
        plan.steps[g.OUT] = Step(g.Placement(id=g.OUT), plan, None)
        model = each.model
        plan.main = _body(plan, model.graph, "", {})
        plan.pre = _body(plan, model.pre, "pre", {}) if model.pre else None
        plan.post = _body(plan, model.post, "post", {}) if model.post else None
    return plans[definition]


def _spread_undoes(plans: dict[Definition, Plan]) -> None:
    outers: dict[Definition, list[Plan]] = {}
    for each, plan in plans.items():
        for inner in each.flows.values():
            outers.setdefault(inner, []).append(plan)
    found = [plan for plan in plans.values() if plan.undoes]
    for plan in found:
        for outer in outers.pop(plan.definition, ()):
            outer.undoes = True
            found.append(outer)


def _body(plan: Plan, graph: g.Graph, owner: str, exits: Exits) -> Body:
    topology = Topology(graph, exits, ENTRYPOINTS + owner)
    steps = []
    for id, placement in topology.placements.items():
        runner = _runner(type(placement))
        step = plan.steps.setdefault(id, Step(placement, plan, topology if runner else None))
        if runner:
            step.run = runner
            steps.append(step)
    for step in steps:  # now that every step that a route or a jump can lead to exists
        _link(step, topology, exits)
        if plan.observed:
            observe(step)
    return Body(topology, plan.steps[topology.entry])


def _link(step: Step[Any], topology: Topology, exits: Exits) -> None:
    plan, placement, flow = step.plan, step.placement, step.plan.definition
    step.routes = {port: plan.steps[target] for port, target in placement.routes.items()}
    for name, graph in placement.bodies().items():
        step.bodies[name] = _body(plan, graph, f"{step.id}:{name}", exits)
    step.guards = g.FAILED in step.routes
    step.role = plan.roles.get(step.id)
    if placement.undo is not None:
        step.undo = undo.owe
    holds_steps = not isinstance(placement, g.Single | g.Wait | g.Sleep)
    step.owes = placement.undo is not None or (plan.undoes and holds_steps)
    step.recovers = step.id not in topology.ordinary
    if topology.gathers:
        ahead = topology.ahead
        step.narrows = any(ahead[to] < ahead[step.id] for to in topology.edges[step.id])
    if isinstance(placement, g.Scatter):
        step.sources = {
            label: with_context(bound(flow.code[each.function], each.parameters, flow))
            for label, each in placement.sources.items()
        }
    match placement:
        case g.Gather():
            step.rejoins = True
        case g.Split():
            step.rejoins = bool(topology.gathers) and not topology.is_closed(step.id)
        case g.Loop() if not (step.guards or step.narrows or step.owes) and _is_sync(step):
            step.quick = False
        case g.Try():
            handlers = (placement.catch, placement.fallback, placement.finally_)
            step.guards |= any(handler is not None for handler in handlers)
            if has_expression(placement.fallback):
                step.arguments = {None: Arguments.for_paths(placement.fallback or {}, flow.state)}
        case g.Embedded():
            step.arguments = {name: _for_flow(placement, name, flow) for name in placement.flows}
        case g.Scatter(flow=str(name)):
            step.arguments = {
                None: Arguments.for_paths(placement.parameters, flow.flows[name].state)
            }
        case g.Scatter(function=str(name)):
            step.code = code = _placed(step, flow.code[name])
            step.arguments = {None: Arguments(placement.parameters, code.parameters, flow.state)}
        case g.Single():
            code = _placed(step, flow.code[placement.node])
            step.code = code = bound(code, placement.parameters, flow)
            step.returns = {port: step.routes[port] for port in code.ports}
            if g.DONE in code.ports:
                step.returns[None] = step.routes[g.DONE]
            step.guards |= placement.retry is not None
            special = (
                placement.timeout or placement.rate or code.takes_context or code.batch or step.owes
            )
            if placement.once:
                step.run = once.run
            elif not (step.guards or step.narrows or special):
                step.quick = code.is_async


def _is_sync(step: Step[g.Loop]) -> bool:
    """Whether a loop is all plain sync code, so that a thread can take it whole."""
    loop, plan, graph = step.placement, step.plan, step.bodies["body"].graph
    assert graph is not None
    inside = (plan.steps[id] for id in graph.placements)
    if any(plan.definition.code[name].is_async for name in (loop.skip, loop.until) if name):
        return False
    return all(each.quick is False for each in inside if each.graph is not None)


def _placed(step: Step[Any], code: Code) -> Code:
    roles = {step.role} if step.role else step.plan.under
    if roles <= {g.LOCAL}:
        return code
    return remote(step, code, roles)


def _for_flow(placement: g.Embedded, name: str, outer: Definition) -> Arguments:
    inner = outer.flows[name]
    if inner.prepare is None:
        return Arguments.for_paths(placement.parameters, inner.state)
    return Arguments(placement.parameters, inner.prepare.parameters, outer.state)
