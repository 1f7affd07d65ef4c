// Resources that match a search or a filter, a page at a time.

import { pause, request } from "./actions.js";
import { call } from "./api.js";
import { html } from "./dom.js";
import { PHASES, badge, button, counted, heading, listHref, queryOf, quiet, resourceLink, table } from "./parts.js";

const PAGE_ROWS = "100";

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
  // An action takes a glob and phases, so it is offered only when they alone make this list.
  const canAct = total > 0 && !search && !reason;
  return [
    heading(
      counted(total, "resource"),
      canAct && Boolean(glob || phase) && button("Run all again", () => request(glob ?? "**", chosen, total)),
      canAct && !phase && glob != null && button("Pause all", () => pause(glob)),
    ),
    html(
      "div",
      { class: "chips" },
      Object.keys(PHASES).filter((name) => overview.phases[name] || chosen.includes(name)).map(phaseChip),
      reason && html("a", { class: "chip", "aria-current": "true", href: listHref({ ...filter, reason: null }) }, `${reason} ×`),
    ),
    html(
      "section",
      { class: "card" },
      rows.length === 0
        ? quiet("No resource matches.")
        : table("resources", ["Path", "Phase", "Generation", "Attempts", "Reason"], rows.map(cells)),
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
function cells({ path, phase, generation, applied_generation: applied, attempts, reason }) {
  return [resourceLink(path), badge(phase), applied === generation ? generation : `${applied} → ${generation}`, attempts || "", reason];
}
