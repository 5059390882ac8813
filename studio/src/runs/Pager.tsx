import { ChevronLeft, ChevronRight } from "lucide-react";
import { IconButton } from "../ui/Button";
import { number } from "../values/plain";

type Props = {
  start: number;
  size: number;
  count: number;
  onMove: (start: number) => void;
  /** What the first is called. */
  first?: number;
  /** By default it turns to the page that starts there. */
  onGo?: (index: number) => void;
  /** The largest index that can be gone to. */
  last?: number;
};

export function Pager({
  start,
  size,
  count,
  onMove,
  first = 0,
  onGo = onMove,
  last = count - 1,
}: Props) {
  return (
    <form
      className="pager"
      onSubmit={(event) => {
        event.preventDefault();
        event.stopPropagation();
        onGo(Number(new FormData(event.currentTarget).get("index")) - first);
      }}
    >
      <IconButton
        label="Previous page"
        icon={ChevronLeft}
        disabled={start <= 0}
        onClick={() => onMove(Math.max(0, start - size))}
      />
      <span className="muted">
        {number(start + 1)}–{number(Math.min(count, start + size))} of {number(count)}
      </span>
      <IconButton
        label="Next page"
        icon={ChevronRight}
        disabled={start + size >= count}
        onClick={() => onMove(start + size)}
      />
      <input
        className="input"
        name="index"
        type="number"
        required
        min={first}
        max={last + first}
        aria-label="Go to"
        placeholder="Go to…"
      />
    </form>
  );
}
