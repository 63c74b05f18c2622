// A picture is sent once, with no threshold. The slider then filters the answer here.
import { element } from "./elements.js";

const COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442"];
const $ = (id) => document.getElementById(id);
let model, answer, file;

async function request(path, options = {}) {
  const headers = $("token").value ? { Authorization: `Bearer ${$("token").value}` } : {};
  const response = await fetch(path, { ...options, headers });
  $("login").hidden = response.status !== 401;
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({ detail: response.statusText }));
  throw new Error(response.status === 401 ? "Enter the server's token above." : refusal.detail);
}

function say(text, isError = false) {
  $("status").textContent = text;
  $("status").classList.toggle("error", isError);
}

async function describeModel() {
  model = await request("model");
  const classes = `${model.classes.length} ${model.classes.length === 1 ? "class" : "classes"}`;
  $("model").textContent = `${model.name} · ${classes}${model.masks ? " · masks" : ""} · ${model.device}`;
  $("threshold").value = model.threshold;
  say("");
  show();
}

async function predict(chosen) {
  if (!chosen) return;
  [file, answer] = [chosen, null];
  show();
  say(`Looking at ${chosen.name}…`);
  try {
    if (!model) await describeModel();
    const start = performance.now();
    const found = await request("predict?threshold=0", { method: "POST", body: chosen });
    if (file !== chosen) return; // a newer picture has been dropped
    const milliseconds = Math.round(performance.now() - start);
    URL.revokeObjectURL($("photo").src);
    $("photo").src = URL.createObjectURL(chosen);
    $("photo").hidden = await $("photo").decode().then(() => false, () => true);
    if (file !== chosen) return;
    answer = found;
    const note = $("photo").hidden ? " · this browser cannot show the format" : "";
    say(`${chosen.name} · ${found.width} × ${found.height} · ${milliseconds} ms${note}`);
    show();
  } catch (error) {
    if (file === chosen) say(error.message, true);
  }
}

function show() {
  const threshold = $("threshold").valueAsNumber;
  const shown = answer?.detections.filter((found) => found.score >= threshold) ?? [];
  $("threshold-value").value = threshold.toFixed(2);
  $("picture").hidden = !answer;
  $("invitation").hidden = Boolean(answer);
  $("count").textContent = answer ? `${shown.length} ${shown.length === 1 ? "object" : "objects"}` : "No picture yet";
  $("json").textContent = answer ? JSON.stringify({ ...answer, detections: shown }, null, 1) : "";
  $("classes").replaceChildren(...(model ? classRows(shown) : []));
  if (!answer) return;
  $("picture").style.setProperty("--aspect", answer.width / answer.height);
  $("masks").setAttribute("viewBox", `0 0 ${answer.width} ${answer.height}`);
  $("masks").replaceChildren(...shown.filter((found) => found.mask).map(maskOf));
  $("boxes").replaceChildren(...shown.map(boxOf).reverse()); // the most confident on top
}

// Before there is a picture, all the classes; then those that were found, the commonest first.
function classRows(shown) {
  const counts = model.classes.map((name) => [name, shown.filter((found) => found.label === name).length]);
  return counts
    .filter(([, count]) => count || !answer)
    .sort((a, b) => b[1] - a[1])
    .map(([name, count]) => coloured(element("li", element("bdi", name), element("b", count || "")), name));
}

function coloured(node, name) {
  const index = model.classes.indexOf(name) % COLOURS.length;
  node.style.setProperty("--colour", COLOURS[index]);
  node.style.setProperty("--on-colour", index === 0 ? "#fff" : "#000");
  return node;
}

function boxOf({ box: [x1, y1, x2, y2], label, score }) {
  const node = element("span", element("span", element("bdi", label), ` ${score.toFixed(2)}`));
  const [across, down] = [answer.width, answer.height].map((side) => (pixels) => `${(100 * pixels) / side}%`);
  Object.assign(node.style, { left: across(x1), top: down(y1), width: across(x2 - x1), height: down(y2 - y1) });
  node.classList.toggle("at-top", y1 < 0.04 * answer.height);
  node.classList.toggle("at-right", x1 > 0.85 * answer.width);
  return coloured(node, label);
}

// A mask's runs go down the columns, so each becomes strips one pixel wide.
function maskOf({ mask, label }) {
  const [height] = mask.size;
  let position = 0, strips = "";
  for (const [index, length] of runLengths(mask.counts).entries()) {
    const end = position + length;
    while (index % 2 && position < end) {
      const top = position % height, strip = Math.min(end - position, height - top);
      strips += `M${(position - top) / height} ${top}v${strip}h1v-${strip}z`;
      position += strip;
    }
    position = end;
  }
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  path.setAttribute("d", strips);
  return coloured(path, label);
}

// COCO packs a signed number into letters of five bits, the lowest first; a sixth bit says that more follow.
// From the fourth on, a number is the difference from the one two places before it.
function runLengths(letters) {
  const lengths = [];
  let value = 0, unit = 1;
  for (const letter of letters) {
    const bits = letter.charCodeAt(0) - 48;
    value += (bits & 31) * unit;
    unit *= 32;
    if (bits & 32) continue;
    lengths.push(value - (bits & 16 ? unit : 0) + (lengths.length > 2 ? lengths.at(-2) : 0));
    [value, unit] = [0, 1];
  }
  return lengths;
}

const start = () => describeModel().then(() => predict(file), (error) => say(error.message, true));

$("threshold").addEventListener("input", show);
$("file").addEventListener("change", ({ target }) => {
  predict(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
});
$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  start();
});
addEventListener("paste", (event) => predict(event.clipboardData.files[0]));
for (const kind of ["dragover", "dragleave", "drop"]) {
  addEventListener(kind, (event) => {
    event.preventDefault();
    $("stage").classList.toggle("is-target", kind === "dragover");
    if (kind === "drop") predict(event.dataTransfer.files[0]);
  });
}
start();
