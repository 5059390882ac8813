/** Any run data, as text. Only what is open is drawn, so its size costs nothing. */

import { ChevronRight, Copy } from "lucide-react";
import { type ReactNode, useMemo, useState } from "react";
import { IconButton } from "../ui/Button";
import { toast } from "../ui/toast";
import { BlobView } from "./BlobView";
import { counted, type Fields, glimpse, isBlob, number } from "./plain";
import "./values.css";

const PAGE = 50;
const FIRST_TEXT = 600;
const MORE_TEXT = 20_000;

type Props = {
  value: unknown;
  /** The id of the run that holds its blobs. Without it they cannot be fetched. */
  run?: string;
  /** How many levels are open at first. */
  depth?: number;
  /** The parts of it that the server has cut short, each with its whole length. */
  cuts?: Cuts;
};

type Cuts = { path: (string | number)[]; length: number }[];

const lengthOf = (value: { length: number }, cuts: Cuts = []) =>
  (cuts.find(({ path }) => !path.length) ?? value).length;
const below = (key: string | number, cuts: Cuts = []): Cuts =>
  cuts
    .filter(({ path }) => path.length && String(path[0]) === String(key))
    .map(({ path, length }) => ({ path: path.slice(1), length }));

export function Value({ value, run, depth = 2, cuts }: Props) {
  return (
    <div className="value">
      {isBranch(value) ? (
        <Members value={value} run={run} depth={depth - 1} cuts={cuts} />
      ) : (
        <Leaf value={value} run={run} cuts={cuts} bare />
      )}
      {!isBlob(value) && <CopyButton value={value} cuts={cuts} label="Copy" />}
    </div>
  );
}

function isBranch(value: unknown): value is Fields | unknown[] {
  if (typeof value !== "object" || value === null || isBlob(value)) return false;
  if (Array.isArray(value)) return value.length > 0;
  for (const _ in value) return true;
  return false;
}

function CopyButton({ value, cuts, label }: Props & { label: string }) {
  async function copy() {
    try {
      const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
      await navigator.clipboard.writeText(text);
      toast(cuts?.length ? "Copied only the part that is shown" : "Copied");
    } catch {
      toast(new Error("The browser does not let this page copy. Select the text instead."));
    }
  }
  return <IconButton label={label} icon={Copy} onClick={copy} />;
}

type Branch = Props & { value: Fields | unknown[]; depth: number };

function Members({ value, run, depth, cuts }: Branch) {
  const keys = useMemo(() => (Array.isArray(value) ? null : Object.keys(value)), [value]);
  const length = keys?.length ?? (value as unknown[]).length;
  const [from, setFrom] = useState(0);
  const start = from < length ? from : 0;
  const end = Math.min(length, start + PAGE);
  const shown = Array.from({ length: end - start }, (_, at) => keys?.[start + at] ?? start + at);
  return (
    <div className="members">
      <ul>
        {shown.map((key) => (
          <Member
            key={key}
            name={String(key)}
            value={(value as Fields)[key]}
            run={run}
            cuts={below(key, cuts)}
            depth={length > (keys ? 20 : 3) ? 0 : depth}
          />
        ))}
      </ul>
      {length > PAGE && (
        <p className="more">
          {`${number(start + 1)}–${number(end)} of ${number(length)}`}
          <More disabled={start === 0} onClick={() => setFrom(Math.max(0, start - PAGE))}>
            Previous
          </More>
          <More disabled={end === length} onClick={() => setFrom(end)}>
            Next
          </More>
          <More
            disabled={end === length}
            onClick={() => setFrom(Math.floor((length - 1) / PAGE) * PAGE)}
          >
            Last
          </More>
        </p>
      )}
    </div>
  );
}

function More(props: { disabled?: boolean; onClick: () => void; children: ReactNode }) {
  return <button type="button" className="link" {...props} />;
}

function Member({ name, value, run, depth, cuts }: Props & { name: string; depth: number }) {
  const [chosen, setOpen] = useState<boolean>();
  const label = name.length > 200 ? `${name.slice(0, 200)}…` : name;
  const copy = <CopyButton value={value} cuts={cuts} label={`Copy ${label}`} />;
  if (!isBranch(value)) {
    return (
      <li>
        <div className="member">
          <span className="key">{label}</span>
          <Leaf value={value} run={run} cuts={cuts} />
          {!isBlob(value) && copy}
        </div>
      </li>
    );
  }
  const open = chosen ?? (depth > 0 && !(Array.isArray(value) && value.length > 10));
  return (
    <li>
      <div className="member">
        <button type="button" className="twist" aria-expanded={open} onClick={() => setOpen(!open)}>
          <ChevronRight />
          <span className="key">{label}</span>
          {Array.isArray(value) && (
            <span className="count">{counted(lengthOf(value, cuts), "item")}</span>
          )}
          {!open && <span className="glimpse">{glimpse(value)}</span>}
        </button>
        {copy}
      </div>
      {open && <Members value={value} run={run} cuts={cuts} depth={depth - 1} />}
    </li>
  );
}

function Leaf({ value, run, cuts, bare }: Props & { bare?: boolean }) {
  const [length, setLength] = useState(FIRST_TEXT);
  if (isBlob(value)) return <BlobView blob={value} run={run} />;
  if (typeof value !== "string") {
    const kind = typeof value === "object" || value === undefined ? "nothing" : typeof value;
    return <span className={`leaf ${kind}`}>{cuts?.length ? "…" : glimpse(value ?? null)}</span>;
  }
  return (
    <span className="leaf">
      <span className={bare && value ? "prose" : "quoted"}>
        {lengthOf(value, cuts) > Math.min(length, value.length)
          ? `${value.slice(0, length)}…`
          : value}
      </span>
      {value.length > length && (
        <span className="more">
          {counted(lengthOf(value, cuts), "character")}
          <More onClick={() => setLength(length + MORE_TEXT)}>Show more</More>
        </span>
      )}
    </span>
  );
}
