/** The flow that is open, with its history. */

import { create } from "zustand";
import type { Schemas } from "../api/client";
import { type Box, type Drawing, indexOf } from "../graph/drawing";
import { worded } from "../graph/look";
import { learn } from "./edits";

const HISTORY = 200;
const PAUSE = 1500;

/** The file as it was read or saved, with its boxes then. */
type Stored = { version: string; text: string; boxes: Box[] };

/** Each edit makes a new `revision`. What the server adds to a drawing does not. */
type Moment = {
  drawing: Drawing;
  revision: number;
  selection: string[];
  /** What it is an edit of. Undo goes back to that too, which has the comments that a save removed. */
  stored: Stored;
};

export type Editing = Moment & {
  opened: Schemas["OpenedDocument"];
  summary: Schemas["DocumentSummary"];
  /** The location that shows it. */
  path: string;
  past: Moment[];
  future: Moment[];
  /** The revision that is on disk, and the file's version then. */
  saved: number;
  version: string;
  /** What has become of the file since. */
  outdated?: "changed" | "deleted";
  problems: Schemas["DrawnFault"][];
  paths: string[];
  /** The revision that `problems` are of. */
  checked: number;
  typing?: { field: string; at: number };
};

export const useEditing = create<Editing | null>(() => null);

/** For the parts of the editor, which are shown only while a flow is open. */
export const useEditor = <T>(select: (state: Editing) => T) =>
  useEditing((state) => select((state ?? last) as Editing));
export const editor = () => useEditing.getState() as Editing;
export const isDirty = (state: Editing | null) => state !== null && state.revision !== state.saved;

let revisions = 0;
let last: Editing | undefined;

export function update(changes: Partial<Editing>) {
  if (useEditing.getState()) useEditing.setState(changes);
}

export function open(opened: Editing["opened"], path: string) {
  const { drawing, version, problems, paths, text } = opened;
  const revision = ++revisions;
  const start = {
    revision,
    saved: revision,
    checked: revision,
    selection: [],
    past: [],
    future: [],
    stored: { version, text, boxes: drawing.boxes },
  };
  useEditing.setState(
    {
      ...start,
      opened,
      summary: opened,
      path,
      drawing,
      version,
      paths,
      problems: worded(drawing, problems),
    },
    true,
  );
}

export function close() {
  last = useEditing.getState() ?? last; // for the parts that have yet to unmount
  useEditing.setState(null, true);
}

const moment = ({ drawing, revision, selection, stored }: Moment): Moment => ({
  drawing,
  revision,
  selection,
  stored,
});

export const select = (selection: string[]) => update({ selection, typing: undefined });

/** Edits of one `field` with no pause between them are undone together. */
export function edit(
  make: (drawing: Drawing) => Drawing,
  { selection, field }: { selection?: string[]; field?: string } = {},
) {
  const state = editor();
  const drawing = state.opened.editable ? make(state.drawing) : state.drawing;
  if (drawing === state.drawing) return;
  const goesOn =
    field !== undefined &&
    state.typing?.field === field &&
    Date.now() - state.typing.at < PAUSE &&
    isDirty(state);
  update({
    drawing,
    revision: ++revisions,
    selection: selection ?? state.selection,
    past: goesOn ? state.past : [...state.past.slice(1 - HISTORY), moment(state)],
    future: [],
    typing: field === undefined ? undefined : { field, at: Date.now() },
  });
}

function travel(from: "past" | "future", to: "past" | "future") {
  const state = editor();
  const then = state[from].at(-1);
  if (then)
    update({
      ...then,
      [from]: state[from].slice(0, -1),
      [to]: [...state[to], moment(state)],
      typing: undefined,
    });
}

export const undo = () => travel("past", "future");
export const redo = () => travel("future", "past");

/** A reply about an earlier revision is dropped. True if new ports have moved wires: that is an edit. */
export function hear(revision: number, { boxes, problems, paths }: Schemas["CheckedDrawing"]) {
  const state = useEditing.getState();
  if (state?.revision !== revision) return false;
  const drawing = learn(state.drawing, boxes);
  const rewired = drawing.wires !== state.drawing.wires;
  update(
    rewired
      ? { drawing, revision: ++revisions }
      : { drawing, problems: worded(drawing, problems), paths, checked: revision },
  );
  return rewired;
}

/** Select a box, and open the containers that hide it. */
export function show(key: string) {
  const { drawing } = editor();
  const around = indexOf(drawing)
    .containers(key)
    .filter((box) => box.collapsed);
  const boxes = drawing.boxes.map((box) =>
    around.includes(box) ? { ...box, collapsed: false } : box,
  );
  update({ selection: [key], ...(around.length > 0 && { drawing: { ...drawing, boxes } }) });
}
