// Drawing the image with its objects.

import { pictureUrl } from "./api.js";
import { concerned, openFinding } from "./audit.js";
import { colours, isGhost, isSuggestion, shownIn } from "./boxes.js";
import { $, flags, svg, write } from "./dom.js";
import { areaOf, sharedArea, stretching } from "./geometry.js";
import { drawKeypoints } from "./keypoints-tool.js";
import { pathOf } from "./masks.js";
import { gesture, toolOf } from "./pointer.js";
import { drawHandles } from "./rotated-tool.js";
import { imageOf } from "./saving.js";
import { visibleImage } from "./seeing.js";
import { isEditor, onChange, state, update } from "./state.js";
import { currentView, fit, toScreen, zoomTo } from "./view.js";

const MOST_NAMES = 60; // with more boxes than this, names would hide the image
const LEAST_FOR_MIDDLE_HANDLES = 28; // screen pixels

const picture = $("picture");
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: "600 11px system-ui" });

let framed = {}; // what the view was last chosen for

function nameOf(found) {
  const remark = found.score < 1 ? ` ${found.score.toFixed(2)}` : found.iscrowd ? " (crowd)" : "";
  return found.label + (found.id ? ` #${found.id}` : "") + remark;
}

/** Where its name is written, in screen pixels. */
function plateOf(found, view, isBelow = false) {
  const highest = found.corners?.reduce((best, point) => (point[1] < best[1] ? point : best));
  const [x1, y1, , y2] = toScreen(highest ? [...highest, ...highest] : found.box, view);
  const top = isBelow ? y2 + 1 : y1 < 16 ? y1 : y1 - 16;
  return [x1 - 1, top, x1 + 7 + ruler.measureText(nameOf(found)).width, top + 15];
}

/** The keys of the objects whose names hide neither another name nor much of another object. */
function withRoomForNames(boxes, view) {
  const frames = boxes.map(({ box }) => toScreen(box, view));
  const plates = new Map();
  boxes.forEach((found, index) => {
    const plate = plateOf(found, view);
    const hidesObject = frames.some((frame, other) => other !== index && sharedArea(plate, frame) > areaOf(frame) / 4);
    if (!hidesObject && ![...plates.values()].some((other) => sharedArea(plate, other))) plates.set(found.key, plate);
  });
  return plates;
}

/** Stretched from the box that it was made for to where the box is now. */
function drawMask({ box, mask, key }, color, view, selection) {
  const transform = stretching(mask.box, toScreen(box, view)).toString();
  return svg("path", { class: flags({ mask: true, faint: selection && key !== selection }), color, d: pathOf(mask.segmentation), transform });
}

function drawBox(found, color, view, { isNamed, ...kinds }) {
  const [x1, y1, x2, y2] = toScreen(found.box, view);
  const frame = { x: x1, y: y1, width: x2 - x1, height: y2 - y1 };
  const names = flags({ box: true, suggestion: isSuggestion(found), ghost: isGhost(found), crowd: found.iscrowd, ...kinds });
  const points = found.corners?.map((point) => toScreen(point, view)).join(" ");
  const line = (name) => (points ? svg("polygon", { class: name, points }) : svg("rect", { class: name, ...frame }));
  const group = svg("g", { class: names, color }, line("shade"), line("frame"), ...drawKeypoints(found, view));
  if (isNamed) {
    const [left, top, right, bottom] = plateOf(found, view, kinds.proposal);
    group.append(
      svg("rect", { class: "plate", x: left, y: top, width: right - left, height: bottom - top }),
      svg("text", { x: left + 4, y: top + 11 }, nameOf(found)),
    );
  }
  if (kinds.selected && (state.tool === "rotated" || (state.tool === "box" && found.corners))) {
    group.append(...drawHandles(found, view));
  } else if (kinds.selected && state.tool === "box") {
    const stops = (low, high) => (high - low < LEAST_FOR_MIDDLE_HANDLES ? [low, high] : [low, high, (low + high) / 2]);
    stops(x1, x2).forEach((x, column) => {
      const rows = stops(y1, y2).filter((_, row) => row < 2 || column < 2);
      group.append(...rows.map((y) => svg("rect", { class: "handle", x: x - 3, y: y - 3, width: 6, height: 6 })));
    });
  }
  return group;
}

function drawObjects(image, view) {
  const colourOf = colours();
  const { changed, hovered } = gesture();
  const boxes = shownIn(image).map((found) => (found.key === changed?.key ? changed : found));
  const finding = openFinding();
  const doubted = finding && concerned(finding, image);
  const named = withRoomForNames(state.showsNames && boxes.length <= MOST_NAMES ? boxes : [], view);
  const groups = boxes.map((found) => {
    const kinds = { selected: found.key === state.selected, hovered: found.key === hovered };
    const muted = finding && found.key !== doubted?.key && !kinds.selected;
    const isNamed = kinds.hovered || (state.showsNames && kinds.selected) || (named.has(found.key) && !muted);
    return drawBox(found, colourOf(found.label), view, { ...kinds, muted, isNamed });
  });
  if (finding?.fix) {
    const proposal = { box: finding.fix.box, label: `fix: ${finding.fix.label}` };
    groups.push(drawBox(proposal, "white", view, { proposal: true, isNamed: true }));
  }
  if (changed && !changed.key) groups.push(drawBox(changed, colourOf(changed.label), view, {}));
  const masked = boxes.filter(({ mask, key }) => mask && (state.showsMasks || key === state.selected));
  const selection = masked.find(({ key }) => key === state.selected)?.key;
  const masks = masked.map((found) => drawMask(found, colourOf(found.label), view, selection));
  return [...masks, ...groups, ...(toolOf().draw?.(view) ?? [])];
}

/** A new image is shown whole, and a finding closely. From frame to frame of a video the view stays. */
function frame(image) {
  const finding = openFinding();
  const wanted = { place: image.video?.name ?? image.id, finding: state.finding };
  if (wanted.place === framed.place && (wanted.finding === framed.finding || (state.finding && !finding))) return;
  framed = finding ? wanted : { ...wanted, finding: null };
  if (finding) zoomTo(finding.box, 0.25);
  else fit();
}

function draw() {
  const image = isEditor() && imageOf();
  if (image) {
    const url = pictureUrl(image);
    const hasFailed = picture.complete && !picture.naturalWidth && picture.dataset.connections !== `${state.connections}`;
    if (picture.getAttribute("src") !== url || hasFailed) {
      Object.assign(picture.dataset, { image: "", connections: state.connections });
      picture.onload = () => {
        picture.dataset.image = image.id;
        update();
      };
      picture.src = url;
    }
    frame(image);
    const { x, y, scale } = currentView();
    picture.style.width = `${image.width}px`;
    picture.style.height = `${image.height}px`;
    picture.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
    picture.classList.toggle("magnified", scale > 4);
    write("zoom", `${Math.round(scale * 100)}%`);
  }
  picture.hidden = !visibleImage(); // never one image's boxes on the image before
  $("boxes").replaceChildren(...(visibleImage() && state.showsBoxes ? drawObjects(image, currentView()) : []));
}

new ResizeObserver(() => update()).observe($("stage"));
onChange(draw);
