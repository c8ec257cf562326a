// Calls to the server that sent this page, with the API key if the user has given one.

// Relative to this script, so that the pages also work under a proxy's path prefix.
export const urlOf = (path) => new URL(`../${path}`, import.meta.url).href;

export const storedKey = () => sessionStorage.getItem("dropneck-key");

export const forgetKey = () => sessionStorage.removeItem("dropneck-key");

export function call(path, body, key = storedKey()) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  if (body === undefined) return fetch(urlOf(path), { headers, cache: "no-store" });
  headers["Content-Type"] = "application/json";
  return fetch(urlOf(path), { method: "POST", headers, body });
}

// Stores a key only if the server takes it. Otherwise it throws an error that says why.
export async function tryKey(typed = "") {
  // A header holds bytes, and the server compares those of UTF-8.
  const key = String.fromCharCode(...new TextEncoder().encode(typed.trim()));
  const reply = await call("v2", undefined, key).catch((error) => {
    throw new Error(`The server did not answer: ${error.message}`);
  });
  if (reply.status === 401) {
    const hint = /["'‘’“”]|^bearer /i.test(typed) ? " Give it bare, without quotes or “Bearer”." : "";
    throw new Error(`The server refused that key.${hint}`);
  }
  if (!reply.ok) throw new Error(`The server answered ${reply.status}.`);
  sessionStorage.setItem("dropneck-key", key);
}

// An integer beyond 2⁵³, as a label may be, stays the text that the server wrote.
export const parse = (json) =>
  JSON.parse(json, (_, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? context.source : value,
  );

// A similarity model has no label, but codebooks can rebuild the row.
export const predicts = ({ task, code }) => task !== "similarity" || code.kind === "codebook";
