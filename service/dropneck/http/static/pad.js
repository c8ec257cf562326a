// A picture that is drawn with the mouse or a finger, dark on light, in the range of the training pictures.

import { element } from "./view.js";

const SAMPLES = [0.125, 0.375, 0.625, 0.875];
const PEN_RADIUS = 0.085; // of the picture's shorter side

const sidesOf = (model) => model.input_shape?.filter((size) => size > 1) ?? [];

const rangeOf = ({ columns }) =>
  columns.reduce(([low, high], { range }) => [Math.min(low, range[0]), Math.max(high, range[1])], [Infinity, -Infinity]);

// A window of sensor readings has two axes too, but it is narrow, or its channels have scales of their own.
export function isPicture(model) {
  const sides = sidesOf(model);
  if (sides.length !== 2 || Math.min(...sides) < 8 || Math.max(...sides) > 3 * Math.min(...sides)) return false;
  const [low, high] = rangeOf(model);
  return model.columns.filter(({ range }) => range[1] - range[0] > (high - low) / 4).length > model.columns.length / 2;
}

export function drawingPad(model, example) {
  const [height, width] = sidesOf(model);
  const [low, high] = rangeOf(model);
  const ink = model.input_columns.map((name, at) => ((example[Array.isArray(example) ? at : name] ?? low) - low) / (high - low));
  const inked = ink.map(() => new Set()); // which of each pixel's samples the pen has covered
  const radius = PEN_RADIUS * Math.min(height, width);
  const canvas = element("canvas", { width, height, role: "img", ariaLabel: "The picture to send" });
  const clearButton = element("button", { type: "button" }, "Clear");
  let isExample = true;
  let last = null;

  function paint() {
    const image = new ImageData(width, height);
    ink.forEach((share, at) => image.data.set([23, 33, 31, 255 * share], 4 * at));
    canvas.getContext("2d").putImageData(image, 0, 0);
    canvas.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function clear() {
    isExample = false;
    ink.fill(0);
    for (const samples of inked) samples.clear();
    paint();
  }

  function dot(x, y) {
    for (let row = Math.max(0, Math.floor(y - radius)); row < Math.min(height, y + radius); row++) {
      for (let column = Math.max(0, Math.floor(x - radius)); column < Math.min(width, x + radius); column++) {
        const samples = inked[row * width + column];
        for (const dy of SAMPLES) {
          for (const dx of SAMPLES) if (Math.hypot(column + dx - x, row + dy - y) <= radius) samples.add(8 * dy + dx);
        }
        ink[row * width + column] = samples.size / SAMPLES.length ** 2;
      }
    }
  }

  function stroke({ offsetX, offsetY }) {
    const [x, y] = [(offsetX / canvas.clientWidth) * width, (offsetY / canvas.clientHeight) * height];
    const [fromX, fromY] = last ?? [x, y];
    const steps = 1 + Math.floor((4 * Math.hypot(x - fromX, y - fromY)) / radius);
    for (let step = 1; step <= steps; step++) dot(fromX + ((x - fromX) * step) / steps, fromY + ((y - fromY) * step) / steps);
    last = [x, y];
    paint();
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (isExample) clear();
    canvas.setPointerCapture(event.pointerId);
    last = null;
    stroke(event);
  });
  canvas.addEventListener("pointermove", (event) => canvas.hasPointerCapture(event.pointerId) && stroke(event));
  clearButton.addEventListener("click", clear);
  paint();

  const hint = `Draw in the box, using most of its height. It has ${height} × ${width} pixels.`;
  return {
    view: element("div", { className: "pad" }, canvas, element("div", {}, element("p", { className: "muted" }, hint), clearButton)),
    row: () => ink.map((share) => Number((low + share * (high - low)).toPrecision(4))),
  };
}
