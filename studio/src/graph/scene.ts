/** The size and place of everything in a drawing. Nothing is measured in the page. */

import { type Arrange, byHand, type Item, type Link } from "./arrange";
import {
  type Box,
  DONE,
  type Drawing,
  endId,
  grouped,
  type Index,
  indexOf,
  type Lane,
  type Note,
  noteId,
  startId,
  type Wire,
  wireId,
} from "./drawing";
import { chipsOf, toneOfPort } from "./look";
import { around, bottom, type Point, type Rect, right, route } from "./route";

export const HEAD = 52;
const ROW = 22;
export const WIDTH = 188;
const NARROW = ["split", "gather", "end", "break", "continue"];
const PAD = { x: 10, y: 20 };
const LABEL = 14;
const EMPTY = 220;
export const NOTE = { width: 220, line: 18, letters: 30, least: 40 };

/** `y` is from the top of the box. A spare port is `offered` at this x of its bottom edge until wired. */
type Port = { name: string; y: number; wired: boolean; offered?: number };
type Band = { lane: Lane; y: number; height: number; empty: boolean };
type Placed = Rect & { id: string; depth: number };
export type BoxShape = Placed & {
  type: "box";
  box: Box;
  ports: Port[];
  head: number;
  bands: Band[];
  inside: number | null;
};
export type PinShape = Placed & { type: "start" | "end"; lane: Lane };
export type NoteShape = Placed & { type: "note"; note: Note };
export type Shape = BoxShape | PinShape | NoteShape;
/** `source` and `target` are the shapes that it is drawn between. */
export type Line = {
  id: string;
  wire: Wire;
  source: string;
  target: string;
  way: Point[];
  tone: string;
  depth: number;
};
/** A lane's room, and the `origin` of the positions of its boxes. */
export type Area = Rect & { lane: Lane; origin: Point; depth: number };
export type Scene = {
  drawing: Drawing;
  shapes: Map<string, Shape>;
  lines: Line[];
  areas: Map<string, Area>;
  bounds: Rect;
};

type Sized = Pick<BoxShape, "box" | "width" | "height" | "ports" | "head" | "bands" | "inside"> & {
  lanes: Laid[];
};
type Laid = { lane: Lane; boxes: Sized[]; rects: Rect[]; ways: Map<Wire, Point[]>; bounds: Rect };

export const pointOf = ([x = 0, y = 0]: number[]): Point => ({ x, y });
export const inlet = (shape: Shape) => (shape.type === "box" ? HEAD : shape.height) / 2;

function portsOf(box: Box, index: Index): { ports: Port[]; head: number } {
  const wired = new Set(index.from(box.key).map((wire) => wire.port));
  const names = [...new Set([...box.ports, ...wired])];
  let head = HEAD + (chipsOf(box).length ? ROW : 0);
  const plain = head;
  const ports = names.map((name): Port => {
    const inHead = name === DONE && box.kind !== "split";
    if (!inHead) head += ROW;
    return { name, y: inHead ? HEAD / 2 : head - ROW / 2 - 4, wired: wired.has(name) };
  });
  if (head > plain) head += 2;
  const spare = (box.spare ?? []).filter((name) => !names.includes(name));
  const offered = spare.map((name, i) => ({ name, y: head, wired: false, offered: 20 + 80 * i }));
  return { ports: [...ports, ...offered], head };
}

