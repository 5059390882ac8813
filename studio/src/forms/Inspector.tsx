/** A box's side panel. It changes only the option that is edited, and keeps all others as written. */

import { useState } from "react";
import type { Schemas } from "../api/client";
import { type Box, type Drawing, indexOf } from "../graph/drawing";
import { titleOf } from "../graph/look";
import { Pending } from "../ui/Notice";
import { type Fields, isRecord, own } from "../values/plain";
import { Branches } from "./Branches";
import { Field, Hint } from "./Field";
import { ITEMS, Items } from "./Items";
import { commonOf, LAYOUTS, labelled } from "./layout";
import { type Fault, Faults, type LaneName, LaneSwitch, placed, Section } from "./Panel";
import { type Place, PlaceContext, usePalette } from "./place";
import { Fold, Properties } from "./records";
import { only, type Schema, withKey } from "./shapes";

type Props = {
  box: Box;
  drawing: Drawing;
  /** This box's. */
  faults: Fault[];
  paths: string[];
  readOnly?: boolean;
  /** With all its new options. `field` is the same for each key that is typed into one field. */
  onChange: (options: Fields, field: string) => void;
  /** To give it a lane, or take one away with all that is in it. */
  onLane?: (name: LaneName, present: boolean) => void;
};

export function Inspector(props: Props) {
  const query = usePalette();
  if (!query.data) return <Pending query={query} />;
  return <BoxForm key={props.box.key} {...props} palette={query.data} />;
}

const NAMES: Record<string, [key: string, label: string, hint?: string]> = {
  wait: ["wait", "Name", "Whoever answers knows it by this."],
  end: ["end", "Outcome", "The name that the run ends with."],
};
/** Where a box stands: what its expressions can see, and where they are previewed. */
function placeOf(box: Box, drawing: Drawing): Place {
  const index = indexOf(drawing);
  const lanes = [box, ...index.containers(box.key)].flatMap(
    ({ lane }) => index.lanes.get(lane) ?? [],
  );
  const around = lanes
    .flatMap(({ name, key }) => (name === "body" && index.owner(key)) || [])
    .reverse();
  const names = new Set(box.kind === "loop" ? ["loop"] : box.kind === "try" ? ["error"] : []);
  if (lanes.some(({ name }) => ["catch", "finally", "post", "undo"].includes(name)))
    names.add("error");
  if (around.some((each) => each.kind === "loop")) names.add("loop");
  if (drawing.wires.some((each) => each.target === box.key && each.port === "failed"))
    names.add("error");
  const text = (value: unknown) => (typeof value === "string" ? value : undefined);
  const scatters = around.filter((each) => each.kind === "scatter");
  const { name, state } = drawing.settings;
  const { with: given, over } = box.options;
  const at = {
    flow: String(name),
    step: box.id,
    after: box.kind === "loop", // its conditions are about what its passes have done
    scatters: scatters.map(({ options }) => ({
      over: text(options.over),
      item: text(options.item),
    })),
    over: text(isRecord(given) ? given.over : undefined) ?? text(over),
    defaults: isRecord(state) ? state : undefined,
  };
  return { at, names: [...names], inner: scatters.length > 0 };
}

