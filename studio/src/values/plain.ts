/** Run data, as the server spells it. */

export type Fields = Record<string, unknown>;
export type StoredBlob = { name: string; media_type: string; size: number; sha256: string };

export function isRecord(value: unknown): value is Fields {
  return (
    typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Blob)
  );
}

export function isBlob(value: unknown): value is StoredBlob {
  return (
    isRecord(value) &&
    typeof value.sha256 === "string" &&
    /^[0-9a-f]{64}$/.test(value.sha256) &&
    typeof value.name === "string" &&
    typeof value.media_type === "string" &&
    typeof value.size === "number" &&
    Object.keys(value).length === 4
  );
}

/** A key such as `constructor` is the user's, and never the prototype's. */
export function own<T>(record: Record<string, T> | undefined, key: string): T | undefined {
  return record && Object.hasOwn(record, key) ? record[key] : undefined;
}

export function same(a: unknown, b: unknown): boolean {
  if (a === b) return true;
  if (Array.isArray(a) && Array.isArray(b)) {
    return a.length === b.length && a.every((each, at) => same(each, b[at]));
  }
  return isRecord(a) && isRecord(b) && same(Object.entries(a), Object.entries(b));
}

export const number = (count: number) => count.toLocaleString("en");

export function counted(count: number, noun: string): string {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function sized(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  const unit = ["", "kB", "MB", "GB", "TB"][power];
  return unit
    ? `${Number((bytes / 1000 ** power).toPrecision(3))} ${unit}`
    : counted(bytes, "byte");
}

/** One line of about `room` characters. It looks at no more of a value than it shows. */
export function glimpse(value: unknown, room = 80): string {
  if (typeof value === "string") {
    return JSON.stringify(value.slice(0, Math.max(room, 8))).replace(/"$/, (quote) =>
      value.length > Math.max(room, 8) ? `…${quote}` : quote,
    );
  }
  if (isBlob(value)) return value.name.slice(0, room) || "a file";
  if (typeof value !== "object" || value === null) return String(value);
  const isList = Array.isArray(value);
  const parts: string[] = [];
  for (const key of isList ? value.keys() : Object.keys(value)) {
    if (room <= 0) {
      parts.push("…");
      break;
    }
    const name = isList ? "" : `${String(key).slice(0, 40)}: `;
    const part = name + glimpse((value as Fields)[key], room - name.length - 4);
    parts.push(part);
    room -= part.length + 2;
  }
  return isList ? `[${parts.join(", ")}]` : `{${parts.join(", ")}}`;
}
