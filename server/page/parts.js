// The small pieces that several views show.

import { html } from "./dom.js";

/** @import { Child } from "./dom.js" */

/** The most urgent first. */
export const PHASES = {
  parked: "Gave up; needs a change, a request or a redrive",
  blocked: "Needs a resource that is settled but not ready",
  held: "Stopped short, to wait for a person",
  retrying: "Failed, and will be tried again",
  paused: "Starts no run until it is resumed",
  orphaned: "Its source no longer declares it",
  waiting: "Waits for a parent, a slot or its wave",
  queued: "Waits for a worker",
  running: "A run is going on",
  ready: "Up to date",
};

/** @param {number} count */
export const number = (count) => count.toLocaleString("en");

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} phase */
export const badge = (phase) => html("span", { class: `badge ${phase}` }, phase);

/**
 * The phase, and a pause or a waiting request that the phase does not tell of.
 * @param {Row} row
 */
export function badges({ phase, paused, requested }) {
  return [badge(phase), paused && phase !== "paused" && badge("paused"), requested && phase !== "queued" && badge("requested")];
}

/** @param {string} path */
export const resourceHref = (path) => `#/resources/${path}`;

/** @param {string} path */
export const resourceLink = (path) => html("a", { class: "path", href: resourceHref(path) }, path);

/** @param {string} glob Or a path. */
export const globLink = (glob) => (glob.includes("*") ? html("a", { class: "path", href: listHref({ glob }) }, glob) : resourceLink(glob));

/** @param {Record<string, string | null | undefined>} filter Empty values are left out. */
export function queryOf(filter) {
  return new URLSearchParams(Object.entries(filter).flatMap(([name, value]) => (value ? [[name, value]] : [])));
}

/** @param {Record<string, string | null | undefined>} filter */
export const listHref = (filter) => `#/resources?${queryOf(filter)}`;

/**
 * @param {string} label
 * @param {() => void} onclick
 */
export const button = (label, onclick, kind = "") => html("button", { type: "button", class: kind, "data-key": label, onclick }, label);

/**
 * @param {Child | Child[]} title
 * @param {(Child | Child[])[]} content
 */
export const card = (title, ...content) => html("section", { class: "card" }, html("h2", {}, title), ...content);

/**
 * @param {Child | Child[]} title
 * @param {Child[]} tools
 */
export function heading(title, ...tools) {
  return html("div", { class: "heading" }, html("h1", {}, title), html("div", { class: "tools" }, tools));
}

/** @param {(Child | Child[])[]} text */
export const quiet = (...text) => html("p", { class: "quiet" }, ...text);

/**
 * @param {string} kind
 * @param {string[]} titles
 * @param {(Child | Child[])[][]} rows
 * @param {string[]} [keys] What each row is about.
 */
export function table(kind, titles, rows, keys) {
  /** @type {(cells: (Child | Child[])[], place: number) => Node} */
  const row = (cells, place) => html("tr", { "data-key": keys?.[place] }, cells.map((cell) => html("td", {}, cell)));
  const head = html("thead", {}, html("tr", {}, titles.map((title) => html("th", { scope: "col" }, title))));
  const body = html("tbody", {}, rows.map(row));
  return html("div", { class: "scrolls" }, html("table", { class: kind }, head, body));
}

/** @param {string} text A module's output, whose colour codes would be noise here. */
export function log(text) {
  return html("pre", { class: "log", tabindex: 0 }, html("code", {}, text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "")));
}
