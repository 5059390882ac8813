/** What overlapped, and which path set the total time. */

import { ChevronDown, ChevronRight, ChevronUp, LogIn } from "lucide-react";
import { type KeyboardEvent, useEffect, useRef, useState } from "react";
import { IconButton } from "../ui/Button";
import { number } from "../values/plain";
import type { Outline, Row } from "./live";
import { type Scale, type Stretch, scaleOf, without } from "./scale";
import { Brief, hasEnded, nameOf, StatusIcon, statusOf, toned } from "./status";
import { lasting, useNow } from "./time";
import "./timeline.css";

const HEIGHT = 24;
const FEW = 3;
/** With more rows than this, only those near the view are drawn. */
const MANY = 80;

type Props = {
  outline: Outline;
  /** How many its flow has, which is about how many rows there will be. */
  boxes: number;
  step: string | null;
  onSelect: (ref: string) => void;
  onEnter: (within: string) => void;
};

export function Timeline({ outline, boxes, step, onSelect, onEnter }: Props) {
  const { rows, run, interrupted } = outline;
  const [isOpen, setOpen] = useState(true);
  const [folded, setFolded] = useState<Record<string, boolean>>({});
  // One that may yet grow takes its room at once, so that the graph above is fitted to what is left.
  const [mayGrow] = useState(!hasEnded(run.status));
  const room = useRef(FEW);
  room.current = Math.max(room.current, rows.length, mayGrow ? Math.min(boxes, 8) : 0);
  const [top, setTop] = useState(0);
  const [focused, setFocused] = useState<string>();
  const list = useRef<HTMLDivElement>(null);
  const isGoing = !hasEnded(run.status) && !interrupted && rows.some((row) => row.end === null);
  const ticking = useNow(isGoing && isOpen, run.status === "running" ? 100 : 1000);

  const timed = rows.filter((row) => !row.inferred);
  const start = Math.min(ticking, ...timed.map((row) => row.start));
  const known = Math.max(
    start,
    ...timed.map((row) => row.end ?? row.bars.at(-1)?.start ?? row.start),
  );
  const now = isGoing ? Math.max(ticking, known) : known;
  const holds = new Set(rows.filter((row, at) => (rows[at + 1]?.depth ?? 0) > row.depth));
  // The rows below a scatter are of one item, so they are not all its work.
  const isFrame = (row: Row) => holds.has(row) && row.kind !== "scatter";
  const work = timed.filter((row) => !isFrame(row)).flatMap((row) => workOf(row, now));
  const pauses = outline.pauses.map(([from, to]) => [from, to ?? now] as Stretch);
  const scale = scaleOf(start, now, without(work, pauses));
  const showsPath = run.status !== "running" && rows.some((row) => !row.critical && !row.inferred);

  let hiddenBelow = Number.POSITIVE_INFINITY;
  const shown = rows.filter((row) => {
    if (row.depth > hiddenBelow) return false;
    hiddenBelow = folded[row.ref] ? row.depth : Number.POSITIVE_INFINITY;
    return true;
  });
  const first = shown.length > MANY ? Math.max(0, Math.floor(top / HEIGHT) - 10) : 0;
  const current = shown.find((row) => row.ref === focused) ?? shown.find((row) => row.ref === step);
  const place = current ? shown.indexOf(current) : -1;
  useEffect(() => {
    const box = list.current;
    if (!box || place < 0) return;
    const y = place * HEIGHT;
    box.scrollTop = Math.min(y, Math.max(box.scrollTop, y + HEIGHT - box.clientHeight));
  }, [place]);
  // It keeps up with a run that grows, unless it has been scrolled back.
  const isAtEnd = useRef(true);
  useEffect(() => {
    if (isGoing && place < 0 && isAtEnd.current) list.current?.scrollTo(0, shown.length * HEIGHT);
  }, [isGoing, place, shown.length]);
  useEffect(() => setFocused(step ?? undefined), [step]);

  const enter = (row: Row) =>
    row.opens && !row.progress && onEnter(row.kind === "lane" ? row.opens : `${row.opens}/`);
  function choose(row: Row | undefined) {
    if (!row) return;
    setFocused(row.ref);
    if (row.kind !== "lane") onSelect(row.ref);
  }
  function onKeyDown(event: KeyboardEvent) {
    const fold = (is: boolean) =>
      current && holds.has(current) && setFolded({ ...folded, [current.ref]: is });
    const act = {
      ArrowDown: () => choose(shown[place + 1]),
      ArrowUp: () => choose(shown[place - 1]),
      Home: () => choose(shown[0]),
      End: () => choose(shown.at(-1)),
      ArrowLeft: () => fold(true),
      ArrowRight: () => fold(false),
      Enter: () => current && enter(current),
    }[event.key];
    if (!act) return;
    event.preventDefault();
    act();
  }

  return (
    <section
      className={`timeline ${isOpen ? "open" : ""} ${showsPath ? "pathed" : ""}`}
      aria-label="Timeline"
      style={isOpen ? { maxHeight: (showsPath ? 70 : 44) + room.current * HEIGHT } : undefined}
    >
      <header>
        <div>
          <IconButton
            label={isOpen ? "Hide the timeline" : "Show the timeline"}
            icon={isOpen ? ChevronDown : ChevronUp}
            onClick={() => setOpen(!isOpen)}
          />
          <h2>Timeline</h2>
        </div>
        {isOpen && <Axis scale={scale} start={start} />}
        <span className="muted">{timed.length > 0 && lasting(now - start)}</span>
      </header>
      {isOpen && !rows.length && (
        <p className="muted">
          No step has {hasEnded(run.status) ? "been recorded" : "started"} here.
        </p>
      )}
      {isOpen && rows.length > 0 && (
        <div
          ref={list}
          role="tree"
          aria-label="Steps"
          tabIndex={0}
          aria-activedescendant={current && `row-${place}`}
          onKeyDown={onKeyDown}
          onScroll={({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
            isAtEnd.current = scrollTop + clientHeight > scrollHeight - HEIGHT;
            setTop(scrollTop);
          }}
        >
          <div style={{ height: shown.length * HEIGHT, paddingTop: first * HEIGHT }}>
            {shown.slice(first, first + MANY).map((row, at) => (
              // biome-ignore lint/a11y: the tree has the focus and the keys
              <div
                key={row.ref}
                id={`row-${first + at}`}
                role="treeitem"
                aria-level={row.depth + 1}
                aria-selected={row.ref === step}
                aria-expanded={holds.has(row) ? !folded[row.ref] : undefined}
                className={`${row.critical ? "critical" : ""} ${row === current ? "current" : ""}`}
                style={toned(statusOf(row))}
                onClick={() => choose(row)}
                onDoubleClick={() => enter(row)}
              >
                <div className="row-name" style={{ paddingLeft: 6 + Math.min(row.depth, 10) * 12 }}>
                  <button
                    type="button"
                    tabIndex={-1}
                    aria-hidden
                    disabled={!holds.has(row)}
                    onClick={(event) => {
                      event.stopPropagation();
                      setFolded({ ...folded, [row.ref]: !folded[row.ref] });
                    }}
                  >
                    {folded[row.ref] ? <ChevronRight /> : <ChevronDown />}
                  </button>
                  {row.kind !== "lane" && <StatusIcon status={statusOf(row)} silent />}
                  <span className="unseen">
                    {`${row.name}, ${nameOf(statusOf(row)).toLowerCase()}${showsPath && row.critical ? ", on the critical path" : ""}`}
                  </span>
                  <span
                    className={row.kind === "lane" ? "muted" : undefined}
                    title={row.name}
                    aria-hidden
                  >
                    {row.name}
                    {row.lane && !row.name.endsWith(`→ ${row.lane}`) && <i> in {row.lane}</i>}
                    {row.hidden && <i> after {number(row.hidden)} steps not shown</i>}
                  </span>
                  {row.opens && !row.progress && (
                    <button
                      type="button"
                      tabIndex={-1}
                      className="enter"
                      aria-label={`Open ${row.name}`}
                      title="Open"
                      onClick={(event) => {
                        event.stopPropagation();
                        enter(row);
                      }}
                    >
                      <LogIn />
                    </button>
                  )}
                </div>
                <Track row={row} scale={scale} now={now} isFrame={isFrame(row)} />
                <span className="muted">
                  <Brief row={row} />
                </span>
              </div>
            ))}
          </div>
        </div>
      )}
      {isOpen && showsPath && (
        <footer aria-hidden>
          <span>Critical path: these steps set the total time</span>
          <span>These ran alongside, and did not add to it</span>
        </footer>
      )}
    </section>
  );
}

function workOf(row: Row, now: number): Stretch[] {
  if (row.kind === "wait" || row.kind === "sleep") return [];
  // A try that was cut off is known to have ended only when the next began.
  return row.bars.map(({ start, end, status }) => [
    start,
    status === "interrupted" ? start : (end ?? now),
  ]);
}

const percent = (share: number) => `${100 * share}%`;
const between = ({ at }: Scale, from: number, to: number) => ({
  left: percent(at(from)),
  width: percent(at(to) - at(from)),
});

function Axis({ scale, start }: { scale: Scale; start: number }) {
  const limit = scale.cuts[0] ? scale.at(scale.cuts[0][0]) - 0.04 : 0.97;
  return (
    <div className="track axis" aria-hidden>
      {scale.ticks
        .filter((time) => scale.at(time) < limit)
        .map((time) => (
          <span key={time} style={{ left: percent(scale.at(time)) }}>
            {lasting(time - start + 1e-6)}
          </span>
        ))}
      {scale.cuts.map(([from, to]) => (
        <span
          key={from}
          className="cut"
          style={between(scale, from, to)}
          title="This stretch is not to scale"
        >
          {lasting(to - from)}
        </span>
      ))}
    </div>
  );
}

function Track({
  row,
  scale,
  now,
  isFrame,
}: {
  row: Row;
  scale: Scale;
  now: number;
  isFrame: boolean;
}) {
  const { bars, progress, kind } = row;
  const end = row.end ?? now;
  const isPause = kind === "wait" || kind === "sleep";
  return (
    <div className="track">
      {scale.cuts.map(([from, to]) => (
        <i key={from} className="cut" style={between(scale, from, to)} />
      ))}
      {!row.inferred && <i className="reach" style={between(scale, row.start, end)} />}
      {!row.inferred &&
        bars.map((bar) => (
          <i
            key={bar.start}
            className={`try ${isFrame ? "frame" : ""} ${isPause || bar.status === "interrupted" ? "hatched" : ""}`}
            style={{
              ...between(scale, bar.start, bar.end ?? now),
              ...(bar !== bars.at(-1) || row.status === "retrying" ? toned(bar.status) : {}),
            }}
          >
            {kind === "scatter" && progress && bar === bars.at(-1) && (
              <Curve row={row} start={bar.start} end={end} />
            )}
          </i>
        ))}
    </div>
  );
}

/** How many items had ended, over time. */
function Curve({ row: { progress }, start, end }: { row: Row; start: number; end: number }) {
  if (!progress || progress.curve.length < 3 || end <= start) return null;
  const most = progress.total || progress.done || 1;
  const points = [[start, 0], ...progress.curve, [end, progress.done], [end, 0]];
  const path = points.map(
    ([time = 0, done = 0]) => `${(time - start) / (end - start)},${1 - done / most}`,
  );
  return (
    <svg viewBox="0 0 1 1" preserveAspectRatio="none" aria-hidden="true">
      <polygon points={path.join(" ")} />
    </svg>
  );
}
