"""The reference's scatter."""

import itertools
from typing import TYPE_CHECKING, Any

from simulation import flows as f
from simulation import script
from simulation.strands import Strand
from simulation.timeline import Fault, Line, Stop, Team

if TYPE_CHECKING:
    from simulation.reference import Reference

_serials = itertools.count()


async def scatter(reference: "Reference", strand: Strand, step: f.Scatter) -> str:
    items, results = strand.state["items"], strand.memo.setdefault("results", {})
    reference.saw(f"scatter of {'flows' if isinstance(step.body, f.Flow) else 'functions'}")
    waiting = [index for index in range(len(items)) if index not in results]
    if f.may_park(step.bodies()) and len(waiting) > step.concurrency:
        reference.time.unsure("parked items that share slots")
    team, lines, fault = Team(reference.time), {}, None
    while waiting or team.size:
        while waiting and team.size < step.concurrency:
            index = waiting.pop(0)
            if index in strand.memo or not (fault or strand.line.stopped):
                lines[index] = line = reference.below(strand.line)
                line.stopped |= fault is not None
                team.add(index, _item(reference, strand, step, index, line))
        if not team.size:
            break
        index, result = await team.next()
        if not isinstance(result, Fault | Stop):
            results[index] = result
        elif isinstance(result, Fault) and not fault:
            if step.on_error == "continue" and not strand.line.stopped:
                results[index] = result
                continue
            fault = result
            reference.time.contest(line for other, line in lines.items() if other != index)
            for line in lines.values():
                reference.time.stop(line)
    if fault:
        raise fault
    if len(results) < len(items):
        raise Stop
    return _harvest(reference, strand, step, [results[index] for index in range(len(items))])


def _harvest(reference: "Reference", strand: Strand, step: f.Scatter, results: list[Any]) -> str:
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
    state, flow = strand.state, step.body
    if isinstance(flow, f.Node):
        seen = (state["items"][index], None if flow.style == "bare" else state["n"])
        return (await reference.calling.tries(flow, seen, (*strand.here, index), line)).token
    if step.retry or step.timeout:
        flow = f.Flow("item", [f.Try("try", [f.Embed("flow", flow)], step.retry, step.timeout)])
    start = script.fresh(state["items"], n=state["n"], item=state["items"][index])
    child = strand.child(index, flow.body, start)
    child.is_isolated = True
    if await reference.flow(child, flow, line) == "bad":
        raise Fault("FailedEnd")
    return child.state["n"]