export async function sceneOf(drawing: Drawing, arrange: Arrange): Promise<Scene> {
  const index = indexOf(drawing);
  const count = (box: Box): number =>
    index
      .lanesOf(box.key)
      .flatMap((lane) => index.boxesIn(lane.key))
      .reduce((sum, each) => sum + 1 + count(each), 0);

  async function size(box: Box): Promise<Sized> {
    const { ports, head } = portsOf(box, index);
    const own = index.lanesOf(box.key);
    const lanes = box.collapsed ? [] : await Promise.all(own.map(lay));
    let height = head;
    const bands = lanes.map(({ lane, bounds, boxes }) => {
      const band = {
        lane,
        y: height,
        height: Math.max(bounds.height, 36) + 2 * PAD.y,
        empty: !boxes.length,
      };
      if (lane.name !== "body") band.height += LABEL;
      height += band.height;
      return band;
    });
    const least = lanes.length ? EMPTY : NARROW.includes(box.kind) ? 148 : WIDTH;
    const width = Math.max(least, ...lanes.map(({ bounds }) => bounds.width + 2 * PAD.x));
    return {
      box,
      width,
      height,
      ports,
      head,
      bands,
      lanes,
      inside: own.length ? count(box) : null,
    };
  }

  async function lay(lane: Lane): Promise<Laid> {
    const boxes = await Promise.all(index.boxesIn(lane.key).map(size));
    const pin =
      lane.box === null
        ? { width: 68, height: 28, inlet: 14 }
        : { width: 12, height: 12, inlet: 6 };
    const items: Item[] = [
      pin,
      ...boxes.map(({ width, height, box }) => ({
        width,
        height,
        inlet: HEAD / 2,
        at: box.at ? pointOf(box.at) : undefined,
      })),
      pin,
    ];
    const numbers = new Map(boxes.map(({ box }, i) => [box.key, i + 1]));
    const [links, wires] = [[] as Link[], [] as (Wire | null)[]];
    const arriving = [...numbers.keys(), lane.key].flatMap(index.to);
    for (const wire of arriving) {
      // A wire from deep inside a container counts as the container's.
      const keys = [wire.source, ...index.containers(wire.source).map((box) => box.key)];
      const from = wire.source === lane.key ? 0 : keys.map((key) => numbers.get(key)).find(Boolean);
      if (from === undefined) continue;
      const source = boxes[from - 1];
      const direct = !source || source.box.key === wire.source;
      const port = direct ? source?.ports.find(({ name }) => name === wire.port) : undefined;
      const y = source ? (port?.y ?? source.height) : pin.inlet;
      const ways = source?.ports.filter(({ wired }) => wired) ?? [];
      const main =
        source?.box.kind === "split"
          ? ways[(ways.length - 1) >> 1]
          : (ways.find(({ name }) => name === DONE) ?? ways[0]);
      links.push({
        from,
        y,
        to: numbers.get(wire.target) ?? items.length - 1,
        straight: port === main,
      });
      wires.push(direct ? wire : null);
    }
    const order = links
      .map((link, i) => ({ link, wire: wires[i] }))
      .sort((a, b) => a.link.from - b.link.from || a.link.y - b.link.y);
    const sorted = order.map(({ link }) => link);
    const { places, ways } = !boxes.length
      ? {
          places: [
            { x: 0, y: 0 },
            { x: EMPTY - 2 * PAD.x - pin.width + (lane.box === null ? 160 : 0), y: 0 },
          ],
          ways: [],
        }
      : items.some(({ at }) => at)
        ? byHand(items, sorted)
        : await arrange(items, sorted);
    const rects = items.map(({ width, height }, i) => ({
      x: places[i]?.x ?? 0,
      y: places[i]?.y ?? 0,
      width,
      height,
    }));
    const routed = new Map<Wire, Point[]>();
    for (const [i, { wire }] of order.entries()) if (wire && ways[i]) routed.set(wire, ways[i]);
    const corners = [...routed.values()].flat().map((point) => ({ ...point, width: 0, height: 0 }));
    return { lane, boxes, rects, ways: routed, bounds: around([...rects, ...corners]) };
  }

  const [shapes, areas, ways] = [
    new Map<string, Shape>(),
    new Map<string, Area>(),
    new Map<Wire, Point[]>(),
  ];

  function place({ lane, boxes, rects, ...laid }: Laid, origin: Point, room: Rect, depth: number) {
    const moved = <T extends Point>(point: T) => ({
      ...point,
      x: point.x + origin.x,
      y: point.y + origin.y,
    });
    areas.set(lane.key, { ...room, lane, origin, depth });
    const [start, end] = [moved(rects[0] as Rect), moved(rects.at(-1) as Rect)];
    if (lane.box !== null) end.x = right(room) - PAD.x - end.width;
    shapes.set(startId(lane.key), { ...start, type: "start", id: startId(lane.key), lane, depth });
    for (const [i, { lanes, ...sized }] of boxes.entries()) {
      const rect = moved(rects[i + 1] as Rect);
      shapes.set(sized.box.key, { ...sized, ...rect, type: "box", id: sized.box.key, depth });
      for (const [j, inner] of lanes.entries()) {
        const band = sized.bands[j] as Band;
        const room = { ...rect, y: rect.y + band.y, height: band.height };
        const label = inner.lane.name === "body" ? 0 : LABEL;
        const top = room.y + Math.round((band.height + label - inner.bounds.height) / 2);
        place(
          inner,
          { x: rect.x + PAD.x - inner.bounds.x, y: top - inner.bounds.y },
          room,
          depth + 1,
        );
      }
    }
    // A flow whose every way has an End of its own needs no other.
    if (
      lane.box !== null ||
      index.to(lane.key).length ||
      !boxes.some(({ box }) => box.kind === "end")
    )
      shapes.set(endId(lane.key), { ...end, type: "end", id: endId(lane.key), lane, depth });
    for (const [wire, way] of laid.ways) ways.set(wire, way.map(moved));
  }

  const tops = await Promise.all(index.lanesOf(null).map(lay));
  const main = (tops.find(({ lane }) => lane.name === "steps") ?? tops[0])?.bounds;
  for (const laid of tops) {
    const { bounds, lane } = laid;
    const origin = { x: 0, y: 0 };
    if (main && bounds !== main) {
      origin.x = main.x - bounds.x;
      origin.y = lane.name === "pre" ? main.y - 64 - bottom(bounds) : bottom(main) + 64 - bounds.y;
    }
    const room = {
      x: bounds.x + origin.x,
      y: bounds.y + origin.y - 28,
      width: bounds.width,
      height: bounds.height + 56,
    };
    place(laid, origin, room, 0);
  }
  for (const [i, note] of drawing.notes.entries())
    shapes.set(noteId(i), noteShape(note, noteId(i)));
  const lines = linesOf(drawing, shapes, ways);
  return { drawing, shapes, lines, areas, bounds: around([...shapes.values()]) };
}

