/** Boxes apart from a drawing (new, copied or on the move), and how they are put into one. */

import type { Schemas } from "../api/client";
import {
  type Box,
  DONE,
  type Drawing,
  type Index,
  indexOf,
  type Lane,
  MAIN,
  startId,
  wireId,
} from "../graph/drawing";
import {
  joinOf,
  mainPort,
  newKey,
  type Outlet,
  remove,
  setOptions,
  wire,
  wireAt,
  within,
} from "./edits";

/** Its outermost boxes are in the lane `LOOSE`, and the wires by which it is left lead to that. */
export type Piece = Pick<Drawing, "boxes" | "lanes" | "wires">;
/** On a wire or an unwired port, or loose in a lane. */
export type Spot = Outlet | { lane: string };
export type Template = Pick<Schemas["PaletteItem"], "kind" | "options" | "ports">;

const LOOSE = "";
const CONTAINERS = ["try", "loop", "group", "scatter"];

export const outermost = (piece: Piece) => piece.boxes.filter(({ lane }) => lane === LOOSE);

export function entryOf(piece: Piece): Box | undefined {
  const [boxes, reached] = [outermost(piece), new Set(piece.wires.map(({ target }) => target))];
  return boxes.find(({ key }) => !reached.has(key)) ?? boxes[0];
}

/** A container comes with its body and any `more` lanes, and a Split with its Join. */
export function create({ kind, options, ports }: Template, more: Lane["name"][] = []): Piece {
  const key = newKey();
  const box = { key, lane: LOOSE, kind, options, id: "", ports, at: null, collapsed: false } as Box;
  const leading = (target: string) => ports.map((port) => ({ source: key, port, target }));
  if (kind === "split") {
    const join = create({ kind: "gather", options: { gather: "all" }, ports: [DONE] });
    const boxes = [{ ...box, options: { ...options, split: ports } }, ...join.boxes];
    return { boxes, lanes: [], wires: [...leading((join.boxes[0] as Box).key), ...join.wires] };
  }
  const names = CONTAINERS.includes(kind) ? (["body", ...more] as const) : [];
  return {
    boxes: [box],
    lanes: names.map((name) => ({ key: newKey(), box: key, name })),
    wires: leading(LOOSE),
  };
}

/** These boxes, with what is inside them and the wires among them. */
export function extract(drawing: Drawing, keys: string[]): Piece {
  const index = indexOf(drawing);
  const taken = within(
    index,
    keys.filter((key) => index.boxes.has(key)),
  );
  const boxes = drawing.boxes
    .filter(({ key }) => taken.has(key))
    .map((box) => (taken.has(box.lane) ? box : { ...box, lane: LOOSE, at: null }));
  const wires = drawing.wires.filter(
    ({ source, target }) => taken.has(source) && taken.has(target),
  );
  for (const { key: source, ports } of outermost({ boxes, wires, lanes: [] }))
    for (const port of ports)
      if (!taken.has(wireAt(index, { source, port })?.target ?? LOOSE))
        wires.push({ source, port, target: LOOSE });
  return { boxes, wires, lanes: drawing.lanes.filter(({ key }) => taken.has(key)) };
}

/** With new keys, and with no id or wait's name that the drawing already has. */
export function copyFor(drawing: Drawing, piece: Piece): Piece {
  const keys = new Map([...piece.boxes, ...piece.lanes].map(({ key }) => [key, newKey()]));
  const renamed = (key: string) => keys.get(key) ?? LOOSE;
  const taken = new Set(drawing.boxes.flatMap(({ id, options }) => [id, options.id, options.wait]));
  const boxes = piece.boxes.map((box) => {
    const options = { ...box.options };
    for (const option of ["id", "wait"]) {
      const name = options[option];
      if (typeof name !== "string") continue;
      while (taken.has(options[option])) options[option] = `${options[option]} copy`;
      taken.add(options[option]);
    }
    return { ...box, key: renamed(box.key), lane: renamed(box.lane), id: "", options };
  });
  return {
    boxes,
    lanes: piece.lanes.map((lane) => ({
      ...lane,
      key: renamed(lane.key),
      box: renamed(lane.box ?? LOOSE),
    })),
    wires: piece.wires.map(({ source, port, target }) => ({
      source: renamed(source),
      port,
      target: renamed(target),
    })),
  };
}

export const startOf = (index: Index, lane: string): Outlet => ({
  source: lane,
  port: index.from(lane)[0]?.port ?? MAIN,
});

