import { element } from "../shared/elements.js";
import { send } from "./requests.js";

const api = await (await fetch("openapi.json")).json();

function typeOf(schema) {
  if (schema.$ref) return schema.$ref.split("/").at(-1);
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" or ");
  return schema.items ? `list of ${typeOf(schema.items)}` : schema.type;
}

function table(rows) {
  const row = (cells) => element("tr", ...cells.map((cell) => element("td", cell)));
  return element("table", ...rows.map(row));
}

function card(title, description, ...parts) {
  const node = element("section", element("h2", title), element("p", description), ...parts);
  node.className = "card";
  return node;
}

// A form that sends the request, and shows the answer as it comes.
function trial(path, method, parameters, requestBody) {
  const input = (properties) => Object.assign(element("input"), properties);
  const file = requestBody && input({ type: "file", required: true });
  const fields = parameters.map(({ name, schema }) => input({ name, type: schema.type === "boolean" ? "checkbox" : "text" }));
  const labels = fields.map((field) => element("label", `${field.name} `, field));
  if (file) labels.unshift(element("label", "file ", file));
  const answer = element("pre");
  const form = element("form", ...labels, element("button", "Send"), answer);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    answer.textContent = "Sending…";
    try {
      const response = await send(`.${path}?${query}`, { method, body: file?.files[0] });
      const isJson = response.headers.get("content-type") === "application/json";
      const text = isJson ? JSON.stringify(await response.json(), null, 1) : await response.text();
      answer.textContent = `${response.status} ${response.statusText}\n${text}`;
    } catch (error) {
      answer.textContent = error.message;
    }
  });
  return form;
}

function operationCard(path, method, { description, parameters = [], requestBody, responses, security }) {
  const token = security ? ' -H "Authorization: Bearer $TEAMDETR_TOKEN"' : "";
  const command = `curl${token}${requestBody ? " -F file=@photo.jpg" : ""} ${new URL(`.${path}`, location)}`;
  const inputs = parameters.map((one) => [`?${one.name}`, typeOf(one.schema.anyOf?.[0] ?? one.schema), one.description]);
  if (requestBody) inputs.unshift(["body", "file", requestBody.description]);
  const answers = Object.entries(responses).map(([status, response]) => [
    status, typeOf(response.content["application/json"].schema), response.description,
  ]);
  if (security) document.getElementById("login").hidden = false;
  const parts = [element("pre", command), table([...inputs, ...answers]), trial(path, method, parameters, requestBody)];
  return card(`${method.toUpperCase()} ${path}`, description, ...parts);
}

function schemaCard([name, { description, properties }]) {
  const fields = Object.entries(properties).map(([key, field]) => [key, typeOf(field), field.description]);
  return card(name, description, table(fields));
}

document.querySelector("main").append(
  ...Object.entries(api.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => operationCard(path, method, operation))),
  element("h1", "Answers"),
  ...Object.entries(api.components.schemas).map(schemaCard),
);
