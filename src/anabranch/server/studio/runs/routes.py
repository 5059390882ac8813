"""The routes for a run's views."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from time import monotonic
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta
from starlette.responses import Response

from anabranch.contracts.store import StoredRun
from anabranch.engine.durable import Durable
from anabranch.formats.drawings.shape import Box, Drawing
from anabranch.model.errors import AnabranchError, Unknown
from anabranch.model.lifecycle import ENDS
from anabranch.runtime import outlining
from anabranch.runtime.spans import Phase
from anabranch.server import events, views
from anabranch.server.operations import Operations, Seq, Text
from anabranch.server.replies import Json, Problem, encoded
from anabranch.server.schemas import schema_of
from anabranch.server.site import Call, Site
from anabranch.server.studio.editor import Editor
from anabranch.server.studio.runs import details, overview, parts, shapes, states
from anabranch.server.studio.runs.excerpts import excerpt
from anabranch.server.studio.runs.reading import Reading, chart_of
from anabranch.state.changes import ABSENT
from anabranch.state.secret import mask

T = TypeVar("T")
Ref = Annotated[str, Meta(max_length=4000)]

operations = Operations()

_WAITS = 20
_PAUSE = 0.15
"""The least time between two pushes. One that is slow to make waits longer."""
_LOOK = 1.0
"""Seconds between looks at a run's owner, which writes nothing when it dies."""


async def _read(site: Site, id: str, look: Callable[[Reading], T]) -> T:
    store, run = site.archive.store, site.archive.find(id)

    def work() -> tuple[T, tuple[int, bytes] | None]:
        reading = Reading(store, run)
        # An imported run has no outline, and nor has one from before there were any.
        is_due = reading.unsaved > 2 * outlining.EVERY and run.status == "completed"
        made = (reading.outline.length, reading.outline.pack()) if is_due else None
        return look(reading), made

    async def keep(length: int, packed: bytes) -> None:
        store.keep_outline(id, length, packed, None)

    result, made = await asyncio.to_thread(work)
    if made is not None:
        await site.inside.call(keep(*made))
    return result


def _idle(site: Site, run: StoredRun) -> Phase | None:
    if run.status == "running" and site.runs.has_work(run):
        return "interrupted"
    return "waiting" if run.status in ("parked", "pending") else None


async def _outline(site: Site, id: str, within: str) -> shapes.RunOutline:
    def look(reading: Reading) -> shapes.RunOutline:
        run, place, idle = reading.run, reading.place(within), _idle(site, reading.run)
        graph = overview.Graph(reading, place, idle)
        waits = [] if run.status in ENDS else reading.store.waits(run=id, limit=_WAITS)
        error = (summary := views.summary(run))["error"]
        while error is not None:
            error["message"] = details.shortened(error["message"], details.MESSAGE)
            error = error.get("cause")
        return {
            "run": summary,
            "interrupted": idle == "interrupted",
            "now": site.now(),
            "length": reading.outline.length,
            "digest": run.digest,
            "flow": graph.top.scope.drawing,
            "crumbs": overview.crumbs_of(place),
            "boxes": graph.boxes,
            "reached": graph.reached,
            "taken": graph.taken,
            "rows": overview.rows_of(reading, place, idle, graph),
            "pauses": [(each.start, each.end) for each in reading.root.line.pauses],
            "waits": [each.id for each in waits],
            "gone": place.gone,
        }

    return await _read(site, id, look)


@operations.add("GET /api/runs/{id}/outline", {200: shapes.RunOutline})
async def show_outline(call: Call, id: str, *, within: Ref = "", follow: bool = False) -> Response:
    """Show how a run's steps stand, without its items or its state.

    With `follow` it is a stream of server-sent events, each of which replaces the one before.
    """
    seen = call.site.archive.store.progress([id])
    first = await _outline(call.site, id, within)
    return events.streamed(_follow(call.site, within, first, seen)) if follow else Json(first)


async def _follow(
    site: Site, within: str, shown: shapes.RunOutline, seen: dict[str, object]
) -> AsyncIterator[bytes]:
    id, store = shown["run"]["id"], site.archive.store
    yield b"data: %s\n\n" % encoded(shown)
    sent, pause = monotonic(), _PAUSE
    with suppress(AnabranchError):  # the reader comes back, and is told what is wrong
        while not site.engine.draining:
            await asyncio.sleep(pause)
            await site.waiting.within(_LOOK, site.inside.call(_news(site.runs, id, seen)))
            before, seen, pause = seen, store.progress([id]), _PAUSE
            is_cut_off = _idle(site, site.archive.find(id)) == "interrupted"
            if (before, shown["interrupted"]) != (seen, is_cut_off):
                began, shown = monotonic(), await _outline(site, id, within)
                pause = min(5.0, max(_PAUSE, 5 * (monotonic() - began)))
                yield b"data: %s\n\n" % encoded(shown)
            elif monotonic() - sent > events.HEARTBEAT:
                yield b":\n\n"
            else:
                continue
            sent = monotonic()


async def _news(runs: Durable, id: str, seen: dict[str, object]) -> None:
    with runs.host.watching(id) as bell:
        if runs.store.progress([id]) == seen:
            await bell.rung()


@operations.add("GET /api/runs/{id}/drawings", {200: shapes.RunDrawings})
async def show_drawings(call: Call, id: str) -> shapes.RunDrawings:
    """Draw the version of its flow that a run is on, and all that this embeds, by name.

    Boxes are where the flow's document has them now.
    """
    archive, editor = call.site.archive, call.site.editor
    stored = archive.store.flow(archive.find(id).digest)
    chart = await asyncio.to_thread(chart_of, stored)
    drawings = chart.drawings
    if editor is not None:
        drawings = await editor.work(lambda: _arranged(editor, chart.drawings))
    return {"digest": stored.digest, "drawings": drawings}


