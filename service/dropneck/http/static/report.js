// A plain link to a report could not carry the API key, so this page fetches the report and becomes it.
// In a frame it would neither print whole nor scroll by keyboard.

import { callWithKey } from "./key.js";

// A model folder can come from anyone. Only these are copied, and the page's policy runs no inline script.
const TAGS = "b div h1 h2 header i img li p picture section source span strong style table tbody td th thead tr ul";
const ATTRIBUTES = ["alt", "class", "media", "style"];

function isSafe({ name, value }) {
  return ATTRIBUTES.includes(name) || (["src", "srcset"].includes(name) && /^data:image\/\S*$/.test(value));
}

function safeCopy(node) {
  if (node.nodeType === Node.TEXT_NODE) return [node.data];
  if (!TAGS.split(" ").includes(node.localName)) return [];
  const copy = document.createElement(node.localName);
  for (const { name, value } of [...node.attributes].filter(isSafe)) copy.setAttribute(name, value);
  copy.append(...[...node.childNodes].flatMap(safeCopy));
  return [copy];
}

async function showReport(name) {
  const reply = await callWithKey(`models/${encodeURIComponent(name)}/report`);
  if (!reply.ok) throw new Error((await reply.json()).error.message);
  const { head, body } = new DOMParser().parseFromString(await reply.text(), "text/html");
  document.getElementById("own-styles").remove();
  document.querySelector("main").replaceChildren(...[...head.childNodes, ...body.childNodes].flatMap(safeCopy));
}

const name = new URLSearchParams(location.search).get("model") ?? "";
document.title = `${name} · dropneck`;
await showReport(name).catch((error) => {
  document.getElementById("notice").textContent = `Cannot show the report: ${error.message}.`;
});
