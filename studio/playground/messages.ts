/** What the page and the worker say to each other. */

import type { Drawing } from "../src/graph/drawing";

export type Fault = { message: string; file: string | null; line: number | null };
export type Checked = { faults: Fault[]; flow?: string; drawings?: Record<string, Drawing> };
export type Line = { text: string; isError: boolean };

/** Each comes with a port for its answer. */
export type Order =
  | { kind: "start"; root: string; wipe: boolean }
  | { kind: "install"; archive: string }
  | { kind: "check"; folder: string; main: string; files: Record<string, string> }
  | { kind: "read"; path: string }
  | { kind: "request"; method: string; target: string; type: string | null; body: ArrayBuffer };

export type Answer = { value?: unknown; error?: string };

/** `loading` is the code that Python starts to load. With nothing, it is not busy. */
export type News = { stage?: string; line?: Line; loading?: string; death?: string };
