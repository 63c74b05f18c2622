// Taking a picture from the user, and showing what was found in it.
import { element } from "./elements.js";

const COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442"];
const IN_VIEW = 0.5; // the score from which a keypoint is shown

export const $ = (id) => document.getElementById(id);

export const countOf = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;

export function say(text, isError = false) {
  $("status").textContent = text;
  $("status").classList.toggle("error", isError);
}

/** Calls `take` with each file that is chosen, pasted or dropped. */
export function onFile(take) {
  const takeFirst = (files) => files[0] && take(files[0]);
  $("file").addEventListener("change", ({ target }) => {
    takeFirst(target.files);
    target.value = ""; // so that the same file can be chosen again
  });
  addEventListener("paste", (event) => takeFirst(event.clipboardData.files));
  for (const kind of ["dragover", "dragleave", "drop"]) {
    addEventListener(kind, (event) => {
      event.preventDefault();
      $("stage").classList.toggle("is-target", kind === "dragover");
      if (kind === "drop") takeFirst(event.dataTransfer.files);
    });
  }
}

/**
 * Shows the detections that reach the slider's threshold. `answer` is as `predict --json` prints it, or null.
 * `maskPath` gives a detection's mask as an SVG path in the image's pixels, if it has one.
 * `layouts` are the model's, which say how its keypoints are joined.
 */
export function showResults(classes, answer, maskPath, layouts = {}) {
  const threshold = $("threshold").valueAsNumber;
  const shown = answer?.detections.filter((found) => found.score >= threshold) ?? [];
  $("threshold-value").value = threshold.toFixed(2);
  $("picture").hidden = !answer;
  $("invitation").hidden = Boolean(answer);
  $("count").textContent = answer ? countOf(shown.length, "object") : "No picture yet";
  $("json").textContent = answer ? JSON.stringify({ ...answer, detections: shown }, null, 1) : "";

  // Before there is a picture, all the classes; then those that were found, the commonest first.
  const counts = classes.map((name) => [name, shown.filter((found) => found.label === name).length]);
  const rows = counts.filter(([, count]) => count || !answer).sort((a, b) => b[1] - a[1]);
  $("classes").replaceChildren(
    ...rows.map(([name, count]) =>
      coloured(element("li", element("bdi", name), element("b", count || "")), classes.indexOf(name))),
  );
  if (!answer) return;

  const masks = [];
  const boxes = [];
  for (const found of shown) {
    const number = classes.indexOf(found.label);
    const path = maskPath(found);
    if (path) masks.push(coloured(svgPath(path), number));
    masks.push(...shapesOf(found, layouts).map((shape) => coloured(shape, number)));
    boxes.unshift(coloured(boxOf(found, answer), number)); // the most confident on top
  }
  $("picture").style.setProperty("--aspect", answer.width / answer.height);
  $("masks").setAttribute("viewBox", `0 0 ${answer.width} ${answer.height}`);
  $("masks").replaceChildren(...masks);
  $("boxes").replaceChildren(...boxes);
}

function coloured(node, classNumber) {
  const index = classNumber % COLOURS.length;
  node.style.setProperty("--colour", COLOURS[index]);
  node.style.setProperty("--on-colour", index === 0 ? "#fff" : "#000");
  return node;
}

/** A rotated box's outline, and the keypoints that are in view with the edges between them. */
function shapesOf({ corners, keypoints }, layouts) {
  const shapes = corners ? [svgPath(`M${corners.join(" ")}z`, "line")] : [];
  if (!keypoints) return shapes;
  const places = keypoints.map(([x, y, score]) => score >= IN_VIEW && `${x},${y}`);
  const edges = (layouts.keypoints?.edges ?? []).filter(([a, b]) => places[a] && places[b]);
  const bones = svgPath(edges.map(([a, b]) => `M${places[a]} ${places[b]}`).join(""), "line");
  return [...shapes, bones, svgPath(places.filter(Boolean).map((place) => `M${place}h0`).join(""), "dots")];
}

function boxOf({ box, corners, label, score }, { width, height }) {
  // A rotated box has only its label here, on its highest corner.
  const highest = corners?.reduce((best, point) => (point[1] < best[1] ? point : best));
  const [x1, y1, x2, y2] = highest ? [...highest, ...highest] : box;
  const node = element("span", element("span", element("bdi", label), ` ${score.toFixed(2)}`));
  const across = (pixels) => `${(100 * pixels) / width}%`;
  const down = (pixels) => `${(100 * pixels) / height}%`;
  Object.assign(node.style, { left: across(x1), top: down(y1), width: across(x2 - x1), height: down(y2 - y1) });
  node.classList.toggle("at-top", y1 < 0.04 * height);
  node.classList.toggle("at-right", x1 > 0.85 * width);
  return node;
}

function svgPath(path, kind = "mask") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", "path");
  node.setAttribute("d", path);
  node.classList.add(kind);
  return node;
}
