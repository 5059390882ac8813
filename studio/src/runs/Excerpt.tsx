/** A value that the server may have cut short, and the way to the rest of it. */

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, body, type Schemas } from "../api/client";
import { Dialog } from "../ui/Dialog";
import { Pending } from "../ui/Notice";
import { number } from "../values/plain";
import { Value } from "../values/Value";
import { Pager } from "./Pager";

type Cut = Schemas["Cut"];
type Props = { run: string; excerpt: Schemas["Excerpt"]; depth?: number };

const MOST_CUTS = 6;
const dotted = (path: Cut["path"]) =>
  path
    .map((key) => (typeof key === "number" ? `[${key}]` : `.${key}`))
    .join("")
    .replace(/^\./, "");

export function Excerpt({ run, excerpt, depth, isPage }: Props & { isPage?: boolean }) {
  const [opened, setOpened] = useState<Cut>();
  const whole = excerpt.cuts.find((cut) => cut.path.length === excerpt.path.length);
  const cuts = excerpt.cuts
    .filter((cut) => !(isPage && cut === whole))
    .toSorted((a, b) => a.path.length - b.path.length);
  const [most, setMost] = useState(MOST_CUTS);
  // Items keep their own indexes.
  const value =
    Array.isArray(excerpt.value) && whole?.start
      ? Object.fromEntries(excerpt.value.map((each, at) => [whole.start + at, each]))
      : excerpt.value;
  const inside = excerpt.cuts.map((cut) => ({ ...cut, path: cut.path.slice(excerpt.path.length) }));
  return (
    <div className="excerpt">
      <Value value={value} run={run} depth={depth} cuts={inside} />
      {cuts.slice(0, most).map((cut) => (
        <button
          key={JSON.stringify(cut.path)}
          type="button"
          className="link"
          onClick={() => setOpened(cut)}
        >
          {cut !== whole && <code>{dotted(cut.path.slice(excerpt.path.length))}: </code>}
          {number(cut.shown)} of {number(cut.length)} {cut.unit} shown. Browse all
        </button>
      ))}
      {cuts.length > most && (
        <button type="button" className="link" onClick={() => setMost(most + 50)}>
          {number(cuts.length - most)} more parts were cut short
        </button>
      )}
      {opened && (
        <Dialog title={dotted(opened.path) || "Value"} onClose={() => setOpened(undefined)}>
          <Pages run={run} source={excerpt.source} cut={opened} />
        </Dialog>
      )}
    </div>
  );
}

function Pages({ run, source, cut }: { run: string; source: string; cut: Cut }) {
  const [start, setStart] = useState(cut.start);
  const query = useValue(run, source, cut.path, start);
  return (
    <div className="run-pages">
      <Pager
        start={start}
        size={cut.unit === "characters" ? 20_000 : 50}
        count={cut.length}
        onMove={setStart}
      />
      {query.data ? <Excerpt run={run} excerpt={query.data} isPage /> : <Pending query={query} />}
    </div>
  );
}

export function useValue(id: string, source: string, path: Cut["path"] = [], start = 0) {
  const query = { source, path: JSON.stringify(path), start };
  return useQuery({
    queryKey: ["run", id, "value", query],
    queryFn: ({ signal }) =>
      body(api.GET("/api/runs/{id}/value", { params: { path: { id }, query }, signal })),
    placeholderData: keepPreviousData,
    staleTime: Number.POSITIVE_INFINITY,
  });
}
