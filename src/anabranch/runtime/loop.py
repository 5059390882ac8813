"""A body that runs again and again, in order, on the same state."""

from time import monotonic
from typing import Any

from anabranch.model.errors import LoopExhausted
from anabranch.model.graph import DONE, OUT, Break, Continue, Loop
from anabranch.runtime.activity import Activity
from anabranch.runtime.calls import ask
from anabranch.runtime.code import Code
from anabranch.runtime.parameters import holds
from anabranch.runtime.sprint import Dash
from anabranch.runtime.step import Step
from anabranch.runtime.strand import Strand
from anabranch.runtime.walk import walk
from anabranch.state import paths

MAX_ITERATIONS = 1000


async def run(strand: Strand, step: Step[Loop], dash: Dash | None = None) -> Step[Any]:
    """With a `dash` it is on that one's thread, and nothing is logged or committed."""
    loop, graph, host = step.placement, step.bodies["body"], strand.run.host
    skip, until = (
        None if name is None else step.plan.definition.code[name]
        for name in (loop.skip, loop.until)
    )
    elements = _elements(strand, loop, dash)
    total = None if elements is None else len(elements)
    strand.begin(step, {"total": total})
    strand.remember("passes", total)
    most = loop.max_iterations or (MAX_ITERATIONS if elements is None else None)
    index, entered = strand.notes.get("pass", (0, False))
    while index != total:
        if index == most:
            return _exhausted(strand, step, index)
        body = strand.child(index)
        body.enter(graph)
        if not entered:
            if dash is None and monotonic() > host.breath:
                await strand.run.breathe()
            (dash or strand).check()
            if elements is not None and loop.item is not None:
                _put(strand, loop.item, elements[index], dash)
            if entered := skip is None or not await _holds(strand, body, skip, dash):
                strand.note("pass", [index, True])
        if entered:
            if dash is not None:
                exit = dash.walk(body)
            elif step.plan.observed:
                exit = await Activity("pass", body, step).around(walk(body))
            else:
                exit = await walk(body)
            strand.inherit(body)
            if exit.id != OUT:
                if isinstance(exit.placement, Break):
                    break
                if not isinstance(exit.placement, Continue):
                    return strand.leave(exit)
            if until is not None and await _holds(strand, body, until, dash):
                break
        strand.close(body)
        index, entered = index + 1, False
        strand.note("pass", [index, False])
    return strand.advance(DONE)


def _elements(strand: Strand, loop: Loop, dash: Dash | None) -> list[Any] | None:
    if loop.over is None:
        return None
    if strand.memo is None:
        found = paths.read_list(dash.state, loop.over) if dash else strand.pinned_list(loop.over)
        items, size = strand.run.codec.copy(found), loop.batch
        if size is not None:
            items = [list(items[at : at + size]) for at in range(0, len(items), size)]
        strand.memo = items
    elements: list[Any] = strand.memo
    return elements


def _put(strand: Strand, path: str, element: Any, dash: Dash | None) -> None:
    if dash is not None:
        paths.write(dash.state, path, element)
    else:
        paths.write(strand.working(strand.state.reach_to(path)), path, element)
        strand.save()


async def _holds(strand: Strand, body: Strand, condition: Code, dash: Dash | None) -> bool:
    if dash is not None:
        return holds(await ask(body, condition, dash.state))
    answer = await ask(body, condition, strand.working(condition.function))
    strand.save()
    return holds(answer)


def _exhausted(strand: Strand, step: Step[Loop], passes: int) -> Step[Any]:
    if "exhausted" not in step.routes:
        raise LoopExhausted(
            f"it has not ended after {passes} passes. Raise max_iterations=, "
            'or route the port "exhausted".'
        )
    return strand.advance("exhausted")