/** The first box of a lane is wired from its start, wherever it is put. */
export function insert(drawing: Drawing, piece: Piece, spot: Spot): Drawing {
  const [index, entry] = [indexOf(drawing), entryOf(piece)];
  if (!entry) return drawing;
  const lane = "lane" in spot ? spot.lane : index.laneOf(spot.source);
  const outlet =
    "source" in spot ? spot : index.boxesIn(lane).length ? undefined : startOf(index, lane);
  const source = index.boxes.get(outlet?.source ?? LOOSE);
  const join = source?.kind === "split" ? joinOf(index, source.key) : undefined;
  const next = outlet && (wireAt(index, outlet)?.target ?? join ?? lane);
  const boxes = piece.boxes.map((box) => (box.lane === LOOSE ? { ...box, lane } : box));
  const wires = piece.wires.flatMap((each) =>
    each.target !== LOOSE ? each : next ? { ...each, target: next } : [],
  );
  const after = source ? drawing.boxes.indexOf(source) + 1 : outlet ? 0 : drawing.boxes.length;
  const grown = {
    ...drawing,
    boxes: drawing.boxes.toSpliced(after, 0, ...boxes),
    lanes: [...drawing.lanes, ...piece.lanes],
    wires: [...drawing.wires, ...wires],
  };
  if (!outlet) return grown;
  const isNewBranch =
    source?.kind === "split" && ![...source.ports, ...(source.spare ?? [])].includes(outlet.port);
  const branched = isNewBranch
    ? setOptions(grown, source.key, { ...source.options, split: [...source.ports, outlet.port] })
    : grown;
  return wire(branched, outlet, entry.key);
}

/** The chain that they leave is healed. A container cannot go into itself. */
export function move(drawing: Drawing, keys: string[], spot: Spot): Drawing {
  if (within(indexOf(drawing), keys).has("lane" in spot ? spot.lane : spot.source)) return drawing;
  return insert(remove(drawing, keys), extract(drawing, keys), spot);
}

/** Put a new container in the place of these boxes, and them in its body. */
export function wrap(drawing: Drawing, keys: string[], container: Piece): Drawing {
  const [index, piece] = [indexOf(drawing), extract(drawing, keys)];
  const [entry, box, body] = [
    index.boxes.get(entryOf(piece)?.key ?? LOOSE),
    container.boxes[0],
    container.lanes[0],
  ];
  if (!entry || !box || !body) return drawing;
  const inside = within(index, keys);
  const exit = piece.wires.findLast(({ target }) => target === LOOSE);
  const next = (exit && wireAt(index, exit)?.target) ?? entry.lane;
  // Ways out to elsewhere, such as a failure's, are kept.
  const others = drawing.wires.filter(
    ({ source, target }) =>
      inside.has(source) && !inside.has(target) && target !== next && index.boxes.has(target),
  );
  const placed: Drawing = {
    ...drawing,
    boxes: drawing.boxes.flatMap((each) =>
      each === entry
        ? { ...box, lane: entry.lane, at: entry.at }
        : inside.has(each.key)
          ? []
          : each,
    ),
    lanes: [...drawing.lanes.filter(({ key }) => !inside.has(key)), ...container.lanes],
    wires: [
      ...drawing.wires
        .filter(({ source }) => !inside.has(source))
        .map((each) => (inside.has(each.target) ? { ...each, target: box.key } : each)),
      { source: box.key, port: DONE, target: next },
    ],
  };
  const filled = insert(placed, piece, { lane: body.key });
  return others.reduce((made, each) => wire(made, each, each.target), filled);
}

/** Where a lane's main path ends, or meets an End. */
export function endOf(index: Index, lane: string): Outlet {
  let outlet = startOf(index, lane);
  for (const seen = new Set<Box>(); ; ) {
    const box = index.boxes.get(wireAt(index, outlet)?.target ?? LOOSE);
    const port = box && mainPort(box);
    if (!box || port === undefined || box.lane !== lane || seen.has(box)) return outlet;
    seen.add(box);
    outlet = { source: box.key, port };
  }
}

/** Where what is added goes while `id` is selected: into what is still empty, or else after it. */
export function spotAfter(drawing: Drawing, id: string | undefined, entering = true): Outlet {
  const index = indexOf(drawing);
  const box = index.boxes.get(id ?? LOOSE);
  if (!box) {
    const pinned = index.pins.get(id ?? LOOSE);
    if (pinned) return id === startId(pinned) ? startOf(index, pinned) : endOf(index, pinned);
    const steps = index.lane(null, "steps") as Lane;
    return drawing.wires.find((each) => wireId(each) === id) ?? endOf(index, steps.key);
  }
  const source = box.key;
  const empty = index.lanesOf(source).find((lane) => !index.boxesIn(lane.key).length);
  if (entering && empty && !box.collapsed) return startOf(index, empty.key);
  const join = box.kind === "split" ? joinOf(index, source) : undefined;
  const free = box.ports.find((port) =>
    [undefined, join].includes(wireAt(index, { source, port })?.target),
  );
  const names = Array.from({ length: box.ports.length + 1 }, (_, i) =>
    i < 26 ? String.fromCharCode(97 + i) : `branch${i + 1}`,
  );
  const port =
    free ??
    (box.kind === "split" ? names.findLast((name) => !box.ports.includes(name)) : mainPort(box));
  return port !== undefined ? { source, port } : (index.to(source)[0] ?? endOf(index, box.lane));
}
