// Resources that match a search or a filter, a page at a time.

import { pause, request } from "./actions.js";
import { call, countOf, json } from "./api.js";
import { may } from "./caller.js";
import { html } from "./dom.js";
import { PHASES, badges, button, counted, heading, listHref, number, queryOf, quiet, resourceLink, table } from "./parts.js";
import { withLocalTimes } from "./time.js";

const PAGE_ROWS = "100";
/** The most resources that one button runs. */
const MOST_REQUESTED = 10_000;

/** @param {Context} context */
export async function listView({ overview, query }) {
  const [glob, phase, reason, search, after] = ["glob", "phase", "reason", "search", "after"].map((name) => query.get(name));
  const filter = { glob, phase, reason, search };
  const response = await call(`resources?${queryOf({ ...filter, after, limit: PAGE_ROWS })}`);
  /** @type {Row[]} */
  const rows = await response.json();
  const total = Number(response.headers.get("x-total-count"));
  const next = response.headers.get("x-next-after");

  const chosen = phase?.split(",") ?? [];
  const phaseChip = (/** @type {string} */ name) => {
    const isOn = chosen.includes(name);
    const toggled = isOn ? chosen.filter((other) => other !== name) : [...chosen, name];
    const href = listHref({ ...filter, phase: toggled.join(",") });
    return html("a", { class: `chip ${name}`, "aria-current": isOn && "true", href }, name);
  };
  const inOtherPhases = phase && (search || glob) ? (await countOf(queryOf({ ...filter, phase: null }))) - total : 0;
  const canAct = total > 0 && may("operator");
  /** @returns {Promise<string[]>} */
  const allPaths = async () => (next || after ? await json(`resources?${queryOf({ ...filter, limit: String(MOST_REQUESTED) })}`) : rows).map(pathOf);
  return [
    heading(
      counted(total, "resource"),
      glob && html("a", { href: `#/activity?${queryOf({ glob })}` }, "Activity"),
      canAct && total <= MOST_REQUESTED && Object.values(filter).some(Boolean) && button("Run all again", () => request(allPaths())),
      // A pause takes a glob, so it is offered only when that alone makes this list.
      canAct && !phase && !search && !reason && glob != null && button("Pause all", () => pause(glob)),
    ),
    html(
      "div",
      { class: "chips" },
      Object.keys(PHASES).filter((name) => overview.phases[name] || chosen.includes(name)).map(phaseChip),
      reason && html("a", { class: "chip", "aria-current": "true", href: listHref({ ...filter, reason: null }) }, `${reason} ×`),
    ),
    inOtherPhases > 0 &&
      quiet(`The phase filter hides ${number(inOtherPhases)} more. `, html("a", { href: listHref({ ...filter, phase: null }) }, "Show every phase")),
    html(
      "section",
      { class: "card" },
      rows.length === 0
        ? quiet("No resource matches.")
        : table("resources stacks", ["Path", "Phase", "Generation", "Attempts", "Reason"], rows.map(cells), rows.map(pathOf)),
    ),
    html(
      "div",
      { class: "tools" },
      after && html("a", { href: listHref(filter) }, "First page"),
      next && html("a", { href: listHref({ ...filter, after: next }) }, "Next page"),
    ),
  ];
}

/** @param {Row} row */
const pathOf = ({ path }) => path;

/** @param {Row} row */
function cells(row) {
  const { path, generation, applied_generation: applied, attempts, reason } = row;
  return [resourceLink(path), badges(row), applied === generation ? generation : `${applied} → ${generation}`, attempts || "", withLocalTimes(reason)];
}
