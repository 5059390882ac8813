/** Python, off the page's thread: the page never waits for it, and can end it. */

import { loadPyodide, type PyodideAPI, version } from "pyodide";
import type { PyProxy } from "pyodide/ffi";
import { keep } from "./disk";
import type { Answer, News, Order } from "./messages";

const LINES_A_SECOND = 200;
const LONGEST_LINE = 10_000;

const tell = (news: News) => postMessage(news);
let pyodide: PyodideAPI;
let playground: PyProxy;
let root: string;
let [second, lines] = [0, 0];

/** An endless loop that prints must not bury the page. */
function print(text: string, isError: boolean) {
  if (Date.now() > second + 1000) [second, lines] = [Date.now(), 0];
  if (++lines <= LINES_A_SECOND) tell({ line: { text: text.slice(0, LONGEST_LINE), isError } });
  else if (lines === LINES_A_SECOND + 1)
    tell({ line: { text: `Over ${LINES_A_SECOND} lines a second are left out.`, isError: true } });
}

async function download(path: string): Promise<Response> {
  const reply = await fetch(root + path, { cache: "no-cache" }).catch(() => undefined);
  if (!reply?.ok) throw new Error(`${path} could not be downloaded. Check the connection.`);
  return reply;
}

const archive = async (name: string) => (await download(`python/${name}.zip`)).arrayBuffer();
const unpack = (content: ArrayBuffer) =>
  pyodide.unpackArchive(content, "zip", {
    extractDir: pyodide.pyimport("site").getsitepackages()[0],
  });

/**
 * Pyodide runs its event loop on one message port, which Chromium drains in long stretches. A run
 * that is never idle would hold up timers and the page's requests, Cancel among them.
 */
function takeTurns() {
  const { scheduler } = globalThis as { scheduler?: { postTask(task: () => void): unknown } };
  if (!scheduler) return;
  pyodide.pyimport("pyodide.webloop").scheduleCallback = (task: () => void, delay: number) =>
    void (delay > 2 ? setTimeout(task, delay) : scheduler.postTask(task));
}

async function start(wipe: boolean): Promise<boolean> {
  const indexURL = `${root}python/pyodide-${version}/`;
  // Pyodide would only log that it cannot get its own files, and then wait for ever.
  const failed = new Promise<never>((_, fail) => {
    console.warn = (...said) => fail(new Error(`Python could not be loaded: ${said.join(" ")}`));
  });
  const loading = Promise.all([
    download("environment.json").then((reply) => reply.json()),
    import(/* @vite-ignore */ `${indexURL}pyodide.asm.js`),
  ]).then(([env, glue]) => loadPyodide({ indexURL, createPyodideModule: glue.default, env }));
  const [loaded, engine] = await Promise.all([Promise.race([loading, failed]), archive("engine")]);
  pyodide = loaded;
  pyodide.setStdout({ batched: (text) => print(text, false) });
  pyodide.setStderr({ batched: (text) => print(text, true) });
  pyodide.setStdin({ error: true });
  takeTurns();
  tell({ stage: "Starting the engine" });
  unpack(engine);
  const name = `anabranch ${encodeURIComponent(new URL(root).pathname)}`;
  const isKept = await keep(pyodide, "/store", name, wipe);
  playground = await pyodide.pyimport("playground").start("/store/runs.db");
  setInterval(() => tell({}), 400);
  return isKept;
}

async function obey(order: Exclude<Order, { kind: "request" }>): Promise<unknown> {
  switch (order.kind) {
    case "start":
      root = order.root;
      return start(order.wipe);
    case "install":
      return unpack(await archive(order.archive));
    case "check": {
      const loading = JSON.stringify(order.files);
      tell({ loading });
      try {
        return JSON.parse(playground.check(order.folder, order.main, loading));
      } finally {
        tell({});
      }
    }
    case "read":
      return pyodide.FS.analyzePath(order.path).exists
        ? pyodide.FS.readFile(order.path, { encoding: "utf8" })
        : null;
  }
}

// After `os._exit` or an overflow of the browser's stack, Python would never answer again.
addEventListener("unhandledrejection", ({ reason }) => {
  if (reason?.pyodide_fatal_error || reason?.name === "Exit") tell({ death: reason.message });
});

addEventListener("message", ({ data: order, ports: [port] }: MessageEvent<Order>) => {
  if (!port) return;
  const answer = (given: Answer) => port.postMessage(given);
  if (order.kind !== "request") {
    obey(order).then(
      (value) => answer({ value }),
      (error) => answer({ error: error?.message ?? String(error) }),
    );
    return;
  }
  const head = JSON.stringify([order.method, order.target, order.type]);
  const hangUp = playground.request(head, order.body, (piece?: string | PyProxy) => {
    answer({ value: typeof piece === "object" ? piece.toJs() : piece });
    if (piece !== undefined) return;
    port.close();
    hangUp.destroy();
  });
  port.onmessage = () => hangUp();
});
