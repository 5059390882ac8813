"""The faults that a flow's data shows, whatever its state's type and its code are."""

import graphlib
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import get_args

from anabranch.model import graph as g
from anabranch.model.errors import Fault, Shortlist, nearest, suggest
from anabranch.model.pace import Adaptive, Batch, Rate
from anabranch.model.retry import Backoff, Retry
from anabranch.model.topology import Exits, Topology, reachable, targets


def validate(flow: g.FlowModel) -> Iterator[Fault]:
    miswired = list(_repeats(flow))
    ids = {each.id for each in flow.walk()}
    for graph in flow.graphs():
        miswired += _wiring(flow, graph, ids, [], top=graph is flow.graph)
    yield from miswired
    for graph in flow.graphs():
        yield from _strays(graph)
    starters = {each.id for each in flow.walk() if getattr(each, "start", None)}
    exits: Exits = {}
    for graph in (*flow.graphs(), *flow.bodies()):
        if not miswired:  # a step that a wrong route was meant for is not at fault
            yield from _unreachable(graph, exits)
        yield from _splits(graph)
        yield from _hand_offs(graph, starters, exits)
    cleanups = [each.bodies().get(name) for each in flow.walk() for name in g.CLEAN_UPS]
    for body in filter(None, (flow.pre, flow.post, *cleanups)):
        for each in body.walk():
            if isinstance(each, g.Terminal):
                yield Fault(each.id, "cannot end the flow from a phase, an undo or a `finally_`.")
            elif each.undo is not None:
                yield Fault(each.id, "has an undo, but no phase, undo or `finally_` is undone.")
    for name, count in Counter(flow.migrations).items():
        if count > 1:
            yield Fault(flow.name, f"has {count} migrations called {name!r}. Rename the new one.")
    for placement in flow.walk():
        yield from (Fault(placement.id, message) for message in _settings(placement))


def _repeats(flow: g.FlowModel) -> Iterator[Fault]:
    ends: dict[str, g.Placement] = {}
    counts: Counter[str] = Counter()
    for placement in flow.walk():
        if not isinstance(placement, g.ENDS) or placement.id not in ends:
            counts[placement.id] += 1
        if isinstance(placement, g.ENDS) and ends.setdefault(placement.id, placement) != placement:
            yield Fault(placement.id, _clash(placement, ends[placement.id]))
    repeated = {id for id, count in counts.items() if count > 1}
    for id in counts:
        # An id that is made from a repeated one is mended with it.
        sources = {id.partition(":")[2], id.removesuffix(":gather")} - {id}
        if id in repeated and not sources & repeated:
            how = "node(..., name=...)" if id == "lambda" else ".named(...) or name="
            yield Fault(
                id,
                f"is placed {counts[id]} times, and a resumed run could not tell them apart. "
                f"Give each its own name, with {how}.",
            )


def _clash(one: g.Placement, other: g.Placement) -> str:
    if getattr(one, "failed", None) == getattr(other, "failed", None):
        return "stands for two ends that hand off differently. Give each its own name."
    advice = 'Give the failed one its own name: End("gave up", failed=True).'
    return f"is both a failed and a successful end. {advice}"


def _wiring(
    flow: g.FlowModel,
    graph: g.Graph,
    ids: set[str],
    around: list[tuple[set[str], Shortlist]],
    *,
    top: bool = False,
) -> Iterator[Fault]:
    """`ids` are those of the whole flow, and `around` those of each enclosing body."""
    own = {each.id for each in graph.placements}
    visible = [(own, Shortlist(own)), *around]
    wires = [(flow.name, target) for target in graph.entrypoints.values()]
    wires += [(each.id, target) for each in graph.placements for target in each.routes.values()]
    for place, target in wires:
        if (target == g.OUT and not top) or any(target in each for each, _ in visible):
            continue
        if target in ids:
            advice = "No route may enter a body midway, or leave a `finally_`, an undo or a phase."
            yield Fault(place, f"cannot jump to {target!r}. {advice}")
        else:
            advice = suggest(target, sorted(id for _, each in visible for id in each.near(target)))
            yield Fault(place, f"leads to {target!r}, which is not in the flow. {advice}")
    if not graph.entrypoints:
        yield Fault(flow.name, "has no entrypoint.")
    for placement in graph.placements:
        for name, body in placement.bodies().items():
            # A jump out of clean-up would have to overrule the failure that it is cleaning up.
            yield from _wiring(flow, body, ids, [] if name in g.CLEAN_UPS else visible)


