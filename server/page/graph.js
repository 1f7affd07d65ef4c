// A dependency graph, drawn in columns with parents to the left.

import { html, svg } from "./dom.js";
import { resourceHref } from "./parts.js";

const BOX = { width: 216, height: 48 };
const GAP = { x: 52, y: 12 };
const MARGIN = 3;

/**
 * Each node goes one column beyond its furthest parent, and near its parents' rows.
 * @param {GraphNode[]} nodes
 */
function layOut(nodes) {
  /** @type {Map<string, {x: number, y: number}>} */
  const places = new Map();
  let waiting = nodes;
  for (let column = 0; waiting.length > 0; column++) {
    const free = waiting.filter((node) => node.parents.every((parent) => places.has(parent)));
    // Two sources that are applied at once can make a cycle, in which no node is free.
    const members = free.length > 0 ? free : waiting;
    const pull = (/** @type {GraphNode} */ { parents }) =>
      parents.reduce((sum, parent) => sum + (places.get(parent)?.y ?? 0), 0) / (parents.length || 1);
    members.toSorted((a, b) => pull(a) - pull(b)).forEach((node, row) => {
      const y = (row - (members.length - 1) / 2) * (BOX.height + GAP.y);
      places.set(node.path, { x: column * (BOX.width + GAP.x), y });
    });
    waiting = waiting.filter((node) => !places.has(node.path));
  }
  return places;
}

/**
 * @param {string} text
 * @param {number} most
 */
function clip(text, most) {
  const half = Math.floor((most - 1) / 2);
  return text.length > most ? `${text.slice(0, half)}…${text.slice(-half)}` : text;
}

/**
 * @param {GraphNode} node
 * @param {{x: number, y: number}} place
 * @param {boolean} isFocus
 */
function box({ path, phase, more }, { x, y }, isFocus) {
  const [, account, type, name] = path.split("/");
  const state = phase ?? "missing";
  return svg(
    "a",
    { href: resourceHref(path), class: `node ${state}`, "aria-current": isFocus && "true", "aria-label": `${path}, ${state}` },
    svg("title", {}, path),
    svg("rect", { x, y, ...BOX, rx: 7 }),
    svg("text", { class: "name", x: x + 11, y: y + 20 }, clip(name ?? path, 17)),
    svg("text", { class: "state", x: x + BOX.width - 10, y: y + 20 }, state),
    svg("text", { x: x + 11, y: y + 37 }, clip(`${account}/${type}`, more ? 19 : 31)),
    more > 0 && svg("text", { class: "more", x: x + BOX.width - 10, y: y + 37 }, `+${more} more`),
  );
}

/**
 * @param {GraphNode[]} nodes
 * @param {string} focus
 */
export function graph(nodes, focus) {
  const places = layOut(nodes);
  const placeOf = (/** @type {string} */ path) => places.get(path) ?? { x: 0, y: 0 };
  const edges = nodes.flatMap(({ path, parents }) =>
    parents.map((parent) => {
      const [from, to] = [placeOf(parent), placeOf(path)];
      const [x1, y1, x2, y2] = [from.x + BOX.width, from.y + BOX.height / 2, to.x, to.y + BOX.height / 2];
      // An edge that skips a column arches, so as not to hide behind the boxes between.
      const [bend, lift] = [GAP.x / 2, x2 - x1 > GAP.x ? BOX.height : 0];
      const curve = `M${x1} ${y1}C${x1 + bend} ${y1 - lift} ${x2 - bend - 6} ${y2 - lift} ${x2 - 6} ${y2}`;
      return svg("path", { class: "edge", d: `${curve}H${x2}m-5 -4l5 4l-5 4` });
    }),
  );
  const all = [...places.values()];
  const top = Math.min(...all.map(({ y }) => y)) - MARGIN;
  const width = Math.max(...all.map(({ x }) => x)) + BOX.width + 2 * MARGIN;
  const height = BOX.height - 2 * top;
  const boxes = nodes.map((node) => box(node, placeOf(node.path), node.path === focus));
  const drawing = svg("svg", { width, height, viewBox: `${-MARGIN} ${top} ${width} ${height}` }, edges, boxes);
  return html("div", { class: "graph scrolls" }, drawing);
}

/** @type {WeakSet<Element>} */
const revealed = new WeakSet();

/** Scrolls a newly drawn graph that is wider than the screen to the resource's own node. */
export function revealOwnNode() {
  const node = document.querySelector(".node[aria-current]");
  const frame = node?.closest(".graph");
  if (!node || !frame || revealed.has(frame)) return;
  revealed.add(frame);
  frame.scrollLeft = node.getBoundingClientRect().left - frame.getBoundingClientRect().left - (frame.clientWidth - BOX.width) / 2;
}
