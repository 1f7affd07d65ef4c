// What is paused, by whom and why.

import { pause, resume } from "./actions.js";
import { html } from "./dom.js";
import { button, counted, heading, listHref, moment, quiet, table } from "./parts.js";

/** @param {Context} context */
export function pausesView({ pauses }) {
  const rows = pauses.map(({ glob, paused, by, reason, at }) => [
    html("a", { class: "path", href: listHref({ glob }) }, glob),
    reason,
    by,
    moment(at),
    paused ? button("Resume", () => resume(glob)) : html("span", { class: "badge ready" }, "resumed, as an exception"),
  ]);
  return [
    heading(counted(pauses.filter((rule) => rule.paused).length, "pause"), button("New pause", () => pause(""))),
    rows.length === 0
      ? quiet("Nothing is paused.")
      : html("section", { class: "card" }, table("pauses", ["Glob", "Reason", "By", "Since", ""], rows)),
  ];
}
