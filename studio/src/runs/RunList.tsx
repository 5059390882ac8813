/** The runs, newest first. The filters and the page are in the address. */

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Activity, ChevronRight, ChevronsLeft, SearchX } from "lucide-react";
import { useEffect, useState } from "react";
import { api, body, type Schemas } from "../api/client";
import { servedFlows } from "../flows/documents";
import { Button } from "../ui/Button";
import { Empty, Pending } from "../ui/Notice";
import { go, hrefOf } from "./address";
import { Badge, Elapsed, hasEnded, nameOf } from "./status";
import { moment } from "./time";
import "./list.css";

const STATUSES = [
  "running",
  "parked",
  "pending",
  "completed",
  "failed",
  "cancelled",
  "timed_out",
] as const;

export function RunList({ query }: { query: URLSearchParams }) {
  const status = STATUSES.find((each) => each === query.get("status"));
  const [flow, id, before] = ["flow", "id", "before"].map((name) => query.get(name) || undefined);
  const filters = { status, flow, id };
  // From the address itself, which may hold a change that has not been drawn yet.
  const filter = (changed: object) => {
    const now = Object.fromEntries(new URLSearchParams(location.hash.split("?")[1]));
    go(hrefOf("", { ...now, before: null, ...changed }), { replace: true });
  };
  const list = useQuery({
    queryKey: ["runs", filters, before],
    queryFn: ({ signal }) => {
      const query = { status: status && [status], flow, prefix: id?.trim() || undefined, before };
      return body(api.GET("/api/runs", { params: { query }, signal }));
    },
    placeholderData: keepPreviousData,
    refetchInterval: 1500,
  });
  const served = useQuery(servedFlows);
  const names = [...(served.data?.flows ?? []).map((each) => each.name), flow ?? ""];
  const flows = new Set([...names, ...(list.data?.runs ?? []).map((each) => each.flow)]);
  const isFiltered = status || flow || id;
  // The address changes a moment after a key is pressed, which would lose the caret's place.
  const [typed, setTyped] = useState(id ?? "");
  useEffect(() => {
    if (!id || document.activeElement?.tagName !== "INPUT") setTyped(id ?? "");
  }, [id]);
  return (
    <div className="page run-list">
      <header>
        <h1>Runs</h1>
        <input
          className="input"
          type="search"
          aria-label="Id"
          placeholder="Id starts with…"
          value={typed}
          onChange={({ target }) => {
            setTyped(target.value);
            filter({ id: target.value });
          }}
        />
        <select
          className="input"
          aria-label="Flow"
          value={flow ?? ""}
          onChange={({ target }) => filter({ flow: target.value })}
        >
          <option value="">All flows</option>
          {[...flows]
            .filter(Boolean)
            .sort()
            .map((name) => (
              <option key={name} value={name}>
                {name}
              </option>
            ))}
        </select>
        <select
          className="input"
          aria-label="Status"
          value={status ?? ""}
          onChange={({ target }) => filter({ status: target.value })}
        >
          <option value="">Any status</option>
          {STATUSES.map((each) => (
            <option key={each} value={each}>
              {nameOf(each)}
            </option>
          ))}
        </select>
      </header>
      <div className="card">
        {!list.data ? (
          <Pending query={list} />
        ) : list.data.runs.length ? (
          <Table runs={list.data.runs} />
        ) : isFiltered || before ? (
          <Empty
            icon={SearchX}
            title="No run matches"
            action={<Button onClick={() => go(hrefOf(""))}>Show all runs</Button>}
          >
            One that does will show up here by itself.
          </Empty>
        ) : (
          <Empty icon={Activity} title="Nothing has run yet">
            Open one of your <a href="#/flows">flows</a> and press Run, or call its webhook. Its run
            will show up here by itself.
          </Empty>
        )}
      </div>
      {(before || list.data?.next) && (
        <nav aria-label="Pages">
          <Button icon={ChevronsLeft} disabled={!before} onClick={() => go(hrefOf("", filters))}>
            Newest
          </Button>
          <Button
            disabled={!list.data?.next || list.isPlaceholderData}
            onClick={() => go(hrefOf("", { ...filters, before: list.data?.next }))}
          >
            Older
            <ChevronRight />
          </Button>
        </nav>
      )}
    </div>
  );
}

function Table({ runs }: { runs: Schemas["Summary"][] }) {
  return (
    <table aria-label="Runs">
      <thead>
        <tr>
          {["Status", "Run", "Flow", "Outcome", "Started", "Time"].map((name) => (
            <th key={name}>{name}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {runs.map(({ id, flow, status, outcome, error, attempt, created = 0, updated }) => (
          <tr key={id}>
            <td>
              <Badge status={status} />
            </td>
            <td>
              <a href={hrefOf(id)}>
                <code>{id}</code>
              </a>
            </td>
            <td>{flow}</td>
            <td className="muted">
              {[
                attempt > 1 && `Attempt ${attempt}`,
                error ? `${error.type}: ${error.message.slice(0, 300)}` : outcome,
              ]
                .filter(Boolean)
                .join(" · ")}
            </td>
            <td className="muted">{moment(created)}</td>
            <td className="muted">
              <Elapsed start={created} end={hasEnded(status) ? updated : null} />
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
