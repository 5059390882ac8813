"""The reference's scatter."""

import itertools
from typing import TYPE_CHECKING, Any

from simulation import flows as f
from simulation import script
from simulation.script import State
from simulation.strands import Strand
from simulation.timeline import Fault, Line, Stop, Team

if TYPE_CHECKING:
    from simulation.reference import Reference

_serials = itertools.count()


async def scatter(reference: "Reference", strand: Strand, step: f.Scatter) -> str:
    """A source that takes no time leaves it the timeline that it has over a list."""
    items, results = strand.state["items"], strand.memo.setdefault("results", {})
    time = reference.time
    note_features(reference, step)
    for source in step.sources:
        bad = [index for index in source.bad if index < len(items)]
        if step.on_error == "continue":
            results |= {index: Fault("ValueError") for index in bad}
        if reference.attempt == 1 and (
            source.raises is not None or (bad and step.on_error == "fail")
        ):
            time.unsure("a source that fails")
    waiting = [index for index in range(len(items)) if index not in results]
    if f.may_park(step.bodies()) and len(waiting) > step.concurrency:
        time.unsure("parked items that share slots")
    team, lines, fault, expired = Team(time), {}, None, False

    def expire() -> None:
        nonlocal expired
        expired = True
        reference.saw("scatter deadline")
        time.contest(lines.values())
        if step.sources:
            time.unsure("a deadline before a source may have ended")
        for line in lines.values():
            time.stop(line, overdue=True)

    timer = time.at(time.now + (step.deadline or float("inf")), strand.line, expire)
    while waiting or team.size:
        while waiting and team.size < step.concurrency:
            index = waiting.pop(0)
            if index in strand.memo or not (fault or strand.line.stopped):
                lines[index] = line = reference.below(strand.line)
                if expired:
                    time.stop(line, overdue=True)
                line.stopped |= fault is not None
                is_missed = expired and index not in strand.memo
                team.add(
                    index, _missed() if is_missed else _item(reference, strand, step, index, line)
                )
        if not team.size:
            break
        index, result = await team.next()
        if isinstance(result, Stop) and expired and not strand.line.stopped:
            result = Fault("TimeoutError")
        if not isinstance(result, Fault | Stop):
            results[index] = result
        elif isinstance(result, Fault) and not fault:
            if step.on_error == "continue" and not strand.line.stopped:
                results[index] = result
                continue
            fault = result
            time.contest(line for other, line in lines.items() if other != index)
            for line in lines.values():
                time.stop(line)
    timer.action = None
    if fault:
        raise fault
    # A source has yet to end, and a sink to be saved.
    if len(results) < len(items) or (strand.line.stopped and (step.sources or step.sinks)):
        raise Stop
    return harvest(reference, strand, step, [results[index] for index in range(len(items))])


async def _missed() -> None:
    raise Stop


def note_features(reference: "Reference", step: f.Scatter) -> None:
    saw = reference.saw
    saw(f"scatter of {'flows' if isinstance(step.body, f.Flow) else 'functions'}")
    for source in step.sources:
        saw(f"{source.style} source, cursor {source.cursor}")
    if step.batch:
        saw("batches by key" if step.batch.key else "batches")
    if len(step.sources) > 1:
        saw("several sources")
    if step.sinks:
        saw("sink")
    if step.jams and reference.attempt == 1:
        reference.time.unsure("a sink that fails")


def harvest(reference: "Reference", strand: Strand, step: f.Scatter, results: list[Any]) -> str:
    good = [each for each in results if not isinstance(each, Fault)]
    if isinstance(step.body, f.Flow):
        strand.write(log=strand.state["log"] + good)
    else:
        strand.write(out=good)
    if step.on_error == "fail":
        return "done"
    errors = [  # the serial stands for the address, by which two failures differ
        {"index": index, "failure": {"type": each.type, "serial": next(_serials)}}
        for index, each in enumerate(results)
        if isinstance(each, Fault)
    ]
    strand.write(errors=errors)
    port = "partial" if good and errors else "all_error" if errors else "all_success"
    reference.saw(port := port if results else "empty")
    return port


async def _item(
    reference: "Reference", strand: Strand, step: f.Scatter, index: int, line: Line
) -> Any:
    state, node = strand.state, step.body
    if isinstance(node, f.Node):
        seen = (state["items"][index], None if node.style == "bare" else state["n"])
        return (await reference.calling.tries(node, seen, (*strand.here, index), line)).token
    start = script.inner(state, item=state["items"][index])
    return await item_flow(reference, strand, step, index, start, line)


async def item_flow(
    reference: "Reference", strand: Strand, step: f.Scatter, index: int, start: State, line: Line
) -> int:
    flow = step.body
    if step.retry or step.timeout:
        flow = f.Flow("item", [f.Try("try", [f.Embed("flow", flow)], step.retry, step.timeout)])
    child = strand.child(index, flow.body, start)
    child.is_isolated = True
    if await reference.flow(child, flow, line) == "bad":
        raise Fault("FailedEnd")
    return child.state["n"]
