/** The editor's shortcuts, and the sheet that lists them. */

import { useEffect, useEffectEvent } from "react";
import { Dialog } from "../ui/Dialog";

const MOD = /Mac|iPhone|iPad/.test(navigator.userAgent) ? "⌘" : "Ctrl";

/** What each does, and its keys. Those with no name here are the canvas's own. */
const SHORTCUTS = {
  Build: {
    add: ["Add a step", "/"],
    edit: ["Edit the step", "Enter"],
    wire: ["Wire the step", "W"],
    back: ["Back to the canvas", "Escape"],
    remove: ["Delete", "Delete", "Backspace"],
    copy: ["Copy", "Mod+C"],
    cut: ["Cut", "Mod+X"],
    paste: ["Paste", "Mod+V"],
    duplicate: ["Duplicate", "Mod+D"],
    nudge: ["Move", "Mod+Arrows"],
    tidy: ["Lay out again", "L"],
    undo: ["Undo", "Mod+Z"],
    redo: ["Redo", "Mod+Shift+Z", "Mod+Y"],
  },
  "Get around": {
    _walk: ["Go to the next step", "Arrows"],
    _extend: ["Select more", "Shift+Arrows", "Shift+drag"],
    all: ["Select all", "Mod+A"],
    find: ["Go to a step by name", "Mod+K"],
    open: ["Open an embedded flow", "O"],
    _fold: ["Collapse or expand", "C"],
    _fit: ["Fit the flow", "F"],
    _zoom: ["Zoom", "+", "-", "0"],
    yaml: ["Show the YAML", "Y"],
    save: ["Save", "Mod+S"],
    run: ["Run", "Mod+Enter"],
    help: ["This sheet", "?"],
  },
} as const;

const ALL = { ...SHORTCUTS.Build, ...SHORTCUTS["Get around"] };
type Command = Exclude<keyof typeof ALL, `_${string}`>;
const IN_FIELDS: string[] = ["save", "run", "find", "back"];
/** These would be a button's own, or the page's. */
const ON_CANVAS: string[] = ["edit", "remove", "nudge", "all"];

export const keysOf = (command: Command) => ALL[command][1].replace("Mod", MOD);

function pressed({ key, code, ctrlKey, metaKey, shiftKey, altKey }: KeyboardEvent) {
  // On a keyboard without Latin letters, a shortcut is at its letter's place.
  const letter =
    code.startsWith("Key") && /^[^\0-\x7f]$/.test(key) ? code.slice(3) : key.toUpperCase();
  const name = key.startsWith("Arrow") ? "Arrows" : key.length === 1 ? letter : key;
  const shifted = shiftKey && /^[A-Z]/.test(name);
  return [(ctrlKey || metaKey) && "Mod", altKey && "Alt", shifted && "Shift", name]
    .filter(Boolean)
    .join("+");
}

export function useShortcuts(
  commands: Partial<Record<Command, (event: KeyboardEvent) => unknown>>,
) {
  const onKeyDown = useEffectEvent((event: KeyboardEvent) => {
    if (
      !event.key ||
      event.defaultPrevented ||
      event.isComposing ||
      document.querySelector("dialog[open]")
    )
      return;
    const [name] = Object.entries(ALL).find(([, [, ...keys]]) =>
      (keys as string[]).includes(pressed(event)),
    ) ?? [""];
    const target = event.target as HTMLElement;
    // Only a text has an undo of its own.
    const undoes = ["undo", "redo"].includes(name) && target.matches("select, [type=checkbox]");
    if (target.matches("input, textarea, select") && !IN_FIELDS.includes(name) && !undoes) return;
    if (!target.matches(".graph") && ON_CANVAS.includes(name)) return;
    if (name === "copy" && getSelection()?.toString() && !target.matches(".graph")) return;
    const command = commands[name as Command];
    if (!command) return;
    event.preventDefault();
    command(event);
  });
  useEffect(() => {
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, []);
}

export function Shortcuts({ onClose }: { onClose: () => void }) {
  return (
    <Dialog title="Keyboard shortcuts" onClose={onClose}>
      <div className="shortcuts">
        {Object.entries(SHORTCUTS).map(([title, group]) => (
          <section key={title}>
            <h3>{title}</h3>
            {Object.values<readonly string[]>(group).map(([what, ...keys]) => (
              <p key={what}>
                <span>{what}</span>
                {keys.map((each) => (
                  <kbd key={each}>{each.replace("Mod", MOD)}</kbd>
                ))}
              </p>
            ))}
          </section>
        ))}
      </div>
    </Dialog>
  );
}
