// Plans that wait for approval.

import { approve } from "./actions.js";
import { json } from "./api.js";
import { html } from "./dom.js";
import { button, card, counted, heading, log, moment, number, quiet, resourceLink } from "./parts.js";

/** @param {Context} context */
export async function plansView({ overview }) {
  /** @type {Plan[]} */
  const plans = await json("plans");
  return [
    heading(counted(Math.max(overview.held_plans, plans.length), "held plan")),
    plans.length === 0 && quiet("No plan waits for approval."),
    overview.held_plans > plans.length && quiet(`These are the first ${number(plans.length)}.`),
    ...plans.map((plan) => planCard(plan, resourceLink(plan.path))),
  ];
}

/**
 * @param {Plan} plan
 * @param {Node | string} title
 */
export function planCard(plan, title) {
  return card(
    [title, button("Approve", () => approve(plan), "primary")],
    html("p", {}, plan.reason),
    log(plan.plan.join("\n")),
    quiet("Plan ", html("code", {}, plan.plan_id), plan.held_at ? [", held ", moment(plan.held_at)] : null),
  );
}
