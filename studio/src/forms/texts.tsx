/** The controls for texts, expressions, paths and names. */

import { useQuery } from "@tanstack/react-query";
import { Braces } from "lucide-react";
import { useRef } from "react";
import { servedFlows } from "../flows/documents";
import { Combo, Picker, type Suggestion } from "./Combo";
import { Preview } from "./Preview";
import { SECRET_NAME, useKnown, usePalette, usePlace, useSecrets, useSettled } from "./place";
import type { Schema } from "./shapes";
import { Mistyped } from "./spelling";
import { braced, hasExpression, literal, typed, wholeOf, written } from "./templates";
import { type ControlProps, textOf, useTyped } from "./typing";

function useInsertable(typed: string): Suggestion[] {
  const name = typed.trim().replace(/^secrets\./, "");
  const isName = SECRET_NAME.test(name);
  const [listed = [], named = []] = [useSecrets(true), useSecrets(isName, name)];
  const secrets = new Map([...listed, ...(isName ? named : [])].map((it) => [it.name, it.set]));
  const known = useKnown().map(({ expression, detail }) => ({ text: expression, detail }));
  const isNew = /^[a-z_][\w.]*$/.test(name) && !known.some(({ text }) => text.includes(name));
  const isRooted = /^(state|parent|item|loop|error|run)\./.test(name);
  return [
    ...known,
    ...[...secrets].map(([name, set]) => ({
      text: `secrets.${name}`,
      detail: set ? "Secret" : "Secret, not set",
    })),
    ...(isNew ? [{ text: isRooted ? name : `state.${name}`, detail: "Not seen yet" }] : []),
  ];
}

export function TextControl(props: ControlProps) {
  const { computed, readOnly, at } = usePlace();
  const { value, optional, otherwise, label, schema } = props;
  const ref = useRef<HTMLTextAreaElement>(null);
  const { draft, change } = useTyped(
    props,
    () => (computed ? typed(textOf(value)) : textOf(value)),
    (text) => {
      // In data, erasing a default means an empty text.
      if (!text && optional && (at || typeof otherwise !== "string")) return undefined;
      return computed ? written(text) : text;
    },
  );
  const insert = (expression: string) => {
    const element = ref.current as HTMLTextAreaElement;
    element.setRangeText(braced(expression), element.selectionStart, element.selectionEnd, "end");
    change(element.value);
    element.focus();
  };
  const isComputed = computed && hasExpression(value);
  return (
    <>
      <div className="with-picker">
        <textarea
          className={`input ${isComputed ? "code" : ""}`}
          rows={1}
          spellCheck={false}
          {...props.input}
          ref={ref}
          readOnly={readOnly}
          placeholder={at ? textOf(otherwise ?? schema.examples?.[0]) : undefined}
          value={draft}
          onChange={({ target }) => change(target.value)}
          onKeyDown={(event) => {
            const { form } = event.currentTarget;
            if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
            if (form && (event.ctrlKey || event.metaKey)) form.requestSubmit();
          }}
        />
        {computed && !readOnly && (
          <Picker
            label={`Insert into ${label}`}
            icon={Braces}
            useSuggestions={useInsertable}
            onPick={insert}
          />
        )}
      </div>
      {isComputed && (
        <Preview
          text={value}
          url={schema["x-url"]}
          faulty={Boolean(props.input["aria-invalid"])}
          onLiteral={readOnly ? undefined : () => props.onChange(literal(draft))}
        />
      )}
      {isComputed && draft !== value && (
        <p className="hint">Braces that are not closed are kept as text.</p>
      )}
    </>
  );
}

export function ExpressionControl(props: ControlProps & { condition?: boolean }) {
  const { value, optional } = props;
  const known = useKnown();
  const { draft, change, input } = useTyped(
    props,
    () => wholeOf(textOf(value)) ?? textOf(value),
    (text) => braced(wholeOf(text) ?? text) || (optional ? undefined : ""),
  );
  const suggestions = known.map(({ expression, detail }) => ({ text: expression, detail }));
  return (
    <>
      <Combo
        {...input}
        placeholder="Pick a field, or compute"
        value={draft}
        suggestions={suggestions}
        onChange={change}
      />
      {hasExpression(value) && (
        <Preview text={value} condition={props.condition} faulty={Boolean(input["aria-invalid"])} />
      )}
    </>
  );
}