def _arranged(editor: Editor, drawings: dict[str, Drawing]) -> dict[str, Drawing]:
    """A run records no positions, so that moving a box makes no new version of a flow."""
    made, entries = dict(drawings), editor.project.entries.values()
    for entry in (each for each in entries if each.is_meant and each.name in drawings):
        with suppress(AnabranchError):  # the file is broken just now
            document = editor.drawn(entry)
            for name in drawings.keys() & document.flows:
                drawn = document.sketch(name).drawing
                own = {(it["lane"], it["key"]): it["at"] for it in drawn["boxes"]}
                boxes: list[Box] = [
                    {**it, "at": own.get((it["lane"], it["key"]))} for it in drawings[name]["boxes"]
                ]
                made[name] = {**drawings[name], "boxes": boxes, "notes": mask(drawn["notes"])}
    return made


@operations.add("GET /api/runs/{id}/failure", {200: shapes.Spot})
async def find_failure(call: Call, id: str) -> shapes.Spot:
    """Find the step at which a run has failed."""

    def look(reading: Reading) -> shapes.Spot:
        found = reading.failure() if reading.run.error else None
        return {"within": found.place.within if found else "", "ref": found.ref if found else None}

    return await _read(call.site, id, look)


@operations.add("GET /api/runs/{id}/step", {200: shapes.StepDetail})
async def show_step(call: Call, id: str, *, ref: Ref) -> shapes.StepDetail:
    """Show a step's tries, each with its logs, its events, and its failure with the traceback."""

    def look(reading: Reading) -> shapes.StepDetail:
        found = reading.step(ref)
        read, crumbs = details.Tries(reading, found), overview.crumbs_of(found.place)
        row = overview.row_of(found, idle=_idle(call.site, reading.run))
        if read.tries and read.tries[-1]["end"] is None:
            read.tries[-1]["status"] = row["status"]
        return {"step": row, "crumbs": crumbs, "tries": read.tries, "gone": read.gone}

    return await _read(call.site, id, look)


@operations.add("GET /api/runs/{id}/step/state", {200: shapes.StepState})
async def show_step_state(call: Call, id: str, *, ref: Ref) -> shapes.StepState:
    """Show what a step changed, and the state after it. Large values are cut short."""
    return await _read(call.site, id, lambda reading: states.state_of(reading, reading.step(ref)))


@operations.add("GET /api/runs/{id}/step/parts", {200: shapes.Parts})
async def list_parts(
    call: Call, id: str, *, ref: Ref, start: Seq = 0, only: Literal["all", "failed"] = "all"
) -> shapes.Parts:
    """List 50 of a scatter's items, or of a loop's passes."""

    def look(reading: Reading) -> shapes.Parts:
        if only == "failed":
            return parts.failed_parts(reading, reading.step(ref).span, start)
        page = parts.all_parts(reading, reading.step(ref), start)
        if idle := _idle(call.site, reading.run):
            for part in (each for each in page["parts"] if each["status"] == "running"):
                part["status"] = idle
        return page

    return await _read(call.site, id, look)


@operations.add("GET /api/runs/{id}/step/fork", {200: shapes.ForkPoint})
async def show_fork_point(call: Call, id: str, *, ref: Ref) -> shapes.ForkPoint:
    """Show where a fork from a step would start: after it or, if it did not commit, before it."""

    def look(reading: Reading) -> shapes.ForkPoint:
        flow = call.site.archive.needed_flow(reading.run)
        point = states.fork_point(reading.step(ref))
        strand, after = (point.span.strand, point.span.last) if point else (0, 0)
        if (wire := states.states_at(reading, strand, after or 2)[0]) is ABSENT:
            raise Unknown("The journal was compacted there. Fork from another step.")
        name = (point.place if point else reading.root).scope.model
        types = {each.model.name: each.state for each in flow.definition.family()}
        shown = excerpt(wire, "")
        large = list(dict.fromkeys(str(it["path"][0]) for it in shown["cuts"] if it["path"]))
        state = shown["value"] if isinstance(shown["value"], dict) else {}
        large += [key for key, each in state.items() if key not in large and _holds_blob(each)]
        return {
            "after": after,
            "name": point.span.placement if point else None,
            "drawn": point.drawn if point else None,
            "state": {key: each for key, each in state.items() if key not in large},
            "schema": schema_of(types.get(name, Any)),
            "large": large,
        }

    return await _read(call.site, id, look)


def _holds_blob(value: Any) -> bool:
    """What is shown of one cannot be sent back as it."""
    if isinstance(value, dict):
        return {"sha256", "media_type"} <= value.keys() or _holds_blob(list(value.values()))
    return isinstance(value, list) and any(map(_holds_blob, value))


@operations.add("GET /api/runs/{id}/value", {200: shapes.Excerpt})
async def show_value(
    call: Call, id: str, *, source: Text, path: Ref = "[]", start: Seq = 0
) -> shapes.Excerpt:
    """Show a page of a value that was cut short. `path` is a JSON list of keys and indexes."""
    try:
        keys = msgspec.json.decode(path, type=list[str | int])
    except msgspec.DecodeError:
        raise Problem(
            422, "The path must be a JSON list of keys and indexes.", field="path"
        ) from None

    def look(reading: Reading) -> shapes.Excerpt:
        return excerpt(states.value_of(reading, source), source, keys, start, is_page=True)

    return await _read(call.site, id, look)
