// The image with its boxes: drawing them, zooming and panning, and the pointer.

import { pictureUrl } from "./api.js";
import { concerned, openFinding } from "./audit.js";
import { add, areaOf, changeSelected, colourOf, isSuggestion, moved, selection, shownIn, tidied } from "./boxes.js";
import { labelForNewBox } from "./classes.js";
import { $, clamp, flags, svg } from "./dom.js";
import { pathOf } from "./masks.js";
import { imageOf, onChange, state, update } from "./store.js";

const REACH = 6; // screen pixels within which an edge can be grabbed
const LEAST_DRAG = 4; // screen pixels; less is a click
const MOST_NAMES = 60; // with more boxes than this, names would hide the image
const CURSORS = { 0: "ew", 2: "ew", 1: "ns", 3: "ns", "0,1": "nwse", "2,3": "nwse", "0,3": "nesw", "2,1": "nesw" };

const [stage, picture] = [$("stage"), $("picture")];
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: "600 11px system-ui" });

let view = { scale: 1, x: 0, y: 0, isFitted: true }; // a point p of the image is at p * scale + (x, y)
let shownPlace = null;
let pointer = null; // on the stage, in screen pixels
let hovered = null;
let drag = null; // {from, view} when panning; else {from, found?, sides?, box?}
let isSpaceHeld = false;

const toImage = ([x, y]) => [(x - view.x) / view.scale, (y - view.y) / view.scale];
const toScreen = (box) => box.map((value, side) => value * view.scale + (side % 2 ? view.y : view.x));
const centre = () => [stage.clientWidth / 2, stage.clientHeight / 2];

export const isZoomed = () => !view.isFitted;
export const isDragging = () => drag !== null;

/** The view in which a box of the image fills this share of the stage. */
function framing([x1, y1, x2, y2], share) {
  const scale = Math.min(share * Math.min(stage.clientWidth / (x2 - x1), stage.clientHeight / (y2 - y1)), 64);
  return { scale, x: centre()[0] - (scale * (x1 + x2)) / 2, y: centre()[1] - (scale * (y1 + y2)) / 2 };
}

const fitted = ({ width, height }) => ({ ...framing([0, 0, width, height], 0.95), isFitted: true });

function look(next) {
  view = next.scale > fitted(imageOf()).scale ? next : fitted(imageOf());
  draw();
}

export const fit = () => look(fitted(imageOf()));

/** As near the middle as the box can be without leaving much of the stage empty. */
export function zoomTo(box, share = 0.6) {
  const [{ scale, x, y }, { width, height }] = [framing(box, share), imageOf()];
  const held = (offset, spare) => (spare > 0 ? spare / 2 : clamp(offset, spare - 24, 24));
  look({ scale, x: held(x, stage.clientWidth - width * scale), y: held(y, stage.clientHeight - height * scale) });
}

export function pan(dx, dy, from = view) {
  view = { scale: from.scale, x: from.x + dx, y: from.y + dy };
  draw();
}

export function zoom(factor, around = pointer ?? centre()) {
  const [scale, [x, y]] = [Math.min(view.scale * factor, 64), toImage(around)];
  look({ scale, x: around[0] - x * scale, y: around[1] - y * scale });
}

/** A new box under the pointer or in the middle, for the keys to shape. */
export async function addHere() {
  const [[x, y], half] = [toImage(pointer ?? centre()).map(Math.round), Math.ceil(40 / view.scale)];
  const label = await labelForNewBox();
  if (label) add({ label, box: [x - half, y - half, x + half, y + half] });
}

/** Stretched from the box that it was made for to where the box is now. */
function drawMask({ box, label, mask }) {
  const [[x1, y1, x2, y2], [left, top, right, bottom]] = [toScreen(box), mask.box];
  const stretch = `${(x2 - x1) / (right - left)} ${(y2 - y1) / (bottom - top)}`;
  const transform = `translate(${x1} ${y1}) scale(${stretch}) translate(${-left} ${-top})`;
  return svg("path", { class: "mask", color: colourOf(label), d: pathOf(mask.segmentation), transform });
}