def _strays(graph: g.Graph, *, looping: bool = False) -> Iterator[Fault]:
    for placement in graph.placements:
        if isinstance(placement, g.Break | g.Continue) and not looping:
            yield Fault(
                placement.id,
                "is not inside a Loop on the same state, or is in a `finally_` or an undo.",
            )
        for name, body in placement.bodies().items():
            inner = name not in g.CLEAN_UPS and (looping or isinstance(placement, g.Loop))
            yield from _strays(body, looping=inner)


def _unreachable(graph: g.Graph, exits: Exits) -> Iterator[Fault]:
    """Only the first of each stretch: what follows it is mended with it."""
    topology = Topology(graph, exits)
    live = reachable([topology.entry], topology.edges)
    for id, placement in topology.placements.items():
        if id not in live and not isinstance(placement, (g.Gather, *g.ENDS)):
            yield Fault(id, "can never run, because no route leads to it.")
            live |= reachable([id], topology.edges, lambda each: each not in live)  # noqa: B023


def _splits(graph: g.Graph) -> Iterator[Fault]:
    gathers = {each.id: each for each in graph.placements if isinstance(each, g.Gather)}
    for split in (each for each in graph.placements if isinstance(each, g.Split)):
        branches = len(split.routes)
        if split.gather is None:
            if split.needs:
                yield Fault(split.id, "has `needs`, so it must name the gather where they end.")
        elif split.gather not in gathers:
            advice = suggest(split.gather, gathers)
            yield Fault(split.id, f"has no gather {split.gather!r}. {advice}")
        elif isinstance(join := gathers[split.gather].join, int) and join > branches > 0:
            yield Fault(
                split.id, f"has {branches} branches, so a quorum of {join} can never be met."
            )


def _hand_offs(graph: g.Graph, starters: set[str], exits: Exits) -> Iterator[Fault]:
    """In a branch a terminal does not decide its flow, and so would start nothing."""
    if not starters:
        return
    topology = Topology(graph, exits)
    for split in (each for each in topology.placements.values() if isinstance(each, g.Split)):
        ends = {split.gather} if split.gather else set(topology.gathers)
        inside = reachable(split.routes.values(), topology.edges, lambda id: id not in ends)  # noqa: B023
        held = (topology.placements.get(id) for id in inside - ends)
        for id in sorted(starters & inside.union(*(targets(each, exits) for each in held if each))):
            advice = "Put it after the split, or make the branch a Flow of its own."
            yield Fault(id, f"has start=, but ends only a branch of {split.id!r}. {advice}")


def port_faults(
    routed: Collection[str],
    known: Sequence[str],
    required: Collection[str] = (),
    advice: Mapping[str, str] | None = None,
) -> Iterator[str]:
    """`advice` is by port. That for "" is for one that is like no known port."""
    known, advice = [*known, g.FAILED], advice or {}
    valid, ports, meant = set(known), Shortlist(known), set()
    for port in (each for each in routed if each not in valid):
        meant.add(one := nearest(port, near := ports.near(port)))
        more = "" if one else advice.get("", "")
        yield f"has no port {port!r}. {advice.get(port) or suggest(port, near)} {more}".strip()
    if missing := [port for port in required if port not in routed and port not in meant]:
        yield (
            f"has no route for {', '.join(map(repr, missing))}. Add "
            f".route({{{missing[0]!r}: ...}}); the body [] leads to the next step."
        )


