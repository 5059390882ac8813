/** Numbers, durations and times, between how they are typed and how they are kept. */

const UNITS = { ms: 0.001, s: 1, m: 60, h: 3600, d: 86_400, w: 604_800 };
export type Unit = keyof typeof UNITS;
export type Duration = { amount: string; unit: Unit; seconds: number };

const SHORT = /^(\d{1,12}(?:\.\d+)?) ?(ms|[smhdw])$/;
const ISO = /^P(?=.)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?$/;

/** From seconds, "90s" or ISO 8601. */
export function readDuration(value: unknown): Duration | undefined {
  if (typeof value === "number") {
    if (value < 0 || /e/.test(String(value))) return;
    const whole = (["d", "h", "m"] as const).find((unit) => value > 0 && value % UNITS[unit] === 0);
    const unit = whole ?? (value > 0 && value < 1 && Number.isInteger(value * 1000) ? "ms" : "s");
    const amount = unit === "ms" ? value * 1000 : value / UNITS[unit];
    return { amount: String(amount), unit, seconds: value };
  }
  if (typeof value !== "string") return;
  const [, amount, unit] = SHORT.exec(value.trim()) ?? [];
  if (amount) return { amount, unit: unit as Unit, seconds: Number(amount) * UNITS[unit as Unit] };
  const [found, d = 0, h = 0, m = 0, s = 0] = ISO.exec(value) ?? [];
  if (found) return readDuration(+d * UNITS.d + +h * UNITS.h + +m * UNITS.m + +s);
}

export class Mistyped extends Error {}

type Limits = { type?: unknown; minimum?: number; maximum?: number };

export function readNumber(typed: string, { type, minimum, maximum }: Limits = {}) {
  const text = typed.trim();
  if (text.includes(",")) throw new Mistyped("Write it with no comma: 1500, or 1.5.");
  if (!/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text)) throw new Mistyped("This is no number.");
  const number = Number(text);
  const isBig = !Number.isSafeInteger(number) && /^[+-]?\d+$/.test(text);
  if (!isBig && !Number.isFinite(number)) throw new Mistyped("This number is too large.");
  if (type === "integer" && !isBig && !Number.isSafeInteger(number)) {
    throw new Mistyped("It takes a whole number.");
  }
  if (minimum !== undefined && number < minimum) throw new Mistyped(`It is ${minimum} at least.`);
  if (maximum !== undefined && number > maximum) throw new Mistyped(`It is ${maximum} at most.`);
  return isBig ? BigInt(text) : number;
}

export function writeDuration(amount: string, unit: Unit): string {
  const written = `${readNumber(amount, { minimum: 0 })}${unit}`;
  if (!SHORT.test(written)) throw new Mistyped("Choose another unit for this amount.");
  return written;
}

const two = (number: number) => String(Math.floor(number)).padStart(2, "0");

/** For a datetime-local input, on this browser's clock. */
export function localTime(iso: string): string {
  const time = new Date(iso);
  if (Number.isNaN(time.getTime())) return "";
  const shifted = new Date(time.getTime() - time.getTimezoneOffset() * 60_000);
  return shifted.toISOString().slice(0, 19).replace(/:00$/, "");
}

/** What such an input holds, with the offset that says which moment was meant. */
export function withOffset(local: string): string {
  const ahead = -new Date(local).getTimezoneOffset();
  const minutes = Math.abs(ahead);
  const offset = `${ahead < 0 ? "-" : "+"}${two(minutes / 60)}:${two(minutes % 60)}`;
  return `${local}${local.length === 16 ? ":00" : ""}${offset}`;
}
