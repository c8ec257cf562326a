// The front page: a card for each model, kept in step with the server.

import { parse } from "./api.js";
import { callWithKey } from "./key.js";
import { setUpTrial } from "./trial.js";
import { bar, count, element } from "./view.js";

const POLL_MS = 2000;
const list = document.getElementById("models");
const notice = document.getElementById("notice");
let cards = new Map(); // by the model's whole description, so that only a changed model loses its form

function job({ targets }) {
  if (!targets.length) return "Encodes rows for similarity search.";
  const what = ({ task, classes }) =>
    !classes ? "a number" : task === "multilabel" ? `any of ${count(classes.length)} labels` : `${count(classes.length)} classes`;
  const told = (target) => `${target.name} (${what(target)})`;
  return `Predicts ${new Intl.ListFormat("en").format(targets.map(told))}.`;
}

function facts(model) {
  const { code, input_bytes: before } = model;
  const [kept, unit] = {
    select: [model.kept_columns.length, `of ${count(model.input_columns.length)} columns`],
    float: [code.dims, "learned features"],
    scalar: [code.dims, `learned ${code.bits}-bit features`],
    codebook: [code.bytes, "learned codebooks"],
  }[model.mode === "select" ? "select" : code.kind];
  const [main, score] = Object.entries(model.scores)[0] ?? [];
  return {
    h2: model.name,
    ".job": job(model),
    ".identity": `${model.model_id} · ${model.device}`,
    ".keeps": count(kept),
    ".keeps-of": unit,
    ".size": `${count(before)} → ${count(code.bytes)}`,
    ".ratio": code.bytes < before ? `${count(before / code.bytes, 1)}× smaller` : "",
    ".score-rows": model.bottleneck === "imported" ? "Score on the sample" : "Score on held-out rows",
    ".score": score?.toFixed(3) ?? "–",
    ".score-name": model.score_names[main] ?? "not scored",
  };
}

function card(model) {
  const view = document.getElementById("model").content.firstElementChild.cloneNode(true);
  const find = (selector) => view.querySelector(selector);
  for (const [selector, text] of Object.entries(facts(model))) find(selector).textContent = text;
  find(".ratio").after(bar(model.code.bytes / model.input_bytes));
  find(".report").href = `static/report.html?model=${encodeURIComponent(model.name)}`;
  find(".notes").append(...model.notes.map((note) => element("li", {}, note)));
  setUpTrial(find(".trial"), model);
  return view;
}

async function showModels() {
  const reply = await callWithKey("models");
  if (!reply.ok) throw new Error(`the server answered ${reply.status}: ${await reply.text()}`);
  const { models, reports } = parse(await reply.text());
  const described = models.map((model) => [JSON.stringify(model), model]);
  const before = cards;
  cards = new Map(described.map(([text, model]) => [text, before.get(text) ?? card(model)]));
  for (const [text, { name }] of described) cards.get(text).querySelector(".report").hidden = !reports.includes(name);
  for (const [text, view] of before) if (!cards.has(text)) view.remove();
  // Cards that stay are not moved, which would take the focus from a field.
  [...cards.values()].forEach((view, at) => list.children[at] === view || list.insertBefore(view, list.children[at]));
  return cards.size ? "" : "No model is loaded. Train one into the folder that this server watches.";
}

for (;;) {
  if (!document.hidden || !cards.size) {
    const text = await showModels().catch((error) => `Cannot list the models, and will try again: ${error.message}`);
    if (notice.textContent !== text) notice.textContent = text;
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
