/** The open waits of all runs, each with a form for its answer. */

import { ChevronLeft, ChevronRight, Clock, Hand, Inbox as InboxIcon } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { useSession } from "../api/session";
import { AnswerForm } from "../forms/AnswerForm";
import { useNow } from "../runs/time";
import { Button } from "../ui/Button";
import { Empty, Pending } from "../ui/Notice";
import { number } from "../values/plain";
import { Value } from "../values/Value";
import { fromNow, useCounts, useSteady, useWaits, type Wait } from "./waits";
import "./inbox.css";

export function InboxCount() {
  const counts = useCounts(useSession(({ token, refused }) => token !== null && !refused));
  const count = counts?.flows.reduce((sum, each) => sum + each.waits, 0);
  if (!count) return null;
  return <span className="inbox-count">{count > 999 ? "999+" : count}</span>;
}

export function Inbox() {
  const [flow, setFlow] = useState("");
  const counts = useCounts()?.flows ?? [];
  const isListed = !flow || counts.some((each) => each.flow === flow);
  return (
    <div className="page inbox">
      <header>
        <h1>Inbox</h1>
        <select
          className="input"
          aria-label="Flow"
          value={flow}
          onChange={({ target }) => setFlow(target.value)}
        >
          <option value="">All flows</option>
          {[...counts, ...(isListed ? [] : [{ flow, waits: 0 }])].map((each) => (
            <option key={each.flow} value={each.flow}>
              {`${each.flow} (${number(each.waits)})`}
            </option>
          ))}
        </select>
      </header>
      <Pages key={flow} flow={flow || undefined} />
    </div>
  );
}

function Pages({ flow }: { flow?: string }) {
  const [cursors, setCursors] = useState<string[]>([]);
  const query = useWaits(flow, cursors.at(-1));
  const { data, isPlaceholderData } = query;
  if (!data) return <Pending query={query} />;
  const { next } = data;
  return (
    <>
      {!isPlaceholderData && (
        <Cards key={cursors.at(-1)} waits={data.waits} flow={flow} isFirst={!cursors.length} />
      )}
      {(cursors.length > 0 || next) && (
        <nav aria-label="Pages">
          <Button
            icon={ChevronLeft}
            disabled={!cursors.length}
            onClick={() => setCursors(cursors.slice(0, -1))}
          >
            Older
          </Button>
          <span className="muted">Page {cursors.length + 1}</span>
          <Button
            disabled={!next || isPlaceholderData}
            onClick={() => next && setCursors([...cursors, next])}
          >
            Newer
            <ChevronRight />
          </Button>
        </nav>
      )}
    </>
  );
}

function Cards({ waits, flow, isFirst }: { waits: Wait[]; flow?: string; isFirst: boolean }) {
  const shown = useSteady(waits);
  if (!shown.length) {
    return (
      <div className="card">
        <Empty
          icon={InboxIcon}
          title={
            flow
              ? `Nothing of ${flow} is waiting`
              : isFirst
                ? "Nothing is waiting"
                : "Nothing more is waiting"
          }
        >
          When a run comes to a Wait step, its question shows up here by itself. The run goes on as
          soon as someone answers, whether that takes a minute or a month.
        </Empty>
      </div>
    );
  }
  return shown.map(({ key, ...card }) => <Card key={key} {...card} />);
}

function Card({ wait, isOpen }: { wait: Wait; isOpen: boolean }) {
  const [isAnswered, setAnswered] = useState(false);
  const isClosed = isAnswered || !isOpen;
  return (
    <article
      className={`card wait ${isClosed ? "closed" : ""}`}
      aria-label={`${wait.name} of run ${wait.run}`}
    >
      <header>
        <Hand />
        <h2>{wait.name}</h2>
        <span className="badge">{wait.flow}</span>
        {wait.key !== null && <code title="Its key">{wait.key}</code>}
        {isClosed ? (
          <span className={`badge ${isAnswered ? "answered" : ""}`}>
            {isAnswered ? "Answered" : "Closed"}
          </span>
        ) : (
          wait.expires !== null && <Deadline time={wait.expires} />
        )}
        <Link href={`/runs/${encodeURIComponent(wait.run)}`}>
          Run <code>{wait.run}</code>
        </Link>
      </header>
      <section>
        {wait.ask === null ? (
          <p className="muted">This wait has nothing to show.</p>
        ) : (
          <Value value={wait.ask} run={wait.run} />
        )}
      </section>
      <section>
        <AnswerForm wait={wait} closed={!isOpen} onAnswered={() => setAnswered(true)} />
      </section>
    </article>
  );
}

function Deadline({ time }: { time: number }) {
  const left = time - useNow(true, 1000);
  return (
    <span
      className={`badge ${left < 3600 ? "soon" : ""}`}
      title={new Date(time * 1000).toLocaleString()}
    >
      <Clock />
      Times out {fromNow(left)}
    </span>
  );
}
