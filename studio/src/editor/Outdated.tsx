import { FileDiff } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";
import { flowPath } from "../flows/documents";
import { NameDialog } from "../flows/NameDialog";
import { Button } from "../ui/Button";
import { reload, request } from "./file";
import { close, useEditor } from "./store";

/** The choice when the file has changed on disk, or is gone. Neither version is overwritten. */
export function Outdated() {
  const state = useEditor((state) => state);
  const { file, name, editable } = state.summary;
  const [, navigate] = useLocation();
  const [naming, setNaming] = useState(false);
  const isGone = state.outdated === "deleted";
  const original = { ...request(state).body, text: state.stored.text };
  const leave = (path: string) => {
    navigate(path);
    close();
  };
  return (
    <div className="banner warning" role="alert">
      <FileDiff />
      <p>
        {isGone
          ? `${file ?? name} has been deleted or moved since you opened it.`
          : `${file} has changed on disk since you opened it, so your edits cannot be saved there.`}
      </p>
      {editable && <Button onClick={() => setNaming(true)}>Save mine as a new flow</Button>}
      <Button look="danger" onClick={isGone ? () => leave("/flows") : reload}>
        {isGone ? "Discard mine" : "Discard mine and reload"}
      </Button>
      {naming && (
        <NameDialog
          title="Save as a new flow"
          name={isGone ? name : `${name} copy`}
          original={original}
          onClose={() => setNaming(false)}
          onMade={({ document }) => leave(flowPath(document, original.flow))}
        />
      )}
    </div>
  );
}
