/** The project's documents, and the locations that show them. */

import { api, body, queries, type Schemas } from "../api/client";

export const FLOW_ROUTE = "/flows/:document/:flow?";

// The router decodes once itself, though not the slashes of a file's path.
const encode = (part: string) => encodeURIComponent(part).replaceAll("%25", "%2525");

export function decode(part: string) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part; // it was typed, with a bare %
  }
}

/** Without `flow`, of the document's main flow. */
export const flowPath = (document: string, flow?: string) =>
  `/flows/${encode(document)}${flow ? `/${encode(flow)}` : ""}`;

export const documents = {
  queryKey: ["documents"],
  queryFn: () => body(api.GET("/api/documents")),
};

export const servedFlows = { queryKey: ["flows"], queryFn: () => body(api.GET("/api/flows")) };

export const read = (document: string, flow?: string) =>
  body(api.GET("/api/documents/{document}", { params: { path: { document }, query: { flow } } }));

/** A flow that is saved changes what can be run, embedded and listed. */
export const changed = () =>
  void queries.invalidateQueries({ predicate: ({ queryKey }) => queryKey[0] !== "document" });

export const createDocument = (made: Schemas["NewDocument"]) =>
  body(api.POST("/api/documents", { body: made })).finally(changed);