function BoxForm({ palette, ...props }: Props & { palette: Schemas["Palette"] }) {
  const { box, drawing, faults, paths, readOnly, onChange, onLane } = props;
  const { options } = box;
  const called = [options[box.kind]].flat();
  const named = palette.items.filter(
    (it) => it.group !== "Steps" && called.length === 1 && it.name === called[0],
  );
  const calls = box.kind === "node" || box.kind === "flow";
  const item = calls ? (named.find((it) => it.kind === box.kind) ?? named[0]) : undefined;
  const kind = item?.kind ?? box.kind; // a flow may be written as a node is
  const schema: Schema = palette.kinds[kind] ?? {};
  const parameters: Schema = item?.schema ?? {
    properties: {},
    additionalProperties: kind === "node",
  };
  const layout = own(LAYOUTS, kind) ?? {};
  const [common, more, failure] = [layout.common, layout.more, layout.failure].map((it) =>
    labelled(schema, it),
  ) as [Schema, Schema, Schema];
  const keysOf = (...schemas: Schema[]) =>
    schemas.flatMap((each) => Object.keys(each.properties ?? {}));

  const [nameKey, nameLabel, nameHint] = own(NAMES, kind) ?? [
    "id",
    keysOf(parameters).includes("name") ? "Step name" : "Name",
  ];
  const takesInto = kind === "node" && keysOf(parameters).includes("into");
  const special =
    { split: ["split", "needs"], scatter: Object.keys(ITEMS), flow: ["flow"] }[kind as string] ??
    [];
  const { at, loose } = placed(faults, [
    nameKey,
    ...special,
    ...keysOf(common, more, failure),
    ...keysOf(parameters).map((key) => `with.${key}`),
    ...(takesInto ? ["into"] : []),
  ]);
  if (takesInto && at.into) at["with.into"] = at.into;

  const set = (key: string) => (value: unknown) => onChange(withKey(options, key, value), key);
  const given = isRecord(options.with) ? options.with : {};
  // A node's `into` is written beside `with`, unless the file has it inside.
  const isBeside = takesInto && !("into" in given);
  const setParameters = (made: Fields, key = "") => {
    if (isBeside && key === "into") return set("into")(made.into);
    const inside = isBeside ? withKey(made, "into", undefined) : made;
    onChange(
      withKey(options, "with", Object.keys(inside).length ? inside : undefined),
      `with.${key}`,
    );
  };
  const form = (schema: Schema, common?: string[]) => (
    <Properties
      schema={schema}
      value={options}
      onChange={(made, key = "") => onChange(made, key)}
      common={common}
      partial
    />
  );
  const lane = (name: LaneName) => (
    <LaneSwitch drawing={drawing} box={box.key} name={name} onLane={onLane} />
  );
  const isSet = (key: string) => options[key] !== undefined && options[key] !== null;
  const canUndo = !["end", "break", "continue", "split", "gather"].includes(kind);
  const hasUndo = indexOf(drawing).lane(box.key, "undo") !== undefined;
  // A flow with parameters gets its state from those.
  const isPrepared = kind === "flow" && keysOf(parameters).length > 0 && !keysOf(more).some(isSet);
  const both = { properties: { ...common.properties, ...(!isPrepared && more.properties) } };
  const about = item?.about.split("\n\n")[0] ?? palette.items.find((it) => it.name === kind)?.about;
  const handled = [nameKey, "note", box.kind, ...special, ...keysOf(both, failure)];
  if (calls) handled.push("with", ...(takesInto ? ["into"] : []));
  const others = Object.entries(options).filter(([key]) => !handled.includes(key));
  const [hadOthers] = useState(others.length > 0);

  const place = { ...placeOf(box, drawing), paths, readOnly, faults: at };

  return (
    <PlaceContext value={place}>
      <div className={`form panel-form ${readOnly ? "read-only" : ""}`}>
        <Section>
          {about && <Hint text={about} />}
          <Faults messages={loose} />
          <Field
            schema={{
              type: "string",
              format: "id",
              description: nameHint,
              examples: [titleOf({ kind, options })],
            }}
            title={nameLabel}
            label={nameLabel}
            path={nameKey}
            value={options[nameKey] ?? undefined}
            onChange={(name) => set(nameKey)(name ?? (nameKey === "id" ? undefined : ""))}
          />
          {box.kind === "flow" && (item?.group === "Flows" || !item) && (
            <Field
              schema={FLOW}
              title="Flow"
              label="Flow"
              path="flow"
              required
              value={options.flow ?? undefined}
              onChange={(name) => set("flow")(name ?? "")}
            />
          )}
          {kind === "scatter" && <Items schema={schema} {...props} />}
          {calls &&
            (keysOf(parameters).length > 0 ||
              Object.keys(given).length > 0 ||
              (!item && kind === "node")) && (
              <PlaceContext value={{ ...place, computed: true }}>
                <Properties
                  key={item?.name}
                  schema={parameters}
                  value={isBeside ? withKey(given, "into", options.into ?? undefined) : given}
                  onChange={setParameters}
                  path="with"
                  common={commonOf(item?.name ?? "", parameters)}
                />
              </PlaceContext>
            )}
          {kind === "split" && (
            <div className="field">
              <div className="head">
                <h4>Branches</h4>
              </div>
              <Branches options={options} onChange={onChange} />
            </div>
          )}
          {kind === "try" && form(common)}
          {kind === "try" && lane("catch")}
          {kind === "try" && lane("finally")}
          {keysOf(both).length > 0 && form(kind === "try" ? more : both, keysOf(common))}
        </Section>
        {(keysOf(failure).length > 0 || canUndo || hasUndo) && (
          <Section>
            <Fold
              title={keysOf(failure).length ? "Failures and limits" : "Undoing"}
              open={hasUndo || keysOf(failure).some(isSet)}
              forced={keysOf(failure).some((key) => key in at)}
            >
              {form(only(failure, keysOf(failure)))}
              {(canUndo || hasUndo) && lane("undo")}
            </Fold>
          </Section>
        )}
        {(hadOthers || others.length > 0) && (
          <Section title="Other options">
            <Properties
              schema={{ properties: {}, additionalProperties: true }}
              value={Object.fromEntries(others)}
              label="Option"
              onChange={(made) =>
                onChange(
                  {
                    ...Object.fromEntries(
                      Object.entries(options).filter(([key]) => handled.includes(key)),
                    ),
                    ...made,
                  },
                  "others",
                )
              }
            />
          </Section>
        )}
        {(!readOnly || isSet("note")) && (
          <Section>
            <Field
              schema={{ type: "string", examples: ["For whoever reads this flow"] }}
              title="Note"
              label="Note"
              path="note"
              value={options.note ?? undefined}
              onChange={set("note")}
            />
          </Section>
        )}
      </div>
    </PlaceContext>
  );
}

const FLOW: Schema = {
  anyOf: [
    { type: "string", format: "flow" },
    { type: "array", title: "One of several", items: { type: "string", format: "flow" } },
  ],
};
