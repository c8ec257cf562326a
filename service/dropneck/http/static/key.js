// Asking for the API key, whenever the server wants one that this tab lacks.

import { call, storedKey, tryKey } from "./api.js";
import { element } from "./view.js";

let asking = null;

function ask() {
  const input = element("input", { id: "key", type: "password", autocomplete: "off", required: true });
  const problem = element("p", { className: "failed", role: "alert" }, storedKey() && "The key has changed.");
  const form = element(
    "form",
    { id: "unlock", className: "card" },
    element("label", { htmlFor: "key" }, "This server needs its API key"),
    element("div", { className: "actions" }, input, element("button", { className: "primary" }, "Unlock")),
    problem,
    element("p", { className: "muted" }, "The key stays in this tab, and goes only to this server."),
  );
  document.querySelector("main").prepend(form);
  input.focus();
  const { promise, resolve } = Promise.withResolvers();
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    problem.textContent = "";
    tryKey(input.value).then(resolve, (error) => (problem.textContent = error.message));
  });
  // The user may come back from restarting the server without a key.
  const recheck = () => call("v2").then(({ ok }) => ok && resolve(), () => {});
  addEventListener("focus", recheck);
  return promise.then(() => {
    removeEventListener("focus", recheck);
    form.remove();
  });
}

// As `call`, but a 401 waits for the user's key and tries again.
export async function callWithKey(path, body) {
  for (;;) {
    const reply = await call(path, body);
    if (reply.status !== 401) return reply;
    await (asking ??= ask().finally(() => (asking = null)));
  }
}
