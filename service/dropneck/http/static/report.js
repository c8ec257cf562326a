// A plain link to a report could not carry the API key, so this page fetches it into a sandboxed frame.

import { call } from "./api.js";

const name = new URLSearchParams(location.search).get("model");
const reply = await call(`models/${encodeURIComponent(name)}/report`);
document.title = `${name} · dropneck`;
if (reply.ok) {
  const frame = { sandbox: "", title: document.title, srcdoc: await reply.text() };
  document.body.append(Object.assign(document.createElement("iframe"), frame));
} else {
  const hint = reply.status === 401 ? " Give the key on the front page, in this tab." : "";
  document.getElementById("notice").textContent = `${(await reply.json()).error.message}.${hint}`;
}
