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
  return new Promise((resolve) => {
    form.addEventListener("submit", async (event) => {
      event.preventDefault();
      problem.textContent = "";
      try {
        await tryKey(input.value);
        form.remove();
        resolve();
      } catch (error) {
        problem.textContent = error.message;
      }
    });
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
