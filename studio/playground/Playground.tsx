/** The page: the examples, and for the chosen one its code beside its graph and runs. */

import { keepPreviousData, useMutation, useQuery } from "@tanstack/react-query";
import { AppWindow, Info, Moon, PanelLeft, Play, Square, Sun } from "lucide-react";
import { useEffect, useEffectEvent, useState } from "react";
import { useHashLocation } from "wouter/use-hash-location";
import { api, body, send, Unreachable } from "../src/api/client";
import { ROOT } from "../src/api/session";
import { go, hrefOf, useAddress } from "../src/runs/address";
import { useLive } from "../src/runs/live";
import mark from "../src/shell/mark.svg";
import { switchTheme, useTheme } from "../src/shell/theme";
import { Button, IconButton } from "../src/ui/Button";
import { Empty } from "../src/ui/Notice";
import { Toasts } from "../src/ui/toast";
import { Differences } from "./Differences";
import { EXAMPLES, type Example } from "./examples";
import { claim, useOutput, usePython } from "./python";
import { Dock, Files, inputOf, type Pane } from "./Source";
import { Stage, type View } from "./Stage";
import { amend, check, stop, useChecking, useDraft, useVerdicts, useWork } from "./work";
import "../src/shell/shell.css";

export function Playground() {
  const [path] = useHashLocation();
  const theme = useTheme();
  const isElsewhere = usePython(({ status }) => status === "elsewhere");
  const [isExplaining, setExplaining] = useState(false);
  const chosen = useWork((work) => work.chosen);
  const find = (id?: string) => EXAMPLES.find((each) => each.id === id);
  // Only the id of a run that was started with Run begins with its example's.
  const example = find(path.match(/^\/(?:runs\/)?(\w+)/)?.[1]) ?? find(chosen) ?? EXAMPLES[0];
  const isOurs = usePython(({ status }) => status === "ready");
  useEffect(() => {
    if (isOurs) useWork.setState({ chosen: example.id });
  }, [example, isOurs]);
  const view = path.startsWith("/runs") ? "runs" : path.endsWith("/report") ? "report" : "flow";
  return (
    <div className="shell playground">
      <header className="bar">
        <h1 className="brand">
          <img src={mark} alt="" />
          Anabranch <span className="muted">playground</span>
        </h1>
        <nav aria-label="Examples">
          {EXAMPLES.map(({ id, title, icon: Icon }) => (
            <a key={id} href={`#/${id}`} aria-current={id === example.id ? "page" : undefined}>
              <Icon />
              {title}
            </a>
          ))}
        </nav>
        <Button look="quiet" icon={Info} disabled={isElsewhere} onClick={() => setExplaining(true)}>
          What is different here
        </Button>
        <IconButton
          label={theme === "dark" ? "Light theme" : "Dark theme"}
          icon={theme === "dark" ? Sun : Moon}
          onClick={switchTheme}
        />
      </header>
      <main>{isElsewhere ? <Elsewhere /> : <Bench key={example.id} {...{ example, view }} />}</main>
      {isExplaining && !isElsewhere && <Differences onClose={() => setExplaining(false)} />}
      <Toasts />
    </div>
  );
}

function Elsewhere() {
  async function take() {
    await useWork.persist.rehydrate(); // the other tab's edits
    void claim({ steal: true });
  }
  const action = (
    <Button look="primary" onClick={take}>
      Use it here
    </Button>
  );
  return (
    <Empty icon={AppWindow} title="The playground is open in another tab" action={action}>
      One tab has your runs and edits at a time. A run that is under way there can be resumed here.
    </Empty>
  );
}

