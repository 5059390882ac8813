"""Which executor's role holds for each placement."""

from collections.abc import Iterable, Iterator, Mapping

from anabranch.model import graph as g
from anabranch.runtime.code import Definition
from anabranch.runtime.ledger import Debt
from anabranch.runtime.step import Plan
from anabranch.runtime.strand import Strand

Roles = dict[str, str | None]
"""By placement id. None where the role is that of whatever runs the flow."""


def roles_in(flow: Definition) -> Roles:
    roles: Roles = {}
    for graph in flow.model.graphs():
        _assign(graph, None, roles)
    return roles


def _assign(graph: g.Graph, around: str | None, roles: Roles) -> None:
    placements = {each.id: each for each in graph.placements}
    splits = [each for each in graph.placements if isinstance(each, g.Split) and each.executor]
    regions = [(_branches(each, graph, placements), each.executor) for each in splits]
    regions.sort(key=lambda region: -len(region[0]))  # so that an inner one has the last word
    split = {id: role for ids, role in regions for id in ids}
    for each in graph.placements:
        here = split.get(each.id, around)
        roles[each.id] = each.executor or here
        for name, body in each.bodies().items():
            # An undo is beside its step, not inside it.
            _assign(body, here if name == "undo" else roles[each.id], roles)


def _branches(split: g.Split, graph: g.Graph, placements: Mapping[str, g.Placement]) -> set[str]:
    """A graph is flat, so a split holds what only its branches lead to, up to their gather."""
    owned = {each.gather for each in graph.placements if isinstance(each, g.Split)}
    loose = {id for id, each in placements.items() if isinstance(each, g.Gather)} - owned
    ends = {split.gather} if split.gather else loose
    outside = _reached([*graph.entrypoints.values(), *ends], {split.id}, placements)
    return _reached(split.routes.values(), outside | {split.id}, placements)


def _reached(
    starts: Iterable[str], barred: set[str], placements: Mapping[str, g.Placement]
) -> set[str]:
    found, ahead = set(), list(starts)
    while ahead:
        if (id := ahead.pop()) in placements and id not in barred and id not in found:
            found.add(id)
            ahead += [to for each in _within(placements[id]) for to in each.routes.values()]
    return found


def _within(placement: g.Placement) -> Iterator[g.Placement]:
    yield placement
    for body in placement.bodies().values():
        yield from body.walk()


def flows_of(placement: g.Placement) -> list[str]:
    if isinstance(placement, g.Scatter) and placement.flow:
        return [placement.flow]
    return placement.flows if isinstance(placement, g.Embedded) else []


def inherited(
    root: Definition, roles: Mapping[Definition, Roles], around: str = g.LOCAL
) -> dict[Definition, set[str]]:
    """The roles that each flow of a family may run under."""
    under: dict[Definition, set[str]] = {flow: set() for flow in roles}
    ahead = [(root, around)]
    while ahead:
        flow, role = ahead.pop()
        if role not in under[flow]:
            under[flow].add(role)
            for each in flow.model.walk():
                ahead += [
                    (flow.flows[name], roles[flow][each.id] or role) for name in flows_of(each)
                ]
    return under


def role_at(strand: Strand) -> str:
    """The role of the nearest scatter or embedding placement around the strand that has one."""
    for each in strand.ancestry():
        if each.role:
            return each.role
        step = getattr(each.parent, "step", None)
        holder = step and step.plan.steps.get(each.frame.placement)
        if holder and holder.role and isinstance(holder.placement, g.Scatter | g.Embedded):
            return str(holder.role)
    return g.LOCAL


def role_of(plan: Plan, debt: Debt) -> str:
    """What `role_at` gave when the step that is owed an undo ran."""
    role, ahead = g.LOCAL, list(debt.flows)
    for frame in debt.address[:-1]:
        if (step := plan.steps.get(frame.placement)) and (flows := flows_of(step.placement)):
            role = step.role or role
            if ahead and ahead[0] in flows:  # or else the flow embeds itself
                plan = plan.flows[ahead.pop(0)]
    return role
