// Building and updating elements. A string is always text, never markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | (() => void)>} Attributes */

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Attributes} attributes A function is the element's click handler.
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.onclick = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children.flat()) {
    if (child !== false && child != null) element.append(child instanceof Node ? child : String(child));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {Node} node */
const keyOf = (node) => `${node.nodeName} ${(node instanceof Element && node.getAttribute("data-key")) || ""}`;

/**
 * Makes `parent` hold `children`, touching only what differs, so that scrolling, focus and selected text survive.
 * An element is reused only for one with the same `data-key`, so a button never comes to act on something else.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, children) {
  const unused = Map.groupBy(parent.childNodes, keyOf);
  const nodes = [...html("div", {}, children).childNodes].map((wanted) => {
    const present = unused.get(keyOf(wanted))?.shift();
    if (present) patch(present, wanted);
    return present ?? wanted;
  });
  [...unused.values()].flat().forEach((node) => node.remove());
  nodes.forEach((node, place) => parent.childNodes[place] === node || parent.insertBefore(node, parent.childNodes[place] ?? null));
}

/**
 * @param {ChildNode} present
 * @param {ChildNode} wanted
 */
function patch(present, wanted) {
  if (present instanceof Element && wanted instanceof Element) {
    for (const name of present.getAttributeNames()) {
      // Whether a <details> is open is the reader's choice.
      if (name !== "open" && !wanted.hasAttribute(name)) present.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (present.getAttribute(name) !== value) present.setAttribute(name, value);
    }
    if (present instanceof HTMLElement && wanted instanceof HTMLElement) present.onclick = wanted.onclick;
    update(present, [...wanted.childNodes]);
  } else if (present.nodeValue !== wanted.nodeValue) {
    present.nodeValue = wanted.nodeValue;
  }
}

/**
 * @template {Element} E
 * @param {string} key What `element` is about.
 * @param {E} element
 */
export function keyed(key, element) {
  element.setAttribute("data-key", key);
  return element;
}
