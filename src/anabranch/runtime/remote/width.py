"""How many items a scatter has going at once, if it does not say and they run in executors."""

from contextlib import suppress
from dataclasses import replace

from anabranch.model import graph as g
from anabranch.runtime.calls import AWAIT, call
from anabranch.runtime.failure import Failure, Stopped
from anabranch.runtime.remote.calls import dispatcher_of
from anabranch.runtime.remote.roles import inherited, role_at, roles_in
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand

_EACH, _MOST = 128, 4096
"""For each worker: enough to fill one chunk of short calls while another is away."""


async def width(strand: Strand, step: Step[g.Scatter]) -> int:
    scatter, host = step.placement, strand.run.host
    roles, timed = {step.role or role_at(strand)}, False
    if scatter.flow is not None:
        body = step.plan.definition.flows[scatter.flow]
        own = {flow: roles_in(flow) for flow in body.family()}
        under = inherited(body, own, *roles)
        inside = [(flow, each) for flow in own for each in flow.model.walk()]
        roles = {
            own[flow][each.id] or role
            for flow, each in inside
            if isinstance(each, g.Single) or getattr(each, "function", None)
            for role in under[flow]
        }
        timed = any(isinstance(each, g.Try | g.Split) and each.timeout for _, each in inside)
    executors, workers = [host.executors[role] for role in roles], 0
    for executor in {id(each): each for each in executors if each is not None}.values():
        opening = replace(AWAIT, function=lambda each: dispatcher_of(host, each))
        with suppress(Failure, Stopped):  # the items will meet it
            workers += (await call(strand, opening, executor)).pool.size
    if not workers:
        return g.CONCURRENCY
    if timed:  # a container's time runs on while its call waits for a worker
        return workers
    if scatter.batch or None in executors:
        return max(g.CONCURRENCY, 2 * workers)
    return min(_EACH * workers, max(_MOST, 2 * workers))
