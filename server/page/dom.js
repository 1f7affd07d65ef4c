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

/**
 * Makes `parent` hold `children`, touching only what differs, so that scrolling, focus and selected text survive.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, children) {
  const wanted = [...html("div", {}, children).childNodes];
  wanted.forEach((node, place) => {
    const present = parent.childNodes[place];
    if (present) patch(present, node);
    else parent.append(node);
  });
  [...parent.childNodes].slice(wanted.length).forEach((node) => node.remove());
}

/**
 * @param {ChildNode} present
 * @param {ChildNode} wanted
 */
function patch(present, wanted) {
  if (present instanceof Text && wanted instanceof Text) {
    if (present.data !== wanted.data) present.data = wanted.data;
  } else if (present instanceof Element && wanted instanceof Element && present.tagName === wanted.tagName) {
    for (const name of present.getAttributeNames()) {
      // Whether a <details> is open is the reader's choice.
      if (name !== "open" && !wanted.hasAttribute(name)) present.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (present.getAttribute(name) !== value) present.setAttribute(name, value);
    }
    if (present instanceof HTMLElement && wanted instanceof HTMLElement) present.onclick = wanted.onclick;
    update(present, [...wanted.childNodes]);
  } else {
    present.replaceWith(wanted);
  }
}
