// Chooses the view from the address, and keeps it fresh while the tab is seen.

import { CHANGED } from "./actions.js";
import { ApiError, json, messageOf, token } from "./api.js";
import { deadLettersView } from "./dead-letters.js";
import { byId, html, update } from "./dom.js";
import { listView } from "./list.js";
import { overviewView } from "./overview.js";
import { button, listHref, moment, number, quiet } from "./parts.js";
import { pausesView } from "./pauses.js";
import { plansView } from "./plans.js";
import { resourceView } from "./resource.js";

/** @import { Child } from "./dom.js" */

const POLL_MS = 2000;
const TYPING_MS = 150;

/** @type {{route: string, title: string, view: (context: Context) => Child[] | Promise<Child[]>, count?: (context: Context) => number}[]} */
const TABS = [
  { route: "", title: "Overview", view: overviewView },
  { route: "resources", title: "Resources", view: listView },
  { route: "plans", title: "Held plans", view: plansView, count: ({ overview }) => overview.held_plans },
  { route: "pauses", title: "Pauses", view: pausesView, count: ({ pauses }) => pauses.filter((rule) => rule.paused).length },
  { route: "dead-letters", title: "Dead letters", view: deadLettersView },
];

const search = /** @type {HTMLInputElement} */ (byId("search"));
/** Only the latest refresh may draw, so a slow answer never covers a newer one. */
let latestRefresh = 0;
let pollTimer = 0;
let typingTimer = 0;
/** @type {string | null} */
let drawnRoute = null;

function address() {
  const [, route = "", query] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const [first, ...rest] = route.split("/");
  return { route, tab: TABS.find((tab) => tab.route === first), path: rest.join("/"), query: new URLSearchParams(query) };
}

/**
 * @param {string | null} route
 * @param {Child[]} content
 */
function draw(route, content) {
  if (route !== drawnRoute) {
    byId("view").replaceChildren();
    scrollTo(0, 0);
  }
  drawnRoute = route;
  update(byId("view"), content);
}

/** @param {Context} context */
function drawHeader(context) {
  const links = TABS.map((tab) => {
    const count = tab.count?.(context);
    const attributes = { href: `#/${tab.route}`, "aria-current": tab === address().tab && "page" };
    return html("a", attributes, tab.title, count ? html("span", { class: "badge held" }, number(count)) : null);
  });
  update(byId("tabs"), links);
  const signOut = () => {
    token.forget();
    refresh();
  };
  update(byId("freshness"), [
    html("span", {}, "read ", moment(context.overview.read_at)),
    token.get() && button("Sign out", signOut),
  ]);
}

/** @param {string} trouble Empty if all is well. */
function warn(trouble) {
  update(byId("alert"), [trouble || null]);
  document.body.classList.toggle("stale", trouble !== "");
}

function drawSignIn() {
  const wasRefused = token.get() !== null;
  token.forget();
  const field = html("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "current-password" });
  const form = html(
    "form",
    { class: "card sign-in" },
    html("h1", {}, "Sign in"),
    html("label", {}, "API token", field),
    wasRefused && html("p", { class: "failure", role: "alert" }, "That is not this server's token."),
    html("button", { class: "primary" }, "Sign in"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    token.set(field.value.trim());
    refresh();
  };
  ["tabs", "freshness", "view"].forEach((id) => byId(id).replaceChildren());
  warn("");
  draw(null, [form]);
  field.focus();
}

async function refresh() {
  clearTimeout(pollTimer);
  const turn = ++latestRefresh;
  const { route, tab, path, query } = address();
  try {
    const [overview, pauses] = await Promise.all([json("overview"), json("pauses")]);
    if (turn !== latestRefresh) return;
    const context = { overview, pauses, query };
    drawHeader(context);
    if (route !== drawnRoute) draw(route, [quiet("Loading…")]);
    const content = await (tab?.route === "resources" && path ? resourceView(path, context) : tab?.view(context));
    if (turn !== latestRefresh) return;
    document.title = `${path || tab?.title || "Not found"} · trimtab`;
    draw(route, content ?? [quiet("There is no such page.")]);
    warn("");
  } catch (error) {
    if (turn !== latestRefresh) return;
    const status = error instanceof ApiError ? error.status : 0;
    if (status === 401) return drawSignIn();
    if (status === 400 || status === 404) {
      draw(route, [quiet(messageOf(error))]);
      warn("");
    } else {
      if (route !== drawnRoute) draw(route, []);
      warn(`Not up to date: ${status ? messageOf(error) : `the server does not answer (${messageOf(error)})`}. Trying again.`);
    }
  }
  pollTimer = setTimeout(() => document.hidden || refresh(), POLL_MS);
}

function followAddress() {
  const { query } = address();
  search.value = query.get("search") ?? query.get("glob") ?? "";
  refresh();
}

function followSearch() {
  const { route, query } = address();
  const text = search.value.trim();
  const href = listHref({ phase: query.get("phase"), [text.includes("*") ? "glob" : "search"]: text });
  // One step back leaves the search, however much was typed.
  if (route === "resources") history.replaceState(null, "", href);
  else history.pushState(null, "", href);
  refresh();
}

search.addEventListener("input", () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(followSearch, TYPING_MS);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  search.focus();
  search.select();
});
addEventListener("hashchange", followAddress);
addEventListener(CHANGED, refresh);
// The sign-in form is left alone, as its reader may have gone to fetch the token.
document.addEventListener("visibilitychange", () => document.hidden || drawnRoute === null || refresh());
followAddress();
