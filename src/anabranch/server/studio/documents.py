"""The routes by which the Studio lists, draws, checks and saves flows."""

import asyncio
import os
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from anabranch.authoring.flow import Flow
from anabranch.formats.documents.splicing import text_of
from anabranch.formats.documents.text import is_document
from anabranch.formats.drawings import folder as files
from anabranch.formats.drawings.editing import Edited, state_paths
from anabranch.formats.drawings.shape import Drawing, DrawnFault, Opening, lane_key
from anabranch.formats.drawings.stored import stored_drawings
from anabranch.model.errors import FlowError, Misfit, Unknown, suggest
from anabranch.model.lifecycle import UNFINISHED
from anabranch.server import bodies
from anabranch.server.operations import Operations, Text
from anabranch.server.replies import Json, Problem
from anabranch.server.site import Call, Site
from anabranch.server.studio import shapes as s
from anabranch.server.studio import writes
from anabranch.server.studio.editor import Editor
from anabranch.server.studio.project import Entry
from anabranch.state.secret import mask

T = TypeVar("T")

operations = Operations()

_NO_PROJECT = "This server has no project folder. Give `create_app` one, as `project`."
_PYTHON = "It is written in Python. Edit it there, and start the server again."
_UNINVITED = (
    "Only the link that the server printed lets you edit, and not through a proxy. Open that, or "
    "start the server with --edit."
)
_MOST_FAILED = 50
"""The latest failed runs of a flow that are tried against a new version."""


def _editor(call: Call) -> Editor:
    if (editor := call.site.editor) is None or editor.project.read_only:
        raise Problem(403, _why_off(call.site) or "")
    if not call.may_edit:
        raise Problem(403, _UNINVITED)
    return editor


def _why_off(site: Site) -> str | None:
    return site.editor.project.read_only if site.editor else _NO_PROJECT


async def _body(call: Call, shape: type[T]) -> T:
    try:
        return msgspec.convert(await bodies.read(call, shape, empty={}), shape)
    except msgspec.ValidationError as error:
        raise Misfit(f"The body does not fit: {error}.") from None


async def _reading(site: Site, job: Callable[[], T]) -> T:
    return await site.editor.work(job) if site.editor else job()


def _coded(site: Site) -> dict[str, Flow[Any]]:
    return site.editor.coded if site.editor else site.flows


def _entries(site: Site) -> dict[str, Entry]:
    return site.editor.project.entries if site.editor else {}


def _find(site: Site, document: str) -> Entry | Flow[Any]:
    entries, coded = _entries(site), _coded(site)
    named = {each.name: each for each in sorted(entries.values(), key=lambda it: it.is_meant)}
    if found := entries.get(document) or coded.get(document) or named.get(document):
        return found
    raise Unknown(f"There is no document {document!r}. {suggest(document, [*entries, *coded])}")


def _file(site: Site, document: str, version: str | None = None) -> Entry:
    if isinstance(found := _find(site, document), Flow):
        raise Problem(403, _PYTHON)
    if version not in (None, found.version):
        raise files.changed(found.file)
    return found


def _summary(site: Site, found: Entry | Flow[Any]) -> s.DocumentSummary:
    if isinstance(found, Flow):
        origin = found.stored.origin
        return s.DocumentSummary(
            document=found.name, name=found.name, description=found.definition.description,
            file=os.path.basename(origin) or None, editable=False, faults=0, served=True,
            read_only=_why_off(site) if is_document(origin) and _why_off(site) else _PYTHON,
            unserved=None,
        )  # fmt: skip
    editor = site.editor
    assert editor is not None
    document, read_only = editor.project.document(found.file), editor.why_read_only(found)
    unserved = editor.why_not_served(found)
    return s.DocumentSummary(
        document=document, name=found.name, file=document, faults=len(found.faults),
        description=found.flow.definition.description if found.flow else found.says("description"),
        editable=not read_only, read_only=read_only, served=not unserved, unserved=unserved,
    )  # fmt: skip


