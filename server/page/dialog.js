// The dialog that asks who and why, and says what an action will do, before it is done.

import { messageOf } from "./api.js";
import { caller } from "./caller.js";
import { byId, html } from "./dom.js";
import { button } from "./parts.js";

/** @import { Child } from "./dom.js" */

const NAME_KEY = "trimtab-name";
const NOTICE_MS = 8000;

/** Sent to the window when the view needs to be read again. */
export const CHANGED = "trimtab-changed";

let noticeTimer = 0;

/** @param {string} text */
export function announce(text) {
  byId("notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => byId("notice").replaceChildren(), NOTICE_MS);
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
export function openDialog(title, ...content) {
  const dialog = html("dialog", { "aria-label": title }, html("h2", {}, title), content);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * @param {string} verb
 * @param {Child[]} content
 * @param {(signature: {by?: string, reason?: string}) => Promise<string>} act Gives what to announce.
 */
export function confirm(verb, content, act, dismissal = "Cancel") {
  const name = caller.name === null && html("input", { required: true, maxlength: 60, value: localStorage.getItem(NAME_KEY) });
  const reason = html("input", { maxlength: 500 });
  const failure = html("p", { class: "failure", role: "alert" });
  const [dismiss, submit] = [button(dismissal, () => dialog.close()), html("button", { class: "primary" }, verb)];
  const form = html(
    "form",
    {},
    content,
    html("label", {}, "Reason", reason),
    name && html("label", {}, "Your name", name),
    failure,
    html("div", { class: "tools" }, dismiss, submit),
  );
  const dialog = openDialog(verb, form);
  // What has been sent cannot be called back, so the dialog stays until the answer comes.
  const setSent = (/** @type {boolean} */ isSent) => {
    submit.disabled = dismiss.disabled = isSent;
    submit.textContent = isSent ? "Sent…" : verb;
  };
  dialog.onkeydown = (event) => {
    if (event.key === "Escape" && dismiss.disabled) event.preventDefault();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    reason.focus();
    setSent(true);
    if (name) localStorage.setItem(NAME_KEY, name.value);
    try {
      announce(await act({ by: name ? name.value : undefined, reason: reason.value || undefined }));
      dialog.close();
    } catch (error) {
      if (dialog.open) failure.textContent = messageOf(error);
      else announce(messageOf(error));
    }
    setSent(false);
    dispatchEvent(new Event(CHANGED));
  };
}
