"""The API's routes for open waits and their answers."""

from typing import Annotated, Any, TypedDict

import msgspec
from msgspec import Meta
from starlette.responses import Response

from anabranch.contracts.store import StoredRun
from anabranch.engine import answers
from anabranch.model.errors import Conflict, Misfit, Unknown, ValueRefused, suggest
from anabranch.model.lifecycle import ENDS
from anabranch.runtime import links
from anabranch.server import bodies, views
from anabranch.server.operations import Count, Operations, Patience, Text
from anabranch.server.runs import GOING, going
from anabranch.server.schemas import schema_of
from anabranch.server.site import Call, Site
from anabranch.server.vetting import vet
from anabranch.server.views import OpenWait
from anabranch.state.conform import conform

operations = Operations()

ANSWER = "answer"
"""The field of a form that holds an answer which is no record."""
_PAGE = 1 << 20
"""Bytes of what waits ask, after which a page of them ends."""


class WaitList(TypedDict):
    waits: list[OpenWait]
    next: str | None


class FlowWaits(TypedDict):
    flow: str
    waits: int


class WaitCounts(TypedDict):
    flows: list[FlowWaits]


class LinkWanted(TypedDict, total=False):
    answer: Any
    expires: Annotated[float, Meta(gt=0, le=1e9, description="Seconds from now.")]


class LinkMade(TypedDict):
    url: str


def hints_of(site: Site, run: StoredRun, name: str, within: str | None = None) -> list[Any]:
    """The types that waits of a name take, or just the one in a flow. None keeps no answer."""
    declared = answers.declared_waits(site.archive.needed_flow(run)).get(name, {})
    return [hint for flow, hint in declared.items() if within in (None, flow)]


async def read_answer(call: Call, hints: list[Any]) -> Any:
    return await bodies.read(call, next(filter(None, hints), Any), empty=None, lone=ANSWER)


async def give(site: Site, run: StoredRun, wait: str, hints: list[Any], value: Any) -> None:
    for hint in filter(None, hints):
        vet(value, hint, site.archive.needed_flow(run).codec, site.allowed, "answer")
    await site.engine.signal(run.id, wait, value, block=False)


@operations.add("GET /api/waits", {200: WaitList})
async def list_waits(
    call: Call,
    *,
    run: Text | None = None,
    id: Text | None = None,
    flow: Text | None = None,
    name: Text | None = None,
    after: Text | None = None,
    limit: Count = 50,
) -> WaitList:
    """List the open waits of all runs, oldest first. For the next page, give `next` as `after`.

    A page has fewer than `limit` if what they ask is large.
    """
    site, cursor = call.site, None
    if after is not None:
        wait_id, _, run_id = after.partition(":")
        cursor = site.archive.find(run_id).id, wait_id
    found = site.archive.store.waits(
        run=run, id=id, flow=flow, name=name, after=cursor, limit=limit + 1
    )
    shown, schemas, room = [], {}, _PAGE
    for wait in found[:limit]:
        its = site.archive.find(wait.run)
        if (kind := (its.digest, wait.flow, wait.name)) not in schemas:
            hints = hints_of(site, its, wait.name, wait.flow) if site.archive.flow(its) else []
            schemas[kind] = schema_of(next(filter(None, hints), Any))
        shown.append(views.open_wait(site, its, wait, schemas[kind]))
        if (room := room - len(msgspec.json.encode(shown[-1]["ask"]))) < 0:
            break
    last = f"{shown[-1]['id']}:{shown[-1]['run']}" if found[len(shown) :] else None
    return {"waits": shown, "next": last}


@operations.add("GET /api/waits/counts", {200: WaitCounts})
async def count_waits(call: Call) -> WaitCounts:
    """Count the open waits of each flow that has any."""
    counts = sorted(call.site.archive.store.count_waits().items())
    return {"flows": [{"flow": flow, "waits": waits} for flow, waits in counts]}


@operations.add("POST /api/runs/{id}/waits/{name}/answer", GOING, takes=Any)
async def answer_wait(call: Call, id: str, name: str, *, wait: Patience = 0) -> Response:
    """Answer a wait, given by its id, its key, or its name if that is the only one open."""
    site = call.site
    # Settled before the body is read, so that it is vetted for the very wait that gets it.
    if (run := site.archive.find(id)).status in ENDS:
        raise Conflict(f"Run {id} has ended ({run.status}), so the answer is too late.")
    if found := answers.open_wait(site.archive, id, name):
        name, hints = found.id, hints_of(site, run, found.name, found.flow)
    elif not (hints := hints_of(site, run, name)):
        declared = answers.declared_waits(site.archive.needed_flow(run))
        raise Unknown(f"Run {id} has no open wait {name!r}. {suggest(name, declared)}")
    try:
        await give(site, run, name, hints, await read_answer(call, hints))
    except Unknown:
        raise Conflict(f"The answer is too late: that wait of run {id} has closed.") from None
    return await going(call, id, wait)


@operations.add("POST /api/keys/{key}/answer", GOING, takes=Any)
async def answer_key(call: Call, key: str, *, wait: Patience = 0) -> Response:
    """Answer the one open wait that has this correlation key, whatever its run."""
    found = answers.correlate(call.site.archive, key)
    return await answer_wait(call, found.run, found.id, wait=wait)


@operations.add("POST /api/runs/{id}/waits/{name}/link", {200: LinkMade}, takes=LinkWanted)
async def make_link(call: Call, id: str, name: str) -> LinkMade:
    """Make a signed link that answers an open wait. With `answer` it can give only that."""
    site = call.site
    run, wanted = site.archive.find(id), await bodies.read_options(call, LinkWanted)
    if (found := answers.open_wait(site.archive, id, name)) is None:
        raise Unknown(f"Run {id} has no open wait {name!r}.")
    link = links.Link(id, run.created, found.flow, found.name, [found.id])
    if "expires" in wanted:
        link.expires = site.now() + wanted["expires"]
    if "answer" in wanted:
        codec = site.archive.needed_flow(run).codec
        try:
            link.answer = links.fixed(wanted["answer"])
            for hint in filter(None, hints_of(site, run, found.name, found.flow)):
                vet(wanted["answer"], hint, codec, site.allowed, "answer")
                conform(wanted["answer"], hint, codec)
        except ValueRefused as refusal:
            raise Misfit(f"The answer does not fit: {refusal}", [ANSWER, *refusal.path]) from None
    assert site.key is not None
    return {"url": call.url("links", links.sign(site.key, link))}
