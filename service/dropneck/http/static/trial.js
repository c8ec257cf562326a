// Trying a model. Its form writes the JSON request, until the user edits that by hand.

import { answerView, failureView } from "./answer.js";
import { parse, predicts, storedKey, urlOf } from "./api.js";
import { rowEditor } from "./fields.js";
import { callWithKey } from "./key.js";
import { keepEdits } from "./saved.js";

const INTERVAL = 0.9;
const MAX_EXPLAINED_COLUMNS = 40; // more are a picture's or a vector's values, which make no reasons to read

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

// The level that every regression target can give, or nothing.
function intervalFor({ targets }) {
  const levels = targets.filter(({ task }) => task === "regress").map((each) => each.max_interval ?? 0);
  return (levels.length && Math.min(INTERVAL, ...levels)) || undefined;
}

async function send(route, body, model) {
  try {
    const response = await callWithKey(route, body);
    const text = await response.text();
    const reply = parse(text);
    const views = answerView(reply, model, body.match(/"interval"\s*:\s*(?<interval>[^\s,}]+)/)?.groups);
    const columns = [reply.error ?? [], reply.warnings ?? []].flat().map(({ column }) => column);
    return { views, columns, status: `${response.status} from /${route}`, text: laidOut(text) };
  } catch (error) {
    return { views: [failureView(`The server gave no answer: ${error.message}`)] };
  }
}

export function setUpTrial(form, model) {
  const find = (selector) => form.querySelector(selector);
  const [json, packed, editor] = [find(".request"), find(".packed input"), rowEditor(model)];
  let route = model.task === "similarity" ? "encode" : "predict";
  let isHandWritten = false;
  let turn = 0; // a reply that arrives after a later edit or request is dropped

  function show({ views = [], columns = [], status = "", text = "", isWaiting = false }) {
    find(".answer").replaceChildren(...views);
    find(".answer").ariaBusy = isWaiting;
    find(".status").textContent = status;
    find(".reply").textContent = text;
    for (const label of form.querySelectorAll("[data-column]")) {
      label.classList.toggle("doubted", columns.includes(label.dataset.column));
    }
  }

  function startOver() {
    const format = model.code.widths.length && packed.checked ? "packed" : undefined;
    const explain = (model.explains && model.kept_columns.length <= MAX_EXPLAINED_COLUMNS) || undefined;
    const options = route === "predict" ? { interval: intervalFor(model), explain } : { format };
    if (!isHandWritten) json.value = laidOut(JSON.stringify({ model: model.name, ...options, inputs: [editor.row()] }));
    packed.disabled = isHandWritten;
    find(".curl").textContent = curl(route, json.value);
    form.classList.toggle("hand-written", isHandWritten);
    form.noValidate = isHandWritten;
    show({});
    return ++turn;
  }

  find(".editor").append(editor.view);
  if (!predicts(model)) find("[value=predict]").remove();
  find(".actions").prepend(Object.assign(find(`[value=${route}]`), { className: "primary" })); // Enter presses the first
  find(".packed").hidden = !model.code.widths.length;
  form.addEventListener("input", ({ target }) => {
    isHandWritten = target === json;
    startOver();
  });
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    route = event.submitter.value;
    if (route === "encode") json.value = json.value.replace(/\n {2}"(interval": [\d.]+|explain": true),/g, "");
    const own = startOver();
    show({ isWaiting: true });
    find(".answer").scrollIntoView({ block: "nearest" });
    const outcome = await send(route, json.value, model);
    if (own !== turn) return;
    show(outcome);
    find(".answer").scrollIntoView({ block: "nearest" });
  });
  startOver();
  keepEdits(form, `dropneck-form ${model.name} ${model.model_id}`);
}