function drawBox(found, kinds, isNamed) {
  const [x1, y1, x2, y2] = toScreen(found.box);
  const frame = { x: x1, y: y1, width: x2 - x1, height: y2 - y1 };
  const names = flags({ box: true, suggestion: isSuggestion(found), crowd: found.iscrowd, ...kinds });
  const group = svg("g", { class: names, color: kinds.proposal ? "white" : colourOf(found.label) });
  group.append(svg("rect", { class: "shade", ...frame }), svg("rect", { class: "frame", ...frame }));
  if (isNamed) {
    const text = found.label + (found.score < 1 ? ` ${found.score.toFixed(2)}` : found.iscrowd ? " (crowd)" : "");
    const top = kinds.proposal ? y2 + 1 : y1 < 16 ? y1 : y1 - 16;
    group.append(
      svg("rect", { class: "plate", x: x1 - 1, y: top, width: ruler.measureText(text).width + 8, height: 15 }),
      svg("text", { x: x1 + 3, y: top + 11 }, text),
    );
  }
  if (kinds.selected) {
    const [xs, ys] = [[x1, (x1 + x2) / 2, x2], [y1, (y1 + y2) / 2, y2]];
    const points = xs.flatMap((x) => ys.map((y) => ({ x: x - 3.5, y: y - 3.5 }))).toSpliced(4, 1);
    group.append(...points.map((point) => svg("rect", { class: "handle", ...point, width: 7, height: 7 })));
  }
  return group;
}

function drawBoxes(image) {
  const boxes = shownIn(image).map((found) => ({ ...found, box: (found.id === drag?.found?.id && drag.box) || found.box }));
  const finding = openFinding();
  const doubted = finding && concerned(finding, image);
  const groups = boxes.map((found) => {
    const kinds = { selected: found.id === state.selected, hovered: found.id === hovered };
    kinds.muted = finding && found.id !== doubted?.id && !kinds.selected;
    return drawBox(found, kinds, boxes.length <= MOST_NAMES || kinds.selected || kinds.hovered);
  });
  if (finding?.fix) {
    groups.push(drawBox({ box: finding.fix.box, label: `fix: ${finding.fix.label}` }, { proposal: true }, true));
  }
  if (drag?.box && !drag.found) groups.push(drawBox({ box: drag.box, label: state.label ?? "" }, {}, false));
  return [...boxes.filter(({ mask }) => mask && state.showsMasks).map(drawMask), ...groups];
}

function draw() {
  const image = imageOf();
  const url = image && pictureUrl(image.id);
  if (url && picture.getAttribute("src") !== url) picture.src = url;
  picture.hidden = !image || !picture.complete; // never one image's boxes on the image before
  if (image && state.mode !== "grid") {
    if (view.isFitted || shownPlace !== state.place) view = fitted(image);
    if (shownPlace !== state.place) {
      [shownPlace, drag] = [state.place, null];
      if (openFinding()) return zoomTo(openFinding().box, 0.25);
    }
    picture.style.width = `${image.width}px`;
    picture.style.height = `${image.height}px`;
    picture.style.transform = `translate(${view.x}px, ${view.y}px) scale(${view.scale})`;
    picture.classList.toggle("magnified", view.scale > 4);
    $("zoom").textContent = `${Math.round(view.scale * 100)}%`;
  }
  $("boxes").replaceChildren(...(image && state.showsBoxes ? drawBoxes(image) : []));
}