def _listing(site: Site) -> s.DocumentList:
    found = [_summary(site, each) for each in _entries(site).values()]
    found += [_summary(site, each) for each in _coded(site).values()]
    return {
        "folder": site.editor.project.home if site.editor and not _why_off(site) else None,
        "read_only": _why_off(site),
        "documents": sorted(found, key=lambda each: each["name"].casefold()),
    }


def _openings(editor: Editor, entry: Entry, names: list[str]) -> list[Opening]:
    project, found = editor.project, []
    for name in names:
        file = os.path.normpath(os.path.join(os.path.dirname(entry.file), name))
        other = project.entries.get(project.document(file))
        other = other or next((it for it in project.entries.values() if it.name == name), None)
        if name in editor.drawn(entry).flows:
            found.append(Opening(document=project.document(entry.file), flow=name))
        elif other is not None:
            found.append(Opening(document=project.document(other.file), flow=other.name))
        elif name in editor.coded:
            found.append(Opening(document=name, flow=name))
    return found


def _opened(site: Site, found: Entry | Flow[Any], flow: str | None = None) -> s.OpenedDocument:
    summary, name = _summary(site, found), flow or found.name
    if isinstance(found, Flow):
        drawn = stored_drawings(found.stored)
        if name not in drawn:
            raise Unknown(f"{found.name} has no flow {name!r}. {suggest(name, drawn)}")
        own = next(each for each in found.definition.family() if each.model.name == name)
        if own.description:
            drawn[name]["settings"]["description"] = own.description
        return {
            **summary, "version": found.stored.digest, "flow": name, "flows": list(drawn),
            "drawing": mask(drawn[name]), "problems": [], "text": "",
            "paths": state_paths(own.state, own.defaults),
        }  # fmt: skip
    editor = site.editor
    assert editor is not None
    try:
        document = editor.drawn(found)
    except FlowError as error:
        lane: Any = {"key": lane_key(None, "steps"), "box": None, "name": "steps"}
        empty = Drawing(settings={"name": name}, lanes=[lane], boxes=[], wires=[], notes=[])
        faults = (each._replace(file=summary["file"]) for each in found.faults or error.faults)
        return {
            **summary, "version": found.version, "flow": name, "flows": [name], "drawing": empty,
            "problems": [_of_the_flow(str(each)) for each in faults], "paths": [],
            "text": "",
        }  # fmt: skip
    sketch = document.sketch(name := flow or document.name)
    for each in sketch.written.values():
        each.box["opens"] = _openings(editor, found, each.runs)
    return {
        **summary, "version": found.version, "flow": name, "flows": list(document.flows),
        "drawing": sketch.drawing if summary["editable"] else mask(sketch.drawing),
        "problems": document.faults(name), "paths": document.paths(name),
        "text": text_of(document.data) if summary["editable"] else "",
    }  # fmt: skip


def _of_the_flow(message: str, option: str | None = None) -> DrawnFault:
    return {"message": message, "box": None, "option": option}


def _checked(editor: Editor, entry: Entry, edited: Edited) -> s.CheckedDrawing:
    taken = writes.taken(editor, edited.name, entry)
    return {
        "problems": edited.faults + ([_of_the_flow(taken, "name")] if taken else []),
        "boxes": {
            key: {
                "id": box["id"], "ports": box["ports"], "spare": box.get("spare", []),
                "opens": _openings(editor, entry, edited.runs[key]),
            }
            for key, box in edited.boxes.items()
        },
        "paths": edited.paths,
        "yaml": text_of(edited.data),
        "changed": edited.data != entry.data,
        "version": entry.version,
    }  # fmt: skip


def _stranded(site: Site, before: dict[str, Flow[Any]]) -> dict[str, str]:
    """The runs that could go on, or be resumed, with those flows but not with today's."""
    archive, found = site.archive, {}
    for name, old in before.items():
        new = site.flows.get(name)
        if new is not None and new.stored.digest == old.stored.digest:
            continue
        failed = archive.store.runs(status=("failed", "timed_out"), flow=name, limit=_MOST_FAILED)
        for run in (*archive.store.runs(status=UNFINISHED, flow=name), *failed):
            why = archive.problems(run, new) if new else [f"No flow is called {name!r} any more."]
            if why and (run.status in UNFINISHED or not archive.problems(run, old)):
                found[run.id] = " ".join(why)
    return found