def _settings(placement: g.Placement) -> Iterator[str]:
    if (timeout := getattr(placement, "timeout", None)) is not None:
        yield from _duration("timeout", timeout)
    if (retry := getattr(placement, "retry", None)) is not None:
        yield from _retry(retry)
    if (rate := getattr(placement, "rate", None)) is not None:
        yield from _rate(rate)
    if isinstance(placement, g.Gather | g.Scatter):
        yield from choice("on_error", placement.on_error, get_args(g.OnError))
    if isinstance(placement, g.ENDS) and placement.undo is not None:
        yield "does nothing that could be undone. Put .undo(...) on the step before it."
    match placement:
        case g.Terminal(start=None) if placement.inputs:
            yield "has inputs=, so it needs start=, the flow that gets them."
        case g.Split():
            yield from _needs(placement)
        case g.Gather():
            yield from choice("losers", placement.losers, ("cancel", "finish"))
            if isinstance(placement.join, str):
                yield from choice("join", placement.join, ("all", "first", "any"))
            else:
                yield from _count("join", placement.join)
        case g.Scatter():
            yield from _concurrency(placement.concurrency)
            if placement.batch is not None:
                yield from _batch(placement.batch)
            if not (placement.deadline is None or _is_expression(placement.deadline)):
                yield from _duration("deadline", placement.deadline)
            has_errors = placement.errors is not None or placement.errors_strategy is not None
            if placement.on_error == "continue" and not has_errors:
                yield 'has on_error="continue", so it needs errors=, a path for the failed items.'
            if placement.on_error == "fail" and has_errors:
                yield 'has errors=, which is only filled with on_error="continue".'
        case g.Loop():
            for name in ("batch", "max_iterations"):
                if (value := getattr(placement, name)) is not None:
                    yield from _count(name, value)
            if placement.over is None and (placement.item or placement.batch):
                yield "has item= or batch=, so it needs over=, the path of a list."
        case g.Try() if placement.catch is not None and placement.fallback is not None:
            yield "has both catch= and fallback=. Keep the one that should recover."
        case g.Embedded() if not placement.flows or (placement.flows[1:] and placement.by is None):
            yield "needs one flow, or several and by=, the path that names the one to run."
        case g.Sleep() if not _is_expression(placement.seconds):
            yield from _duration("duration", placement.seconds, zero=True)


def _is_expression(value: object) -> bool:
    return isinstance(value, str) and "{{" in value


def _concurrency(concurrency: object) -> Iterator[str]:
    if isinstance(concurrency, Adaptive):
        yield from _duration("target", concurrency.target)
        counts = [*_count("least", concurrency.least), *_count("most", concurrency.most)]
        yield from counts
        if not counts and concurrency.least > concurrency.most:
            yield "least= is more than most=."
    elif concurrency is not None and not _is_expression(concurrency):
        yield from _count("concurrency", concurrency)


def _batch(batch: object) -> Iterator[str]:
    if not isinstance(batch, Batch):
        yield f"batch= must be a size or a Batch, such as Batch(100, idle=1), not {batch!r:.60}."
        return
    yield from _count("size", batch.size)
    if batch.idle is not None:
        yield from _duration("idle", batch.idle)
    if batch.held is not None:
        yield from _count("held", batch.held)


def _rate(rate: object) -> Iterator[str]:
    if not isinstance(rate, Rate):
        yield f"rate= must be a Rate, such as Rate(10, per=1), not {rate!r:.60}."
        return
    yield from _count("count", rate.count)
    yield from _duration("per", rate.per)


def _needs(split: g.Split) -> Iterator[str]:
    if not split.routes:
        yield "has no branches."
    branches = Shortlist(split.routes)
    for branch, needed in split.needs.items():
        for name in (branch, *needed):
            if name not in split.routes:
                advice = suggest(name, branches.near(name))
                yield f"needs= names {name!r}, which is no branch. {advice}"
    try:
        graphlib.TopologicalSorter(split.needs).prepare()
    except graphlib.CycleError as error:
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
    if not is_duration(value, zero=zero):
        least = "zero or more" if zero else "more than zero"
        yield f"{name} must be {least} seconds, or a timedelta, not {value!r}."


def is_duration(value: object, *, zero: bool = False) -> bool:
    if isinstance(value, bool):
        return False
    return isinstance(value, int | float) and 0 <= value < math.inf and (zero or value > 0)
