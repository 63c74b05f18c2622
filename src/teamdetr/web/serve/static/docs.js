import { element } from "./elements.js";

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

function operationCard(path, method, { description, parameters = [], requestBody, responses, security }) {
  const token = security ? ' -H "Authorization: Bearer $TEAMDETR_TOKEN"' : "";
  const command = `curl${token}${requestBody ? " -F file=@photo.jpg" : ""} ${new URL(`.${path}`, location)}`;
  const inputs = parameters.map((one) => [`?${one.name}`, one.schema.anyOf?.[0].type, one.description]);
  if (requestBody) inputs.unshift(["body", "file", requestBody.description]);
  const answers = Object.entries(responses).map(([status, response]) => [
    status, typeOf(response.content["application/json"].schema), response.description,
  ]);
  return card(`${method.toUpperCase()} ${path}`, description, element("pre", command), table([...inputs, ...answers]));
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
