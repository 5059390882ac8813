/** What a visitor can start from. The demos are the very files in examples/. */

import { Code, FileText, Globe, Headset, Library, type LucideIcon } from "lucide-react";

const SOURCES = import.meta.glob<string>(
  ["./starters/*", "../../examples/{archivist,cartographer,dispatcher}/*.{py,html}"],
  { query: "?raw", import: "default", eager: true },
);

export type Example = {
  id: string;
  title: string;
  icon: LucideIcon;
  about: string;
  main: string;
  files: Record<string, string>;
  input: object;
  /** The field of the state that answers the visitor. */
  result?: string;
  /** Libraries that only this needs. */
  archive?: { name: string; about: string };
  /** The file that it writes into the folder at the state's `out`. */
  report?: string;
};

function from(prefix: string, main = prefix.slice(prefix.lastIndexOf("/") + 1)) {
  const found = Object.entries(SOURCES).filter(([path]) => path.startsWith(prefix));
  const files = found.map(([path, text]) => [path.slice(path.lastIndexOf("/") + 1), text]);
  return { main, files: Object.fromEntries(files) };
}

const demo = (id: string) => ({ id, ...from(`../../examples/${id}/`, "flow.py") });

export const EXAMPLES: [Example, ...Example[]] = [
  {
    id: "python",
    title: "Python",
    icon: Code,
    about: "A small flow to make your own. It shouts every word at once, then waits for you.",
    ...from("./starters/post.py"),
    input: { text: "branches really run at once" },
  },
  {
    id: "yaml",
    title: "YAML",
    icon: FileText,
    about: "A flow with no Python: two branches at once, and a question for a person.",
    ...from("./starters/order.yaml"),
    input: { count: 3, each: 14 },
  },
  {
    ...demo("dispatcher"),
    title: "Dispatcher",
    icon: Headset,
    about:
      "A support desk. There is no model here, so every ticket parks for you. Run it, reload the page, and then answer.",
    input: { message: "Where is my refund?" },
    result: "reply",
  },
  {
    ...demo("cartographer"),
    title: "Cartographer",
    icon: Globe,
    about:
      "Streaming ETL. It makes up tracking feeds in four formats, locates and redacts each event, and writes a map: see Report. Its files are in memory here, so after Stop or a reload, run it anew.",
    input: { sample: 1000, seed: 1 },
    archive: { name: "cartographer", about: "Downloading towns and phone prefixes (4 MB)" },
    report: "report.html",
  },
  {
    ...demo("archivist"),
    title: "Archivist",
    icon: Library,
    about:
      "Run sends your search terms to Open Library, Google Books and Wikipedia. There is no model here, so you get the ranked list.",
    input: { question: "Novels about the sea?", visitor: "me" },
    result: "answer",
  },
];
