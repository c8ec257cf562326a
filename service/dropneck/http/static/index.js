// The front page. Names come from users' data, so they only ever reach the page as text.

import { call, predicts, storedKey, storeKey, urlOf } from "./api.js";

const COLUMNS_SHOWN = 40;
const unlock = document.getElementById("unlock");
const notice = document.getElementById("notice");

const number = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });
const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// JSON with one field a line. Fields are found in the text, since parsing would round 64-bit labels.
function laidOut(json) {
  let depth = 0;
  return json.replace(/"(?:[^"\\]|\\.)*"|[{}[\],:]/g, (token) => {
    if (token === "{" || token === "[") return ++depth === 1 ? `${token}\n  ` : token;
    if (token === "}" || token === "]") return --depth === 0 ? `\n${token}` : token;
    if (token === ",") return depth === 1 ? ",\n  " : ", ";
    return token === ":" ? ": " : token;
  });
}

function curl(route, body) {
  const key = storedKey() ? ' -H "Authorization: Bearer $DROPNECK_API_KEY"' : "";
  return `curl ${urlOf(route)}${key} -d ${shellQuoted(body.replace(/\s*\n\s*/g, " "))}`;
}

const jobOf = ({ task, name, classes }) => `${task} ${name}${classes ? ` (${classes.length} classes)` : ""}`;

function facts(model) {
  const { code, targets } = model;
  const [count, unit] = {
    float: [model.kept_columns.length, `of ${number(model.input_columns.length)} columns`],
    scalar: [code.dims, `learned ${code.bits}-bit features`],
    codebook: [code.bytes, "learned codebooks"],
  }[code.kind];
  const [scoreName, score] = Object.entries(model.scores)[0];
  const job = targets.map(jobOf).join(", ") || model.task;
  return {
    h2: model.name,
    ".mode": model.mode,
    ".job": `${job} · ${model.model_id} · ${model.device}`,
    ".keeps": number(count),
    ".keeps-of": unit,
    ".size": `${number(model.input_bytes)} → ${number(code.bytes)}`,
    ".ratio": code.bytes < model.input_bytes ? `${number(model.input_bytes / code.bytes, 1)}× smaller` : "",
    ".score": number(score, 3),
    ".score-name": scoreName.replaceAll("_", " "),
  };
}

function columnItems({ mode, kept_columns: kept }) {
  if (mode !== "select") return [];
  const more = kept.length > COLUMNS_SHOWN ? [`and ${number(kept.length - COLUMNS_SHOWN)} more`] : [];
  const item = (textContent) => Object.assign(document.createElement("li"), { textContent });
  return [...kept.slice(0, COLUMNS_SHOWN), ...more].map(item);
}

async function answer(route, body) {
  try {
    const reply = await call(route, body);
    return { ok: reply.ok, status: `${reply.status} from /${route}`, text: laidOut(await reply.text()) };
  } catch (error) {
    return { ok: false, status: "none", text: `The server did not answer: ${error.message}` };
  }
}

function setUpTrial(form, model) {
  const find = (selector) => form.querySelector(selector);
  const request = find("textarea");
  let route = model.task === "similarity" ? "encode" : "predict";
  if (!predicts(model)) find("[value=predict]").remove();
  if (model.mode === "select") find(".packed").remove();

  const packed = () => route === "encode" && find(".packed input")?.checked;
  const body = () => (packed() ? request.value.replace("{", '{ "format": "packed",') : request.value);
  const showCurl = () => (find(".curl").textContent = curl(route, body()));
  request.value = laidOut(JSON.stringify(model.example));
  showCurl();
  form.addEventListener("input", showCurl);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    route = event.submitter.value;
    showCurl();
    find(".status").textContent = "";
    const { ok, status, text } = await answer(route, body());
    find(".reply").textContent = text;
    find(".status").textContent = status;
    find(".status").classList.toggle("failed", !ok);
  });
}

function card(model) {
  const view = document.getElementById("model").content.cloneNode(true);
  for (const [selector, text] of Object.entries(facts(model))) view.querySelector(selector).textContent = text;
  view.querySelector("meter").value = model.code.bytes / model.input_bytes;
  view.querySelector(".report").href = `static/report.html?model=${encodeURIComponent(model.name)}`;
  view.querySelector(".columns").append(...columnItems(model));
  setUpTrial(view.querySelector(".trial"), model);
  return view;
}

async function showModels() {
  const reply = await call("models");
  unlock.hidden = reply.status !== 401;
  if (reply.status === 401) return storedKey() ? "The server refused that key." : "";
  if (!reply.ok) return `The server answered ${reply.status}: ${await reply.text()}`;
  const { models } = await reply.json();
  document.getElementById("models").replaceChildren(...models.map(card));
  return models.length ? "" : "No model is loaded. Train one into the folder that this server watches.";
}

async function refresh() {
  notice.textContent = await showModels().catch((error) => `Cannot list the models: ${error.message}`);
}

unlock.addEventListener("submit", (event) => {
  event.preventDefault();
  storeKey(document.getElementById("key").value.trim());
  refresh();
});
refresh();
