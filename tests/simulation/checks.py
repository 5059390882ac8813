"""Judging how a run went: against the reference as far as that is sure, and by invariants."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from simulation import flows as f
from simulation import stream_checks
from simulation.loop import EPOCH
from simulation.process import RUN, Result, ending
from simulation.reference import NEVER, Expected
from simulation.world import Job, World


def judge(scenario: f.Scenario, result: Result, expected: Expected, until: float) -> Iterator[str]:
    """`until` is the time from which on the reference does not bind."""
    yield from result.world.complaints
    yield from progress(result)
    yield from repeats(scenario, result)
    yield from traces(result)
    yield from requests(result)
    yield from cleanups(scenario, result)
    yield from undos(scenario, result)
    yield from gathers(scenario, result)
    yield from stream_checks.judge(scenario, result)
    endings = [*result.world.endings, *[ending(result.run)] * (result.run.status == "parked")]
    yield from calls(result.world, expected, until)
    yield from differences("attempt", _before(endings, until), _before(expected.endings, until))
    yield from counts(scenario, result, expected.counted if until == NEVER else None)
    yield from sequels(scenario, result)


def _before(endings: list[Any], until: float) -> list[Any]:
    return [each for each in endings if (1e9 if each.time is None else each.time) < until]


def differences(what: str, actual: list[Any], expected: list[Any]) -> Iterator[str]:
    extra, missing = Counter(map(repr, actual)), Counter(map(repr, expected))
    if extra != missing:
        lines = [f"\n    engine:    {each}" for each in list(extra - missing)[:3]]
        lines += [f"\n    reference: {each}" for each in list(missing - extra)[:3]]
        yield f"differs: an {what} is not as the reference says{''.join(lines)}"


def calls(world: World, expected: Expected, until: float) -> Iterator[str]:
    """The same calls, at the same times, seeing the same states, with keys that match up."""
    exact = until == NEVER
    sides = [
        sorted((each for each in side if each.time < until), key=lambda each: each.time)
        for side in (world.jobs, expected.calls)
    ]
    facts = [[(c.time, c.name, c.seen, exact and c.ended) for c in side] for side in sides]
    if Counter(facts[0]) != Counter(facts[1]):
        yield from differences("effect", *facts)
        return
    groups = []
    for side, known in zip(sides, facts, strict=True):
        by_key = defaultdict(list)
        for call, fact in zip(side, known, strict=True):
            by_key[call.key].append(fact[:2])
        groups.append(list(by_key.values()))
    yield from differences("idempotency key's set of calls", *groups)


def progress(result: Result) -> Iterator[str]:
    for run in (result.run, *result.sequels):
        if run.status in ("pending", "running") or (run.status == "parked" and not run.waits):
            yield f"stuck: the run is {run.status}, and nothing is left that could move it"
    for job in result.world.jobs:
        if job.left is None:
            yield f"stuck: {job.name} was neither finished nor cancelled"


def repeats(scenario: f.Scenario, result: Result) -> Iterator[str]:
    """No committed step runs again, but in a retry of a Try or after an undo."""
    jobs = [job for job in result.world.jobs if job.run == RUN]
    done = Counter(job.address for job in jobs if job.ended and job.act.outcome != "raise")
    # A `once` node can be taken as done, or run again, on a person's word.
    names = {job.name for job in jobs} - {s.name for s in scenario.steps() if getattr(s, "once", 0)}
    committed = Counter[Any]()
    for event in result.events:
        if event.kind == "committed" and event.data["port"] != "failed":
            if event.address[-1].placement in names:
                committed[tuple(event.address)] += 1
    for address in committed - done:
        yield f"repeated: {address[-1].placement} has more commits than effects"
    places = {(job.key, job.name, tuple(frame.part for frame in job.address[-1:])) for job in jobs}
    if len(places) != len({job.key for job in jobs}):
        yield "keys: two steps have one key"
    last: dict[Any, Job] = {}
    retries = [(each.time - EPOCH, each.address) for each in result.events if each.kind == "retry"]
    for job in jobs:
        earlier, last[job.address] = last.get(job.address), job
        if earlier and earlier.attempt == job.attempt != 0 and job.name in names:
            if not any(earlier.time <= at <= job.time for at, _ in retries):
                yield f"repeated: {job.name} ran again at {job.time}, with no retry"


def traces(result: Result) -> Iterator[str]:
    """What a step sees was written, once, by a try that succeeded."""
    jobs = result.world.jobs
    known = {job.act.token for job in jobs}
    good = Counter(job.act.token for job in jobs if job.ended and job.act.outcome != "raise")
    logs = {job.seen[0] for job in jobs if isinstance(job.seen[0], tuple)}
    for log in {*logs, tuple(result.run.state.log)}:
        for token in Counter(each for each in log if each in known) - good:
            yield f"trace: {token} is in the state more often than it succeeded"


def requests(result: Result) -> Iterator[str]:
    world = result.world
    for kind, *details in world.acknowledged:
        if kind == "resume" and result.run.attempt <= details[0]:
            yield "lost: a new attempt was acknowledged, and never began"


def cleanups(scenario: f.Scenario, result: Result) -> Iterator[str]:
    """Once an attempt is over, each `finally_` has run once for each entry, and `post` once."""
    if result.run.status == "parked":
        return
    keys = _keys(result)
    entries = Counter(e.address[-1].placement for e in result.events if e.kind == "started")
    for step in scenario.steps():
        if isinstance(step, f.Try) and step.finally_:
            ran = keys[step.finally_[0].name]
            if ran != entries[step.name] and not _is_jumped_to(step.finally_):
                yield f"clean-up: {step.name} began {entries[step.name]} times, cleaned up {ran}"
    if (post := scenario.flow.post) and keys[post[0].name] != result.run.attempt:
        yield f"clean-up: `post` ran {keys[post[0].name]} times in {result.run.attempt} attempts"


def gathers(scenario: f.Scenario, result: Result) -> Iterator[str]:
    """No part of a wired graph runs more often than the graph starts."""
    commits = _commits(result)
    for graph in (step for step in scenario.steps() if isinstance(step, f.Wired)):
        rounds = sum(event.data.get("branches") == graph.entries for event in result.events)
        if any(commits[vertex.body[0].name] > rounds for vertex in graph.vertices):
            yield f"gather: one of {graph.name} has fired twice in a round"


def undos(scenario: f.Scenario, result: Result) -> Iterator[str]:
    """No step is undone more often than it committed, and in a run that fell, none less often."""
    keys = _keys(result)
    commits, flow = _commits(result), scenario.flow
    fell = result.run.status in ("failed", "cancelled", "timed_out") and not flow.post
    for step in scenario.steps():
        if isinstance(step, f.Node) and step.undo and not _is_jumped_to(step.undo):
            ran, owed = keys[step.undo[0].name], commits[step.name]
            sealed = step.shielded or any(step in f.walk([each.pre]) for each in scenario.flows())
            if ran > owed or (ran < owed and fell and not sealed):
                yield f"undo: {step.name} committed {owed} times, and was undone {ran} times"


def counts(scenario: f.Scenario, result: Result, expected: int | None) -> Iterator[str]:
    """What a step writes to the key-value store commits with it, or not at all."""
    commits, total = _commits(result), 0
    for step in scenario.steps():
        node = step.body if isinstance(step, f.Scatter) else step
        total += commits[step.name] if getattr(node, "counts", None) and not node.member else 0
    if not any(getattr(step, "counts", None) and step.once for step in scenario.steps()):
        expected = total if expected is None else expected
    if expected is not None and (counted := result.counts.get("commits", 0)) != expected:
        yield f"entries: {expected} commits were counted as {counted}"


def sequels(scenario: f.Scenario, result: Result) -> Iterator[str]:
    due = scenario.sequel is not None and result.run.outcome == "early"
    started = [(run.id, run.status) for run in result.sequels]
    if started != [(result.run.next, "completed")] * due:
        yield f"hand-off: the run ended at {result.run.outcome!r}, and started {started}"


def _keys(result: Result) -> Counter[str]:
    """By name, how many keys a node was called with."""
    calls = [*result.world.jobs, *(each for each in result.world.parts if each.kind == "call")]
    return Counter(name for name, _ in {(each.name, each.key) for each in calls})


def _commits(result: Result) -> Counter[str]:
    """By name, the commits of each node, and the items of each scatter."""
    names = {event.address[-1].placement for event in result.events if event.kind == "item"}
    return Counter(
        name
        for event in result.events
        if event.data.get("port", "failed") != "failed"
        and (event.kind == "item") == ((name := event.address[-1].placement) in names)
        and (event.kind == "item" or not name.startswith("scatter"))
    )


def _is_jumped_to(body: f.Body) -> bool:
    return any(isinstance(each, f.Jump) and each.name == body[0].name for each in f.walk([body]))