/** The box under a point, and which of its sides (0 to 3) are within reach. Edges win, then small boxes. */
function grab([x, y]) {
  const candidates = (state.showsBoxes ? shownIn(imageOf()) : []).flatMap((found) => {
    const [x1, y1, x2, y2] = toScreen(found.box);
    if (x < x1 - REACH || x > x2 + REACH || y < y1 - REACH || y > y2 + REACH) return [];
    const near = (at, low, high, side) => {
      const inner = Math.min(REACH, (high - low) / 4); // a small box keeps a middle to be moved by
      return at < low + inner ? [side] : at > high - inner ? [side + 2] : [];
    };
    const sides = [...near(x, x1, x2, 0), ...near(y, y1, y2, 1)];
    return [{ found, sides, rank: sides.length ? (found.id === state.selected ? 0 : 1) : 2 }];
  });
  return candidates.sort((a, b) => a.rank - b.rank || areaOf(a.found.box) - areaOf(b.found.box))[0];
}

function dragged() {
  const [[x0, y0], [x, y], image] = [toImage(drag.from), toImage(pointer), imageOf()];
  if (!drag.found) return tidied([x0, y0, x, y], image);
  const { found: { box }, sides } = drag;
  if (!sides.length) return tidied(moved(box, x - x0, y - y0, image), image);
  return tidied(box.map((value, side) => value + (sides.includes(side) ? [x - x0, y - y0][side % 2] : 0)), image);
}

function follow(event) {
  const { left, top } = stage.getBoundingClientRect();
  pointer = [event.clientX - left, event.clientY - top];
}

stage.onpointerdown = (event) => {
  if (!imageOf()) return;
  follow(event);
  stage.setPointerCapture(event.pointerId);
  if (event.button !== 0 || isSpaceHeld) {
    drag = { from: pointer, view };
  } else {
    drag = { from: pointer, ...(event.shiftKey ? {} : grab(pointer)) };
    update({ selected: drag.found?.id ?? null, showsBoxes: true });
  }
};

stage.onpointermove = (event) => {
  follow(event);
  const target = drag ?? (event.shiftKey ? null : grab(pointer));
  const isPanning = isSpaceHeld || drag?.view;
  const onBox = target?.sides?.length ? `${CURSORS[target.sides]}-resize` : "move";
  stage.style.cursor = isPanning ? "grab" : target?.found ? onBox : "crosshair";
  const hasGuides = imageOf() && !isPanning && !target?.found;
  $("guides").setAttribute("d", hasGuides ? `M${pointer[0]} 0v9999M0 ${pointer[1]}h9999` : "");
  if (drag) {
    const [dx, dy] = pointer.map((value, axis) => value - drag.from[axis]);
    if (drag.view) return pan(dx, dy, drag.view);
    if (drag.box || Math.hypot(dx, dy) >= LEAST_DRAG) drag.box = dragged();
  } else if (hovered === target?.found.id) return;
  hovered = target?.found?.id;
  draw();
};

stage.onpointerup = async () => {
  const { found, box } = drag ?? {};
  drag = null;
  if (box && found && selection()) changeSelected({ box });
  else if (box && !found && box[2] - box[0] > 1 && box[3] - box[1] > 1) {
    const label = await labelForNewBox();
    if (label) add({ label, box });
  }
  draw();
};

export function cancelDrag() {
  drag = null;
  draw();
}

stage.onpointercancel = cancelDrag;
stage.oncontextmenu = (event) => event.preventDefault();
stage.onpointerleave = () => {
  pointer = hovered = null;
  $("guides").setAttribute("d", "");
  draw();
};
stage.onwheel = (event) => {
  event.preventDefault();
  follow(event);
  const pixels = event.deltaY * (event.deltaMode ? 30 : event.ctrlKey ? 5 : 1); // a pinch comes with ctrlKey
  if (imageOf() && !drag) zoom(Math.exp(-clamp(pixels, -150, 150) / 500));
};
for (const type of ["keydown", "keyup", "blur"]) {
  addEventListener(type, (event) => {
    if (event.code === "Space" || type === "blur") isSpaceHeld = type === "keydown";
  });
}
picture.onload = draw;
new ResizeObserver(() => state.status && draw()).observe(stage);
onChange(draw);
