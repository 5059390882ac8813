/** Where the boxes of one lane go: by ELK, or from their stored positions. */

import ELK, { type ElkNode } from "elkjs/lib/elk-api";
import workerUrl from "elkjs/lib/elk-worker.min.js?url";
import { grouped } from "./drawing";
import { bottom, overlap, type Point, type Rect, right } from "./route";

/** `inlet` is the height at which wires come in. The first item is the start, the last the end. */
export type Item = { width: number; height: number; inlet: number; at?: Point };
/** From an item, at the height `y`, to another. Those of the main path are kept `straight`. */
export type Link = { from: number; y: number; to: number; straight: boolean };
type Arranged = { places: Point[]; ways: (Point[] | undefined)[] };
export type Arrange = (items: Item[], links: Link[]) => Promise<Arranged>;

const GAP = 40;
const ROW_GAP = 24;

const OPTIONS = {
  "elk.algorithm": "layered",
  "elk.direction": "RIGHT",
  "elk.separateConnectedComponents": "false",
  "elk.spacing.nodeNode": "36",
  "elk.spacing.edgeNode": "20",
  "elk.spacing.edgeEdge": "12",
  "elk.spacing.nodeSelfLoop": "16",
  "elk.layered.spacing.nodeNodeBetweenLayers": `${GAP}`,
  "elk.layered.spacing.edgeNodeBetweenLayers": "20",
  "elk.layered.spacing.edgeEdgeBetweenLayers": "10",
  "elk.layered.cycleBreaking.strategy": "DEPTH_FIRST",
  "elk.layered.considerModelOrder.strategy": "NODES_AND_EDGES",
  "elk.layered.nodePlacement.strategy": "NETWORK_SIMPLEX",
};

export function elkGraph(items: Item[], links: Link[]): ElkNode {
  const outlets = grouped(links, (link) => link.from);
  const port = (id: string, side: string, x: number, y: number) => ({
    id,
    x,
    y,
    layoutOptions: { "elk.port.side": side },
  });
  const layer = (i: number) => (i === 0 ? "FIRST" : i === items.length - 1 ? "LAST" : "NONE");
  return {
    id: "lane",
    layoutOptions: OPTIONS,
    children: items.map(({ width, height, inlet }, i) => ({
      id: `${i}`,
      width,
      height,
      layoutOptions: {
        "elk.portConstraints": "FIXED_POS",
        "elk.layered.layering.layerConstraint": layer(i),
      },
      ports: [
        port(`${i} in`, "WEST", 0, inlet),
        ...[...new Set(outlets(i).map((link) => link.y))].map((y) =>
          port(`${i} ${y}`, "EAST", width, y),
        ),
      ],
    })),
    edges: links.map(({ from, y, to, straight }, i) => ({
      id: `link ${i}`,
      sources: [`${from} ${y}`],
      targets: [`${to} in`],
      layoutOptions: { "elk.layered.priority.straightness": straight ? "20" : "1" },
    })),
  };
}

/** With the start at the origin, so that the picture stays put as it grows. */
export function fromElk({ children = [], edges = [] }: ElkNode): Arranged {
  const moved = ({ x = 0, y = 0 }: Partial<Point>) => ({
    x: Math.round(x - (children[0]?.x ?? 0)),
    y: Math.round(y - (children[0]?.y ?? 0)),
  });
  const ways = edges.map(
    ({ sections: [way] = [] }) =>
      way && [way.startPoint, ...(way.bendPoints ?? []), way.endPoint].map(moved),
  );
  return { places: children.map(moved), ways };
}

function start() {
  const worker = new Worker(workerUrl);
  // ELK would wait for ever for a worker that could not be fetched.
  const broken = new Promise<never>((_, fail) => worker.addEventListener("error", fail));
  const elk = new ELK({ workerFactory: () => worker, algorithms: ["layered"] });
  broken.catch(() => {
    layout = undefined;
  });
  return (graph: ElkNode) => Promise.race([elk.layout(graph), broken]);
}

let layout: ReturnType<typeof start> | undefined;
const known = new Map<string, Promise<Arranged>>();

/** In a worker, and once for each shape of lane: most edits change none. If that fails, by hand. */
export const byElk: Arrange = (items, links) => {
  layout ??= start();
  const shape = JSON.stringify([items, links]);
  if (known.size > 1000) known.clear();
  const arranged = known.get(shape) ?? layout(elkGraph(items, links)).then(fromElk);
  known.set(shape, arranged);
  return arranged.catch(() => {
    known.delete(shape);
    return byHand(items.with(1, { ...(items[1] as Item), at: { x: 0, y: 0 } }), links);
  });
};

/** Each item after those that lead to it, cycles aside. */
function inOrder(count: number, links: Link[]): number[] {
  const onwards = grouped(links, (link) => link.from);
  const [seen, order] = [new Set<number>(), [] as number[]];
  const visit = (i: number, found: number[]) => {
    if (seen.has(i)) return found;
    seen.add(i);
    for (const link of onwards(i).toReversed()) visit(link.to, found);
    found.push(i);
    return found;
  };
  for (let i = 0; i < count; i++) order.push(...visit(i, []).reverse());
  return order;
}

/** A box without a position follows the one before it, and those in its way move aside. */
export function byHand(items: Item[], links: Link[]): Arranged {
  const last = items.length - 1;
  const inwards = grouped(links, (link) => link.to);
  const stored = items.flatMap(({ at }) => at ?? []);
  const left = Math.min(...stored.map(({ x }) => x));
  const first = items[links.find((link) => link.from === 0)?.to ?? 0] as Item;
  const top = first.at?.y ?? stored.find(({ x }) => x === left)?.y ?? 0;
  const start = items[0] as Item;
  const inlet = first === start ? (items[1] as Item).inlet : first.inlet;
  const placed = new Map<number, Rect>([
    [0, { ...start, x: left - GAP - start.width, y: top + inlet - start.inlet }],
  ]);

  for (const i of [...inOrder(items.length, links).filter((i) => i > 0 && i < last), last]) {
    const item = items[i] as Item;
    const before = inwards(i).flatMap((link) => {
      const rect = placed.get(link.from);
      return rect ? [{ ...link, rect, was: items[link.from]?.at }] : [];
    });
    const lead = before.find((link) => link.straight) ?? before[0];
    const floor = () => Math.max(...[...placed.values()].map(bottom)) + GAP;
    const y = item.at?.y ?? (lead ? lead.rect.y + lead.y - item.inlet : i === last ? top : floor());
    const rect = { ...item, x: item.at?.x ?? left, y };
    for (const { rect: other, was, from } of before) {
      const pushed = was ? other.x > was.x && was.x + other.width <= (item.at?.x ?? 0) : from > 0;
      if (pushed || !item.at) rect.x = Math.max(rect.x, right(other) + GAP);
    }
    if (i === last) rect.x = Math.max(...[...placed.values()].map(right)) + GAP;
    for (;;) {
      const other = [...placed.values()].find((each) => overlap(rect, each, 8));
      if (!other) break;
      const follows = before.some((link) => link.rect === other);
      if (follows || right(other) - rect.x < bottom(other) - rect.y) rect.x = right(other) + GAP;
      else rect.y = bottom(other) + ROW_GAP;
    }
    placed.set(i, rect);
  }
  return { places: items.map((_, i) => placed.get(i) as Point), ways: [] };
}
