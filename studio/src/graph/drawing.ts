/** A flow as lanes, boxes and wires, and quick ways to look things up in one. */

import type { Schemas } from "../api/client";

export type Drawing = Schemas["Drawing"];
export type Box = Drawing["boxes"][number];
export type Lane = Drawing["lanes"][number];
export type Wire = Drawing["wires"][number];
export type Note = Drawing["notes"][number];

export const DONE = "done";
/** The port of a lane's start. */
export const MAIN = "main";

const LANES = ["pre", "steps", "post", "body", "catch", "finally", "undo"];

/** What can be selected has an id: a box's key, or one of these. */
export const noteId = (position: number) => `note number ${position}`;
export const startId = (lane: string) => `start of ${lane}`;
export const endId = (lane: string) => `end of ${lane}`;
export const wireId = ({ source, port, target }: Wire) => JSON.stringify([source, port, target]);

/** Gives the items that have a key. */
export function grouped<T, K>(items: Iterable<T>, by: (item: T) => K): (key: K) => T[] {
  const groups = new Map<K, T[]>();
  for (const item of items) groups.get(by(item))?.push(item) ?? groups.set(by(item), [item]);
  return (key) => groups.get(key) ?? [];
}

function build(drawing: Drawing) {
  const boxes = new Map(drawing.boxes.map((box) => [box.key, box]));
  const lanes = new Map(drawing.lanes.map((lane) => [lane.key, lane]));

  const ordered = drawing.lanes.toSorted((a, b) => LANES.indexOf(a.name) - LANES.indexOf(b.name));
  /** The container that a lane belongs to. */
  const owner = (lane: string) => boxes.get(lanes.get(lane)?.box ?? "");
  /** The lane of a box, or of a lane's own start and end. */
  const laneOf = (key: string) => boxes.get(key)?.lane ?? key;
  /** Those around a box or a lane, innermost first. */
  const containers = (key: string): Box[] => {
    const box = owner(laneOf(key));
    return box ? [box, ...containers(box.key)] : [];
  };
  /** With null, those of the flow itself. */
  const lanesOf = grouped(ordered, (lane) => lane.box);
  return {
    boxes,
    lanes,
    /** The lane of each start and end. */
    pins: new Map(
      drawing.lanes.flatMap(({ key }) => [
        [startId(key), key],
        [endId(key), key],
      ]),
    ),
    owner,
    laneOf,
    containers,
    lanesOf,
    lane: (box: string | null, name: Lane["name"]) => lanesOf(box).find((it) => it.name === name),
    boxesIn: grouped(drawing.boxes, (box) => box.lane),
    from: grouped(drawing.wires, (wire) => wire.source),
    to: grouped(drawing.wires, (wire) => wire.target),
  };
}

export type Index = ReturnType<typeof build>;
const indexes = new WeakMap<Drawing, Index>();

/** A drawing is never changed in place, so this is worked out once for each. */
export function indexOf(drawing: Drawing): Index {
  const index = indexes.get(drawing) ?? build(drawing);
  indexes.set(drawing, index);
  return index;
}
