import { useState } from "react";
import { Button } from "../src/ui/Button";
import { Dialog } from "../src/ui/Dialog";
import { restart } from "./python";
import { useVerdicts, useWork } from "./work";

const DIFFERENCES = {
  "The same engine":
    "This is Anabranch itself with its SQLite journal, on Python compiled to WebAssembly. That is slower than Python on your machine.",
  "No threads":
    "Async nodes run at once. A sync node holds up all the others, and a timeout cannot cut it short. Stop ends Python as a crash would, and the run can be resumed.",
  "No models": "No step here is answered by a model, and the demos say what they do without one.",
  "No sockets or processes":
    "The http node uses the browser's fetch, so a site has to allow other sites' pages (CORS). There are no webhooks, schedules, executors, PostgreSQL or pip.",
  "Kept in this browser":
    "Runs and edits outlast a reload, in one tab at a time. Timers fire only while their flow is open, and files that a flow writes are lost on Stop or a reload. Nothing is sent anywhere unless a flow sends it.",
};

export function Differences({ onClose }: { onClose: () => void }) {
  const [isSure, setSure] = useState(false);
  function wipe() {
    useWork.setState({ drafts: {} });
    useVerdicts.setState({}, true);
    location.replace("#/");
    void restart({ wipe: true });
    onClose();
  }
  return (
    <Dialog title="What is different in a browser" onClose={onClose}>
      <dl className="differences">
        {Object.entries(DIFFERENCES).map(([name, text]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{text}</dd>
          </div>
        ))}
      </dl>
      <footer>
        <Button look="danger" onClick={isSure ? wipe : () => setSure(true)}>
          {isSure ? "Yes, delete them all" : "Delete my runs and edits"}
        </Button>
        <Button look="primary" onClick={onClose}>
          Back to the flow
        </Button>
      </footer>
    </Dialog>
  );
}
