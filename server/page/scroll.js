// Brings Back and Forward to where the reader was, once the view has been drawn again.

const MOST_KEPT = 200;

/** @type {Map<number, number>} The scroll position of each entry in the tab's history. */
const positions = new Map();
/** The entry whose view is drawn, or null while one loads. @type {number | null} */
let drawnEntry = null;

history.scrollRestoration = "manual";
const remember = () => drawnEntry !== null && drawnEntry === history.state && positions.set(drawnEntry, scrollY);
addEventListener("scroll", remember);
// A scroll's event comes only with the next frame, which may be after a link has been followed.
addEventListener("click", remember);

export function leaveEntry() {
  drawnEntry = null;
}

export function enterEntry() {
  if (drawnEntry !== null && drawnEntry === history.state) return;
  drawnEntry = history.state ?? Date.now();
  history.replaceState(drawnEntry, "");
  scrollTo(0, positions.get(history.state) ?? scrollY);
  [...positions.keys()].slice(0, -MOST_KEPT).forEach((entry) => positions.delete(entry));
}
