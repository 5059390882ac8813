/** The page's side of the worker. It stands in for the server that the Studio's views ask. */

import { create } from "zustand";
import { ROOT, useSession } from "../src/api/session";
import type { Answer, Line, News, Order } from "./messages";

const LOCK = `anabranch:playground:${ROOT}`;
const MOST_LINES = 500;
const SILENCE = 2000;

type Python = {
  /** `elsewhere`: another tab has the store. */
  status: "loading" | "ready" | "failed" | "elsewhere";
  /** What it is doing while it loads, or why it has failed. */
  detail: string;
  isBusy: boolean;
  /** The files that it is in the middle of loading, as JSON. */
  loading?: string;
  /** Whether the runs will outlast this tab. */
  isKept: boolean;
  /** Counts the starts of Python, each of which knows no flow. */
  life: number;
};

export const usePython = create<Python>(() => ({
  status: "loading",
  detail: "Downloading Python",
  isBusy: false,
  isKept: true,
  life: 0,
}));
export const useOutput = create<(Line & { id: number })[]>(() => []);

export class Stopped extends Error {
  message = "Python was stopped.";
}

let worker: Worker | undefined;
let ended = new AbortController();
let serving = Promise.withResolvers<void>();
let printed = 0;
const unshown: (Line & { id: number })[] = [];

/** Drawing each line by itself would leave a slow machine no time for the Stop button. */
function print(line: Line) {
  if (unshown.push({ ...line, id: printed++ }) > 1) return;
  const show = () =>
    useOutput.setState((all) => [...all, ...unshown.splice(0)].slice(-MOST_LINES), true);
  setTimeout(show, 200);
}

/** `hear` gets each answer, and returns true for the last. Gives a function that hangs up. */
function order(what: Order, hear: (value: unknown) => boolean, fail: (error: Error) => void) {
  const { port1, port2 } = new MessageChannel();
  const over = new AbortController();
  const close = () => {
    over.abort();
    port1.close();
  };
  const giveUp = (error: Error) => {
    close();
    fail(error);
  };
  ended.signal.addEventListener("abort", () => giveUp(new Stopped()), { signal: over.signal });
  port1.onmessage = ({ data }: MessageEvent<Answer>) => {
    if (data.error !== undefined) giveUp(new Error(data.error));
    else if (hear(data.value)) close();
  };
  if (worker) worker.postMessage(what, [port2]);
  else giveUp(new Stopped());
  return () => {
    port1.postMessage(null);
    close();
  };
}

export const ask = <T>(what: Order) =>
  new Promise<T>((done, fail) => order(what, (value) => done(value as T) ?? true, fail));

/** Requests are held until this is called, so that an answer does not come before its flow. */
export const serve = () => serving.resolve();

function end() {
  worker?.terminate();
  worker = undefined;
  serving.resolve(); // those that were held fail, and are asked again
  serving = Promise.withResolvers();
  ended.abort();
  ended = new AbortController();
}

function fail(detail: string) {
  end();
  usePython.setState({ status: "failed", detail, isBusy: false });
}

/** Ending Python is a crash to the engine: what was committed stays, and can be resumed. */
export async function restart({ wipe = false } = {}) {
  const isFirst = !worker;
  if (worker) end();
  const detail = isFirst ? "Downloading Python" : "Starting Python again";
  usePython.setState({ status: "loading", detail, isBusy: false });
  const own = new Worker(new URL("./worker.ts", import.meta.url), { type: "module" });
  worker = own;
  let silence: number | undefined;
  own.onerror = () => {
    if (usePython.getState().status === "loading") fail("Python could not be loaded.");
  };
  own.onmessage = ({ data: { stage, line, loading, death } }: MessageEvent<News>) => {
    if (own !== worker) return;
    if (death) fail(`${death}. Committed steps are kept.`);
    else if (stage) usePython.setState({ detail: stage });
    else if (loading) usePython.setState({ loading });
    else if (line) print(line);
    else {
      clearTimeout(silence);
      const was = usePython.getState();
      if (was.isBusy || was.loading) usePython.setState({ isBusy: false, loading: undefined });
      silence = setTimeout(() => own === worker && usePython.setState({ isBusy: true }), SILENCE);
    }
  };
  try {
    const isKept = await ask<boolean>({ kind: "start", root: ROOT, wipe });
    own.onmessage(new MessageEvent("message", { data: {} }));
    usePython.setState(({ life }) => ({ status: "ready", isKept, life: life + 1 }));
  } catch (error) {
    if (!(error instanceof Stopped)) fail((error as Error).message);
  }
}

/** One tab has the store and the edits at a time. With `steal`, the other is told, and stops. */
export async function claim({ steal = false } = {}) {
  if (!navigator.locks) return restart(); // on plain http, where no files are kept either
  // A page that is being reloaded may hold the lock for a moment yet.
  const isHeld = (await navigator.locks.query()).held?.some(({ name }) => name === LOCK);
  const options = isHeld && !steal ? { signal: AbortSignal.timeout(2000) } : { steal };
  await navigator.locks
    .request(LOCK, options, () => {
      void restart();
      return new Promise(() => {});
    })
    .catch(() => undefined);
  end();
  usePython.setState({ status: "elsewhere", isBusy: false });
}

async function request(asked: Request): Promise<Response> {
  const body = await asked.arrayBuffer();
  const [{ signal: life }, { method, signal }] = [ended, asked];
  await serving.promise;
  if (life.aborted) throw new Stopped();
  signal.throwIfAborted();
  const [target, type] = [asked.url.slice(ROOT.length - 1), asked.headers.get("Content-Type")];
  return new Promise((done, fail) => {
    let hangUp: () => void;
    const stream = new ReadableStream({
      start(pieces) {
        function broken(error: Error) {
          fail(error);
          pieces.error(error);
        }
        function hear(value: unknown) {
          if (typeof value === "string") {
            const head = JSON.parse(value);
            done(new Response(head.status === 204 ? null : stream, head));
          } else if (value) pieces.enqueue(value);
          else {
            fail(new Error("The engine gave no reply."));
            pieces.close();
          }
          return !value;
        }
        hangUp = order({ kind: "request", method, target, type, body }, hear, broken);
        signal.addEventListener("abort", () => {
          hangUp();
          broken(signal.reason);
        });
      },
      cancel: () => hangUp(),
    });
  });
}

// Nothing on the page itself fetches anything but the API.
window.fetch = (...given) => request(new Request(...given));
useSession.setState({ token: "none is needed" });
