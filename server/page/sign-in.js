// Signing in, with a token or at the server's provider, and signing out.

import { json, messageOf, token } from "./api.js";
import { caller } from "./caller.js";
import { CHANGED, announce, openDialog } from "./dialog.js";
import { html } from "./dom.js";
import { button } from "./parts.js";

const FLOW_KEY = "trimtab-sign-in";

/** Why the last sign-in at the provider failed. */
let providerFailure = "";

const isSession = () => token.get()?.startsWith("session-");

async function goToProvider() {
  try {
    const { url, flow } = await json("/auth/start", {});
    sessionStorage.setItem(FLOW_KEY, JSON.stringify({ flow, hash: location.hash }));
    location.assign(url);
  } catch (error) {
    announce(messageOf(error));
  }
}

/** If the provider has just sent the reader back, gets their session, and returns to the view that they asked for. */
export async function finishSignIn() {
  const { code, state, error, error_description: description } = Object.fromEntries(new URLSearchParams(location.search));
  if (!code && !error) return;
  const { flow, hash = "" } = JSON.parse(sessionStorage.getItem(FLOW_KEY) ?? "{}");
  sessionStorage.removeItem(FLOW_KEY);
  history.replaceState(null, "", location.pathname + hash);
  if (!flow) providerFailure = "The sign-in was begun in another tab. Begin again.";
  else if (error) providerFailure = `The provider refused: ${description ?? error}`;
  else providerFailure = await json("/auth/finish", { code, state, flow }).then((session) => token.set(session.token) ?? "", messageOf);
}

/** @param {string | null} refusal What the server said of a token that it knows. */
export async function signInForm(refusal) {
  const unknown = isSession() ? "Your session has ended." : "That is not this server's token.";
  const failure = token.get() ? (refusal ?? unknown) : providerFailure;
  token.forget();
  providerFailure = "";
  const { oidc } = await json("/auth/methods").catch(() => ({}));
  const field = html("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "current-password" });
  const form = html(
    "form",
    { class: "card sign-in" },
    html("h1", {}, "Sign in"),
    failure && html("p", { class: "failure", role: "alert" }, failure),
    oidc && html("p", {}, button("Use single sign-on", goToProvider, "primary")),
    html("label", {}, oidc ? "Or an API token" : "API token", field),
    html("button", { class: oidc ? "" : "primary" }, "Sign in"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    token.set(field.value.trim());
    dispatchEvent(new Event(CHANGED));
  };
  return form;
}

function showToken() {
  const server = new URL(".", location.href).href;
  const dialog = openDialog(
    "Token",
    html("p", {}, "With these, commands go through this server under your name, until your session ends."),
    html("pre", { class: "edits" }, `export TRIMTAB_SERVER=${server}\nexport TRIMTAB_API_TOKEN=${token.get()}`),
    html("div", { class: "tools" }, button("Close", () => dialog.close())),
  );
}

async function signOut() {
  if (isSession()) await json("sign-out", {}).catch((error) => announce(`The session could not be ended: ${messageOf(error)}`));
  token.forget();
  dispatchEvent(new Event(CHANGED));
}

/** The header's name, roles and buttons. */
export function account() {
  const roles = caller.grants.map(({ role, within }) => (within.includes("**") ? role : `${role} within ${within.join(", ")}`));
  return [
    caller.name && html("b", { title: roles.join("; ") }, caller.name),
    isSession() && button("Token", showToken),
    token.get() && button("Sign out", signOut),
  ];
}
