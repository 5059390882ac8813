/** Where a scatter's items come from, and what is done with each. */

import { useId, useState } from "react";
import { type Box, type Drawing, indexOf } from "../graph/drawing";
import type { Fields } from "../values/plain";
import { Field } from "./Field";
import { labelled } from "./layout";
import { type LaneName, Switch } from "./Panel";
import { usePlace } from "./place";
import { Properties } from "./records";
import { only, type Schema, withKey } from "./shapes";

type Props = {
  schema: Schema;
  box: Box;
  drawing: Drawing;
  onChange: (options: Fields, field: string) => void;
  onLane?: (name: LaneName, present: boolean) => void;
};

export const ITEMS = { over: "A list", source: "A source", sources: "Several sources" };

const BODY: Schema = {
  type: "string",
  format: "function",
  description: "A function or a flow of this project.",
};

export function Items({ schema, box, drawing, onChange, onLane }: Props) {
  const { options } = box;
  const { readOnly } = usePlace();
  const id = useId();
  const [picked, setPicked] = useState("over");
  const keys = Object.keys(ITEMS);
  const given = keys.filter((key) => options[key] !== undefined && options[key] !== null);
  const from = given[0] ?? picked;
  const hasBody = indexOf(drawing).lane(box.key, "body") !== undefined;
  const isDrawn = drawing.boxes.some(({ lane }) =>
    drawing.lanes.some((each) => each.key === lane && each.box === box.key),
  );
  const labels = {
    over: "List",
    source: ["Source", "It yields the items as they are needed."] as [string, string],
    sources: "Sources",
  };
  return (
    <>
      <div className="field">
        <div className="head">
          <label htmlFor={id}>Items come from</label>
        </div>
        <select
          id={id}
          className="input"
          disabled={readOnly}
          value={from}
          onChange={({ target }) => {
            setPicked(target.value);
            if (given.length)
              onChange(
                given.reduce((made, key) => withKey(made, key, undefined), options),
                "items",
              );
          }}
        >
          {Object.entries(ITEMS).map(([key, name]) => (
            <option key={key} value={key}>
              {name}
            </option>
          ))}
        </select>
      </div>
      <Properties
        schema={{
          ...only(labelled(schema, labels), given.length ? given : [from]),
          required: keys,
        }}
        value={options}
        onChange={(made, key = "") => {
          setPicked(key);
          onChange(made, key);
        }}
        partial
      />
      {!isDrawn && !readOnly && (
        <Switch
          label="Call a function"
          hint="For each item, in the place of steps that are drawn inside."
          on={!hasBody}
          onChange={(on) => {
            onChange(withKey(options, "scatter", on ? "" : undefined), "scatter");
            onLane?.("body", !on);
          }}
        />
      )}
      {!hasBody && (
        <Field
          schema={BODY}
          title="Function"
          label="Function"
          path="scatter"
          value={options.scatter}
          onChange={(name) => onChange({ ...options, scatter: name ?? "" }, "scatter")}
        />
      )}
    </>
  );
}
