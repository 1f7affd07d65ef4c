// What is paused, by whom and why.

import { endPause, exempt, pause } from "./actions.js";
import { may } from "./caller.js";
import { html } from "./dom.js";
import { button, counted, heading, listHref, quiet, table } from "./parts.js";
import { moment } from "./time.js";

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
    rule.paused ? may("operator", path) && tools(rule) : exception(rule),
  ]);
  return table("pauses stacks", ["Glob", "Reason", "By", "Since", ""], rows, pauses.map(({ id, glob }) => `${id} ${glob}`));
}

/** @param {Context} context */
export function pausesView({ pauses }) {
  return [
    heading(counted(pauses.filter((rule) => rule.paused).length, "pause"), may("operator") && button("New pause", () => pause(""))),
    pauses.length === 0 ? quiet("Nothing is paused.") : html("section", { class: "card" }, pauseTable(pauses)),
  ];
}
