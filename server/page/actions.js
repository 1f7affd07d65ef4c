// What the buttons do.

import { countOf, json, messageOf, routeOf } from "./api.js";
import { planChanges } from "./changes.js";
import { announce, confirm } from "./dialog.js";
import { html } from "./dom.js";
import { counted, log, number, queryOf, quiet } from "./parts.js";
import { withLocalTimes } from "./time.js";

/** @import { Child } from "./dom.js" */

/** This many of the longest paths fit the body of one call. */
const PATHS_PER_CALL = 200;
const PATHS_SHOWN = 12;

/**
 * @param {string[]} paths
 * @param {object} rest The other fields of each call.
 */
async function requestEach(paths, rest) {
  /** @type {{requested: string[], held_back?: Row[]}[]} */
  const answers = [];
  for (let start = 0; start < paths.length; start += PATHS_PER_CALL) {
    answers.push(await json("request", { paths: paths.slice(start, start + PATHS_PER_CALL), ...rest }));
  }
  return { requested: answers.flatMap((answer) => answer.requested), held: answers.flatMap((answer) => answer.held_back ?? []) };
}

/** @param {Child[][]} items */
function shortList(items) {
  const more = items.length - PATHS_SHOWN;
  return html("ul", {}, items.slice(0, PATHS_SHOWN).map((item) => html("li", {}, item)), more > 0 && html("li", {}, `and ${number(more)} more`));
}

/**
 * Requests exactly the paths that the dialog counts, whatever has changed by the time that it is confirmed.
 * @param {string[] | Promise<string[]>} paths
 */
export async function request(paths) {
  try {
    const { requested, held } = await requestEach(await paths, { dry_run: true });
    const heldPaths = new Set(held.map(({ path }) => path));
    const free = requested.filter((path) => !heldPaths.has(path));
    const content = [
      free.length > 0 && html("p", {}, `Runs ${counted(free.length, "resource")}. Dependants follow.`),
      free.length > 0 && shortList(free.map((path) => [html("code", {}, path)])),
      held.length > 0 && html("p", {}, `The request of ${counted(held.length, "resource")} will wait:`),
      held.length > 0 && shortList(held.map(({ path, reason }) => [html("code", {}, path), ` ${withLocalTimes(reason)}`])),
    ];
    confirm("Run again", content, async (signature) => {
      const done = await requestEach(requested, signature);
      return `Requested ${counted(done.requested.length, "run")}${held.length > 0 ? `, of which ${number(held.length)} will wait` : ""}.`;
    });
  } catch (error) {
    announce(messageOf(error));
  }
}

/**
 * @param {string} path
 * @param {Run} run
 */
export function cancel(path, { run_id }) {
  const text = html("p", {}, "Interrupts this run of ", html("code", {}, path), ", and parks the resource until a request or a change.");
  const act = async (/** @type {object} */ signature) => {
    await json("cancel", { glob: path, run_id, ...signature });
    return `Told the run of ${path} to stop.`;
  };
  confirm("Cancel run", [text], act, "Keep running");
}

/** @param {number} count */
const matching = (count) => (count > 0 ? `matches ${counted(count, "resource")} now` : "matches no resource now, so check it for a typo");

/** @param {string} glob */
export function pause(glob) {
  const field = html("input", { required: true, value: glob, placeholder: "aws/prod/**", spellcheck: "false" });
  const text = html("p", {}, "No new run starts for what matches, even if it is declared later. Runs that have started go on.");
  const matched = quiet();
  const countMatches = async () => {
    const typed = field.value.trim();
    const words = typed && (await countOf(queryOf({ glob: typed })).then((count) => `It ${matching(count)}.`, messageOf));
    if (typed === field.value.trim()) matched.textContent = words;
  };
  field.oninput = countMatches;
  countMatches();
  confirm("Pause", [text, html("label", {}, "Glob", field), matched], async (signature) => {
    const { paused } = await json("pause", { glob: field.value.trim(), ...signature });
    return `Paused ${field.value}, which ${matching(paused.length)}.`;
  });
}

/**
 * Asks for a resume, and announces `done` with whatever still holds.
 * @param {string} verb
 * @param {Child[]} text
 * @param {{id?: string, glob?: string, rollout?: boolean}} target
 * @param {string} done
 */
function resume(verb, text, target, done) {
  confirm(verb, [html("p", {}, text)], async (signature) => {
    const { warnings } = await json("resume", { ...target, ...signature });
    return [done, ...warnings].join("; ");
  });
}

/** @param {Pause} pause */
const describe = ({ glob, by, reason }) => ["the pause of ", html("code", {}, glob), ` by ${by}`, reason && ` (${reason})`];

/** @param {Pause} pause */
export function endPause(pause) {
  const text = ["Ends ", ...describe(pause), ". Other pauses and halted rollouts stay as they are."];
  resume("Resume", text, { id: pause.id }, `Ended the pause of ${pause.glob}`);
}

/**
 * @param {Pause} pause
 * @param {string} path
 */
export function exempt(pause, path) {
  const text = ["Frees ", html("code", {}, path), " from ", ...describe(pause), ". That pause goes on holding the rest."];
  resume("Exempt", text, { id: pause.id, glob: path }, `Exempted ${path}`);
}

/** @param {string} glob */
export function resumeRollout(glob) {
  const text = ["Lets the halted rollouts in ", html("code", {}, glob), " go on. Pauses stay as they are."];
  resume("Resume", text, { glob, rollout: true }, `Resumed the rollout of ${glob}`);
}

/** @param {Plan} plan */
export function approve(plan) {
  const { path, plan_id } = plan;
  const text = html("p", {}, "The next run of ", html("code", {}, path), " applies this, if it plans the same again.");
  confirm("Approve", [text, planChanges(plan)], async (signature) => {
    await json(`${routeOf(path)}/approve`, { plan_id, ...signature });
    return `Approved the plan of ${path}.`;
  });
}

/** @param {DeadLetterGroup} group */
export function redrive({ cause, count, resolved }) {
  const text = html("p", {}, `Sends ${counted(count - resolved, "dead letter")} back to the queue, which revives the resources that are parked.`, resolved > 0 && ` Removes the ${resolved} resolved.`);
  confirm("Redrive", [text, log(cause)], async (signature) => {
    const { redriven, removed } = await json("dead-letters/redrive", { group: cause, ...signature });
    return `Redrove ${counted(redriven, "dead letter")}${removed > 0 ? `, and removed ${removed} resolved` : ""}.`;
  });
}
