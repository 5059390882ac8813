import { beforeEach, expect, test, vi } from "vitest";
import type { Box } from "../graph/drawing";
import { type Editing, edit, editor, hear, isDirty, open, redo, undo, update } from "./store";

const name = (text: string, field?: string) =>
  edit((drawing) => ({ ...drawing, settings: { name: text } }), { field });
const named = () => editor().drawing.settings.name;

beforeEach(() => {
  vi.useFakeTimers();
  const drawing = { settings: { name: "" }, lanes: [], boxes: [], wires: [], notes: [] };
  open({ drawing, editable: true, problems: [], paths: [] } as unknown as Editing["opened"], "/");
});

test("typing in a field is undone at once, up to a pause", () => {
  for (const text of ["a", "ab"]) name(text, "name");
  vi.advanceTimersByTime(5000);
  for (const text of ["abc", "abcd"]) name(text, "name");
  undo();
  expect(named()).toBe("ab");
  undo();
  expect([named(), isDirty(editor())]).toEqual(["", false]);
  redo();
  expect([named(), isDirty(editor())]).toEqual(["ab", true]);
});

test("undoing can come back to what was saved in the middle of typing", () => {
  name("a", "name");
  update({ saved: editor().revision });
  name("ab", "name");
  undo();
  expect([named(), isDirty(editor())]).toEqual(["a", false]);
});

test("undoing across a save goes back to the text that had the comments", () => {
  const before = editor().stored;
  name("a");
  const after = { version: "2", text: "name: a", boxes: [] };
  update({ saved: editor().revision, version: "2", stored: after });
  undo();
  expect([editor().stored, editor().version]).toEqual([before, "2"]);
  redo();
  expect(editor().stored).toBe(after);
});

test("a check that moves a wire to a renamed port is followed by another", () => {
  const box = {
    key: "a",
    lane: "L",
    kind: "node",
    options: {},
    id: "a",
    ports: ["old"],
    at: null,
    collapsed: false,
  } satisfies Box;
  edit((drawing) => ({
    ...drawing,
    boxes: [box],
    wires: [{ source: "a", port: "old", target: "L" }],
  }));
  const boxes = { a: { id: "a", ports: ["new"], spare: ["old"], opens: [] } };
  const problems = [{ message: "It has no port old.", box: "a", option: null }];
  hear(editor().revision, { boxes, problems, paths: [], yaml: "", changed: true, version: "" });
  expect(editor().drawing.wires).toEqual([{ source: "a", port: "new", target: "L" }]);
  expect(editor().problems).toEqual([]);
  expect(editor().checked).not.toBe(editor().revision);
});

test("a check of an earlier revision is dropped", () => {
  const reply = { boxes: {}, paths: ["x"], problems: [], yaml: "", changed: true, version: "" };
  name("a");
  const { revision } = editor();
  name("b");
  hear(revision, reply);
  expect(editor().paths).toEqual([]);
  hear(editor().revision, reply);
  expect(editor().paths).toEqual(["x"]);
});
