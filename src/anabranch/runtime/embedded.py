"""A whole flow on one strand: the run's own, an item's, or an embedded one."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from anabranch.model.address import POST, PRE, Address, Frame
from anabranch.model.errors import FailedEnd, Refusal, suggest
from anabranch.model.graph import DONE, Embedded, Terminal
from anabranch.runtime import keys, undo
from anabranch.runtime.calls import ask
from anabranch.runtime.code import MAX_DEPTH
from anabranch.runtime.context import Context
from anabranch.runtime.crew import Crew
from anabranch.runtime.failure import Crashed, Failure, Stopped
from anabranch.runtime.parameters import Scope
from anabranch.runtime.step import Plan, Step
from anabranch.runtime.strand import Strand
from anabranch.runtime.try_ import ensure
from anabranch.runtime.walk import walk
from anabranch.state import paths
from anabranch.state.codec import Codec
from anabranch.state.conform import conform
from anabranch.state.working import State

_SHALLOW = 16


async def run_flow(strand: Strand, plan: Plan) -> Terminal:
    """Walk a flow and its phases, and return the terminal that decides it."""
    strand.enter(plan.main)
    if plan.post is not None:
        strand.guarded = True
        exit = await _with_post(strand, plan)
    else:
        plain = plan.pre is None and not plan.undoes
        exit = await (walk(strand) if plain else _with_pre(strand, plan))
    terminal: Terminal = _deciding(strand, exit) if strand.facts else exit.placement
    if terminal.start is not None:
        _hand_off(strand, terminal, plan.definition.starts[terminal.start])
    return terminal


def _deciding(strand: Strand, exit: Step[Any]) -> Terminal:
    terminal: Terminal = exit.plan.steps[strand.facts.get("doom", exit.id)].placement
    return terminal


def _hand_off(strand: Strand, terminal: Terminal, flow: Any) -> None:
    """The next run is stored in the commit that ends this flow, under an id that never varies."""
    run, address = strand.run, Address((*strand.address(), Frame(terminal.id)))
    try:
        values = mapped(run.codec, strand.state.snapshot(), terminal.inputs)
        wire = flow.codec.encode(assembled(flow.codec, flow.plan, values))
    except Refusal as refusal:
        raise Failure.of(refusal, address)  # noqa: B904
    if run.crashed is not None:
        raise Crashed
    first = keys.as_first_entered(strand, address)
    id = keys.digest(strand, first, keys.times_undone(strand, address))[:20]
    if strand.facts.get("next") != id:
        strand.establish("next", id)
    # Its id being in use is no proof: it may be pruned before a retry comes by here again.
    if not run.root.tally.get(f"started {id}"):
        run.root.count(f"started {id}", True)
        run.host.hand_off(run, id, flow, wire)


async def _with_pre(strand: Strand, plan: Plan) -> Step[Any]:
    attempt = strand.run.attempt
    strand.woken = False
    if plan.pre is not None and strand.facts.get("prepared") != attempt:
        if (stored := strand.noted_for_attempt(PRE)) is not None:
            raise strand.revive(stored)
        pre = strand.child(attempt, placement=PRE)
        pre.enter(plan.pre)
        try:
            await walk(pre)
        except Stopped:
            pass  # the walk below stops too, once it has cleaned up what an earlier attempt began
        except Failure as failure:
            # Once the phase is closed, only this keeps a resume from running it again.
            strand.note_for_attempt(PRE, strand.keep(failure))
            strand.close(pre)
            raise
        strand.close(pre)
        strand.establish("prepared", attempt)
        if strand.step.graph is None:
            strand.check()
    if not plan.undoes:
        return await walk(strand)
    return await undo.scope(
        strand, lambda: walk(strand), lambda exit: _deciding(strand, exit).failed
    )


async def _with_post(strand: Strand, plan: Plan) -> Step[Any]:
    attempt = strand.run.attempt
    strand.woken = False

    def post() -> Strand:
        assert plan.post is not None
        child = strand.child(attempt, placement=POST, shielded=True)
        child.enter(plan.post)
        return child

    for earlier in [each for each in strand.children.values() if each.frame.placement == POST]:
        if earlier.frame.part != attempt:
            strand.close(earlier)
    return await ensure(strand, f"ending {attempt}", lambda: _with_pre(strand, plan), post)


async def run(strand: Strand, step: Step[Embedded]) -> Step[Any]:
    placement, codec = step.placement, strand.run.codec
    name = strand.notes.get("flow") or _choose(strand, placement)
    plan = step.plan.flows[name]
    if strand.depth > MAX_DEPTH:
        raise Refusal(f"flows are nested over {MAX_DEPTH} deep. Does the recursion ever end?")
    if strand.begin(step) and placement.by is not None:
        strand.note("flow", name)
    start = None
    if strand.find(None) is None:
        flow = plan.definition
        if placement.inputs == undo.WHOLE and not (placement.parameters or flow.defaults):
            start = State(codec, strand.state.settled())
        else:
            start = isolated(strand, plan, await _given(strand, step, name))
    child = strand.child(None, start)
    if strand.state.swapped is not None:
        child.state.mind_swaps()
    terminal = await (_on_new_stack if child.depth > _SHALLOW else run_flow)(child, plan)
    port = terminal.name
    if port not in step.routes:
        if terminal.failed:
            raise FailedEnd(f"flow {name!r} ended at {port!r}")
        port = DONE
    if placement.outputs == undo.WHOLE:
        strand.state.settled()
        changes = strand.replace(child.state.settled(), child.state.swapped or ())
        return strand.advance(port, changes)
    if child.state.deferred and (journal := strand.run.journal) and (stored := journal.pending()):
        await stored  # until then the journal holds on to the result, and would pack it twice over
    values = _outputs(child, placement.outputs)
    replaces = "" in values
    state = values.pop("") if replaces else strand.working()
    for path in list(values):
        paths.write(state, path, values.pop(path))
    if replaces:
        return strand.advance(port, strand.replace(codec.encode(state)))
    del state  # the commit counts who holds it
    return strand.advance(port, strand.changes())


def _outputs(child: Strand, mapping: Mapping[str, str]) -> dict[str, Any]:
    """A result may be large, so one that is committed is moved out of the child, and not copied."""
    state = child.state
    if state.loose or len(mapping) != 1:  # several may share a part
        return mapped(state.codec, state.loosen(), mapping)
    values = {to: paths.read(state.loosen(), origin) for to, origin in mapping.items()}
    state.reset(None)
    return values


async def _given(strand: Strand, step: Step[Embedded], name: str) -> dict[str, Any]:
    """The values that an embedded flow starts with, by path."""
    state, codec = strand.working(), strand.run.codec
    values = mapped(codec, state, step.placement.inputs)
    given = step.arguments[name](Scope(state, Context(strand)))
    if (prepare := step.plan.flows[name].definition.prepare) is None:
        return values | given
    prepare = replace(prepare, function=partial(prepare.function, **given))
    return {"": codec.copy(await ask(strand, prepare, state))} | values


def _choose(strand: Strand, placement: Embedded) -> str:
    if placement.by is None:
        return placement.flows[0]
    name = paths.read(strand.working(), placement.by)
    if name not in placement.flows:
        advice = suggest(name, placement.flows)
        raise Refusal(f"{placement.by!r} is {name!r}, which names none of its flows. {advice}")
    return str(name)


async def _on_new_stack(strand: Strand, plan: Plan) -> Terminal:
    """Python limits how deep one task's calls go, and a flow may embed itself."""
    outcome: list[Terminal | BaseException] = []

    async def work() -> None:
        try:
            outcome.append(await run_flow(strand, plan))
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:
            outcome.append(error)

    assert strand.parent is not None
    crew = Crew(strand.parent)
    crew.spawn(work)
    while not outcome:
        await crew.wait()
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]


def mapped(codec: Codec, source: Any, mapping: Mapping[str, str]) -> dict[str, Any]:
    """Copies of the values at the mapping's sources, by destination."""
    return {to: codec.copy(paths.read(source, origin)) for to, origin in mapping.items()}


def isolated(strand: Strand, plan: Plan, values: Mapping[str, Any]) -> State:
    codec = strand.run.codec
    state = assembled(codec, plan, values)
    return (
        State.of(codec, state) if strand.run.journal is None else State(codec, codec.encode(state))
    )


def assembled(codec: Codec, plan: Plan, values: Mapping[str, Any]) -> Any:
    """A new state for a flow, from values by path. The path "" gives all of it."""
    fields = {path: value for path, value in values.items() if path and "." not in path}
    whole = plan.definition.filled(values.get("", {}))
    state = conform(whole | fields if type(whole) is dict else whole, plan.definition.state, codec)
    for path, value in values.items():
        if "." in path or (path and type(whole) is not dict):
            paths.write(state, path, value)
    return state
