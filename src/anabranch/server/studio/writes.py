"""Saving, making, importing and deleting a project's documents. All of it blocks."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from anabranch.formats.documents import grammar
from anabranch.formats.documents.loading import further, translated
from anabranch.formats.documents.splicing import encoded_like, spliced
from anabranch.formats.documents.text import JSON, YAML, apart, parse, stem, to_yaml
from anabranch.formats.documents.tree import plain
from anabranch.formats.drawings import folder as files
from anabranch.formats.drawings.editing import Document, Edited
from anabranch.model.errors import Conflict, FlowError, UsageError
from anabranch.server.replies import Problem
from anabranch.server.studio.editor import Editor
from anabranch.server.studio.project import Entry
from anabranch.server.studio.shapes import DrawingToCheck, NewDocument

_UNFIT = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_NO_NAME = "A flow needs a name, of one line and 200 letters at most."


def edit(editor: Editor, entry: Entry, given: DrawingToCheck) -> Edited:
    if why := editor.why_read_only(entry):
        raise Problem(403, why)
    document = editor.drawn(entry)
    if "text" in given:
        document = _sent(editor, encoded_like(entry.data, given["text"]), entry.file)
    return document.edit(given["drawing"], given.get("flow"))


def _sent(editor: Editor, data: bytes, file: str) -> Document:
    try:
        return Document(data, file, editor.project.names)
    except FlowError as error:
        raise Problem(
            422, f"The text is no flow: {error.faults[0].message}", field="text"
        ) from None


def _is_a_name(name: str) -> bool:
    """One of dots alone could not be part of a URL."""
    return bool(name.strip(". ")) and len(name) <= 200 and not _UNFIT.search(name)


def taken(editor: Editor, name: str, entry: Entry | None = None) -> str | None:
    """Why a file cannot take on a flow's name."""
    is_its_own = entry is not None and entry.is_meant and entry.name == name
    if not (is_its_own or _is_a_name(name)):
        return _NO_NAME
    rival = None if is_its_own else editor.rival(name, entry)
    return rival and f"The name {name!r} is that of {rival}. Choose another."


def save(editor: Editor, entry: Entry, edited: Edited) -> Entry:
    if why := taken(editor, edited.name, entry):
        raise UsageError(why)
    if edited.data != entry.data:
        files.overwrite(entry.file, edited.data, entry.data)
    return _written(editor, entry.file)


def _written(editor: Editor, file: str) -> Entry:
    editor.project.adopt(file)
    editor.refresh(file)
    return editor.project.entries[editor.project.document(file)]


def _new_file(editor: Editor, name: str) -> str:
    file = os.path.join(editor.project.home, files.file_name(name))
    if why := files.why_not_writable(file, editor.project.root, is_new=True):
        raise Problem(403, why)
    return file


def create(editor: Editor, new: NewDocument) -> Entry:
    if not _is_a_name(name := new["name"].strip()):
        raise Problem(422, _NO_NAME, field="name")
    if why := taken(editor, name):
        raise Conflict(why)
    if files.is_taken(file := _new_file(editor, name)):
        raise files.taken(file)
    own = {"anabranch": grammar.VERSION, "name": name}
    own |= {"description": new["description"]} if new.get("description") else {}
    names, flow = editor.project.names, new.get("flow")
    data = new.get("text", to_yaml(own | {"steps": []})).encode(errors="replace")
    if name in list((original := _sent(editor, data, file)).flows)[1:]:
        raise Conflict(f"The name {name!r} is that of a flow inside this one. Choose another.")
    data = spliced(data, file, own | original.tree | own, {})
    if drawing := new.get("drawing"):
        drawing["settings"] = drawing["settings"] if flow else own | drawing["settings"] | own
        data = Document(data, file, names).edit(drawing, flow).data
    files.create(file, data)
    return _written(editor, file)


