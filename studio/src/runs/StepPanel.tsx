/** Everything about one step. */

import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { GitFork, Info, LogIn, X } from "lucide-react";
import { type KeyboardEvent, useState } from "react";
import { api, body, type Schemas } from "../api/client";
import { Button, IconButton } from "../ui/Button";
import { Pending } from "../ui/Notice";
import { number } from "../values/plain";
import { go, hrefOf } from "./address";
import { Excerpt } from "./Excerpt";
import { ForkDialog } from "./ForkDialog";
import type { Outline, Row } from "./live";
import { useNames } from "./names";
import { Parts } from "./Parts";
import { Questions } from "./Questions";
import { Badge, Brief, hasEnded, statusOf } from "./status";
import { Tries } from "./Tries";
import { moment } from "./time";

type Props = { outline: Outline; step: string; onClose?: () => void };

export function StepPanel({ outline, step, onClose }: Props) {
  const { id, status, attempt } = outline.run;
  const live = [...outline.rows, ...Object.values(outline.boxes)].find((row) => row.ref === step);
  const query = useQuery({
    queryKey: ["run", id, "step", step, status, attempt, live?.status, live?.tries],
    queryFn: ({ signal }) =>
      body(
        api.GET("/api/runs/{id}/step", { params: { path: { id }, query: { ref: step } }, signal }),
      ),
    placeholderData: keepPreviousData,
    refetchInterval: ({ state }) => status === "running" && state.data?.step.end === null && 400,
  });
  const names = useNames(id);
  const row = live ?? (query.data && names.row(query.data.step));
  return (
    <aside className="run-panel" aria-label="Step">
      <header>
        <h2>{row?.name ?? "Step"}</h2>
        {row && <Badge status={statusOf(row)} />}
        {onClose && <IconButton label="Close" icon={X} onClick={onClose} />}
      </header>
      {row && query.data ? (
        <Step outline={outline} row={row} detail={query.data} />
      ) : (
        <Pending query={query} />
      )}
    </aside>
  );
}

function Step({
  outline,
  row,
  detail,
}: {
  outline: Outline;
  row: Row;
  detail: Schemas["StepDetail"];
}) {
  const { id } = outline.run;
  const parts = row.progress && (row.kind === "loop" ? "Passes" : "Items");
  const names = useNames(id);
  const crumb = detail.crumbs.at(-1);
  const isItem = row.ref.endsWith("/item");
  const log = detail.tries.length > 1 ? `Tries (${row.tries})` : row.error ? "Error" : "Logs";
  const tabs = Object.entries({
    parts,
    changes: isItem ? "Values" : "Changes",
    log,
    state: !isItem && "State",
  });
  // It stays on its first tab, or a step that ends would take away what is being read.
  const [tab, setTab] = useState(
    row.status === "failed"
      ? "log"
      : parts
        ? "parts"
        : hasEnded(row.status) && !row.text
          ? "changes"
          : "log",
  );
  const [isForking, setForking] = useState(false);
  return (
    <>
      <p className="muted">
        <Brief row={row} />
        {!row.inferred && ` · began ${moment(row.start)}`}
        {row.port && row.port !== "done" && (
          <>
            {" "}
            · left by <code>{row.port}</code>
          </>
        )}
      </p>
      {crumb && detail.crumbs.length > outline.crumbs.length && (
        <p className="muted">
          In{" "}
          <a href={hrefOf(id, { in: crumb.within, step: row.ref })}>
            {detail.crumbs.map((each) => names.crumb(each).label).join(" › ")}
          </a>
        </p>
      )}
      {row.wait && <Questions outline={outline} only={row.wait} />}
      <div className="run-actions">
        {row.opens && !row.progress && (
          <Button icon={LogIn} onClick={() => go(hrefOf(id, { in: `${row.opens}/` }))}>
            Open its flow
          </Button>
        )}
        {row.kind !== "phase" && (
          <Button icon={GitFork} onClick={() => setForking(true)}>
            Fork from here
          </Button>
        )}
      </div>
      {detail.gone && !(isItem && outline.gone) && (
        <p className="run-note" role="note">
          <Info />
          {detail.gone}
        </p>
      )}
      <div role="tablist" className="run-tabs" onKeyDown={toNextTab}>
        {tabs.map(
          ([key, label]) =>
            label && (
              <button
                key={key}
                type="button"
                role="tab"
                aria-selected={tab === key}
                tabIndex={tab === key ? 0 : -1}
                onFocus={() => setTab(key)}
                onClick={() => setTab(key)}
              >
                {label}
              </button>
            ),
        )}
      </div>
      <div role="tabpanel">
        {tab === "parts" ? (
          <Parts id={id} row={row} />
        ) : tab === "log" ? (
          <Tries run={id} tries={detail.tries} />
        ) : (
          <StateView id={id} row={row} whole={tab === "state"} />
        )}
      </div>
      {isForking && <ForkDialog id={id} step={row.ref} onClose={() => setForking(false)} />}
    </>
  );
}

function toNextTab({ key, currentTarget, target }: KeyboardEvent<HTMLElement>) {
  const tabs = [...currentTarget.querySelectorAll("button")];
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step) tabs.at((tabs.indexOf(target as HTMLButtonElement) + step) % tabs.length)?.focus();
}

function StateView({ id, row, whole }: { id: string; row: Row; whole: boolean }) {
  const query = useQuery({
    queryKey: ["run", id, "state", row.ref, row.end],
    queryFn: ({ signal }) =>
      body(
        api.GET("/api/runs/{id}/step/state", {
          params: { path: { id }, query: { ref: row.ref } },
          signal,
        }),
      ),
    staleTime: Number.POSITIVE_INFINITY,
  });
  if (!query.data) return <Pending query={query} />;
  const { committed, changes, more, state, item, result } = query.data;
  if (item || result) {
    return Object.entries({ Item: item, Result: result }).map(
      ([name, excerpt]) =>
        excerpt && (
          <section key={name} className="change" aria-label={name}>
            <h3>{name}</h3>
            <Excerpt run={id} excerpt={excerpt} />
          </section>
        ),
    );
  }
  if (!state) return <p className="muted">The journal has no state for this step.</p>;
  if (whole) {
    return (
      <>
        <p className="muted">{committed ? "After this step" : "As this step found it"}</p>
        <Excerpt run={id} excerpt={state} />
      </>
    );
  }
  if (!changes.length)
    return <p className="muted">{committed ? "It changed nothing." : "It has not committed."}</p>;
  return (
    <>
      {changes.map(({ path, how, before, after }) => (
        <section key={path} className="change" aria-label={path || "The state"}>
          <h3>
            <code>{path || "The state"}</code>
            <span className="muted">{how}</span>
          </h3>
          {before && (
            <div className="before">
              <span>Before</span>
              <Excerpt run={id} excerpt={before} />
            </div>
          )}
          {after && (
            <div className="after">
              <span>After</span>
              <Excerpt run={id} excerpt={after} />
            </div>
          )}
        </section>
      ))}
      {more > 0 && <p className="muted">{number(more)} more paths changed. See State.</p>}
    </>
  );
}
