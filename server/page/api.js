// Calls to the API, with the token that the sign-in keeps for this tab.

const TOKEN_KEY = "trimtab-token";
const LONGEST_CALL_MS = 130_000;

export class ApiError extends Error {
  /**
   * @param {number} status 0 if no answer came.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Not a cookie, which would also go to every other port of this host.
export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/**
 * @param {string} path Under `api/v1`, or with a leading slash beside the page.
 * @param {object} [body] Makes it a POST.
 */
export async function call(path, body) {
  const headers = new Headers(body ? { "content-type": "application/json" } : {});
  if (token.get()) headers.set("authorization", `Bearer ${token.get()}`);
  const response = await fetch(path.startsWith("/") ? `.${path}` : `api/v1/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers,
    signal: AbortSignal.timeout(LONGEST_CALL_MS),
  }).catch(() => {
    throw new ApiError(0, `the server does not answer${body ? ", so this may or may not have been done" : ""}`);
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new ApiError(response.status, refusal.error ?? `the server answered ${response.status}`);
}

/**
 * @param {string} path
 * @param {object} [body]
 */
export async function json(path, body) {
  return (await call(path, body)).json();
}

/**
 * Null for what does not exist.
 * @param {string} path
 */
export async function optional(path) {
  return json(path).catch((error) => {
    if (error instanceof ApiError && error.status === 404) return null;
    throw error;
  });
}

/** @param {string} path */
export const routeOf = (path) => `resources/${path.split("/").map(encodeURIComponent).join("/")}`;

/**
 * @param {URLSearchParams} filter
 * @returns {Promise<number>} How many resources match.
 */
export async function countOf(filter) {
  return Number((await call(`resources?limit=1&${filter}`)).headers.get("x-total-count"));
}

/** @param {unknown} error */
export function messageOf(error) {
  if (error instanceof ApiError) return error.message;
  console.error(error);
  return "the server's answer could not be read";
}
