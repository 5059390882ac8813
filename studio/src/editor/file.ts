/** Keeping the open flow and its file in step: checking, saving, and changes on disk. */

import { useEffect } from "react";
import { api, body, Refusal } from "../api/client";
import { changed, read } from "../flows/documents";
import { toast } from "../ui/toast";
import { learn } from "./edits";
import { type Editing, editor, hear, isDirty, open, update, useEditing, useEditor } from "./store";

const QUIET = 250;
const LOOK = 3000;

/** The server finds a box's lines and comments by its id in the file, which an edit or an undo may have changed here. */
export function request({ opened: { document, flow, flows }, drawing, stored, version }: Editing) {
  const before = new Map(stored.boxes.map((box) => [box.key, box]));
  const boxes = drawing.boxes.map((box) => {
    const { id, options } = before.get(box.key) ?? box;
    // Left out, a name would be taken for one that only the file knows of, and kept.
    return {
      ...box,
      id,
      options:
        "id" in options && !("id" in box.options) ? { ...box.options, id: null } : box.options,
    };
  });
  // The main flow goes by no name, since a save may rename it.
  return {
    params: { path: { document } },
    body: {
      drawing: { ...drawing, boxes },
      flow: flow === flows[0] ? undefined : flow,
      text: stored.version === version ? undefined : stored.text,
    },
  };
}

export const check = (signal?: AbortSignal) =>
  body(api.POST("/api/documents/{document}/check", { ...request(editor()), signal }));

const isStill = ({ opened }: Editing) => useEditing.getState()?.opened === opened;

/** A field whose text is no value yet, so that the flow does not hold what it shows. */
export const mistyped = () => document.querySelector<HTMLInputElement>(".side input:invalid");

const outdatedBy = (error: unknown) =>
  error instanceof Refusal
    ? ({ 404: "deleted", 409: "changed" } as const)[error.status]
    : undefined;

let saving = Promise.resolve(true);

/** Whether all is now on disk. One save waits for another, whose version it needs. */
export function save(): Promise<boolean> {
  const [asked, field] = [editor(), mistyped()];
  if (field) {
    field.focus();
    toast(new Error(`Not saved. ${field.ariaLabel}: ${field.validationMessage}`));
    return Promise.resolve(false);
  }
  saving = saving.then(async function write(): Promise<boolean> {
    if (!isStill(asked)) return false;
    const state = editor();
    if (!isDirty(state)) return true;
    try {
      const { params, body: sent } = request(state);
      const saved = await body(
        api.PUT("/api/documents/{document}", { params, body: { ...sent, version: state.version } }),
      );
      changed();
      if (!isStill(state)) return true;
      const { version, yaml: text, summary } = saved;
      const stored = { version, text, boxes: learn(state.drawing, saved.boxes).boxes };
      // What was undone meanwhile is still an edit of the text before.
      if (editor().revision >= state.revision) update({ stored });
      update({ saved: state.revision, version, summary, outdated: undefined });
      if (hear(state.revision, saved)) return write();
      const [why, ...more] = Object.values(saved.refused);
      if (why)
        toast(
          new Error(
            `Saved, but ${more.length + 1} of its runs cannot go on with this version: ${why}`,
          ),
        );
      return true;
    } catch (error) {
      if (isStill(state) && outdatedBy(error)) update({ outdated: outdatedBy(error) });
      else toast(new Error(`Not saved. ${(error as Error).message}`));
      return false;
    }
  });
  return saving;
}

const reread = (state: Editing) => read(state.opened.document, request(state).body.flow);

/** Drop the edits, and show what is on disk. */
export async function reload() {
  const state = editor();
  try {
    const opened = await reread(state);
    if (isStill(state)) open(opened, state.path);
  } catch (error) {
    toast(error as Error);
  }
}

/** Whether the file is as it was read or saved. If not, it is shown anew, unless that would lose edits. */
export async function isCurrent(): Promise<boolean> {
  await saving;
  const [state, before] = [useEditing.getState(), saving];
  if (!state) return false;
  const found = await reread(state).catch(outdatedBy);
  if (!isStill(state)) return false;
  if (!found || before !== saving) return true;
  if (typeof found === "string") update({ outdated: found });
  else if (found.version === editor().version) {
    update({ outdated: undefined, summary: found });
    return true;
  } else if (isDirty(editor())) update({ outdated: "changed" });
  else {
    open(found, state.path);
    toast("The file has changed on disk, and is shown as it now is.");
  }
  return false;
}

/** Check each edit after a pause, and follow the file if another program changes it. */
export function useFile() {
  const revision = useEditor((state) => state.revision);
  const checked = useEditor((state) => state.checked);
  useEffect(() => {
    if (revision === checked) return;
    const stale = new AbortController();
    const ask = () =>
      check(stale.signal).then(
        (reply) => hear(revision, reply),
        (error) => {
          if (stale.signal.aborted) return;
          if (!(error instanceof Refusal) || error.status === 401) timer = setTimeout(ask, LOOK);
          else if (error.status === 404) update({ outdated: "deleted" });
          else update({ problems: [{ message: error.message, box: null, option: null }] });
        },
      );
    let timer = setTimeout(ask, QUIET);
    return () => {
      clearTimeout(timer);
      stale.abort();
    };
  }, [revision, checked]);

  useEffect(() => {
    addEventListener("focus", isCurrent);
    return () => removeEventListener("focus", isCurrent);
  }, []);
}
