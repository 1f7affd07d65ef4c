// The search box, which takes words, a glob, or a part of one.

import { byId } from "./dom.js";

const TYPING_MS = 150;
const PATH_SEGMENTS = 4;

const box = /** @type {HTMLInputElement} */ (byId("search"));

/** @param {string} typed Such as `app-*` or `aws/stage/*`, which may stand anywhere in a path. */
function wholeGlob(typed) {
  const segments = typed.split("/").filter(Boolean);
  return (segments.includes("**") || segments.length >= PATH_SEGMENTS ? segments : ["**", ...segments, "**"]).join("/");
}

/** @param {(filter: {glob?: string, search: string}) => void} follow */
export function onSearch(follow) {
  let timer = 0;
  box.addEventListener("input", () => {
    const words = box.value.split(/\s+/).filter(Boolean);
    const glob = words.find((word) => word.includes("*"));
    clearTimeout(timer);
    timer = setTimeout(follow, TYPING_MS, { glob: glob && wholeGlob(glob), search: words.filter((word) => word !== glob).join(" ") });
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    box.focus();
    box.select();
  });
}

/** @param {URLSearchParams} query */
export function showSearch(query) {
  box.value = [query.get("glob"), query.get("search")].filter(Boolean).join(" ");
}
