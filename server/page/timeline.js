// What has happened to a resource, newest first.

import { html } from "./dom.js";
import { number, queryOf, quiet, resourceHref } from "./parts.js";
import { length, moment } from "./time.js";

const USUAL_ENTRIES = 50;
const MOST_ENTRIES = 3200;

/**
 * Results take the colour of the phase that they lead to.
 * @type {Record<string, string | undefined>}
 */
const COLOURS = {
  succeeded: "ready",
  delivered: "ready",
  failed: "parked",
  cancelled: "parked",
  refused: "parked",
  undelivered: "parked",
  held: "held",
  paused: "paused",
};

/** @param {HistoryEntry} entry */
export const colourOf = ({ result }) => COLOURS[result] ?? "queued";

/** @param {URLSearchParams} query */
export const entriesWanted = (query) => Math.min(Number(query.get("entries")) || USUAL_ENTRIES, MOST_ENTRIES);

/** @param {Partial<Run>} run */
function describe({ action = "Declaration", generation, attempt, revision, author, subject }) {
  const again = attempt && attempt > 1 ? `, attempt ${attempt}` : "";
  const commit = revision ? `, commit ${revision.slice(0, 10)}${revision.endsWith("-dirty") ? "-dirty" : ""}${author ? ` by ${author}: ${subject}` : ""}` : "";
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

/** @param {HistoryEntry} entry */
export function details(entry) {
  return [
    entry.change && html("div", {}, `${entry.change} in source ${entry.source}${entry.fields?.length ? ` (${entry.fields.join(", ")})` : ""}`),
    (entry.run_id || entry.change) && html("div", {}, describe(entry)),
    entry.from && html("div", {}, `from ${entry.from} to ${entry.to}`),
    entry.by && !entry.error && html("div", {}, `${entry.what ?? (entry.run_id ? "cancelled too late" : entry.result)} by ${entry.by}`),
    entry.error && html("div", { class: "failure" }, entry.error),
    (entry.cause || entry.reason) && quiet(entry.cause ? causeOf(entry) : entry.reason),
  ];
}

/**
 * @param {HistoryEntry} entry
 * @param {string} href Where its run's log is.
 * @param {boolean} isChosen
 */
function ended(entry, href, isChosen) {
  const took = entry.started_at && `took ${length(Date.parse(entry.ended_at) - Date.parse(entry.started_at))} · `;
  const content = [html("div", { class: "top" }, html("b", {}, entry.result), html("span", {}, took, moment(entry.ended_at))), ...details(entry)];
  const body = entry.run_id ? html("a", { href, "aria-current": isChosen && "true" }, content) : html("div", {}, content);
  return html("li", { class: colourOf(entry), "data-key": entry.ended_at }, body);
}

/**
 * @param {string} path
 * @param {Run | null} current
 * @param {HistoryEntry[]} history With one entry more than is wanted, if there is one.
 * @param {string | undefined} chosenRun
 * @param {URLSearchParams} query
 */
export function timeline(path, current, history, chosenRun, query) {
  if (!current && history.length === 0) return [quiet("Nothing has run yet.")];
  const shown = entriesWanted(query);
  const href = (/** @type {Record<string, string | undefined>} */ change) => `${resourceHref(path)}?${queryOf({ ...Object.fromEntries(query), ...change })}`;
  const past = history.slice(0, shown).map((entry) => ended(entry, href({ run: entry.run_id }), Boolean(chosenRun) && entry.run_id === chosenRun));
  const older = shown < MOST_ENTRIES ? html("a", { href: href({ entries: String(shown * 4) }) }, "Show older") : "`trimtab history` lists the rest.";
  return [html("ol", { class: "timeline" }, current && going(current), past), history.length > shown && quiet(`These are the latest ${number(shown)}. `, older)];
}
