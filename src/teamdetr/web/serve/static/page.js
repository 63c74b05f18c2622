// A picture is sent once, with no threshold. The slider then filters the answer here.
import { $, countOf, onFile, say, showResults } from "../shared/results.js";
import { maskPath } from "./masks.js";
import { send } from "./requests.js";

let model, answer, file;

const show = () => showResults(model?.classes ?? [], answer, maskPath, model?.layouts);
const megabytes = (bytes) => `${Number((bytes / 1e6).toPrecision(3))} MB`;

async function request(path, options) {
  const response = await send(path, options);
  $("login").hidden = response.status !== 401;
  if (response.ok) return response.json();
  if (response.status === 401) {
    throw new Error($("token").value.trim() ? "That token is wrong." : "Enter the server's token above.");
  }
  const refusal = await response.json().catch(() => ({ detail: "The server failed. Its terminal says why." }));
  throw new Error(refusal.detail);
}

async function describeModel() {
  model = await request("model");
  const classes = countOf(model.classes.length, "class", "classes");
  $("model").textContent = [model.name, classes, ...model.columns, model.device].join(" · ");
  $("threshold").value = model.threshold;
  say("");
  show();
}

async function contentOf(chosen) {
  if (chosen.size > model.max_bytes) {
    throw new Error(`The file has ${megabytes(chosen.size)}, and this server takes up to ${megabytes(model.max_bytes)}.`);
  }
  const content = await chosen.arrayBuffer().catch(() => {
    throw new Error("It cannot be read. Choose one picture, not a folder.");
  });
  if (!content.byteLength) throw new Error("The file is empty.");
  return content;
}

async function predict(chosen) {
  file = chosen;
  answer = null;
  show();
  say(`Looking at ${chosen.name}…`);
  try {
    if (!model) await describeModel();
    const start = performance.now();
    // The server's own picture is shown: browsers cannot open some formats, and do not turn others upright.
    const options = { method: "POST", body: await contentOf(chosen) };
    const { preview, ...found } = await request("predict?threshold=0&preview=true", options);
    if (file !== chosen) return; // a newer picture has been dropped
    $("photo").src = preview;
    answer = found;
    say(`${chosen.name} · ${found.width} × ${found.height} · ${Math.round(performance.now() - start)} ms`);
    show();
  } catch (error) {
    const ofTheFile = error.message.match(/^The image: (?:the image )?(.*)/s)?.[1];
    if (file === chosen) say(ofTheFile ? `${chosen.name} ${ofTheFile}` : `${chosen.name}: ${error.message}`, true);
  }
}

const start = () => describeModel().then(() => file && predict(file), (error) => say(error.message, true));

$("threshold").addEventListener("input", show);
$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  start();
});
onFile(predict);
start();
