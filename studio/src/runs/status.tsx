import {
  Ban,
  Check,
  CircleDashed,
  CircleHelp,
  Hand,
  LoaderCircle,
  type LucideIcon,
  Moon,
  Pause,
  RotateCw,
  SkipForward,
  TimerOff,
  Undo2,
  Unplug,
  X,
} from "lucide-react";
import type { Schemas } from "../api/client";
import type { Tone } from "../graph/GraphView";
import { toned as inTone } from "../graph/shapes";
import { counted, number } from "../values/plain";
import type { Row } from "./live";
import { lasting, useNow } from "./time";

export type Status = Schemas["Part"]["status"] | Schemas["Summary"]["status"] | "undone";

const LOOKS: Record<Status, [string, Tone, LucideIcon]> = {
  pending: ["Pending", "muted", CircleDashed],
  running: ["Running", "blue", LoaderCircle],
  parked: ["Parked", "amber", Pause],
  waiting: ["Waiting", "amber", Hand],
  sleeping: ["Sleeping", "violet", Moon],
  retrying: ["Retrying", "amber", RotateCw],
  completed: ["Completed", "green", Check],
  failed: ["Failed", "red", X],
  cancelled: ["Cancelled", "muted", Ban],
  timed_out: ["Timed out", "red", TimerOff],
  interrupted: ["Interrupted", "amber", Unplug],
  skipped: ["Skipped", "muted", SkipForward],
  unknown: ["Unknown", "muted", CircleHelp],
  undone: ["Undone", "violet", Undo2],
};

export const nameOf = (status: Status) => LOOKS[status][0];
export const toneOf = (status: Status) => LOOKS[status][1];
export const toned = (status: Status) => inTone(toneOf(status));
export const statusOf = (row: Row): Status => (row.undone === "completed" ? "undone" : row.status);
export const hasEnded = (status: Status) =>
  ["completed", "failed", "cancelled", "timed_out"].includes(status);

export function StatusIcon({ status, silent }: { status: Status; silent?: boolean }) {
  const [name, , Icon] = LOOKS[status];
  const named = silent ? {} : { role: "img", "aria-label": name, "aria-hidden": false };
  return <Icon className={status === "running" ? "spin" : undefined} {...named} />;
}

export function Badge({ status }: { status: Status }) {
  return (
    <span className="badge" style={toned(status)}>
      <StatusIcon status={status} silent />
      {nameOf(status)}
    </span>
  );
}

export function Elapsed({ start, end }: { start: number; end?: number | null }) {
  const now = useNow(end == null);
  return lasting((end ?? now) - start);
}

function progressOf({ progress, kind, status }: Row): string | undefined {
  if (!progress) return;
  const { done, total, failed, showing } = progress;
  const of = total === null ? "" : ` of ${number(total)}`;
  if (kind === "loop") {
    if (showing !== null) return `pass ${number(showing + 1)}${of}`;
    return status === "completed" && !done ? "no passes" : `${number(done)}${of} passes`;
  }
  const count = done === total || total === null ? counted(done, "item") : `${number(done)}${of}`;
  return failed ? `${count}, ${number(failed)} failed` : count;
}

/** In a line: how far it has come, its tries, and its time or what is left of its pause. */
export function Brief({ row }: { row: Row }) {
  const { status, until, tries, end } = row;
  const now = useNow(end === null && status !== "interrupted");
  const left =
    until === undefined ? "" : `${lasting(Math.max(1, Math.ceil(until - now)))}`.replace(".0", "");
  const time = {
    retrying: left && `try ${tries + 1} in ${left}`,
    sleeping: left && `wakes in ${left}`,
    waiting: left ? `${left} left` : "waiting",
    interrupted: "interrupted",
    cancelled: "cancelled",
  }[status as string];
  const parts = [
    row.undone && (row.undone === "completed" ? "undone" : "undo failed"),
    row.visit && `visit ${number(row.visit + 1)}`,
    progressOf(row),
    tries > 1 && status !== "retrying" && (end === null ? `try ${tries}` : `${tries} tries`),
    row.inferred ? "earlier" : time || lasting((end ?? now) - row.start),
  ];
  return parts.filter(Boolean).join(" · ");
}
