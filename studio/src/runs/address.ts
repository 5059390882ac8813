/** What the address says after `#/runs`. The router would decode an id, and drop the query. */

import { useHashLocation } from "wouter/use-hash-location";
import { decode } from "../flows/documents";

type Query = Record<string, string | null | undefined>;

export function useAddress() {
  const [path = "", ...query] = useHashLocation()[0].split("?");
  return { id: decode(path.slice("/runs/".length)), query: new URLSearchParams(query.join("?")) };
}

export function hrefOf(id: string, query: Query = {}): string {
  const given = Object.entries(query).filter((pair): pair is [string, string] => !!pair[1]);
  const rest = given.length ? `?${new URLSearchParams(given)}` : "";
  return `#/runs${id ? `/${encodeURIComponent(id)}` : ""}${rest}`;
}

export function go(href: string, { replace = false } = {}) {
  if (replace) location.replace(href);
  else location.assign(href);
}
