// What is paused, by whom and why.

import { endPause, exempt, pause } from "./actions.js";
import { html } from "./dom.js";
import { button, counted, heading, listHref, moment, quiet, table } from "./parts.js";

/**
 * @param {Pause[]} pauses
 * @param {string} [path] The one resource that is being looked at, which a wider pause offers to exempt.
 */
export function pauseTable(pauses, path) {
  /** @param {Pause} rule */
  const exception = ({ exception_to = [] }) => {
    const globs = pauses.filter(({ id }) => exception_to.includes(id)).map(({ glob }) => glob);
    return html("span", { class: "badge ready" }, `exception to ${globs.join(", ")}`);
  };
  /** @param {Pause} rule */
  const tools = (rule) => [
    path !== undefined && path !== rule.glob && button("Exempt", () => exempt(rule, path)),
    " ",
    button("Resume", () => endPause(rule)),
  ];
  const rows = pauses.map((rule) => [
    html("a", { class: "path", href: listHref({ glob: rule.glob }) }, rule.glob),
    rule.reason,
    rule.by,
    moment(rule.at),
    rule.paused ? tools(rule) : exception(rule),
  ]);
  return table("pauses", ["Glob", "Reason", "By", "Since", ""], rows);
}

/** @param {Context} context */
export function pausesView({ pauses }) {
  return [
    heading(counted(pauses.filter((rule) => rule.paused).length, "pause"), button("New pause", () => pause(""))),
    pauses.length === 0 ? quiet("Nothing is paused.") : html("section", { class: "card" }, pauseTable(pauses)),
  ];
}
