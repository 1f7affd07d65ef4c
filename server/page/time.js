// Lengths of time, and moments in the reader's own time zone.

import { html } from "./dom.js";

const UTC_TIME = /\d{4}-\d\d-\d\dT[\d:.]+Z/g;

/** @param {number} milliseconds */
export function length(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m`;
  if (seconds < 2 * 86400) return `${Math.floor(seconds / 3600)}h ${Math.floor((seconds % 3600) / 60)}m`;
  return `${Math.floor(seconds / 86400)}d`;
}

/** @param {string} at */
function age(at) {
  const ago = Date.now() - Date.parse(at);
  return ago > -1000 ? `${length(Math.max(ago, 0))} ago` : `in ${length(-ago)}`;
}

/** @param {string} at */
export const localTime = (at) => new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });

/** @param {string} text The server's words, in which times are in UTC. */
export const withLocalTimes = (text) => text.replace(UTC_TIME, localTime);

/** @param {string} at */
export const moment = (at) => html("time", { datetime: at, title: localTime(at) }, age(at));

/** Brings each age on the page up to date, whether or not the server answers. */
export function ageMoments() {
  for (const time of document.querySelectorAll("time")) {
    const text = age(time.dateTime);
    if (time.textContent !== text) time.textContent = text;
  }
}