@operations.add("GET /api/documents", {200: s.DocumentList})
async def list_documents(call: Call) -> s.DocumentList:
    """List the project's documents, drafts included, and the flows that are written in Python."""
    await _reading(call.site, lambda: None)
    listing = _listing(call.site)
    if not (call.may_edit or listing["read_only"]):
        listing["folder"], listing["read_only"] = None, _UNINVITED
        for each in listing["documents"]:
            _lock(each)
    return listing


def _lock(summary: s.DocumentSummary) -> None:
    if summary["editable"]:
        summary["editable"], summary["read_only"] = False, _UNINVITED


@operations.add("GET /api/documents/{document}", {200: s.OpenedDocument})
async def open_document(call: Call, document: str, *, flow: Text | None = None) -> s.OpenedDocument:
    """Draw a document's main flow, or another `flow` of it. A flow's name finds its document."""
    site = call.site
    opened = await _reading(site, lambda: _opened(site, _find(site, document), flow))
    if not call.may_edit:
        _lock(opened)
        opened["drawing"], opened["text"] = mask(opened["drawing"]), ""
    return opened


@operations.add("POST /api/documents", {201: s.OpenedDocument}, s.NewDocument)
async def create_document(call: Call) -> Json:
    """Make a new YAML file in the project's folder. If the name is taken, the reply is 409."""
    editor, new = _editor(call), await _body(call, s.NewDocument)

    def create() -> s.OpenedDocument:
        return _opened(call.site, writes.create(editor, new))

    return Json(await editor.work(create), 201)


@operations.add("POST /api/documents/{document}/check", {200: s.CheckedDrawing}, s.DrawingToCheck)
async def check_drawing(call: Call, document: str) -> s.CheckedDrawing:
    """Check a drawing as a new version of this document. Nothing is saved."""
    editor, given = _editor(call), await _body(call, s.DrawingToCheck)

    def check() -> s.CheckedDrawing:
        entry = _file(call.site, document)
        edited = writes.edit(editor, entry, given)
        return _checked(editor, entry, edited)

    return await editor.work(check)


@operations.add("PUT /api/documents/{document}", {200: s.SavedDocument}, s.DrawingToSave)
async def save_drawing(call: Call, document: str) -> s.SavedDocument:
    """Save a drawing, and serve it if it has no faults. If the file has changed, it is 409."""
    site = call.site
    editor, given = _editor(call), await _body(call, s.DrawingToSave)

    def save() -> tuple[s.CheckedDrawing, Entry, dict[str, Flow[Any]]]:
        entry = _file(site, document, given["version"])
        edited = writes.edit(editor, entry, given)
        checked, before = _checked(editor, entry, edited), site.flows
        return checked, writes.save(editor, entry, edited), before

    checked, new, before = await editor.work(save)
    refused = await asyncio.to_thread(_stranded, site, before)
    return {**checked, "version": new.version, "summary": _summary(site, new), "refused": refused}


@operations.add("DELETE /api/documents/{document}", {200: s.DocumentList})
async def delete_document(call: Call, document: str, *, version: Text) -> s.DocumentList:
    """Delete a document's file, and stop serving it. If it has changed, the reply is 409."""
    editor = _editor(call)

    await editor.work(lambda: writes.delete(editor, _file(call.site, document, version)))
    return _listing(call.site)


@operations.add("POST /api/imports", {201: s.ImportedDocument}, s.DroppedFile)
async def import_document(call: Call) -> Json:
    """Translate a file, and save it as a new YAML file under a name that is free."""
    editor, dropped = _editor(call), await _body(call, s.DroppedFile)

    def import_() -> s.ImportedDocument:
        entry, warnings = writes.import_(editor, dropped["name"], dropped["text"])
        return {**_opened(call.site, entry), "warnings": warnings}

    return Json(await editor.work(import_), 201)
