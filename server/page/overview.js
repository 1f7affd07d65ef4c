// The fleet by phase, by problem and by account.

import { html, svg } from "./dom.js";
import { PHASES, badge, card, counted, heading, listHref, number, quiet, resourceHref, table } from "./parts.js";
import { moment, withLocalTimes } from "./time.js";

const PROBLEMS_SHOWN = 8;
const NAMES_SHOWN = 4;

/** @param {Context} context */
export function overviewView({ overview, query }) {
  const title = `${counted(overview.total, "resource")} in ${counted(overview.accounts.length, "account")}`;
  return [
    heading(title, html("span", { class: "quiet path" }, overview.store)),
    html("div", { class: "tiles" }, Object.entries(PHASES).map(([phase, meaning]) => tile(phase, meaning, overview))),
    html("div", {}, overview.followers.length > 0 && followers(overview.followers)),
    overview.unreadable.length > 0 && card("Rows that cannot be read", overview.unreadable.map((row) => html("p", {}, row))),
    overview.total === 0
      ? card("Nothing is declared yet", quiet("Resources appear here after ", html("code", {}, "trimtab apply"), "."))
      : html("div", {}, problems(overview, query.has("all")), accounts(overview)),
  ];
}

/**
 * @param {string} phase
 * @param {string} meaning
 * @param {Overview} overview
 */
function tile(phase, meaning, overview) {
  const count = overview.phases[phase] ?? 0;
  const attributes = { class: `tile ${count ? phase : "none"}`, href: listHref({ phase }), title: meaning };
  return html("a", attributes, html("b", {}, number(count)), " ", phase);
}

/**
 * @param {Overview} overview
 * @param {boolean} all
 */
function problems(overview, all) {
  if (overview.problems.length === 0) return card("Needs attention", quiet("Nothing is failing, held or blocked."));
  const shown = all ? overview.problems : overview.problems.slice(0, PROBLEMS_SHOWN);
  const rows = shown.map(({ phase, reason, count, example, accounts, types, waiting }) => [
    badge(phase),
    count === 1
      ? html("a", { class: "path", href: resourceHref(example) }, example)
      : html("a", { href: listHref({ phase, reason }) }, counted(count, "resource")),
    [
      withLocalTimes(reason),
      quiet(count > 1 && `${some(types)} in ${some(accounts)}. `, waiting > 0 && `${counted(waiting, "more resource")} waiting behind.`),
    ],
  ]);
  const more = overview.problems.length - shown.length + overview.more_problems;
  const rest = all ? listHref({ phase: "parked,held,retrying,blocked,orphaned" }) : "#/?all";
  return card(
    "Needs attention",
    table("problems stacks", ["Phase", "What", "Reason"], rows, shown.map(({ phase, example }) => phase + example)),
    more > 0 && quiet(html("a", { href: rest }, counted(more, "more reason"))),
  );
}

/** @param {string[]} names */
const some = (names) => `${names.slice(0, NAMES_SHOWN).join(", ")}${names.length > NAMES_SHOWN ? " and more" : ""}`;

/** @param {Follower[]} all */
function followers(all) {
  const rows = all.map(({ source, url, branch, health, revision, author, subject, applied_at, checked_at, error }) => [
    html("span", { class: `badge ${health === "ok" ? "ready" : "parked"}` }, health),
    [html("div", {}, source ?? "not read yet"), html("div", { class: "quiet path" }, `${branch} of ${url}`)],
    [
      revision && html("div", {}, html("code", {}, revision.slice(0, 10)), ` ${subject ?? ""}`),
      applied_at && html("div", { class: "quiet" }, author && `${author}, `, "applied ", moment(applied_at)),
      error && html("div", { class: "failure" }, error),
    ],
    moment(checked_at),
  ]);
  return card("Followed repositories", table("followers stacks", ["Health", "Source", "Last commit", "Fetched"], rows));
}

/** @param {Overview} overview */
function accounts(overview) {
  const phases = Object.keys(PHASES).filter((phase) => overview.phases[phase]);
  const worstFirst = overview.accounts.toSorted((a, b) => {
    const differences = phases.map((phase) => (phase === "ready" ? 0 : (b.phases[phase] ?? 0) - (a.phases[phase] ?? 0)));
    return differences.find(Boolean) ?? 0;
  });
  const rows = worstFirst.map(({ account, total, phases: counts }) => {
    const glob = `${account}/**`;
    const cell = (/** @type {string} */ phase) => {
      const count = counts[phase];
      return count ? html("a", { class: `count ${phase}`, href: listHref({ glob, phase }) }, number(count)) : "";
    };
    const name = html("a", { class: "path", href: listHref({ glob }) }, account);
    return [name, bar(counts, total), ...phases.map(cell), number(total)];
  });
  return card("Accounts", table("accounts", ["Account", "", ...phases, "Total"], rows));
}

/**
 * @param {Counts} counts
 * @param {number} total
 */
function bar(counts, total) {
  // One failure among thousands must still be seen.
  const widths = Object.keys(PHASES).map((phase) => ({ phase, width: counts[phase] ? Math.max(counts[phase] / total, 0.015) : 0 }));
  let end = 0;
  const parts = widths
    .filter(({ width }) => width > 0)
    .map(({ phase, width }) => svg("rect", { class: phase, x: (end += width) - width, width, height: 1 }));
  return svg("svg", { class: "bar", viewBox: `0 0 ${end} 1`, preserveAspectRatio: "none", "aria-hidden": "true" }, parts);
}
