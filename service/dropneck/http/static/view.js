// Building the pages. Names come from users' data, so they only ever reach a page as text.

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

// A name such as card_not_working, with a place to break the line after each separator.
export const breakable = (name) => String(name).split(/(?<=[_/.])/).flatMap((part, at) => (at ? [element("wbr"), part] : part));

export const count = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });

// At least four significant figures, every digit before the point, and a tenth of the value's usual `error`.
export function rounded(value, error = Infinity) {
  const maximumFractionDigits = Math.min(20, Math.max(0, 1 - Math.floor(Math.log10(error))));
  return value.toLocaleString("en", { maximumSignificantDigits: 4, maximumFractionDigits, roundingPriority: "morePrecision" });
}

// A probability is never shown as certain or impossible.
export const percent = (share) =>
  share > 0.999 ? ">99.9%" : share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;

export function bar(share) {
  const filled = element("i");
  filled.style.width = `${100 * Math.min(1, share)}%`;
  return element("span", { className: "bar" }, filled);
}
