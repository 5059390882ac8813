/** What the inspector and the flow's settings are made of. */

import { TriangleAlert } from "lucide-react";
import { type ReactNode, useId } from "react";
import type { Schemas } from "../api/client";
import { type Drawing, indexOf, type Lane } from "../graph/drawing";
import { Prose } from "../ui/Prose";
import { Hint } from "./Field";
import { usePlace } from "./place";

export type LaneName = Lane["name"];
export type Fault = Pick<Schemas["DrawnFault"], "message" | "option">;

const sentence = (text: string) =>
  text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());

/** Each goes to the longest of the `fields` that its option is in, and else among the `loose`. */
export function placed(faults: Fault[], fields: string[]) {
  const at = new Map<string, string>();
  const loose: string[] = [];
  for (const { option, message } of faults) {
    const [field] = fields
      .filter((it) => `${option}.`.startsWith(`${it}.`))
      .sort((a, b) => b.length - a.length);
    if (field === undefined) loose.push(sentence(message));
    else
      at.set(
        field,
        `${at.get(field) ?? ""} ${sentence(message.replace(/^'\w+', (?=in \{\{)/, ""))}`.trim(),
      );
  }
  return { at: Object.fromEntries(at), loose };
}

export function Faults({ messages }: { messages: string[] }) {
  return [...new Set(messages)].map((message) => (
    <p key={message} className="faults">
      <TriangleAlert />
      <span>
        <Prose text={message} />
      </span>
    </p>
  ));
}

export function Section({ title, children }: { title?: string; children: ReactNode }) {
  return (
    <section className="fields" aria-label={title}>
      {title && <h3>{title}</h3>}
      {children}
    </section>
  );
}

type SwitchProps = { label: string; hint: string; on: boolean; onChange: (on: boolean) => void };

export function Switch({ label, hint, on, onChange }: SwitchProps) {
  const id = useId();
  return (
    <div className="field">
      <div className="head">
        <label htmlFor={id}>{label}</label>
        <input
          id={id}
          type="checkbox"
          role="switch"
          className="switch"
          aria-describedby={`${id}-hint`}
          disabled={usePlace().readOnly}
          checked={on}
          aria-checked={on}
          onChange={({ target }) => onChange(target.checked)}
        />
      </div>
      <Hint id={`${id}-hint`} text={hint} />
    </div>
  );
}

const LANES: Record<string, [label: string, hint: string]> = {
  catch: ["Catch", "A lane of steps that recover after the last try."],
  finally: ["Finally", "A lane of steps that run however it ended."],
  undo: ["Undo", "A lane of steps that take this one back if its try or flow fails."],
  pre: ["Before", "A lane of steps before the first of each attempt."],
  post: ["After", "A lane of steps after the last of each attempt, however it ended."],
};

type LaneProps = {
  drawing: Drawing;
  box: string | null;
  name: LaneName;
  onLane?: (name: LaneName, present: boolean) => void;
};

export function LaneSwitch({ drawing, box, name, onLane }: LaneProps) {
  const lane = indexOf(drawing).lane(box, name);
  const isFilled = drawing.boxes.some((each) => each.lane === lane?.key);
  const [label, hint] = LANES[name] as [string, string];
  const { readOnly } = usePlace();
  const warning = isFilled && !readOnly ? " Turning it off deletes them." : "";
  return (
    <Switch
      label={label}
      hint={hint + warning}
      on={lane !== undefined}
      onChange={(on) => onLane?.(name, on)}
    />
  );
}
