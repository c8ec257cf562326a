// Calls to the server that sent this page, with the API key if the user has given one.

// Relative to this script, so that the pages also work under a proxy's path prefix.
export const urlOf = (path) => new URL(`../${path}`, import.meta.url).href;

export const storedKey = () => sessionStorage.getItem("dropneck-key");

export const storeKey = (key) => sessionStorage.setItem("dropneck-key", key);

export function call(path, body) {
  const headers = storedKey() ? { Authorization: `Bearer ${storedKey()}` } : {};
  if (body === undefined) return fetch(urlOf(path), { headers });
  headers["Content-Type"] = "application/json";
  return fetch(urlOf(path), { method: "POST", headers, body });
}

// A similarity model has no label, but codebooks can rebuild the row.
export const predicts = ({ task, code }) => task !== "similarity" || code.kind === "codebook";