function noteShape(note: Note, id: string): NoteShape {
  const rows = note.text
    .split("\n")
    .reduce((sum, line) => sum + Math.ceil((line.length + 1) / NOTE.letters), 0);
  const [width = NOTE.width, height = Math.max(rows, 3) * NOTE.line + 24] = note.size ?? [];
  return { type: "note", id, note, ...pointOf(note.at), width, height, depth: 0 };
}

function linesOf(drawing: Drawing, shapes: Map<string, Shape>, ways: Map<Wire, Point[]>): Line[] {
  const index = indexOf(drawing);
  const shown = (key: string, pin: string) =>
    shapes.get(key) ??
    shapes.get(pin) ??
    index
      .containers(key)
      .map((box) => shapes.get(box.key))
      .find(Boolean);
  const boxesIn = grouped(shapes.values(), (shape) => shape.type === "box" && shape.box.lane);
  return drawing.wires.flatMap((wire) => {
    const [source, target] = [
      shown(wire.source, startId(wire.source)),
      shown(wire.target, endId(wire.target)),
    ];
    if (!source || !target || (target.type === "box" && target.id !== wire.target)) return [];
    if (source.type === "start" && source.lane.box !== null && !index.boxesIn(wire.source).length)
      return [];
    const port =
      source.id === wire.source && source.type === "box"
        ? source.ports.find(({ name }) => name === wire.port)
        : undefined;
    const from = {
      x: right(source),
      y: source.y + (port?.y ?? (source.type === "box" ? source.height - 8 : inlet(source))),
    };
    const to = { x: target.x, y: target.y + inlet(target) };

    const outer = index.containers(source.id);
    // Of the containers that it leaves, only the heads are in its way.
    const obstacles = () =>
      [...new Set([wire.source, wire.target].map(index.laneOf))]
        .flatMap(boxesIn)
        .map((shape) =>
          shape.type === "box" && outer.includes(shape.box)
            ? { ...shape, height: shape.head }
            : shape,
        );
    const way = ways.get(wire)?.with(0, from).with(-1, to) ?? route(from, to, obstacles());
    const tone = toneOfPort(index.boxes.get(wire.source), wire.port);
    return {
      id: wireId(wire),
      wire,
      source: source.id,
      target: target.id,
      way,
      tone,
      depth: Math.max(source.depth, target.depth),
    };
  });
}
