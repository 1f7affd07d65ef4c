// Who is using the page. It offers only what their roles allow; the server checks each call itself.

import { json } from "./api.js";

const ROLES = ["viewer", "operator", "approver"];

/** @type {Caller} */
export let caller = { name: null, grants: [] };

export async function readCaller() {
  caller = await json("me");
}

/**
 * @param {string} glob
 * @param {string} path
 */
function matches(glob, path) {
  const literal = (/** @type {string} */ part) => part.replace(/[^\w*]/g, "\\$&").replaceAll("*", "[^/]*");
  const parts = glob.split("/").map((part) => (part === "**" ? "([^/]+/)*" : `${literal(part)}/`));
  return new RegExp(`^${parts.join("")}$`).test(`${path}/`);
}

/**
 * @param {"operator" | "approver"} role
 * @param {string} [path] Without it, whether the caller has the role anywhere.
 */
export function may(role, path) {
  const enough = caller.grants.filter((grant) => ROLES.indexOf(grant.role) >= ROLES.indexOf(role));
  return enough.some(({ within }) => !path || within.some((glob) => matches(glob, path)));
}
