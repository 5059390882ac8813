/** Where an arrow key leads. */

import { HEAD, type Scene, type Shape } from "./scene";

export const ARROWS: Record<string, [x: number, y: number]> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

/** Along a wire, or down into a container; otherwise to the nearest shape on that side. */
export function walk(
  scene: Scene,
  from: string | undefined,
  [dx, dy]: [number, number],
  takes: (shape: Shape) => boolean,
): Shape | undefined {
  const shapes = [...scene.shapes.values()].filter(takes);
  const here = scene.shapes.get(from ?? "");
  if (!here) return shapes.find((shape) => shape.type === "box") ?? shapes[0];
  const [near, far] = dx > 0 ? (["source", "target"] as const) : (["target", "source"] as const);
  const wired = new Set(
    scene.lines.filter((line) => dx && line[near] === here.id).map((line) => line[far]),
  );
  const lane = here.type === "box" ? here.bands[0]?.lane.key : undefined;
  const inner = shapes.find(
    (shape) =>
      (shape.type === "box" ? shape.box.lane : shape.type === "start" && shape.lane.key) === lane,
  );
  if (dy > 0 && inner) return inner;
  const cost = (shape: Shape) => {
    const middle = (each: Shape) => each.y + Math.min(each.height, HEAD) / 2;
    const [x, y] = [shape.x - here.x, middle(shape) - middle(here)];
    const [ahead, aside] = dx ? [x * dx, y] : [y * dy, x];
    return ahead <= 4 ? Infinity : ahead + 2 * Math.abs(aside) - (wired.has(shape.id) ? 1e6 : 0);
  };
  const [best] = shapes.toSorted((a, b) => cost(a) - cost(b));
  return best && cost(best) < Infinity ? best : undefined;
}
