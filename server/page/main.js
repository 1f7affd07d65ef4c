// Chooses the view from the address, and keeps it fresh while the tab is seen.

import { activityView } from "./activity.js";
import { ApiError, json, messageOf } from "./api.js";
import { readCaller } from "./caller.js";
import { deadLettersView } from "./dead-letters.js";
import { CHANGED } from "./dialog.js";
import { byId, html, update } from "./dom.js";
import { revealOwnNode } from "./graph.js";
import { listView } from "./list.js";
import { overviewView } from "./overview.js";
import { listHref, number, quiet } from "./parts.js";
import { pausesView } from "./pauses.js";
import { plansView } from "./plans.js";
import { resourceView } from "./resource.js";
import { enterEntry, leaveEntry } from "./scroll.js";
import { onSearch, showSearch } from "./search.js";
import { account, finishSignIn, signInForm } from "./sign-in.js";
import { ageMoments, length, moment } from "./time.js";

/** @import { Child } from "./dom.js" */

const POLL_MS = 2000;
const TICK_MS = 500;
/** A refresh that has had no answer for this long is warned of. */
const PATIENCE_MS = 5000;

/** @type {{route: string, title: string, view: (context: Context) => Child[] | Promise<Child[]>, count?: (context: Context) => number | null}[]} */
const TABS = [
  { route: "", title: "Overview", view: overviewView },
  { route: "resources", title: "Resources", view: listView },
  { route: "plans", title: "Held plans", view: plansView, count: ({ overview }) => overview.held_plans },
  { route: "pauses", title: "Pauses", view: pausesView, count: ({ pauses }) => pauses.filter((rule) => rule.paused).length },
  { route: "dead-letters", title: "Dead letters", view: deadLettersView, count: ({ overview }) => overview.dead_letters },
  { route: "activity", title: "Activity", view: activityView },
];

/** Only the latest refresh may draw, so a slow answer never covers a newer one. */
let latestRefresh = 0;
let pollTimer = 0;
/** When the first refresh that is still unanswered began. @type {number | null} */
let askedAt = null;
/** The route and page that are drawn, or null for the sign-in form. @type {string | null} */
let drawnView = null;

function address() {
  const [, route = "", search] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const [[first, ...rest], query] = [route.split("/"), new URLSearchParams(search)];
  const view = `${route} ${query.get("after") ?? query.get("before")}`;
  return { route, view, tab: TABS.find((tab) => tab.route === first), path: rest.join("/"), query };
}

/**
 * @param {string | null} view
 * @param {Child[]} content
 */
function draw(view, content) {
  if (view !== drawnView) {
    leaveEntry();
    byId("view").replaceChildren();
    scrollTo(0, 0);
  }
  drawnView = view;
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
  update(byId("freshness"), [html("span", {}, "read ", moment(context.overview.read_at)), ...account()]);
}

/** @param {string} trouble Empty if all is well. */
function warn(trouble) {
  update(byId("alert"), [trouble ? `Not up to date: ${trouble}. Trying again.` : null]);
  document.body.classList.toggle("stale", trouble !== "");
}

/** @param {string | null} refusal */
async function drawSignIn(refusal) {
  ["tabs", "freshness", "view"].forEach((id) => byId(id).replaceChildren());
  warn("");
  draw(null, [await signInForm(refusal)]);
  byId("view").querySelector("input")?.focus();
}

async function refresh() {
  clearTimeout(pollTimer);
  askedAt ??= Date.now();
  const turn = ++latestRefresh;
  const { view, tab, path, query } = address();
  /** @type {Context | undefined} */
  let context;
  try {
    const [overview, pauses] = await Promise.all([json("overview"), json("pauses"), readCaller()]);
    if (turn !== latestRefresh) return;
    context = { overview, pauses, query };
    drawHeader(context);
    if (view !== drawnView) draw(view, [quiet("Loading…")]);
    const content = await (tab?.route === "resources" && path ? resourceView(path, context) : tab?.view(context));
    if (turn !== latestRefresh) return;
    document.title = `${path || tab?.title || "Not found"} · trimtab`;
    draw(view, content ?? [quiet("There is no such page.")]);
    revealOwnNode();
    enterEntry();
    warn("");
  } catch (error) {
    if (turn !== latestRefresh) return;
    const status = error instanceof ApiError ? error.status : 0;
    if (status === 401 || (status === 403 && !context)) {
      askedAt = null;
      return drawSignIn(status === 403 ? messageOf(error) : null);
    }
    const isRefused = [400, 403, 404].includes(status);
    if (isRefused || view !== drawnView) draw(view, [isRefused && quiet(messageOf(error))]);
    warn(isRefused ? "" : messageOf(error));
  }
  askedAt = null;
  pollTimer = setTimeout(() => document.hidden || refresh(), POLL_MS);
}

function tick() {
  ageMoments();
  const waited = askedAt === null ? 0 : Date.now() - askedAt;
  if (waited > PATIENCE_MS) warn(`the server has not answered for ${length(waited)}`);
}

function followAddress() {
  showSearch(address().query);
  refresh();
}

onSearch((filter) => {
  const { route, query } = address();
  const href = listHref({ phase: query.get("phase"), ...filter });
  // One step back leaves the search, however much was typed.
  if (route === "resources") history.replaceState(null, "", href);
  else history.pushState(null, "", href);
  refresh();
});
addEventListener("hashchange", followAddress);
addEventListener(CHANGED, refresh);
// The sign-in form is left alone, as its reader may have gone to fetch the token.
document.addEventListener("visibilitychange", () => document.hidden || drawnView === null || refresh());
setInterval(tick, TICK_MS);
await finishSignIn();
followAddress();
