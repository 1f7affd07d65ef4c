// Dead letters, grouped by cause, with one row for each resource.

import { redrive } from "./actions.js";
import { json } from "./api.js";
import { may } from "./caller.js";
import { html, keyed } from "./dom.js";
import { button, card, counted, heading, number, quiet, resourceLink, table } from "./parts.js";
import { moment } from "./time.js";

const USUAL_ROWS = 20;
const MOST_ROWS = 10_000;

/** @param {Context} context */
export async function deadLettersView({ query }) {
  /** @type {DeadLetters} */
  const { total, whole, groups, read_at } = await json(`dead-letters?limit=${query.has("all") ? MOST_ROWS : USUAL_ROWS}`);
  return [
    heading(counted(total, "dead letter"), html("span", { class: "quiet" }, "listed ", moment(read_at))),
    !whole && quiet("There are more than one listing reads."),
    total === 0 && quiet("A parked resource, or a message that cannot be read, would leave one here."),
    ...groups.map((group) => keyed(group.cause, groupCard(group))),
  ];
}

/** @param {DeadLetterGroup} group */
function groupCard(group) {
  const { cause, count, resolved, resources, letters } = group;
  const rows = letters.map((letter) => [
    letter.path ? resourceLink(letter.path) : html("code", {}, letter.body),
    [letter.at && moment(letter.at), letter.times > 1 && `, ${counted(letter.times, "time")}`],
    letter.resolved && html("span", { class: "badge ready" }, "resolved"),
    letter.cause,
  ]);
  const latest = letters[0]?.at;
  return card(
    [html("span", { class: "badge parked" }, number(count)), html("span", { class: "cause" }, cause), may("operator") && button("Redrive", () => redrive(group))],
    resolved > 0 && quiet(`${number(resolved)} resolved: the resource has since become ready, or been cancelled.`),
    html(
      "details",
      {},
      html("summary", {}, counted(count, "letter"), resources < count && ` of ${counted(resources, "resource")}`, latest ? [", the latest ", moment(latest)] : null),
      table("letters stacks", ["Resource or body", "When", "", "Cause"], rows, letters.map(({ path, id }) => path ?? id)),
      letters.length < resources && quiet(`These are the latest ${number(letters.length)}. `, html("a", { href: "#/dead-letters?all" }, "Show all")),
    ),
  );
}
