/** Conditions as rows of field, comparison and value, and as the expressions that those mean. */

import { readNumber } from "./spelling";

export const COMPARISONS = {
  is: ["is", "A == B"],
  not: ["is not", "A != B"],
  above: ["is more than", "A > B"],
  least: ["is at least", "A >= B"],
  below: ["is less than", "A < B"],
  most: ["is at most", "A <= B"],
  contains: ["contains", "B in A"],
  lacks: ["does not contain", "B not in A"],
  starts: ["starts with", "A.startswith(B)"],
  ends: ["ends with", "A.endswith(B)"],
  holds: ["is yes, or filled", "A"],
  empty: ["is no, or empty", "not A"],
  none: ["is nothing", "A is none"],
  some: ["is something", "A is not none"],
  defined: ["exists", "A is defined"],
  missing: ["does not exist", "A is not defined"],
} as const;
export type Comparison = keyof typeof COMPARISONS;

/** `text` is as it is typed, whatever the kind. */
export type Operand = { kind: "text" | "number" | "flag" | "field"; text: string };
export type Test = { field: string; comparison: Comparison; value: Operand };
export type Condition = { join: "and" | "or"; tests: Test[] };

const TEXT = String.raw`"(?:[^"\\]|\\.)*"|'[^'\\]*'`;
const PATH = String.raw`(?:state|parent|item|index|loop|error|run)(?:\.\w+|\[(?:-?\d+|${TEXT})\])*`;
const FIELD = String.raw`${PATH}(?:\s*\|\s*length)?`;
const VALUE = String.raw`${TEXT}|-?\d+(?:\.\d+)?(?:e[+-]?\d+)?|[tT]rue|[fF]alse|${FIELD}`;
const PATTERNS = Object.entries(COMPARISONS).map(([comparison, [, form]]) => {
  const pattern = form
    .replace(/[.()]/g, "\\$&")
    .replace(/ ([=!<>]+) /, "\\s*$1\\s*")
    .replaceAll(" ", "\\s+")
    .replace(/[AB]/g, (name) => `(?<${name}>${name === "A" ? FIELD : VALUE})`);
  return [comparison as Comparison, new RegExp(`^${pattern}$`, "s")] as const;
});

export const NO_TEST: Test = { field: "", comparison: "is", value: { kind: "text", text: "" } };

export function takesValue(comparison: Comparison): boolean {
  return COMPARISONS[comparison][1].includes("B");
}

/** A bare name is one of `root`'s. Undefined if it is no field at all. */
function fieldOf(typed: string, root: string): string | undefined {
  const text = typed.trim();
  return [text, `${root}.${text}`].find((each) => new RegExp(`^${FIELD}$`, "s").test(each));
}

function operandOf(source = '""'): Operand {
  if (source.startsWith('"')) return { kind: "text", text: JSON.parse(source) };
  if (source.startsWith("'")) return { kind: "text", text: source.slice(1, -1) };
  if (/^(true|false)$/i.test(source)) return { kind: "flag", text: source.toLowerCase() };
  return { kind: /^-?\d/.test(source) ? "number" : "field", text: source };
}

/** Undefined for an expression that rows cannot say. */
export function readCondition(expression: string): Condition | undefined {
  if (!expression.trim()) return { join: "and", tests: [NO_TEST] };
  const joins = new Set<string>();
  const parts: string[] = [];
  let done = 0;
  for (const found of expression.matchAll(new RegExp(String.raw`${TEXT}|\s(and|or)\s`, "gs"))) {
    if (!found[1]) continue;
    joins.add(found[1]);
    parts.push(expression.slice(done, found.index));
    done = found.index + found[0].length;
  }
  const tests = [...parts, expression.slice(done)].map((part) => readTest(part.trim()));
  if (joins.size > 1 || !tests.every((each) => each !== undefined)) return;
  return { join: joins.has("or") ? "or" : "and", tests };
}

function readTest(source: string): Test | undefined {
  // JSON and Jinja agree on these escapes alone.
  if (/\\/.test(source.replace(/\\[\\"bfnrtu]/g, ""))) return;
  for (const [comparison, pattern] of PATTERNS) {
    const { A, B } = pattern.exec(source)?.groups ?? {};
    try {
      if (A) return { field: A, comparison, value: operandOf(B) };
    } catch {
      return;
    }
  }
}

function operandSource({ kind, text }: Operand, root: string): string | undefined {
  if (kind === "text") return JSON.stringify(text);
  if (kind === "flag") return String(text !== "false");
  if (kind === "field") return fieldOf(text, root);
  try {
    return String(readNumber(text));
  } catch {
    return undefined;
  }
}

/** Undefined while it is not filled in. */
export function writeTest({ field, comparison, value }: Test, root: string): string | undefined {
  const [A, B] = [fieldOf(field, root), takesValue(comparison) ? operandSource(value, root) : ""];
  if (A === undefined || B === undefined) return;
  return COMPARISONS[comparison][1].replace(/[AB]/g, (name) => (name === "A" ? A : B));
}

/** Rows with no field say nothing. Undefined while any other is not filled in. */
export function writeCondition({ join, tests }: Condition, root: string): string | undefined {
  const parts = tests.filter((each) => each.field.trim()).map((each) => writeTest(each, root));
  return parts.includes(undefined) ? undefined : parts.join(` ${join} `);
}
