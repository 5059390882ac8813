/** A scatter's items or a loop's passes, a page at a time. */

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, body } from "../api/client";
import { Button } from "../ui/Button";
import { Pending } from "../ui/Notice";
import { number } from "../values/plain";
import { go, hrefOf } from "./address";
import type { Row } from "./live";
import { Pager } from "./Pager";
import { nameOf, StatusIcon, toned } from "./status";
import { lasting } from "./time";

const PAGE = 50;

export function Parts({ id, row }: { id: string; row: Row }) {
  const { failed = 0, done = 0, total = null, latest = null } = row.progress ?? {};
  const [only, setOnly] = useState<"all" | "failed">(failed ? "failed" : "all");
  const [start, setStart] = useState(0);
  const query = useQuery({
    queryKey: ["run", id, "parts", row.ref, only, start, row.end],
    queryFn: ({ signal }) => {
      const params = { path: { id }, query: { ref: row.ref, only, start } };
      return body(api.GET("/api/runs/{id}/step/parts", { params, signal }));
    },
    placeholderData: keepPreviousData,
    refetchInterval: row.end === null && 1000,
  });
  if (!query.data) return <Pending query={query} />;
  const { parts, count } = query.data;
  const [noun, first] = row.kind === "loop" ? ["Pass", 1] : ["Item", 0];
  const href = (index: number) => hrefOf(id, { in: `${row.opens}${index}/` });
  const choose = (which: typeof only) => () => {
    setOnly(which);
    setStart(0);
  };
  return (
    <div className="parts">
      {failed > 0 && (
        <div className="choice">
          <Button look="quiet" aria-pressed={only === "failed"} onClick={choose("failed")}>
            Failed ({number(failed)})
          </Button>
          <Button look="quiet" aria-pressed={only === "all"} onClick={choose("all")}>
            All ({number(total ?? done)})
          </Button>
        </div>
      )}
      {count > 0 && (total ?? done) > PAGE && (
        <Pager
          start={start}
          size={PAGE}
          count={count}
          first={first}
          last={(total ?? Math.max(done, count)) - 1}
          onMove={setStart}
          onGo={(index) => go(href(index))}
        />
      )}
      {!count && <p className="muted">There are none{row.end === null && " yet"}.</p>}
      {count > 0 && !parts.length && (
        <p className="muted">
          A long scatter has compacted these, and their failures were not kept.
        </p>
      )}
      <ul aria-label={row.kind === "loop" ? "Passes" : "Items"}>
        {parts.map(({ index, status, start, end, error, gone }) => (
          <li key={index} style={toned(status)}>
            <a href={href(index)}>
              <StatusIcon status={status} />
              <b>
                {noun} {number(index + first)}
              </b>
              <span className="muted" title={error}>
                {error ??
                  (gone
                    ? "Its detail is gone"
                    : status === "pending"
                      ? "Not finished"
                      : status === "completed"
                        ? ""
                        : nameOf(status))}
              </span>
              {start && end ? <span className="muted">{lasting(end - start)}</span> : null}
            </a>
          </li>
        ))}
      </ul>
      {latest !== null && row.end !== null && done > 1 && (
        <p className="muted">
          The last to end was <a href={href(latest)}>item {number(latest)}</a>.
        </p>
      )}
    </div>
  );
}
