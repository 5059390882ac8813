"""What must hold of members, sources and a compacted journal, whatever the timeline was."""

from collections.abc import Iterator
from typing import Any

from simulation import flows as f
from simulation import script
from simulation.build_streams import Part
from simulation.process import Result


def judge(scenario: f.Scenario, result: Result) -> Iterator[str]:
    yield from history(result)
    yield from counts(scenario, result)
    for step in scenario.steps():
        if isinstance(step, f.Scatter) and (step.loose or step.sources):
            for parts in _visits(scenario, step, result):
                yield from cursors(step, parts)
                if step.loose:
                    yield from repeats(step, parts)
                    yield from batches(step, parts)
                    yield from backpressure(step, parts)


def _visits(scenario: f.Scenario, step: f.Scatter, result: Result) -> Iterator[list[Part]]:
    """What was done in each visit of it, divided wherever work may have been redone on purpose."""
    redoes = any(each.undo or getattr(each, "finally_", None) for each in scenario.steps())
    retries = [
        event.seq
        for event in result.events
        if event.kind == "retry" and event.address[-1].placement.startswith("try")
    ]
    visits: dict[Any, list[Part]] = {}
    for part in result.world.parts:
        names = [frame.placement for frame in part.address]
        if step.name in names:
            at = names.index(step.name)
            turn = sum(seq <= part.logged for seq in retries), redoes and part.attempt
            visits.setdefault((part.address[:at], part.address[at].visit, turn), []).append(part)
    yield from visits.values()


def _own(step: f.Scatter) -> dict[str, f.Node]:
    """The nodes that work on a member's own state."""
    steps = list(f.walk(step.bodies()))
    inner = [
        each.bodies() for each in steps if isinstance(each, f.Scatter) or getattr(each, "mapped", 0)
    ]
    apart = {each for bodies in (*inner, [each.undo for each in steps]) for each in f.walk(bodies)}
    return {each.name: each for each in steps if isinstance(each, f.Node) and each not in apart}


def _who(seen: Any) -> int:
    return seen[0] if len(seen) == 2 else seen[6]


def repeats(step: f.Scatter, parts: list[Part]) -> Iterator[str]:
    """Once a later step or a sink has seen what a member's step did, that step is committed."""
    own, known = _own(step), set()
    for part in parts:
        if part.kind == "write":
            known.update(part.what)
        for seen, act in part.what if part.kind == "call" and part.name in own else ():
            if act.token in known:
                yield f"repeated: {part.name} ran again for {_who(seen)}, after it had committed"
            known.update(seen[0] if len(seen) > 2 else ())


def batches(step: f.Scatter, parts: list[Part]) -> Iterator[str]:
    own, batch, keys = _own(step), step.batch or f.Batch(1), {}
    for part in parts:
        if part.kind == "call" and part.name in own:
            whos = [_who(seen) for seen, _ in part.what]
            kinds = set(map(script.kind, whos)) if batch.key else {0}
            if len(set(whos)) > min(batch.size, batch.held or batch.size) or len(kinds) > 1:
                yield f"batch: {part.name} was given {whos}"
            if keys.setdefault(part.key, (part.name, whos)) != (part.name, whos):
                yield f"keys: {keys[part.key]} and {part.name, whos} have one key"


def cursors(step: f.Scatter, parts: list[Part]) -> Iterator[str]:
    """A source goes on from a cursor that is no earlier than the last that must be stored."""
    own = _own(step) if step.loose else {}
    for number, source in enumerate(step.sources):
        name, begun, stored = f"{step.name}_{number}", set(), 0
        for part in parts:
            if part.kind == "call" and part.name in own:
                begun.update(_who(seen) for seen, _ in part.what)
            elif (part.kind, part.name) == ("stored", name):
                stored = part.what
            elif (part.kind, part.name) == ("open", name):
                start, supply = part.what
                last = max((at for at, who in enumerate(supply) if who in begun), default=-1)
                due = {None: 0, "leads": last, "some": last - last % 2}.get(source.cursor, last)
                if start < max(due, stored - 1):
                    yield f"cursor: {name} went on from {start}, though {last} had begun"


def backpressure(step: f.Scatter, parts: list[Part]) -> Iterator[str]:
    """No more items wait to begin than the slots and the open batches can take."""
    first = step.body if isinstance(step.body, f.Node) else step.body.body[0]
    if (
        not isinstance(first, f.Node)
        or step.deadline
        or any(part.crashes or part.attempt > 1 for part in parts)
    ):
        return
    size = step.batch.size if step.batch else 1
    most = len(step.sources) * step.concurrency * size + (3 if step.batch else 0) * (size - 1)
    waiting = set()
    for part in parts:
        if part.kind == "yield" and part.name.startswith(f"{step.name}_"):
            waiting.add(part.what)
        elif part.kind == "call":
            waiting -= {_who(seen) for seen, _ in part.what}
        if len(waiting) > most:
            yield f"backpressure: {step.name} has pulled {len(waiting)} items ahead"


def counts(scenario: f.Scenario, result: Result) -> Iterator[str]:
    """What members write to the key-value store commits with them, or not at all."""
    names = set()
    for step in scenario.steps():
        node = step.body if isinstance(step, f.Scatter) else step
        if getattr(node, "counts", None) and node.member:
            names.add(step.name)
    total = 0
    for event in result.events:
        name = event.address[-1].placement if event.address else None
        if name in names and event.kind == "batch":
            total += sum(event.data["ports"].values())
        elif name in names and event.kind == (
            "item" if name.startswith("scatter") else "committed"
        ):
            total += event.data["port"] != "failed"
    if total != (counted := result.counts.get("members", 0)):
        yield f"entries: {total} members' commits were counted as {counted}"


def history(result: Result) -> Iterator[str]:
    """A retry is told of the right node. Compaction leaves out events, and changes none."""
    for event in result.events:
        if event.kind == "retry" and (name := event.address[-1].placement).startswith("say"):
            if event.data["type"] == "ValueError" and not event.data["message"].startswith(name):
                yield f"history: a retry after {event.data['message']} is told of {name}"
    if result.told is not result.events:
        whole = {event.seq: event for event in result.events}
        for event in result.told:
            if event.kind != "compacted" and event != whole.get(event.seq):
                yield f"history: {whole.get(event.seq)} is now told as {event}"