def delete(editor: Editor, entry: Entry) -> None:
    project = editor.project
    if why := project.read_only or files.why_not_writable(entry.file, project.root):
        raise Problem(403, why)
    if apart(entry.file)[1] or further(entry.file, entry.tree):
        raise Conflict("Its file holds other flows too. Take it out of that in a text editor.")
    if project.names_file(entry.file):
        raise Conflict(
            "The app names this file, and would not start without it. Change that first."
        )
    if entry.flow is None or editor.site.flows.get(entry.name) is entry.flow:
        for run in editor.site.archive.store.runs(status=("parked",), flow=entry.name, limit=1):
            raise Conflict(
                f"It has parked runs, such as {run.id}, which could not go on without it. "
                "Let them end, or cancel them."
            )
    files.delete(entry.file, entry.data)
    if os.path.dirname(entry.file) == project.home:
        files.note_made(project.home, gone=entry.file)
    editor.refresh(entry.file)


def import_(editor: Editor, name: str, text: str) -> tuple[Entry, list[str]]:
    name = os.path.basename(name.replace("\\", "/"))
    if not name.lower().endswith(YAML + JSON) or not name.isprintable():
        raise UsageError(f"Cannot import {name!r:.80}. Give a .json, .jsonld or .yaml file.")
    source, data = os.path.join(editor.project.home, name), text.encode(errors="replace")
    try:
        with _warnings() as warnings:
            ours = translated(tree := parse(data, source), source, editor.project.names)
    except FlowError as error:
        faults = (str(each._replace(file=name)) for each in error.faults[:5])
        raise UsageError(f"Cannot import {' '.join(faults)}") from None
    is_ours = ours is tree
    if not isinstance(ours, dict) or "steps" not in ours or (
        is_ours and not files.looks_like_a_flow(ours, editor.project.names)
    ):  # fmt: skip
        known = "n8n's exports, Dagonizer's documents, and Anabranch's YAML and JSON-LD"
        raise UsageError(f"{name} holds no flow. What can be imported is {known}.")
    wanted = str(ours.get("name") or stem(name))
    if not _is_a_name(wanted):
        ours = ours | {"name": (wanted := stem(files.file_name(wanted)))}
    for number in count(1):
        free = wanted if number == 1 else f"{wanted[:44]}-{number}"
        if not (taken(editor, free) or files.is_taken(file := _new_file(editor, free))):
            break
    if free != wanted:
        warnings.append(f"The name {wanted!r} is taken, so this flow is called {free!r}.")
    if (at := text.find("\ufffd")) >= 0:  # a browser puts it for bytes that it cannot decode
        line = text.count("\n", 0, at) + 1
        warnings.append(f"Line {line} has lost a letter. Save the file as UTF-8, and import that.")
    made = plain(ours)
    if "name" in made or free != stem(file):
        made = made | {"name": free} if "name" in made else {"name": free} | made
    if is_ours and name.lower().endswith(YAML):
        files.create(file, spliced(data, file, made, {}))
    else:
        files.create(file, to_yaml({"anabranch": grammar.VERSION} | made).encode())
    entry = _written(editor, file)
    if entry.tree.get("schedules") and entry.flow and not entry.hindrance:
        warnings.append("Its schedules start runs from now on. Remove them if it should not run.")
    return entry, warnings


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Translators log them. Those of this thread are collected, and kept out of the log."""
    found: list[str] = []
    logger, thread = logging.getLogger("anabranch"), threading.get_ident()
    own, shown = logger.level, logger.getEffectiveLevel()

    def collect(record: logging.LogRecord) -> bool:
        if is_ours := record.thread == thread and record.levelno >= logging.INFO:
            found.append(record.getMessage())
        return not is_ours and record.levelno >= shown

    logger.addFilter(collect)
    logger.setLevel(min(shown, logging.INFO))  # at which the secrets to set are told
    try:
        yield found
    finally:
        logger.setLevel(own)
        logger.removeFilter(collect)
