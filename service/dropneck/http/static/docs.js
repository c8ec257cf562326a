// Swagger UI. The public schema holds no model's data, so working examples are added here, from /models.

import { call, forgetKey, predicts, storedKey, tryKey, urlOf } from "./api.js";

const SCHEME = "key";

async function schemaWithExamples() {
  const [schema, listing] = await Promise.all([call("openapi.json"), call("models")]);
  if (listing.status === 401) forgetKey();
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

// Swagger UI would call any key authorised. A good one unlocks /models, so the page loads again for its examples.
const authorize = (original, system) => async (schemes) => {
  const { value } = schemes[SCHEME];
  if (value && value === storedKey()) return original(schemes);
  system.errActions.clear({ authId: SCHEME });
  try {
    await tryKey(value);
    location.reload();
  } catch (error) {
    system.errActions.newAuthErr({ authId: SCHEME, source: "Not authorized", level: "error", message: error.message });
  }
};

const logout = (original) => (schemes) => {
  forgetKey();
  return original(schemes);
};

function showReference(spec) {
  const ui = SwaggerUIBundle({
    dom_id: "#reference",
    spec,
    tryItOutEnabled: true,
    validatorUrl: null,
    plugins: [() => ({ statePlugins: { auth: { wrapActions: { authorize, logout } } } })],
    responseInterceptor(response) {
      // The server has gained a key since this page was loaded, or has changed it.
      if (response.status === 401 && !spec.components.securitySchemes) location.reload();
      else if (response.status === 401 && storedKey()) ui.authActions.logout([SCHEME]);
      return response;
    },
  });
  if (storedKey() && spec.components.securitySchemes) ui.preauthorizeApiKey(SCHEME, storedKey());
}

document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);
await schemaWithExamples().then(showReference, (error) => {
  document.getElementById("reference").textContent = `Cannot load the API reference: ${error.message}`;
});
