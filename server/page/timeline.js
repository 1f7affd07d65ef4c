// What has happened to a resource, newest first.

import { html } from "./dom.js";
import { length, moment, quiet, resourceHref } from "./parts.js";

/**
 * Results take the colour of the phase that they lead to.
 * @type {Record<string, string | undefined>}
 */
const COLOURS = { succeeded: "ready", delivered: "ready", failed: "parked", refused: "parked", undelivered: "parked", held: "held" };

/** @param {Partial<Run>} run */
function describe({ action, generation, attempt, revision, author, subject }) {
  const again = attempt && attempt > 1 ? `, attempt ${attempt}` : "";
  const commit = revision ? `, commit ${revision.slice(0, 10)}${author ? ` by ${author}: ${subject}` : ""}` : "";
  return `${action} of generation ${generation}${again}${commit}`;
}

/** @param {Partial<Run>} run */
export function causeOf({ cause, first_cause: first, fields }) {
  return `${cause}${first === cause ? "" : ` of: ${first}`}${fields?.length ? ` (${fields.join(", ")})` : ""}`;
}

/** @param {Run} run */
function going(run) {
  const top = html("div", { class: "top" }, html("b", {}, "running"), html("span", {}, "started ", moment(run.started_at)));
  return html("li", { class: "running" }, html("div", {}, top, html("div", {}, describe(run)), quiet(causeOf(run))));
}

/**
 * @param {string} path
 * @param {HistoryEntry} entry
 * @param {boolean} isChosen
 */
function ended(path, entry, isChosen) {
  const took = entry.started_at && `took ${length(Date.parse(entry.ended_at) - Date.parse(entry.started_at))} · `;
  const content = [
    html("div", { class: "top" }, html("b", {}, entry.result), html("span", {}, took, moment(entry.ended_at))),
    entry.run_id && html("div", {}, describe(entry)),
    entry.from && html("div", {}, `from ${entry.from} to ${entry.to}`),
    entry.by && html("div", {}, `${entry.what ?? entry.result} by ${entry.by}`),
    entry.error && html("div", { class: "failure" }, entry.error),
    (entry.cause || entry.reason) && quiet(entry.cause ? causeOf(entry) : entry.reason),
  ];
  const link = { href: `${resourceHref(path)}?run=${entry.run_id}`, "aria-current": isChosen && "true" };
  const body = entry.run_id ? html("a", link, content) : html("div", {}, content);
  return html("li", { class: COLOURS[entry.result] ?? "queued" }, body);
}

/**
 * @param {string} path
 * @param {Run | null} current
 * @param {HistoryEntry[]} history
 * @param {string | undefined} chosenRun
 */
export function timeline(path, current, history, chosenRun) {
  if (!current && history.length === 0) return quiet("Nothing has run yet.");
  const past = history.map((entry) => ended(path, entry, Boolean(chosenRun) && entry.run_id === chosenRun));
  return html("ol", { class: "timeline" }, current && going(current), past);
}
