/** What the palette, the toolbar and the keys do to the open flow. */

import { type Box, type Drawing, indexOf, type Note, noteId, startId } from "../graph/drawing";
import { laneName, nameOf } from "../graph/look";
import type { Point } from "../graph/route";
import { topmost } from "./dropping";
import { erase, type Outlet, setLane } from "./edits";
import { create, entryOf, insert, type Piece, spotAfter, type Template, wrap } from "./pieces";
import { edit, editor, select } from "./store";

/** `lane` is one that a Try is to have. */
export type Offer = Template & { lane?: "catch" | "finally" };

const WRAPPERS = ["try", "loop", "group"];

export const pieceOf = (offer: Offer) => create(offer, offer.lane && [offer.lane]);

/** Put a piece in by `make`, and select it. */
export function put(piece: Piece, make: (drawing: Drawing) => Drawing) {
  edit(make, { selection: [entryOf(piece)?.key ?? ""] });
}

export function changeNote(id: string, changes: Partial<Note>) {
  const changed = (note: Note, i: number) => (noteId(i) === id ? { ...note, ...changes } : note);
  edit((drawing) => ({ ...drawing, notes: drawing.notes.map(changed) }), {
    field: `${id} ${Object.keys(changes)}`,
  });
}

export function addNote({ x, y }: Point) {
  const note = { text: "", at: [Math.round(x), Math.round(y)] };
  edit((drawing) => ({ ...drawing, notes: [...drawing.notes, note] }), {
    selection: [noteId(editor().drawing.notes.length)],
  });
}

/** Give the Try that is at or around `key` a lane, if there is such a Try. */
export function addLane(name: "catch" | "finally", key: string): boolean {
  const index = indexOf(editor().drawing);
  const here = index.pins.get(key) ?? key;
  const box = [index.boxes.get(here), ...index.containers(here)].find(
    (each) => each?.kind === "try",
  );
  if (!box) return false;
  edit((drawing) => setLane(drawing, box.key, name, true));
  const lane = indexOf(editor().drawing).lane(box.key, name);
  select([startId(lane?.key ?? "")]);
  return true;
}

/** After the selection. A container goes around several selected boxes, and a Catch around one. */
export function add(offer: Offer, spot?: Outlet) {
  const { drawing, selection } = editor();
  if (!spot && offer.lane && addLane(offer.lane, selection.at(-1) ?? "")) return;
  const [piece, keys] = [pieceOf(offer), topmost(drawing, selection)];
  const together = new Set(keys.map(indexOf(drawing).laneOf)).size === 1;
  const wraps =
    !spot && together && WRAPPERS.includes(offer.kind) && (keys.length > 1 || offer.lane);
  put(piece, () =>
    wraps
      ? wrap(drawing, keys, piece)
      : insert(drawing, piece, spot ?? spotAfter(drawing, selection.at(-1))),
  );
}

export function whereTo(drawing: Drawing, selection: string[]): string {
  const [index, { source, port }] = [indexOf(drawing), spotAfter(drawing, selection.at(-1))];
  const [lane, box] = [index.lanes.get(source), index.boxes.get(source) as Box];
  if (lane) return `at the start of ${laneName(index, lane)}`;
  if (box.kind === "split") return `in branch ${port} of ${nameOf(index, source)}`;
  return `after ${nameOf(index, source)}${port === "done" ? "" : ` (${port})`}`;
}

/** The box before takes the selection, so that the keyboard keeps its place. */
export function removeSelected() {
  const { drawing, selection } = editor();
  const [index, left] = [indexOf(drawing), erase(drawing, selection)];
  if (
    (["boxes", "wires", "notes"] as const).every(
      (part) => left[part].length === drawing[part].length,
    )
  )
    return;
  const before = selection.flatMap(index.to).find(({ source }) => indexOf(left).boxes.has(source));
  edit(() => left, { selection: before ? [before.source] : [] });
}

export function selectAll() {
  const { drawing } = editor();
  select(
    topmost(
      drawing,
      drawing.boxes.map(({ key }) => key),
    ),
  );
}
