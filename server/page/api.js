// Calls to the API, with the token that the sign-in keeps for this tab.

const TOKEN_KEY = "trimtab-token";
const LONGEST_CALL_MS = 130_000;

export class ApiError extends Error {
  /**
   * @param {number} status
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
 * @param {string} path
 * @param {object} [body] Makes it a POST.
 */
export async function call(path, body) {
  const headers = new Headers(body ? { "content-type": "application/json" } : {});
  if (token.get()) headers.set("authorization", `Bearer ${token.get()}`);
  const response = await fetch(`api/v1/${path}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers,
    signal: AbortSignal.timeout(LONGEST_CALL_MS),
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

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}