export function usePathSuggestions(schema: Schema | undefined): Suggestion[] {
  const known = useKnown();
  if (schema?.format !== "path") return [];
  return known.flatMap(({ path, detail }) => (path ? [{ text: path, detail }] : []));
}

export function PathControl(props: ControlProps) {
  const { value, optional, schema } = props;
  const { computed } = usePlace();
  const { draft, change, input } = useTyped(
    props,
    () => textOf(value),
    (text) => text.trim() || (optional ? undefined : ""),
  );
  const placeholder = schema.format === "path" ? "A field of the state" : undefined;
  return (
    <>
      <Combo
        {...input}
        placeholder={placeholder}
        value={draft}
        suggestions={usePathSuggestions(schema)}
        onChange={change}
      />
      {computed && hasExpression(value) && (
        <Preview text={value} faulty={Boolean(input["aria-invalid"])} />
      )}
    </>
  );
}

export function NameControl(props: ControlProps) {
  const { format } = props.schema;
  if (format === "secret") return <SecretControl {...props} />;
  return <OtherName {...props} />;
}

const CRONS = {
  "0 * * * *": "Every hour",
  "0 9 * * *": "Every day at 9:00",
  "0 9 * * 1-5": "On weekdays at 9:00",
  "0 9 * * 1": "On Mondays at 9:00",
  "0 9 1 * *": "On the 1st of the month at 9:00",
  "0 0 * * *": "At midnight",
};

function OtherName(props: ControlProps) {
  const { format } = props.schema;
  const palette = usePalette().data;
  const served = useQuery({ ...servedFlows, enabled: format === "flow" }).data;
  const { draft, change, input } = useTyped(
    props,
    () => textOf(props.value),
    (text) => text.trim() || (props.optional ? undefined : ""),
  );
  const suggestions = {
    flow: () => served?.flows.map((each) => ({ text: each.name, detail: each.description })),
    function: () => palette?.functions.map((text) => ({ text })),
    timezone: () => Intl.supportedValuesOf("timeZone").map((text) => ({ text })),
    cron: () => Object.entries(CRONS).map(([text, detail]) => ({ text, detail })),
  }[format as "flow"]?.();
  return (
    <Combo
      {...input}
      placeholder={textOf(props.otherwise ?? props.schema.examples?.[0])}
      value={draft}
      suggestions={suggestions ?? []}
      onChange={change}
    />
  );
}

/** What is no name is kept from the flow and from the server, as it may be the secret's value. */
export function SecretControl(props: ControlProps) {
  const { computed } = usePlace();
  const { draft, change, input, message } = useTyped(
    props,
    () => textOf(props.value).replace(/^\{\{ secrets\.(\w*) \}\}$/, "$1"),
    (name) => {
      if (!name) return props.optional ? undefined : "";
      if (SECRET_NAME.test(name)) return computed ? braced(`secrets.${name}`) : name;
      throw new Mistyped("Give its name, such as API_TOKEN, and never its value.");
    },
  );
  const name = useSettled(draft, 250);
  const [found] = useSecrets(SECRET_NAME.test(name), name) ?? [];
  const listed = useSecrets(true) ?? [];
  const suggestions = listed.map(({ name, set }) => ({ text: name, detail: set ? "" : "Not set" }));
  return (
    <>
      <Combo
        {...input}
        placeholder="The name of a secret"
        value={draft}
        suggestions={suggestions}
        onChange={change}
      />
      {message}
      {found?.name === draft && (
        <p className={`hint ${found.set ? "" : "warning"}`}>
          {found.set
            ? "It has a value on the server."
            : "It has no value on the server. Set it in the server's environment."}
        </p>
      )}
    </>
  );
}
