// One resource: why it is as it is, what it depends on, and its runs.

import { cancel, pause, request, resumeRollout } from "./actions.js";
import { json, optional, routeOf } from "./api.js";
import { may } from "./caller.js";
import { planChanges, sinceApplied } from "./changes.js";
import { html } from "./dom.js";
import { graph } from "./graph.js";
import { follow, liveLog, stopFollowing } from "./live-log.js";
import { badge, badges, button, card, heading, log, quiet, resourceLink, table } from "./parts.js";
import { pauseTable } from "./pauses.js";
import { planCard } from "./plans.js";
import { moment, withLocalTimes } from "./time.js";
import { causeOf, entriesWanted, timeline } from "./timeline.js";

/** @import { Child } from "./dom.js" */

/**
 * An ended run's log never changes, so it is fetched once.
 * @type {{run_id: string, log: string} | null}
 */
let lastLog = null;

/**
 * @param {string} path
 * @param {Context} context
 */
export async function resourceView(path, { query }) {
  const base = routeOf(path);
  /** @type {[Detail | null, HistoryEntry[], GraphNode[] | null, Record<string, unknown> | null]} */
  const [detail, history, nodes, outputs] = await Promise.all([
    optional(base),
    json(`${base}/history?limit=${entriesWanted(query) + 1}`),
    optional(`${base}/graph`),
    optional(`${base}/outputs`),
  ]);
  const run = query.get("run") ?? history.find((entry) => entry.run_id)?.run_id;
  if (run && lastLog?.run_id !== run) lastLog = await optional(`${base}/logs?run=${encodeURIComponent(run)}`);
  const text = run && lastLog?.run_id === run ? lastLog.log : null;

  const title = [html("span", { class: "path" }, path), ...(detail ? badges(detail) : [badge("gone")])];
  const live = liveLog(path);
  return [
    heading(title, ...(detail ? tools(detail) : [])),
    detail ? summary(detail) : quiet("It has no record now. This is what is left of its history."),
    html("div", {}, live && card(["Live log", button("Stop following", stopFollowing)], live)),
    html("div", {}, detail && detail.pauses.length > 0 && card("Pauses", pauseTable(detail.pauses, path))),
    html("div", {}, detail?.plan_id && planCard({ ...detail, plan_id: detail.plan_id }, "Held plan")),
    html("div", {}, nodes && nodes.length > 1 && card("Dependencies", graph(nodes, path))),
    html(
      "div",
      { class: "columns" },
      card("Timeline", timeline(path, detail?.run ?? null, history, run, query)),
      html(
        "div",
        {},
        card(
          [run && detail?.run ? "Log of an earlier run" : "Log", run && html("span", { class: "quiet path" }, `run ${run}`)],
          text ? log(text) : quiet(text === null ? "A log is stored when its run ends." : "The run printed nothing."),
        ),
        outputs && Object.keys(outputs).length > 0 && card("Outputs", outputTable(outputs)),
      ),
    ),
  ];
}

/** @param {Detail} detail */
function tools({ path, phase, waiting_on, run, settled }) {
  if (!may("operator", path)) return [];
  const watching = [!settled && !liveLog(path) && button("Follow", () => follow(path)), run && button("Cancel run", () => cancel(path, run))];
  if (phase === "orphaned") return watching;
  const [provider, , type] = path.split("/");
  const isHalted = phase === "held" && waiting_on !== null;
  return [
    ...watching,
    isHalted && button("Resume the rollout", () => resumeRollout(`${provider}/*/${type}/*`)),
    button("Run again", () => request([path])),
    button("Pause", () => pause(path)),
  ];
}

/** @param {Detail} detail */
function summary(detail) {
  const latest = detail.run ?? detail.last_run;
  const chain = detail.chain.map((run) => html("div", {}, resourceLink(run.path), `: ${causeOf(run)}`));
  // Backticks mark a command.
  const next = withLocalTimes(detail.next).split("`").flatMap(/** @returns {Child[]} */ (part, place) => [place % 2 ? html("code", {}, part) : part]);
  /** @type {[string, Child | Child[]][]} */
  const facts = [
    ["Next", [...next, !detail.plan_id && detail.next_at && html("span", { class: "quiet" }, " (", moment(detail.next_at), ")")]],
    ["Waiting request", detail.request],
    ["Last run's error", detail.run && detail.failure?.cause],
    ["Waits for", detail.waiting_on && resourceLink(detail.waiting_on)],
    ["Step", detail.step],
    ["Caused by", latest && [causeOf(latest), ...chain]],
    ["Wave", detail.wave],
    ["Generation", `${detail.generation} (applied: ${detail.applied_generation})`],
    ["Failures in a row", detail.attempts],
    ["Source", `${detail.source}${detail.revision ? `, commit ${detail.revision}` : ""}`],
    ["Commit", detail.author && `${detail.subject} (${detail.author})`],
    ["Formerly", detail.former_paths.join(", ")],
    ["Terraform state", detail.terraform_state],
    ["Since applied", !detail.plan_id && sinceApplied(detail)],
    ["Plan", !detail.plan_id && detail.plan.length > 0 && planChanges(detail)],
  ];
  const rows = facts.filter(([, value]) => value).flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);
  return html("section", { class: `card summary ${detail.phase}` }, html("p", { class: "reason" }, withLocalTimes(detail.reason)), html("dl", {}, rows));
}

/** @param {Record<string, unknown>} outputs */
function outputTable(outputs) {
  const shown = (/** @type {unknown} */ value) => (typeof value === "string" ? value : JSON.stringify(value));
  const rows = Object.entries(outputs).map(([name, value]) => [name, html("span", { class: "path" }, shown(value))]);
  return table("outputs", ["Name", "Value"], rows);
}
