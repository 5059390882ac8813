/** A step's tries, the latest first, each with its failure, its logs and its events. */

import type { Schemas } from "../api/client";
import { number } from "../values/plain";
import { Excerpt } from "./Excerpt";
import { useNames } from "./names";
import { Badge, Elapsed } from "./status";
import { lasting } from "./time";

type Failure = {
  type: string;
  message: string;
  address?: string;
  traceback?: string;
  built_in?: string;
  cause?: Failure | null;
};

function Traceback({ text }: { text: string }) {
  return (
    <figure aria-label="Traceback">
      {text
        .trimEnd()
        .split("\n")
        // Lines wrap here, so Python's carets would point at nothing.
        .filter((line) => !/^[\s|]*[~^]+$/.test(line))
        .map((line, at) => (
          <pre key={at} className={/^[\s|]*File "/.test(line) ? "muted" : undefined}>
            {line}
          </pre>
        ))}
    </figure>
  );
}

export function FailureView({ run, failure }: { run: string; failure: Failure }) {
  const names = useNames(run);
  return (
    <div className="failure">
      <p>
        <b>{failure.type}</b>
        {failure.message && `: ${failure.message}`}
      </p>
      {failure.address && <p className="muted">at {names.address(failure.address)}</p>}
      {failure.traceback && <Traceback text={failure.traceback} />}
      {failure.built_in && (
        <details>
          <summary>Traceback of the built-in node</summary>
          <Traceback text={failure.built_in} />
        </details>
      )}
      {failure.cause && (
        <>
          <p className="muted">It was dealing with:</p>
          <FailureView run={run} failure={failure.cause} />
        </>
      )}
    </div>
  );
}

export function Tries({ run, tries }: { run: string; tries: Schemas["TryDetail"][] }) {
  return tries.toReversed().map((each, at) => {
    const content = <TryView run={run} detail={each} />;
    if (tries.length === 1)
      return (
        <div key={each.number} className="try-detail">
          {content}
        </div>
      );
    return (
      <details
        key={each.number}
        className="try-detail"
        open={at < 2}
        aria-label={`Try ${each.number}`}
      >
        <summary>
          <b>Try {each.number}</b>
          <Badge status={each.status} />
          <span className="muted">
            {each.status !== "interrupted" && <Elapsed start={each.start} end={each.end} />}
          </span>
        </summary>
        {content}
      </details>
    );
  });
}

function TryView({ run, detail }: { run: string; detail: Schemas["TryDetail"] }) {
  const { error, said, more, text, start, status } = detail;
  return (
    <>
      {error && <FailureView run={run} failure={error} />}
      {status === "interrupted" && (
        <p className="muted">
          This try was cut off before it committed, so it left no trace in the state.
        </p>
      )}
      {text && <blockquote aria-label="What the model said">{text}</blockquote>}
      {said.length > 0 && (
        <ol className="said" aria-label="Logs and events">
          {said.map(({ seq, time, level, name, message, data }) => (
            <li key={seq} data-level={level}>
              <span className="muted">+{lasting(time - start).replace("<1", "0")}</span>
              <b title={name}>{level ?? name}</b>
              {data ? <Excerpt run={run} excerpt={data} depth={1} /> : <pre>{message}</pre>}
            </li>
          ))}
        </ol>
      )}
      {more > 0 && <p className="muted">{number(more)} more are in the run's events.</p>}
      {!error && !text && !said.length && status !== "interrupted" && (
        <p className="muted">No logs were kept.</p>
      )}
    </>
  );
}
