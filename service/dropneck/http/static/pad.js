// A picture that is drawn with the mouse or a finger. It is centred and scaled before it is sent.

import { element } from "./view.js";

const PAD_PIXELS = 416; // along the longer side
const PEN_WIDTH = 0.17; // of the drawing's height, once it is scaled
const MAX_WIDTH = 0.62; // of its height, as is usual for a digit or a letter; a wider drawing is squeezed
const MIN_SIZE = 0.15; // of the pad; a smaller mark is not blown up any further
const INK = [23, 33, 31];

const sidesOf = (model) => model.input_shape?.filter((size) => size > 1) ?? [];

const rangeOf = ({ columns }) =>
  columns.reduce(([low, high], { range }) => [Math.min(low, range[0]), Math.max(high, range[1])], [Infinity, -Infinity]);

const endsOf = (values) => values.reduce(([low, high], each) => [Math.min(low, each), Math.max(high, each)], [Infinity, -Infinity]);

// A window of sensor readings has two axes too, but it is narrow, or its channels have scales of their own.
export function isPicture(model) {
  const sides = sidesOf(model);
  if (sides.length !== 2 || Math.min(...sides) < 8 || Math.max(...sides) > 3 * Math.min(...sides)) return false;
  const [low, high] = rangeOf(model);
  return model.columns.filter(({ range }) => range[1] - range[0] > (high - low) / 4).length > model.columns.length / 2;
}

function trace(canvas, strokes, lineWidth) {
  const pen = canvas.getContext("2d");
  pen.reset();
  Object.assign(pen, { lineWidth, lineCap: "round", lineJoin: "round", strokeStyle: `rgb(${INK})` });
  for (const points of strokes) {
    pen.moveTo(points[0][0] + 0.01, points[0][1]); // so that a single point leaves a dot
    for (const point of points) pen.lineTo(...point);
  }
  pen.stroke();
}

// The strokes in the middle of a canvas, and `size` high with their pen, wherever and however large they were drawn.
function centred(strokes, { width, height }, size) {
  const [[left, right], [top, bottom]] = [0, 1].map((axis) => endsOf(strokes.flat().map((point) => point[axis])));
  const down = (size * (1 - PEN_WIDTH)) / Math.max(bottom - top, (right - left) / 2, MIN_SIZE * PAD_PIXELS);
  const across = Math.min(down, (Math.min(width, MAX_WIDTH * size) - PEN_WIDTH * size) / (right - left));
  const moved = ([x, y]) => [width / 2 + (x - (left + right) / 2) * across, height / 2 + (y - (top + bottom) / 2) * down];
  return strokes.map((points) => points.map(moved));
}

// How much of each pixel the strokes cover, from 0 to 1. `rows` is how high the training pictures' ink is.
function inkOf(strokes, width, height, rows) {
  const zoom = Math.ceil(128 / Math.max(width, height));
  const large = new OffscreenCanvas(zoom * width, zoom * height);
  trace(large, centred(strokes, large, zoom * rows), zoom * rows * PEN_WIDTH);
  const { data } = large.getContext("2d").getImageData(0, 0, large.width, large.height);
  const sums = new Array(width * height).fill(0);
  for (let y = 0; y < large.height; y++) {
    for (let x = 0; x < large.width; x++) sums[Math.floor(y / zoom) * width + Math.floor(x / zoom)] += data[4 * (y * large.width + x) + 3];
  }
  return sums.map((sum) => sum / (255 * zoom ** 2));
}

export function drawingPad(model, example) {
  const [height, width] = sidesOf(model);
  const [low, high] = rangeOf(model);
  const exampleInk = model.input_columns.map((name, at) => ((example[Array.isArray(example) ? at : name] ?? low) - low) / (high - low));
  const [firstRow, lastRow] = endsOf(exampleInk.flatMap((share, at) => (share > 0.25 ? [Math.floor(at / width)] : [])));
  const inkedRows = Math.max(height / 2, lastRow - firstRow + 1);
  const zoom = PAD_PIXELS / Math.max(width, height);
  const pad = element("canvas", { width: zoom * width, height: zoom * height, className: "paper", role: "img", ariaLabel: "Draw here" });
  const preview = element("canvas", { width, height, role: "img", ariaLabel: "The picture to send" });
  const drawn = element("input", { type: "hidden" }); // the strokes as JSON, so that they are saved as any field is
  const clearButton = element("button", { type: "button" }, "Clear");
  let strokes = null; // until the first stroke, the example is shown
  let ink = exampleInk;

  function paint() {
    strokes = JSON.parse(drawn.value || "null");
    ink = strokes ? inkOf(strokes, width, height, inkedRows) : exampleInk;
    const image = new ImageData(width, height);
    ink.forEach((share, at) => image.data.set([...INK, 255 * share], 4 * at));
    preview.getContext("2d").putImageData(image, 0, 0);
    trace(pad, strokes ?? [], PAD_PIXELS / 14);
    if (!strokes) Object.assign(pad.getContext("2d"), { imageSmoothingEnabled: false }).drawImage(preview, 0, 0, pad.width, pad.height);
  }

  function change(newStrokes) {
    drawn.value = JSON.stringify(newStrokes);
    drawn.dispatchEvent(new Event("input", { bubbles: true }));
  }

  const pointOf = ({ offsetX, offsetY }) => [offsetX, offsetY].map((each) => Math.round((each * pad.width) / pad.clientWidth));
  pad.addEventListener("pointerdown", (event) => {
    pad.setPointerCapture(event.pointerId);
    change([...(strokes ?? []), [pointOf(event)]]);
  });
  pad.addEventListener("pointermove", (event) => {
    if (pad.hasPointerCapture(event.pointerId)) change(strokes.with(-1, [...strokes.at(-1), pointOf(event)]));
  });
  clearButton.addEventListener("click", () => change([]));
  drawn.addEventListener("input", paint);
  paint();

  const hint = element("p", { className: "muted" }, `Draw in the box. The model gets it centred, in ${height} × ${width} pixels:`);
  const isWhole = model.columns.every(({ range }) => range.every(Number.isInteger)) && high - low > 4;
  const pixel = (value) => (isWhole ? Math.round(value) : Number(value.toPrecision(4)));
  return {
    view: element("div", { className: "pad" }, pad, element("div", {}, hint, preview, clearButton, drawn)),
    row: () => ink.map((share) => pixel(low + share * (high - low))),
  };
}
