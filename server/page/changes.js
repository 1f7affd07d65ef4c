// A plan with its values, and the edits that led to it.

import { html } from "./dom.js";
import { counted, quiet } from "./parts.js";

/** @param {Attribute} attribute */
function attributeRow({ name, old, new: wanted, forces_replacement: forces }) {
  return html(
    "tr",
    {},
    html("th", { scope: "row" }, name, forces && html("span", { class: "badge parked" }, "forces replacement")),
    html("td", {}, old !== null && html("del", {}, old)),
    html("td", {}, wanted !== null && html("ins", {}, wanted)),
  );
}

/** @param {ChangedObject} object */
function objectItem({ action, address, destructive, note, attributes, attributes_left_out: cut }) {
  const title = [html("span", { class: `badge ${destructive ? "parked" : "running"}` }, action), " ", html("code", {}, address)];
  return html(
    "li",
    {},
    html("div", {}, title, note && html("span", { class: "quiet" }, ` ${note}`)),
    attributes.length > 0 && html("table", {}, html("tbody", {}, attributes.map(attributeRow))),
    cut > 0 && quiet(`${counted(cut, "more attribute")} cut from this plan.`),
  );
}

/**
 * A plan that an earlier version of trimtab made has no values, and is shown by its summary.
 * @param {Review} review
 */
export function planChanges({ changes, plan }) {
  if (!changes) return html("pre", { class: "edits" }, plan.join("\n"));
  const cut = changes.objects_left_out;
  return html(
    "ul",
    { class: "changes", tabindex: 0 },
    changes.objects.map(objectItem),
    cut > 0 && html("li", {}, quiet(`${counted(cut, "more change")} cut from this plan, none of them destructive.`)),
  );
}

/** @param {Review} review */
export function sinceApplied({ since_applied: fields = [] }) {
  return fields.length > 0 && html("pre", { class: "edits" }, fields.flatMap((field) => field.lines).join("\n"));
}
