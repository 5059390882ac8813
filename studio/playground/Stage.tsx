/** The right side: the flow as it is written, its runs, and a report if it makes one. */

import { useQuery } from "@tanstack/react-query";
import { ArrowLeft, CircleAlert, FileX, LoaderCircle, TriangleAlert } from "lucide-react";
import { useState } from "react";
import type { Schemas } from "../src/api/client";
import { GraphView } from "../src/graph/GraphView";
import { Runs } from "../src/runs/Runs";
import { Button } from "../src/ui/Button";
import { Empty, Pending } from "../src/ui/Notice";
import type { Example } from "./examples";
import { ask, restart, usePython } from "./python";
import { useVerdicts } from "./work";

export type View = "flow" | "runs" | "report";
type Props = { example: Example; view: View; run?: Schemas["Whole"] };

export function Stage({ example, view, run }: Props) {
  const { status, detail, life } = usePython();
  const verdict = useVerdicts((all) => all[example.id]);
  if (status === "failed") {
    const again = <Button onClick={() => restart()}>Try again</Button>;
    return (
      <Empty
        icon={TriangleAlert}
        title={life ? "Python has stopped" : "Python could not start"}
        action={again}
      >
        {detail}
      </Empty>
    );
  }
  if (status !== "ready" || !verdict || verdict.stage) {
    return (
      <div className="notice" role="status">
        <LoaderCircle className="spin" />
        <h2>{status === "ready" ? (verdict?.stage ?? "Loading the flow") : detail}…</h2>
        {!life && (
          <p>
            The engine runs in this tab, with no server. The first visit downloads about 18 MB, or
            half that compressed. You can edit meanwhile.
          </p>
        )}
      </div>
    );
  }
  if (view === "runs") return <Runs />;
  return view === "report" ? <Report example={example} run={run} /> : <Graph example={example} />;
}

function Graph({ example }: { example: Example }) {
  const { faults = [], drawings, flow = "" } = useVerdicts((all) => all[example.id]) ?? {};
  const [opened, setOpened] = useState<string[]>([]);
  const path = [flow, ...opened.filter((name) => drawings?.[name])];
  const name = path.at(-1) ?? flow;
  const drawing = drawings?.[name];
  if (!drawing) {
    return (
      <Empty icon={CircleAlert} title="This flow cannot be drawn yet">
        Its faults are listed below the code.
      </Empty>
    );
  }
  return (
    <section className="run-graph" aria-label="Graph">
      <GraphView
        // It is fitted anew when it has grown or shrunk.
        key={`${name} ${drawing.boxes.length}`}
        drawing={drawing}
        onOpen={({ opens: [inner] = [] }) => inner && setOpened([...path.slice(1), inner.flow])}
      />
      <div className="afloat">
        {path.length > 1 && (
          <Button icon={ArrowLeft} onClick={() => setOpened(path.slice(1, -1))}>
            Back to {path.at(-2)}
          </Button>
        )}
        {faults.length > 0 && <span className="badge">As it was before the faults</span>}
      </div>
    </section>
  );
}

function Report({ example, run }: Omit<Props, "view">) {
  const life = usePython(({ life }) => life);
  const folder = run?.status === "completed" && (run.state as { out?: string }).out;
  const query = useQuery({
    queryKey: ["report", run?.id, folder, life],
    queryFn: () =>
      folder ? ask<string | null>({ kind: "read", path: `${folder}/${example.report}` }) : null,
  });
  if (query.data === undefined) return <Pending query={query} />;
  if (query.data) {
    const page = `${query.data}<base target="_blank">`; // its links leave the frame
    const sandbox = "allow-popups allow-popups-to-escape-sandbox";
    return <iframe title="Report" sandbox={sandbox} srcDoc={page} />;
  }
  return (
    <Empty icon={FileX} title="There is no report">
      Run the flow to write one. The files that a flow writes last until the page is reloaded.
    </Empty>
  );
}
