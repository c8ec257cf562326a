// A model's row as a form: a field for each column, a box for a text, a vector or a window, or a picture to choose or draw.
// Each kind gives `{ view, row }`, where `row()` is what a request holds. An edit fires an `input` event.

import { drawingPad, isPicture } from "./pad.js";
import { breakable, count, element } from "./view.js";

const MAX_FIELDS = 200;
const MAX_VECTOR_FIELDS = 16;
const LONG_NAME = 12;
const MISSING = "(missing)";
const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const THOUSANDS = /^[+-]?[1-9]\d{0,2},\d{3}$/;

// NaN unless the whole text is one finite number, with a decimal point or a comma that cannot mark thousands.
function numberIn(text) {
  const plain = text.replace("−", "-");
  const decimal = plain.replace(",", ".");
  return DECIMAL.test(decimal) && !THOUSANDS.test(plain) && Number.isFinite(Number(decimal)) ? Number(decimal) : NaN;
}

// What is no number stays text in the request, so that its curl command is refused too.
const asSent = (text) => (Number.isNaN(numberIn(text)) ? text : numberIn(text));

export function rowEditor(model) {
  const [example] = model.example.inputs;
  if (model.embedder && model.input_columns.length === 1) return textBox(model.columns[0]);
  if (model.picture_embedder && model.input_columns.length === 1) return lonePicture(model.columns[0], example);
  if (model.window) return windowBox(model.kept_columns, example);
  if (isPicture(model)) return drawingPad(model, example);
  if (Array.isArray(example) && example.length > MAX_VECTOR_FIELDS) return vectorBox(example);
  if (model.kept_columns.length <= MAX_FIELDS) return fields(model.columns, example);
  const why = `Its ${count(model.kept_columns.length)} columns are too many for a form, so edit the JSON below.`;
  return { view: element("p", { className: "muted" }, why), row: () => example };
}

function labelled(name, control, hint) {
  const label = element("label", {}, element("span", {}, breakable(name)), control, hint && element("small", {}, hint));
  label.dataset.column = name;
  return label;
}

function textBox({ name }) {
  const box = element("textarea", { rows: 5, className: "prose", required: true, placeholder: "Type or paste a text." });
  return { view: labelled(name, box), row: () => box.value };
}

function lonePicture({ name }, example) {
  const { control, value, hint } = pictureField(example);
  return { view: labelled(name, control, hint), row: value };
}

// A file to choose or to drop on the field. Until then, the request holds the model's example.
function pictureField(example) {
  const chooser = element("input", { type: "file", accept: "image/jpeg,image/png,image/webp" });
  const chosen = element("input", { type: "hidden" }); // as a data URL
  const preview = element("img", { alt: "The picture to send", hidden: true });
  const control = element("span", { className: "picture long" }, chooser, preview, element("span", {}, "Choose a picture, or drop one here"), chosen);

  function read(file) {
    const reader = new FileReader();
    reader.addEventListener("load", () => {
      chosen.value = reader.result;
      chosen.dispatchEvent(new Event("input", { bubbles: true }));
    });
    if (file) reader.readAsDataURL(file);
  }

  chooser.addEventListener("change", () => read(chooser.files[0]));
  chosen.addEventListener("input", () => (preview.src = chosen.value));
  preview.addEventListener("load", () => (preview.hidden = false));
  preview.addEventListener("error", () => (preview.hidden = true)); // the server's reply will say what is wrong with the file
  for (const type of ["dragover", "dragleave", "drop"]) {
    control.addEventListener(type, (event) => {
      event.preventDefault();
      control.classList.toggle("dragged-over", type === "dragover");
      if (type === "drop") read(event.dataTransfer.files[0]);
    });
  }
  return { control, value: () => chosen.value || example, hint: "a JPEG, PNG or WebP file" };
}

function vectorBox(example) {
  const box = element("textarea", { rows: 7, spellcheck: false, value: example.join(", ") });
  const cells = () => box.value.split(/[\s,;[\]]+/).filter(Boolean);
  box.addEventListener("input", () => {
    const odd = cells().find((cell) => Number.isNaN(numberIn(cell)));
    const length = cells().length === example.length ? "" : `There are ${cells().length} numbers, not ${example.length}.`;
    box.setCustomValidity(odd ? `“${odd}” is not a number.` : length);
  });
  const hint = `${count(example.length)} numbers, between commas or spaces`;
  return { view: labelled("Vector", box, hint), row: () => cells().map(asSent) };
}

// As in a file, semicolons between cells mean that a comma is a decimal mark.
function cellsOf(line) {
  const cells = line.includes(";") ? line.replaceAll(",", ".").split(";") : line.trim().split([/\t/, /,/].find((mark) => mark.test(line)) ?? /\s+/);
  return cells.map((cell) => cell.trim());
}

