/** Answers an open wait, with a form made of the type that it takes. */

import { Check, X } from "lucide-react";
import { useRef, useState } from "react";
import { queries, Refusal, type Schemas } from "../api/client";
import { Button } from "../ui/Button";
import { toast } from "../ui/toast";
import { SchemaForm } from "./SchemaForm";
import { type Schema, shapesOf } from "./shapes";
import { useSending } from "./useSending";

type Props = {
  wait: Pick<Schemas["OpenWait"], "id" | "run" | "name" | "schema">;
  /** Every query is asked again anyway. */
  onAnswered?: () => void;
  /** Whether the wait is known to have closed. What was typed is still shown. */
  closed?: boolean;
};

const WHY = "someone else answered, its time ran out, or its run ended.";

const isLate = (error: Error | null) =>
  error instanceof Refusal && [404, 409].includes(error.status);

export function AnswerForm(props: Props) {
  return <Answering key={`${props.wait.run} ${props.wait.id}`} {...props} />;
}

function Answering({ wait, onAnswered, closed }: Props) {
  const shapes = shapesOf(wait.schema, { files: true }).filter((each) => each.kind !== "nothing");
  const [only] = shapes.length === 1 ? shapes : [];
  // A field that is None until it is answered does not make None an answer.
  const schema: Schema = only?.schema ?? wait.schema;
  const form = useRef<HTMLFormElement>(null);
  const [value, setValue] = useState<unknown>();
  const [isDone, setDone] = useState(false);
  const { submit, clear, faults, error, isPending } = useSending({
    // By its id, so that a second click cannot answer the next question of that name.
    route: ["runs", wait.run, "waits", wait.id, "answer"],
    schema,
    form,
    prefix: "answer",
    onSent() {
      setDone(true);
      toast(`Answered ${wait.name}`);
      onAnswered?.();
      void queries.invalidateQueries({ predicate: ({ queryKey }) => queryKey[0] !== "picture" });
    },
  });
  const choices =
    only?.schema.enum?.length && only.schema.enum.length <= 4 ? only.schema.enum : undefined;
  const isUntyped = !Object.keys(schema).length;
  const disabled = isPending || isDone || closed || isLate(error);
  const verdicts = (
    <>
      <Button
        look={isUntyped ? undefined : "primary"}
        icon={Check}
        disabled={disabled}
        onClick={() => submit(true)}
      >
        Approve
      </Button>
      <Button look="danger" icon={X} disabled={disabled} onClick={() => submit(false)}>
        Decline
      </Button>
    </>
  );
  return (
    <form
      ref={form}
      className="answer-form"
      onSubmit={(event) => {
        event.preventDefault();
        if (!disabled) submit(value);
      }}
    >
      {only?.kind === "flag" ? (
        <div className="actions">{verdicts}</div>
      ) : choices ? (
        <div className="actions">
          {choices.map((each) => (
            <Button key={JSON.stringify(each)} disabled={disabled} onClick={() => submit(each)}>
              {String(each ?? "nothing")}
            </Button>
          ))}
        </div>
      ) : (
        <>
          <SchemaForm
            schema={schema}
            label="Answer"
            value={value}
            onChange={(made) => {
              setValue(made);
              if (!isLate(error)) clear();
            }}
            faults={faults}
            readOnly={isDone || closed}
            files
          />
          <div className="actions">
            <Button look="primary" type="submit" disabled={disabled}>
              Send
            </Button>
            {isUntyped && value === undefined && (
              <>
                <span className="muted">or</span>
                {verdicts}
              </>
            )}
          </div>
        </>
      )}
      {closed && !isDone && !isPending && !error && <p className="muted">It has closed: {WHY}</p>}
      {error && (
        <p className="faults" role="alert">
          {isLate(error) ? `This answer did not count. ${error.message}` : error.message}
        </p>
      )}
    </form>
  );
}
