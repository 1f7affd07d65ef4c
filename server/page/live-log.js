// Follows the output of a run that is going. Nothing of it is kept once the run ends or the reader leaves.

import { json, messageOf, routeOf } from "./api.js";
import { CHANGED } from "./dialog.js";
import { html, update } from "./dom.js";
import { log, queryOf, quiet, resourceHref } from "./parts.js";

const POLL_MS = 700;
const KEPT_CHARACTERS = 500_000;
const NOTES = {
  waiting: "Waiting for the run to start.",
  running: "Following the run.",
  unanswered: "No worker that can see this run has answered yet.",
  ended: "",
};

/** @type {{path: string, text: string, note: string} | null} */
let following = null;

const content = () => (following ? [quiet(following.note), following.text && log(following.text)] : []);

/** @param {string} path */
export const liveLog = (path) => following?.path === path && html("div", { id: "live" }, content());

export function stopFollowing() {
  following = null;
  dispatchEvent(new Event(CHANGED));
}

/** @param {string} path */
export async function follow(path) {
  const own = (following = { path, text: "", note: NOTES.running });
  dispatchEvent(new Event(CHANGED));
  let position = queryOf({});
  while (following === own && location.hash.split("?")[0] === resourceHref(path)) {
    try {
      /** @type {LivePiece} */
      const piece = await json(`${routeOf(path)}/logs/live?${position}`);
      if (piece.state === "ended") break;
      position = queryOf({ run: piece.run_id, from: String(piece.next) });
      [own.text, own.note] = [(own.text + piece.log).slice(-KEPT_CHARACTERS), NOTES[piece.state]];
    } catch (error) {
      own.note = `Cannot follow: ${messageOf(error)}.`;
    }
    const place = document.getElementById("live");
    if (place) update(place, content());
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
  if (following === own) stopFollowing();
}