// A line for each sample, as a spreadsheet copies them. A first line that names the channels may list them in any order, among others.
function windowBox(channels, example) {
  const samples = example[channels[0]].map((_, time) => channels.map((name) => example[name][time]));
  const box = element("textarea", { rows: 9, spellcheck: false, value: [channels, ...samples].map((each) => each.join("\t")).join("\n") });
  function lines() {
    const [first = [], ...rest] = box.value.split("\n").filter((line) => line.trim()).map(cellsOf);
    const positions = channels.map((name) => first.findIndex((cell) => cell.toLowerCase() === name.toLowerCase()));
    return positions.includes(-1) ? [first, ...rest] : rest.map((cells) => positions.flatMap((at) => cells[at] ?? []));
  }
  box.addEventListener("input", () => {
    const odd = lines().flat().find((cell) => Number.isNaN(numberIn(cell)));
    const uneven = lines().findIndex((cells) => cells.length !== channels.length);
    const length = lines().length === samples.length ? "" : `There are ${lines().length} samples, not ${samples.length}.`;
    const width = uneven < 0 ? "" : `Sample ${uneven + 1} has ${lines()[uneven].length} values, not ${channels.length}.`;
    box.setCustomValidity(odd === undefined ? width || length : `“${odd}” is not a number.`);
  });
  const hint = `${count(samples.length)} lines, each with one sample of ${channels.join(", ")}`;
  const row = () => Object.fromEntries(channels.map((name, at) => [name, lines().map((cells) => asSent(cells[at] ?? ""))]));
  return { view: labelled("Window", box, hint), row };
}

function fields(columns, example) {
  const made = columns.map((column, at) => field(column, Array.isArray(example) ? example[at] : example[column.name]));
  const labels = made.map(({ control, hint }, at) => labelled(columns[at].name, control, hint));
  return {
    view: element("div", { className: "fields" }, labels),
    row: () => Object.fromEntries(made.map(({ value }, at) => [columns[at].name, value()])),
  };
}

function field(column, example) {
  if (column.kind === "boolean") return choice([true, false], example);
  if (column.kind === "category") return choice([...column.categories, ...(column.has_other ? [example] : [])], example);
  if (column.kind === "number") return numberField(column, example);
  if (column.kind === "text") {
    const control = element("textarea", { rows: 3, className: "prose long", placeholder: "Type or paste a text." });
    return { control, value: () => control.value };
  }
  if (column.kind === "picture") return pictureField(example);
  if (column.kind === "vector") {
    const { view, row } = vectorBox(example);
    return { control: view.querySelector("textarea"), value: row, hint: view.querySelector("small").textContent };
  }
  if (column.kind === "date") return dateField(column, example);
  const control = element("input", { type: "time", step: "any", value: example });
  return { control, value: () => control.value || null, hint: rangeHint(column.range) };
}

// A model stores each range rounded outward, so the training values lie within it and need not reach its ends.
const rangeHint = (ends) => `within ${ends.join(" to ")}`;

// The time is left out if training saw none, and may always stay empty.
function dateField(column, example) {
  const [day, time] = example.split("T");
  const date = element("input", { type: "date", value: day });
  const clock = time && element("input", { type: "time", step: "any", ariaLabel: "Time, if any", value: time === "00:00:00" ? "" : time });
  const value = () => (date.value && clock?.value ? `${date.value}T${clock.value}` : date.value || null);
  const control = element("span", { className: clock ? "moment long" : "moment" }, date, clock);
  return { control, value, hint: rangeHint(column.range.map((end) => end.slice(0, 10))) };
}

// A text field, since a browser's number field drops the keys that it does not know, and makes 6 of 0,6.
function numberField(column, example) {
  const control = element("input", { type: "text", value: example, placeholder: MISSING, spellcheck: false, autocomplete: "off" });
  const value = () => (control.value.trim() ? asSent(control.value.trim()) : null);
  control.addEventListener("input", () => {
    const problem = `“${value()}” is not a plain number. Write it like 1234.5, with no thousands separator.`;
    control.setCustomValidity(typeof value() === "string" ? problem : "");
  });
  return { control, value, hint: rangeHint(column.range) };
}

function choice(values, example) {
  const control = element("select", {}, [...values, MISSING].map((each) => element("option", {}, String(each))));
  control.classList.toggle("long", values.some((each) => String(each).length > LONG_NAME));
  control.selectedIndex = values.indexOf(example);
  return { control, value: () => values[control.selectedIndex] ?? null };
}
