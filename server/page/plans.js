// Plans that wait for approval.

import { approve } from "./actions.js";
import { json } from "./api.js";
import { may } from "./caller.js";
import { planChanges, sinceApplied } from "./changes.js";
import { html, keyed } from "./dom.js";
import { button, card, counted, heading, number, quiet, resourceHref, resourceLink } from "./parts.js";
import { moment } from "./time.js";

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
  // The list of plans leaves out the values of its later ones, and no one should approve those unseen.
  const isWhole = plan.changes !== undefined;
  const edits = sinceApplied(plan);
  const approval = may("approver", plan.path) ? button("Approve", () => approve(plan), "primary") : html("span", { class: "quiet" }, "needs an approver");
  const section = card(
    [title, isWhole ? approval : html("a", { href: resourceHref(plan.path) }, "Review")],
    html("p", {}, plan.reason),
    planChanges(plan),
    edits && html("div", {}, quiet("Changed since it was last applied:"), edits),
    quiet("Plan ", html("code", {}, plan.plan_id), plan.held_at ? [", held ", moment(plan.held_at)] : null),
  );
  return keyed(`${plan.path} ${plan.plan_id}`, section);
}
