// Changes, runs and people's actions across the fleet, newest first.

import { call } from "./api.js";
import { html } from "./dom.js";
import { globLink, heading, queryOf, quiet, table } from "./parts.js";
import { localTime } from "./time.js";
import { colourOf, details } from "./timeline.js";

const PAGE_ROWS = "100";

/** @param {Context} context */
export async function activityView({ query }) {
  const [glob, before] = [query.get("glob"), query.get("before")];
  const response = await call(`activity?${queryOf({ glob, before, limit: PAGE_ROWS })}`);
  /** @type {(HistoryEntry & {path: string})[]} */
  const entries = await response.json();
  const next = response.headers.get("x-next-before");
  const rows = entries.map((entry) => [
    html("span", { class: "quiet" }, localTime(entry.ended_at)),
    html("span", { class: `badge ${colourOf(entry)}` }, entry.result),
    entry.result !== "sign-in" && globLink(entry.path),
    details(entry),
  ]);
  const keys = entries.map(({ ended_at, path }) => ended_at + path);
  const link = (/** @type {string} */ label, /** @type {string | null} */ before) => html("a", { href: `#/activity?${queryOf({ glob, before })}` }, label);
  return [
    heading(["Activity", glob && html("span", { class: "path" }, glob)]),
    html("section", { class: "card" }, rows.length > 0 ? table("activity stacks", ["When", "What", "Where", ""], rows, keys) : quiet("Nothing here.")),
    html("div", { class: "tools" }, before && link("Newest", null), next && link("Older", next)),
  ];
}
