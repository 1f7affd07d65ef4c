// Each action asks who and why, and says what it will do, before it does it.

import { json, messageOf } from "./api.js";
import { planChanges } from "./changes.js";
import { byId, html } from "./dom.js";
import { button, counted, log } from "./parts.js";

/** @import { Child } from "./dom.js" */

const NAME_KEY = "trimtab-name";
const NOTICE_MS = 8000;

/** Sent to the window once an action has changed something. */
export const CHANGED = "trimtab-changed";

let noticeTimer = 0;

/** @param {string} text */
function announce(text) {
  byId("notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => byId("notice").replaceChildren(), NOTICE_MS);
}

/**
 * @param {string} verb
 * @param {Child[]} content
 * @param {(signature: {by: string, reason?: string}) => Promise<string>} act Gives what to announce.
 */
function confirm(verb, content, act) {
  const name = html("input", { required: true, maxlength: 60, value: localStorage.getItem(NAME_KEY) });
  const reason = html("input", { maxlength: 500 });
  const failure = html("p", { class: "failure", role: "alert" });
  const submit = html("button", { class: "primary" }, verb);
  const form = html(
    "form",
    {},
    html("h2", {}, verb),
    content,
    html("label", {}, "Reason", reason),
    html("label", {}, "Your name", name),
    failure,
    html("div", { class: "tools" }, button("Cancel", () => dialog.close()), submit),
  );
  const dialog = html("dialog", { "aria-label": verb }, form);
  dialog.onclose = () => dialog.remove();
  form.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    localStorage.setItem(NAME_KEY, name.value);
    try {
      announce(await act({ by: name.value, reason: reason.value || undefined }));
      dialog.close();
    } catch (error) {
      if (dialog.open) failure.textContent = messageOf(error);
      else announce(messageOf(error));
    }
    submit.disabled = false;
    dispatchEvent(new Event(CHANGED));
  };
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * @param {string} glob
 * @param {string[]} phase
 * @param {number} count
 */
export function request(glob, phase, count) {
  const which = phase.length > 0 ? `, if ${phase.join(" or ")}` : "";
  const text = html("p", {}, "Runs ", html("code", {}, glob), `${which}: ${counted(count, "resource")} now. Dependants follow.`);
  confirm("Run again", [text], async (signature) => {
    const { requested } = await json("request", { glob, phase, ...signature });
    return `Requested ${counted(requested.length, "run")}.`;
  });
}

/** @param {string} glob */
export function pause(glob) {
  const field = html("input", { required: true, value: glob, placeholder: "aws/prod/**", spellcheck: "false" });
  const text = html("p", {}, "No new run starts for what matches, even if it is declared later. Runs that have started go on.");
  confirm("Pause", [text, html("label", {}, "Glob", field)], async (signature) => {
    const { paused } = await json("pause", { glob: field.value.trim(), ...signature });
    return `Paused ${field.value}: ${counted(paused.length, "resource")} now.`;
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
    await json(`resources/${path}/approve`, { plan_id, ...signature });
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
