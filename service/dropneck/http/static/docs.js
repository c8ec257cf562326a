// Swagger UI. The public schema holds no model's data, so working examples are added here, from /models.

import { call, forgetKey, predicts, storedKey, tryKey, urlOf } from "./api.js";

const SCHEME = "key";
const UNTRIED = "x-no-model";

// An example names its model and pins no `model_id`, so that it still works after the name is edited.
const rowsFor = ({ name, example }) => ({ model: name, inputs: example.inputs });
const BODIES = {
  "/encode": rowsFor,
  "/predict": (model) => predicts(model) && rowsFor(model),
  "/v1/embeddings": ({ name, embedder, input_columns }) => embedder && input_columns.length === 1 && { model: name, input: ["Where is my parcel?"] },
};

async function schemaWithExamples() {
  const [schema, listing] = await Promise.all([call("openapi.json"), call("models")]);
  if (listing.status === 401) forgetKey();
  const spec = await schema.json();
  spec.servers = [{ url: urlOf("").slice(0, -1) }];
  const { models = [] } = await listing.json();
  for (const [path, bodyFor] of Object.entries(BODIES)) {
    const examples = models.map((model) => [model.name, { value: bodyFor(model) }]).filter(([, { value }]) => value);
    const operation = spec.paths[path].post;
    if (examples.length) operation.requestBody.content["application/json"].examples = Object.fromEntries(examples);
    else if (listing.ok) withoutTrial(operation);
  }
  return spec;
}

// No served model answers on this route, so there is nothing to try.
function withoutTrial(operation) {
  operation.description = `**None of this server's models can answer here.** ${operation.description}`;
  operation[UNTRIED] = true;
}

const operationOf = (Original, { React }) => (props) => {
  const { operation } = props;
  return React.createElement(Original, { ...props, operation: operation.getIn(["op", UNTRIED]) ? operation.set("allowTryItOut", false) : operation });
};

// Swagger UI would call any key authorised. A good one unlocks /models, and so the examples.
const authorize = (original, system) => async (schemes) => {
  const { value } = schemes[SCHEME];
  if (value && value === storedKey()) return original(schemes);
  system.errActions.clear({ authId: SCHEME });
  try {
    await tryKey(value);
    system.specActions.updateSpec(JSON.stringify(await schemaWithExamples()));
    original({ [SCHEME]: { ...schemes[SCHEME], value: storedKey() } });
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
    plugins: [() => ({ statePlugins: { auth: { wrapActions: { authorize, logout } } }, wrapComponents: { operation: operationOf } })],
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
