// Outlining with SAM: from clicks, or from a box.

import { request } from "./api.js";
import { add, changeSelected, selection, shownIn } from "./boxes.js";
import { withClass } from "./classes.js";
import { notify, svg, write } from "./dom.js";
import { areaOf, holds } from "./geometry.js";
import { pathOf } from "./masks.js";
import { removes } from "./pointer.js";
import { neighbour } from "./queue.js";
import { editableImage } from "./seeing.js";
import { need } from "./server.js";
import { onChange, state, update } from "./state.js";
import { toScreen, visiblePart } from "./view.js";

const CLOSER = 3; // SAM looks at just the visible part, once that has under a third of the image's area
const CHOICES = 3; // answers to a first click
const SETTLING = 400; // milliseconds after a zoom

const prompts = new Map(); // from a mask, as JSON, to the {points, box, window, choice} that gave it; so undo keeps step
const probe = new OffscreenCanvas(1, 1).getContext("2d");
let working = Promise.resolve();
let waitingPoints = [];

function promptOf(found) {
  const isUnmoved = found.mask && `${found.mask.box}` === `${found.box}`;
  return (isUnmoved && prompts.get(JSON.stringify(found.mask.segmentation))) || { points: [], box: found.box };
}

/** The part that SAM is to look at, if not the whole image. It must hold the box. */
function windowFor(box) {
  const { width, height } = editableImage();
  const part = visiblePart();
  const holdsBox = !box || (holds(part, box) && holds(part, box.slice(2)));
  return holdsBox && areaOf(part) * CLOSER < width * height ? part : null;
}

/** The answer is dropped if the user has meanwhile left the image. */
async function segment(image, prompt) {
  const mask = await request("POST", `images/${image}/outline`, prompt);
  if (editableImage()?.id !== image) return null;
  if (mask) prompts.set(JSON.stringify(mask.segmentation), prompt);
  else notify("SAM sees no object there.");
  return mask;
}

/** Whether a mask takes in another object of the class, by the first click on that one. */
function swallowsAnother(mask) {
  const others = shownIn(editableImage()).filter(({ label }) => label === state.label);
  const path = new Path2D(pathOf(mask.segmentation));
  return others.map((found) => promptOf(found).points[0]).some((point) => point && probe.isPointInPath(path, point[0], point[1]));
}

/** In a herd, SAM's likeliest answer may be the herd. */
async function segmentApart(image, prompt) {
  for (let choice = 0; choice < CHOICES; choice++) {
    const mask = await segment(image, { ...prompt, choice });
    if (!mask || !swallowsAnother(mask)) return mask;
  }
  return segment(image, prompt);
}

export const hasOtherShapes = () => selection() && promptOf(selection()).points.length === 1 && !promptOf(selection()).box;

/** One click may mean a part, the whole or a group. */
export async function otherShape() {
  const { key } = selection();
  const prompt = promptOf(selection());
  const mask = await later(() => segment(state.image, { ...prompt, choice: ((prompt.choice ?? 0) + 1) % CHOICES }));
  if (mask && selection()?.key === key) changeSelected({ box: mask.box, mask });
}

async function clickAt(image, point, isPositive) {
  if (editableImage()?.id !== image) return;
  const found = selection();
  if (!found && !isPositive) return notify("Click on an object first. Further clicks add or remove parts.");
  const earlier = found ? promptOf(found) : { points: [], box: null };
  const keepsWindow = earlier.points.length && (!earlier.window || holds(earlier.window, point));
  const window = keepsWindow ? earlier.window : earlier.points.length ? null : windowFor(earlier.box);
  const prompt = { ...earlier, window, points: [...earlier.points, [...point, Number(isPositive)]] };
  const mask = await (found ? segment(image, prompt) : segmentApart(image, prompt));
  if (!mask) return;
  if (!found) await withClass((label) => add({ label, box: mask.box, mask }));
  else if (selection()?.key === found.key) changeSelected({ box: mask.box, mask });
}

/** In order, since each builds on the last. */
function later(action) {
  const done = working.then(action);
  working = done.catch(() => {});
  return done;
}

export const isOutlining = () => waitingPoints.length > 0;

/** What the user does next, such as going on to the next object, waits for the clicks before it. */
export const afterClicks = (action) => (isOutlining() ? later(action) : action());

export async function outlineSelected() {
  const { key, box } = selection();
  notify("Outlining. The first box of an image takes longest.", 600);
  const mask = await later(() => segment(state.image, { points: [], box, window: windowFor(box) }));
  notify();
  if (mask && selection()?.key === key && `${selection().box}` === `${box}`) changeSelected({ mask });
}

export const clickTool = {
  hints: () => (selection() ? ["addPart", "removePart", "otherShape", "finish", "remove"] : ["clickObject", "digit", "select", "zoom"]),

  press(point, event) {
    const { id, width, height } = editableImage();
    const clicked = [...point, Number(!removes(event))];
    const click = async () => {
      if (!holds([0, 0, width, height], point)) return;
      waitingPoints.push(clicked);
      await later(() => clickAt(id, point, clicked[2])).finally(() => {
        waitingPoints = waitingPoints.filter((other) => other !== clicked);
        update();
      });
    };
    return { click };
  },

  draw(view) {
    const dot = (kind) => ([x, y, isPositive]) => {
      const [cx, cy] = toScreen([x, y], view);
      return svg("circle", { class: `click ${isPositive ? "adds" : "removes"} ${kind}`, cx, cy, r: 4.5 });
    };
    return [...(selection() ? promptOf(selection()).points : []).map(dot("")), ...waitingPoints.map(dot("waiting"))];
  },
};

// SAM looks at the open image, and then at the next, before the first click.

let wanted = { query: null, since: 0 };

function prepare(name, image, window) {
  return need(name, [image, window], state.connections, () => request("POST", `images/${image}/embedding`, { window }));
}

onChange(() => {
  const image = state.tool === "click" && editableImage();
  if (!image) return write("tool-status", "");
  const window = windowFor(null);
  if (wanted.query !== `${window}`) {
    wanted = { query: `${window}`, since: window ? performance.now() : -Infinity };
    setTimeout(update, SETTLING + 1);
  }
  const own = performance.now() - wanted.since < SETTLING ? {} : prepare("embedding", image.id, window);
  write("tool-status", own.error?.message ?? (own.value ? "Ready" : "SAM is looking at the image…"));
  if (own.value && neighbour(1)) prepare("next embedding", neighbour(1).id, null);
});
