"""What the routes for documents take and give."""

from typing import NotRequired, TypedDict

from anabranch.formats.drawings.shape import Drawing, DrawnFault, Opening


class DocumentSummary(TypedDict):
    """A file of the project, or a flow that is written in Python.

    `document` names it in routes: the file's path from the project's folder, or else the flow's
    name. `name` is the flow's, by which it is run. `read_only` says why it is not `editable`.
    `served` is whether this very version is what a run would start on, and `unserved` says why not.
    """

    document: str
    name: str
    description: str
    file: str | None
    editable: bool
    read_only: str | None
    faults: int
    served: bool
    unserved: str | None


class DocumentList(TypedDict):
    """`read_only` says why nothing can be made or changed here. `folder` is where new files go."""

    folder: str | None
    read_only: str | None
    documents: list[DocumentSummary]


class OpenedDocument(DocumentSummary):
    """One flow of a document. `flow` is its name, and `flows` has all, with the main one first.

    `version` is a hash of the file's bytes. `paths` are those that the state is known to have.
    `text` is the file's, if it can be edited, and else empty.
    """

    text: str
    version: str
    flow: str
    flows: list[str]
    drawing: Drawing
    problems: list[DrawnFault]
    paths: list[str]


class CheckedBox(TypedDict):
    id: str
    ports: list[str]
    spare: list[str]
    opens: list[Opening]


class CheckedDrawing(TypedDict):
    """`boxes` are by key. `yaml` is the whole file as it would be saved, and `changed` is whether
    that differs from what is on disk. `version` is that of the file as it is on disk now.
    """

    problems: list[DrawnFault]
    boxes: dict[str, CheckedBox]
    paths: list[str]
    yaml: str
    changed: bool
    version: str


class SavedDocument(CheckedDrawing):
    """`version` is the one to save against next. Keep the drawing and its keys, with `boxes`.

    `refused` has, by run id, why an unfinished or failed run could not go on with this version.
    An unfinished one goes on with its own version only until the server stops.
    """

    summary: DocumentSummary
    refused: dict[str, str]


class DrawingToCheck(TypedDict):
    """`flow` names one of the file's `flows`. It is the main one by default.

    `text` is an earlier text of the file, to write the drawing into in the place of the present
    one. So an undo brings back the comments of what a save has removed.
    """

    drawing: Drawing
    flow: NotRequired[str]
    text: NotRequired[str]


class DrawingToSave(DrawingToCheck):
    """`version` is the one that was read, or that saving last gave."""

    version: str


class NewDocument(TypedDict):
    """The file is named for the flow. It has no steps, unless a `drawing` is given to copy.

    With `text`, it is a copy of that document, with the drawing in the place of its `flow`.
    """

    name: str
    description: NotRequired[str]
    drawing: NotRequired[Drawing]
    text: NotRequired[str]
    flow: NotRequired[str]


class DroppedFile(TypedDict):
    """A file's name and content: an n8n export, a Dagonizer document, JSON-LD or YAML."""

    name: str
    text: str


class ImportedDocument(OpenedDocument):
    warnings: list[str]
