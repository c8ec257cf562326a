// A reply of /predict or /encode, for a reader: its warnings first, and then its first row.

import { bar, breakable, count, element, percent, rounded } from "./view.js";

const CLASSES_SHOWN = 5;
const REASONS_SHOWN = 8;
const VALUES_SHOWN = 48;

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;
const warning = (...parts) => element("p", { className: "warning" }, element("b", {}, "Warning "), ...parts);
const caption = (text) => element("p", { className: "muted" }, text);

export const failureView = (message) => element("p", { className: "error" }, element("b", {}, "Error "), message);

export function answerView(reply, model, request) {
  if (reply.error) return [failureView(sentence(reply.error.message))];
  const answers = reply.targets ? Object.entries(reply.targets) : [[model.target, reply]];
  const rows = (reply.codes ?? answers[0][1].predictions).length;
  return [
    ...(reply.warnings ?? []).map(({ column, message, row }) =>
      warning(rows > 1 && `Row ${row}, `, column && element("code", {}, column), column ? `: ${message}.` : sentence(message)),
    ),
    ...(reply.codes ? codeView(reply.codes[0]) : answers.flatMap(([name, own]) => [...targetView(name, own, model, request), ...reasonsView(name, own, model)])),
    ...(rows > 1 ? [caption(`This is the first of ${count(rows)} rows. The JSON reply has them all.`)] : []),
  ];
}

function valuesView(title, values) {
  const more = values.length > VALUES_SHOWN ? " …" : "";
  return [caption(title), element("p", { className: "values" }, values.slice(0, VALUES_SHOWN).join("  ") + more)];
}

function codeView(code) {
  if (typeof code !== "string") return valuesView(`The code, as ${count(code.length)} numbers`, code.map((each) => rounded(each)));
  const bytes = Array.from(atob(code), (letter) => letter.charCodeAt(0).toString(16).padStart(2, "0"));
  return valuesView(`The code, as ${count(bytes.length)} bytes in hexadecimal`, bytes);
}

function targetView(name, answer, model, request) {
  const [prediction] = answer.predictions;
  const isClass = Boolean(answer.classes ?? answer.top_classes);
  if (Array.isArray(prediction) && !isClass) {
    const scale = model.code.metric === "cosine" ? "at unit length" : "as the model compares it";
    return valuesView(`The row rebuilt from its code, ${scale}`, prediction.map((each) => rounded(each)));
  }
  const error = model.scores[`${name}.rmse`] ?? model.scores.rmse;
  const value = element("p", { className: "prediction" }, isClass ? labelsView(prediction) : rounded(prediction, error));
  if (isClass) return [caption(name), value, ...classesView(answer, model.targets.find((each) => each.name === name))];
  if (!answer.lower) return [caption(name), value];
  const ends = `${rounded(answer.lower[0], error)} to ${rounded(answer.upper[0], error)}`;
  return [caption(name), value, element("p", { className: "interval" }, `${count(100 * request.interval, 2)}% interval: ${ends}`)];
}

function labelsView(prediction) {
  if (!Array.isArray(prediction)) return breakable(prediction);
  return prediction.length ? prediction.map((label) => element("span", { className: "tag" }, breakable(label))) : "no label";
}

// Each column's contribution as a bar, to the right of the middle if it raises the prediction.
function reasonsView(name, answer, model) {
  if (!answer.contributions) return [];
  const target = model.targets.find((each) => each.name === name);
  const ranked = Object.entries(answer.contributions[0]).sort(([, one], [, other]) => Math.abs(other) - Math.abs(one));
  const rest = ranked.length > REASONS_SHOWN ? ranked.splice(REASONS_SHOWN - 1) : [];
  if (rest.length) ranked.push([`${rest.length} others`, rest.reduce((sum, [, each]) => sum + each, 0)]);
  const largest = Math.max(...ranked.map(([, each]) => Math.abs(each))) || 1;
  const digits = Math.min(20, Math.max(0, 2 - Math.floor(Math.log10(largest))));
  const size = (value) => (target.classes ? (100 * value).toFixed(1) : count(value, digits));
  const rows = ranked.map(([column, value]) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, breakable(column)),
      element("td", { className: "lowers" }, bar(Math.max(0, -value / largest))),
      element("td", {}, bar(Math.max(0, value / largest))),
      element("td", {}, `${value < 0 ? "−" : "+"}${size(Math.abs(value))}`),
    ),
  );
  const about = target.classes?.length === 2 ? (target.positive ?? target.classes[1]) : answer.predictions[0];
  const start = target.classes
    ? `the probability of ${about} from its baseline of ${percent(answer.baseline[0])}, in points`
    : `the prediction from its baseline of ${size(answer.baseline[0])}`;
  return [caption(`How each column moves ${start}`), element("table", { className: "reasons", ariaLabel: "Reasons" }, rows)];
}

function classesView(answer, target) {
  const labels = answer.classes ?? answer.top_classes[0];
  const ranked = (answer.probabilities ?? answer.top_probabilities)[0].map((share, at) => [labels[at], share]);
  const isChosen = (label) => [answer.predictions[0]].flat().includes(label);
  const rows = ranked
    .sort(([, one], [, other]) => other - one)
    .filter(([label], at) => at < CLASSES_SHOWN || isChosen(label))
    .map(([label, share]) =>
      element(
        "tr",
        { className: isChosen(label) ? "chosen" : "" },
        element("th", { scope: "row" }, breakable(label)),
        element("td", {}, bar(share)),
        element("td", {}, percent(share)),
      ),
    );
  return [
    answer.unsure?.[0] && warning("The model is unsure: its confidence is below the level at which it abstains."),
    element("table", { className: "classes", ariaLabel: "Probabilities" }, rows),
    ranked.length > rows.length && caption(`These are ${rows.length} of ${count(ranked.length)} classes.`),
    target?.task === "multilabel" && caption("Each label is predicted when its probability reaches a threshold of its own."),
    target?.threshold != null && caption(`It predicts ${target.positive} from a probability of ${percent(target.threshold)}.`),
  ].filter(Boolean);
}
