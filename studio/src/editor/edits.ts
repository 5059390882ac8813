/** Changes to a drawing's boxes, lanes and wires. Each gives a new drawing. */

import type { Schemas } from "../api/client";
import {
  type Box,
  DONE,
  type Drawing,
  type Index,
  indexOf,
  type Lane,
  noteId,
  type Wire,
  wireId,
} from "../graph/drawing";

/** A way out of a box, or of a lane's start. */
export type Outlet = Pick<Wire, "source" | "port">;

const RESERVED = ["failed", "exhausted"];

// Not `randomUUID`, which a page that is served without TLS lacks.
export const newKey = () => `new ${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;

export const wireAt = (index: Index, { source, port }: Outlet) =>
  index.from(source).find((wire) => wire.port === port);

export const mainPort = (box: Box) => (box.ports.includes(DONE) ? DONE : box.ports.at(-1));

export function change(drawing: Drawing, key: string, changes: Partial<Box>): Drawing {
  return {
    ...drawing,
    boxes: drawing.boxes.map((box) => (box.key === key ? { ...box, ...changes } : box)),
  };
}

/** A wire stays in its lane or goes outwards, and a start leads only to a box of its own lane. */
export function canWire(drawing: Drawing, source: string, target: string): boolean {
  const index = indexOf(drawing);
  const [lane, box] = [index.laneOf(source), index.boxes.get(target)];
  if (source === lane) return box?.lane === lane;
  if (!box) return target === lane;
  return box.lane === lane || index.containers(source).some((each) => each.lane === box.lane);
}

/** In the place of the port's wire. With no target, the port is left unwired. */
export function wire(drawing: Drawing, { source, port }: Outlet, target?: string): Drawing {
  const old = wireAt(indexOf(drawing), { source, port });
  if (old?.target === target) return drawing;
  const made = target === undefined ? [] : [{ source, port, target }];
  const wires = old
    ? drawing.wires.flatMap((each) => (each === old ? made : each))
    : [...drawing.wires, ...made];
  return { ...drawing, wires };
}

/** The Join that a Split's branches come to first, those of the Splits within them aside. */
export function joinOf(index: Index, split: string): string | undefined {
  const seen = new Set([split]);
  const queue = index.from(split).map(({ target }) => ({ key: target, depth: 0 }));
  for (const { key, depth } of queue) {
    const box = index.boxes.get(key);
    if (!box || seen.has(key)) continue;
    if (box.kind === "gather" && depth === 0) return key;
    seen.add(key);
    const deeper = depth + (box.kind === "split" ? 1 : box.kind === "gather" ? -1 : 0);
    queue.push(...index.from(key).map(({ target }) => ({ key: target, depth: deeper })));
  }
}

/** The keys of these boxes, and of all the lanes and boxes inside them. */
export function within(index: Index, keys: Iterable<string>): Set<string> {
  const found = new Set([...keys].filter((key) => index.boxes.has(key) || index.lanes.has(key)));
  for (const key of found)
    for (const inner of [...index.lanesOf(key), ...index.boxesIn(key)]) found.add(inner.key);
  return found;
}

/** Of boxes, lanes, wires and notes. What led to a box then leads to what followed it. */
export function remove(drawing: Drawing, ids: string[]): Drawing {
  const [index, chosen] = [indexOf(drawing), new Set(ids)];
  const gone = within(index, ids);
  const onwards = (key: string, seen = new Set<string>()): string | undefined => {
    const box = index.boxes.get(key);
    if (!box || !gone.has(key)) return key;
    if (seen.has(key)) return undefined;
    const port = box.kind === "split" ? box.ports[0] : mainPort(box);
    const next = port === undefined ? undefined : wireAt(index, { source: key, port });
    return next ? onwards(next.target, seen.add(key)) : box.lane;
  };
  const wires = drawing.wires.flatMap((each) => {
    if (gone.has(each.source) || (chosen.has(wireId(each)) && !gone.has(each.target))) return [];
    if (!gone.has(each.target)) return each;
    const target = onwards(each.target);
    const sound =
      target !== undefined && target !== each.source && canWire(drawing, each.source, target);
    return sound ? { ...each, target } : [];
  });
  return {
    ...drawing,
    wires,
    boxes: drawing.boxes.filter(({ key }) => !gone.has(key)),
    lanes: drawing.lanes.filter(({ key }) => !gone.has(key)),
    notes: drawing.notes.filter((_, i) => !chosen.has(noteId(i))),
  };
}

/** As `remove`, but a Split with nothing left in its branches takes its Join with it. */
export function erase(drawing: Drawing, ids: string[]): Drawing {
  const splits = ids.filter((id) => indexOf(drawing).boxes.get(id)?.kind === "split");
  const rest = indexOf(
    remove(
      drawing,
      ids.filter((id) => !splits.includes(id)),
    ),
  );
  const joins = splits.flatMap((split) => {
    const join = joinOf(rest, split);
    const ways = [...rest.from(split), ...rest.to(join ?? "")];
    return join && ways.every(({ source, target }) => source === split && target === join)
      ? join
      : [];
  });
  return remove(drawing, [...ids, ...joins]);
}

/** Give a box, or with null the flow, a lane; or take it away with all that is in it. */
export function setLane(
  drawing: Drawing,
  box: string | null,
  name: Lane["name"],
  present: boolean,
): Drawing {
  const lane = indexOf(drawing).lane(box, name);
  if (!present) return lane ? remove(drawing, [lane.key]) : drawing;
  return lane ? drawing : { ...drawing, lanes: [...drawing.lanes, { key: newKey(), box, name }] };
}

/**
 * Wires follow a port that is renamed. Ports that take the place of `done`, or it of them, lead on
 * as before. A Split's new branch leads to its Join.
 */
export function setPorts(drawing: Drawing, key: string, ports: string[]): Drawing {
  const index = indexOf(drawing);
  const box = index.boxes.get(key);
  if (!box || JSON.stringify(box.ports) === JSON.stringify(ports)) return drawing;
  const targetOf = (port: string | undefined) =>
    port === undefined ? undefined : wireAt(index, { source: key, port })?.target;
  const had = new Set([...box.ports, ...index.from(key).map(({ port }) => port)]);
  const lost = [...had].filter(
    (port) => !ports.includes(port) && (box.ports.includes(port) || !RESERVED.includes(port)),
  );
  const gained = ports.filter((port) => !had.has(port));
  const renamed = lost.length === gained.length;
  let made = drawing;
  for (const [i, port] of gained.entries()) {
    const inherited = renamed ? lost[i] : [...lost, port].includes(DONE) ? lost[0] : undefined;
    made = wire(
      made,
      { source: key, port },
      targetOf(inherited) ?? (box.kind === "split" ? joinOf(index, key) : undefined),
    );
  }
  const reached = ports.map((port) => wireAt(indexOf(made), { source: key, port })?.target);
  // A node's ports may be lost only until its parameters are right again.
  for (const port of lost)
    if (box.kind === "split" || reached.includes(targetOf(port)))
      made = wire(made, { source: key, port });
  return change(made, key, { ports });
}

export function setOptions(drawing: Drawing, key: string, options: Box["options"]): Drawing {
  const changed = change(drawing, key, { options });
  return Array.isArray(options.split) ? setPorts(changed, key, options.split) : changed;
}

/** Take in the ids and ports that the server has worked out. */
export function learn(drawing: Drawing, checked: Schemas["CheckedDrawing"]["boxes"]): Drawing {
  let learnt = drawing;
  for (const { key, id, ports, spare = [], opens = [] } of drawing.boxes) {
    const told = Object.hasOwn(checked, key) ? checked[key] : undefined;
    if (
      !told ||
      JSON.stringify([id, ports, spare, opens]) ===
        JSON.stringify([told.id, told.ports, told.spare, told.opens])
    )
      continue;
    learnt = change(setPorts(learnt, key, told.ports), key, told);
  }
  return learnt;
}

/** Forget every position, so that all is laid out again. */
export function tidy(drawing: Drawing): Drawing {
  return drawing.boxes.some(({ at }) => at)
    ? { ...drawing, boxes: drawing.boxes.map((box) => ({ ...box, at: null })) }
    : drawing;
}
