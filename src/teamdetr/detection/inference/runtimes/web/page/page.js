import { openDetector, rescaled } from "./detector.js";
import { pixelsOf, readPicture } from "./pictures.js";
import { $, countOf, onFile, say, showResults } from "./shared/results.js";

const MASK_CELLS = 96; // a side, as a mask is drawn

let classes = [];
let layouts = {};
let answer = null;
let source = null; // the file or the camera's stream that is wanted now

const show = () => showResults(classes, answer, maskPath, layouts);

say("Loading the model…");
const opening = openDetector().then((detector) => {
  ({ classes, layouts } = detector);
  $("model").textContent = `${detector.name} · ${countOf(classes.length, "class", "classes")}`;
  $("threshold").value = detector.threshold;
  say("");
  show();
  return detector;
});
opening.catch((error) => say(error.message, true));

// The picture and its boxes appear together, unless the user has turned to another source meanwhile.
async function detect(from, name, { width, height, pixels }) {
  const detector = await opening;
  const start = performance.now();
  const found = await detector.detect(pixels);
  if (source !== from) return;
  answer = rescaled(found, width, height);
  Object.assign($("photo"), { width: pixels.width, height: pixels.height });
  $("photo").getContext("2d").putImageData(pixels, 0, 0);
  say(`${name} · ${width} × ${height} · ${Math.round(performance.now() - start)} ms`);
  show();
}

function turnTo(next) {
  source?.getTracks?.().forEach((track) => track.stop());
  source = next;
  $("camera").textContent = next instanceof MediaStream ? "Stop the camera" : "Use the camera";
}

async function takeFile(file) {
  turnTo(file);
  answer = null;
  show();
  say(`Looking at ${file.name}…`);
  try {
    await detect(file, file.name, await readPicture(file, (await opening).decodedAtLeast));
  } catch (error) {
    if (source === file) say(`${file.name}: ${error.message}`, true);
  }
}

async function watchCamera() {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the camera only on https pages and on localhost.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } }).catch((error) => {
    throw new Error(`The camera cannot be used: ${error.message}.`);
  });
  turnTo(stream);
  const video = Object.assign(document.createElement("video"), { srcObject: stream, muted: true, playsInline: true });
  await video.play();
  while (source === stream) {
    if (!stream.active) throw new Error("The camera has stopped.");
    await detect(stream, "Camera", pixelsOf(video, video.videoWidth, video.videoHeight));
    await new Promise(requestAnimationFrame); // which waits while the page is hidden
  }
}

// A grid of probabilities spans the box. It is resampled, and each run of cells above 0.5 becomes a strip.
function maskPath({ box: [x1, y1, x2, y2], columns: { masks: grid } }) {
  if (!grid) return null;
  const side = Math.sqrt(grid.length);
  const places = Array.from({ length: MASK_CELLS }, (_, cell) => {
    const place = Math.min(Math.max(((cell + 0.5) * side) / MASK_CELLS - 0.5, 0), side - 1);
    return { low: Math.floor(place), high: Math.ceil(place), share: place % 1 };
  });
  const between = ({ low, high, share }, valueAt) => (1 - share) * valueAt(low) + share * valueAt(high);
  const cellWidth = (x2 - x1) / MASK_CELLS;
  const cellHeight = (y2 - y1) / MASK_CELLS;
  let strips = "";
  for (const [row, y] of places.entries()) {
    const cells = places.map((x) => between(y, (line) => between(x, (column) => grid[line * side + column])));
    for (const run of cells.map((value) => +(value > 0.5)).join("").matchAll(/1+/g)) {
      const length = run[0].length * cellWidth;
      strips += `M${x1 + run.index * cellWidth} ${y1 + row * cellHeight}h${length}v${cellHeight}h${-length}z`;
    }
  }
  return strips;
}

$("threshold").addEventListener("input", show);
$("camera").addEventListener("click", () => {
  if (source instanceof MediaStream) return turnTo(null);
  watchCamera().catch((error) => {
    turnTo(null);
    say(error.message, true);
  });
});
onFile(takeFile);
