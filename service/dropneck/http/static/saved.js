// What was typed into a form lasts as long as the browser's tab, so that a visit to a report loses nothing.

const fieldsOf = (form) => [...form.querySelectorAll("input:not([type=file]), select, textarea")];

const propertyOf = (field) => (field.type === "checkbox" ? "checked" : field.type === "select-one" ? "selectedIndex" : "value");

// Each edited field is put back in the order of the edits, with the event that the user's own edit fired.
export function keepEdits(form, key) {
  const edits = new Map(JSON.parse(sessionStorage.getItem(key)));
  for (const [at, value] of edits) {
    const field = fieldsOf(form)[at];
    if (!field) continue;
    field[propertyOf(field)] = value;
    field.dispatchEvent(new Event("input", { bubbles: true }));
  }
  form.addEventListener("input", ({ target }) => {
    const at = fieldsOf(form).indexOf(target);
    edits.delete(at);
    if (at >= 0) edits.set(at, target[propertyOf(target)]);
    try {
      sessionStorage.setItem(key, JSON.stringify([...edits]));
    } catch {
      sessionStorage.removeItem(key); // a large picture does not fit, and older values must not come back
    }
  });
}
