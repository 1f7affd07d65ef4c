// Dead letters, grouped by cause.

import { redrive } from "./actions.js";
import { json } from "./api.js";
import { html } from "./dom.js";
import { button, card, counted, heading, moment, number, quiet, resourceLink, table } from "./parts.js";

export async function deadLettersView() {
  /** @type {DeadLetters} */
  const { total, whole, groups, read_at } = await json("dead-letters");
  return [
    heading(counted(total, "dead letter"), html("span", { class: "quiet" }, "listed ", moment(read_at))),
    !whole && quiet("There are more than one listing reads."),
    total === 0 && quiet("A parked resource, or a message that cannot be read, would leave one here."),
    ...groups.map(groupCard),
  ];
}

/** @param {DeadLetterGroup} group */
function groupCard(group) {
  const { cause, count, resolved, letters } = group;
  const rows = letters.map((letter) => [
    letter.path ? resourceLink(letter.path) : html("code", {}, letter.body),
    letter.resolved ? html("span", { class: "badge ready" }, "resolved") : "",
    letter.cause,
  ]);
  const listed = letters.length < count ? `The first ${number(letters.length)}` : counted(count, "letter");
  return card(
    [html("span", { class: "badge parked" }, number(count)), html("span", { class: "cause" }, cause), button("Redrive", () => redrive(group))],
    resolved > 0 && quiet(`${number(resolved)} resolved: the resource has become ready since.`),
    html("details", {}, html("summary", {}, listed), table("letters", ["Resource or body", "", "Cause"], rows)),
  );
}
