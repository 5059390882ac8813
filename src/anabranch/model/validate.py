"""The faults that a flow's data shows, whatever its state's type and its code are."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import get_args

from anabranch.model import graph as g
from anabranch.model.errors import Fault, suggest
from anabranch.model.retry import Backoff, Retry
from anabranch.model.topology import Topology, reachable

_ENDS = (g.Terminal, g.Break, g.Continue)


def validate(flow: g.FlowModel) -> Iterator[Fault]:
    yield from _repeats(flow)
    for graph in flow.graphs():
        yield from _wiring(flow, graph, set(), looping=False, top=graph is flow.graph)
    cleanups = [each.finally_ for each in flow.walk() if isinstance(each, g.Try)]
    for body in filter(None, (flow.pre, flow.post, *cleanups)):
        for end in (each for each in body.walk() if isinstance(each, g.Terminal)):
            yield Fault(end.id, "cannot end the flow from a phase or a `finally_`.")
    for placement in flow.walk():
        yield from (Fault(placement.id, message) for message in _settings(placement))


def _repeats(flow: g.FlowModel) -> Iterator[Fault]:
    ends: dict[str, g.Placement] = {}
    counts: Counter[str] = Counter()
    for placement in flow.walk():
        if not isinstance(placement, _ENDS) or placement.id not in ends:
            counts[placement.id] += 1
        if isinstance(placement, _ENDS) and ends.setdefault(placement.id, placement) != placement:
            yield Fault(placement.id, "is both a failed and a successful end. Use two names.")
    for id, count in counts.items():
        if count > 1:
            yield Fault(
                id,
                f"is placed {count} times, and a resumed run could not tell them apart. "
                "Give each its own name, with .named(...) or name=.",
            )


def _wiring(
    flow: g.FlowModel, graph: g.Graph, around: set[str], *, looping: bool, top: bool = False
) -> Iterator[Fault]:
    visible = around | {placement.id for placement in graph.placements}
    wires = [(flow.name, target) for target in graph.entrypoints.values()]
    wires += [(each.id, target) for each in graph.placements for target in each.routes.values()]
    broken = [wire for wire in wires if wire[1] not in visible and (top or wire[1] != g.OUT)]
    for place, target in broken:
        if any(each.id == target for each in flow.walk()):
            advice = "No route may enter a body midway, or leave a `finally_` or a phase."
            yield Fault(place, f"cannot jump to {target!r}. {advice}")
        else:
            advice = suggest(target, sorted(visible))
            yield Fault(place, f"leads to {target!r}, which is not in the flow. {advice}")
    if not graph.entrypoints:
        yield Fault(flow.name, "has no entrypoint.")
    elif not broken and len({each.id for each in graph.placements}) == len(graph.placements):
        yield from _shape(Topology(graph))
    for placement in graph.placements:
        if isinstance(placement, g.Break | g.Continue) and not looping:
            yield Fault(placement.id, "is not inside a Loop on the same state.")
        for name, body in placement.bodies().items():
            # A jump out of clean-up would have to overrule the failure that it is cleaning up.
            sealed = name == "finally"
            inner = not sealed and (looping or isinstance(placement, g.Loop))
            yield from _wiring(flow, body, set() if sealed else visible, looping=inner)


def _shape(topology: Topology) -> Iterator[Fault]:
    live = reachable([topology.entry], topology.edges)
    for id, placement in topology.placements.items():
        if id not in live and not isinstance(placement, (g.Gather, *_ENDS)):
            yield Fault(id, "can never run, because no route leads to it.")
        if not isinstance(placement, g.Split):
            continue
        if placement.gather is not None and placement.gather not in topology.gathers:
            advice = suggest(placement.gather, topology.gathers)
            yield Fault(id, f"has no gather {placement.gather!r}. {advice}")
        elif placement.gather is not None:
            gather = topology.placements[placement.gather]
            if isinstance(gather, g.Gather) and isinstance(gather.join, int):
                if gather.join > len(placement.routes):
                    yield Fault(id, f"has {len(placement.routes)} branches, so a quorum of "
                                f"{gather.join} can never be met.")  # fmt: skip
        elif placement.needs:
            yield Fault(id, "has `needs`, so it must name the gather where its branches end.")


def _settings(placement: g.Placement) -> Iterator[str]:
    yield from _duration("timeout", getattr(placement, "timeout", None))
    if (retry := getattr(placement, "retry", None)) is not None:
        yield from _retry(retry)
    if isinstance(placement, g.Gather | g.Scatter):
        yield from choice("on_error", placement.on_error, get_args(g.OnError))
    match placement:
        case g.Split():
            yield from _needs(placement)
        case g.Gather():
            yield from choice("losers", placement.losers, ("cancel", "finish"))
            if isinstance(placement.join, str):
                yield from choice("join", placement.join, ("all", "first", "any"))
            else:
                yield from _count("join", placement.join)
        case g.Scatter():
            yield from _count("concurrency", placement.concurrency)
            if placement.on_error == "continue" and placement.errors is None:
                yield 'has on_error="continue", so it needs errors=, a path for the failed items.'
            if placement.on_error == "fail" and placement.errors is not None:
                yield 'has errors=, which is only filled with on_error="continue".'
        case g.Loop():
            for name in ("batch", "max_iterations"):
                if (value := getattr(placement, name)) is not None:
                    yield from _count(name, value)
            if placement.over is None and (placement.item or placement.batch):
                yield "has item= or batch=, so it needs over=, the path of a list."
        case g.Try() if placement.catch is not None and placement.fallback is not None:
            yield "has both catch= and fallback=. Keep the one that should recover."
        case g.Embedded() if len(placement.flows) != 1 and placement.by is None:
            yield "needs one flow, or several and by=, the path that names the one to run."
        case g.Sleep():
            yield from _duration("duration", placement.seconds, zero=True)


def _needs(split: g.Split) -> Iterator[str]:
    if not split.routes:
        yield "has no branches."
    for branch, needed in split.needs.items():
        for name in (branch, *needed):
            if name not in split.routes:
                yield f"needs= names {name!r}, which is no branch. {suggest(name, split.routes)}"
    try:
        TopologicalSorter(split.needs).prepare()
    except CycleError as error:
        yield f"has branches that need each other: {' -> '.join(error.args[1])}."


def _retry(retry: Retry) -> Iterator[str]:
    if not isinstance(retry, Retry):
        yield f"retry= must be a Retry, such as Retry(tries=3), not {retry!r}."
        return
    yield from _count("tries", retry.tries)
    yield from choice("backoff", retry.backoff, get_args(Backoff))
    yield from _duration("delay", retry.delay, zero=True)
    yield from _duration("max_delay", retry.max_delay, zero=True)
    if not all(isinstance(name, str) for name in retry.on):
        yield "on= must be an exception class, or a tuple of them."


def choice(name: str, value: object, valid: Iterable[str]) -> Iterator[str]:
    if value not in tuple(valid):
        yield f"{name}={value!r} is not known. {suggest(value, valid)}"


def _count(name: str, value: object) -> Iterator[str]:
    if type(value) is not int or value < 1:
        yield f"{name}= must be a whole number from 1 up, not {value!r}."


def _duration(name: str, value: object, *, zero: bool = False) -> Iterator[str]:
    if value is not None and not is_duration(value, zero=zero):
        least = "zero or more" if zero else "more than zero"
        yield f"{name} must be {least} seconds, or a timedelta, not {value!r}."


def is_duration(value: object, *, zero: bool = False) -> bool:
    return isinstance(value, int | float) and 0 <= value < math.inf and (zero or value > 0)
