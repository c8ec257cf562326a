// Building the pages. Names come from users' data, so they only ever reach a page as text.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

export const count = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });

// Four significant figures, but every digit before the point.
export const rounded = (value) =>
  value.toLocaleString("en", { maximumSignificantDigits: 4, maximumFractionDigits: 0, roundingPriority: "morePrecision" });

// A probability is never shown as certain or impossible.
export const percent = (share) =>
  share > 0.999 ? ">99.9%" : share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;

export function bar(share) {
  const filled = element("i");
  filled.style.width = `${100 * Math.min(1, share)}%`;
  return element("span", { className: "bar" }, filled);
}