function Bench({ example, view }: { example: Example; view: View }) {
  useChecking(example);
  const { status, isBusy, isKept } = usePython();
  const draft = useDraft(example);
  const verdict = useVerdicts((all) => all[example.id]);
  const [pane, setPane] = useState<Pane>(view === "flow" ? "Input" : "State");
  const [hasCode, setHasCode] = useState(true);
  const address = useAddress();
  const id = (view === "runs" && address.id) || draft.run;
  const run = useRun(id, pane === "State");
  useEffect(() => {
    if (run?.id) amend(example, { run: run.id }); // also a fork, or one that was run again
  }, [example, run?.id]);
  useEffect(() => () => useOutput.setState([], true), []);
  const start = useMutation({
    async mutationFn() {
      const flow = await check(example); // what was typed a moment ago counts
      if (!flow) return;
      const id = `${example.id}-${Math.random().toString(36).slice(2, 8)}`;
      const request = new Request(`${ROOT}api/flows/${encodeURIComponent(flow)}/runs?id=${id}`, {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: inputOf(example, draft.input),
      });
      useOutput.setState([], true);
      // An endless first step is stopped before its run is reported, which is stored all the same.
      await send(request).catch((error) => {
        if (!(error instanceof Unreachable)) throw error;
      });
      amend(example, { run: id });
      setPane(example.result ? "State" : "Output");
      go(hrefOf(id));
    },
    onError() {
      setPane("Input");
      setHasCode(true);
    },
  });
  const canRun = status === "ready" && !!verdict && !verdict.stage && !start.isPending;
  const pressed = useEffectEvent((event: KeyboardEvent) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || !canRun) return;
    if (!(event.target as Element).closest("form, dialog")) start.mutate();
  });
  useEffect(() => {
    addEventListener("keydown", pressed);
    return () => removeEventListener("keydown", pressed);
  }, []);
  const views: [string, string | false | undefined, boolean][] = [
    ["Flow", `#/${example.id}`, view === "flow"],
    ["This run", id && hrefOf(id), view === "runs" && !!address.id],
    ["Report", example.report && `#/${example.id}/report`, view === "report"],
    ["All runs", hrefOf("", { flow: verdict?.flow }), view === "runs" && !address.id],
  ];
  return (
    <div className="bench">
      <div className="side" hidden={!hasCode}>
        <p className="about">{example.about}</p>
        <Files example={example} />
        <Dock {...{ example, pane, run }} onPane={setPane} refusal={start.error?.message} />
      </div>
      <div className="stage">
        <header>
          <IconButton
            label="Code"
            icon={PanelLeft}
            aria-pressed={hasCode}
            onClick={() => setHasCode(!hasCode)}
          />
          <nav className="switch" aria-label="Views">
            {views.map(
              ([name, href, isShown]) =>
                href && (
                  <a key={name} href={href} aria-current={isShown ? "page" : undefined}>
                    {name}
                  </a>
                ),
            )}
          </nav>
          <span role="status">
            {isBusy && <span className="busy">Python is busy. If it is stuck, press Stop.</span>}
            {!isKept && <span className="badge">This browser keeps no runs</span>}
          </span>
          <Button
            icon={Square}
            disabled={status !== "ready"}
            title="End Python and start it again. Committed steps are kept."
            onClick={stop}
          >
            Stop
          </Button>
          <Button
            look="primary"
            icon={Play}
            disabled={!canRun || !!verdict?.faults.length}
            title="Run (Ctrl+Enter)"
            onClick={() => start.mutate()}
          >
            Run
          </Button>
        </header>
        <Stage {...{ example, view, run }} />
      </div>
    </div>
  );
}

/** Reading a state costs Python time, so it is followed only while it is being looked at. */
function useRun(id: string | undefined, isWatched: boolean) {
  const standing = useLive(({ outline }) => `${outline?.run.status} ${outline?.waits}`);
  const { data } = useQuery({
    queryKey: ["run", id, "whole", standing, isWatched],
    queryFn: () => body(api.GET("/api/runs/{id}", { params: { path: { id: id ?? "" } } })),
    enabled: !!id,
    placeholderData: keepPreviousData,
    refetchInterval: ({ state: { data } }) =>
      data?.status === "running" && !data.interrupted && (isWatched ? 700 : 3000),
  });
  return data?.id === id ? data : undefined;
}
