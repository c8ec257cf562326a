// Swagger UI. The public schema holds no model's data, so working examples are added here, from /models.

import { call, predicts, storedKey, storeKey, urlOf } from "./api.js";

async function schemaWithExamples() {
  const [schema, listing] = await Promise.all([call("openapi.json"), call("models")]);
  const spec = await schema.json();
  spec.servers = [{ url: urlOf("").slice(0, -1) }];
  const { models = [] } = await listing.json();
  for (const path of ["/encode", "/predict"]) {
    const usable = models.filter((model) => path === "/encode" || predicts(model));
    if (!usable.length) continue;
    const examples = Object.fromEntries(usable.map(({ name, example }) => [name, { value: example }]));
    spec.paths[path].post.requestBody.content["application/json"].examples = examples;
  }
  return spec;
}

// A key given under "Authorize" unlocks /models too. The page is loaded again to show the examples.
const rememberKey = (authorize) => (schemes) => {
  const key = Object.values(schemes)[0].value;
  if (key === storedKey()) return authorize(schemes);
  storeKey(key);
  location.reload();
};

const forgetKey = (logout) => (schemes) => {
  storeKey("");
  return logout(schemes);
};

document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);
const spec = await schemaWithExamples();
const ui = SwaggerUIBundle({
  dom_id: "#reference",
  spec,
  tryItOutEnabled: true,
  validatorUrl: null,
  plugins: [() => ({ statePlugins: { auth: { wrapActions: { authorize: rememberKey, logout: forgetKey } } } })],
});
if (storedKey()) {
  for (const scheme of Object.keys(spec.components.securitySchemes ?? {})) ui.preauthorizeApiKey(scheme, storedKey());
}
