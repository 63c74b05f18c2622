// COCO's masks: as SVG paths in the image's pixels, and from a canvas.

/** The run lengths in COCO's compressed form: signed groups of five bits, each relative to the last but one. */
function runsOf(counts) {
  const runs = [];
  let [value, weight] = [0, 1];
  for (const character of counts) {
    const bits = character.charCodeAt(0) - 48;
    value += (bits % 32) * weight;
    weight *= 32;
    if (bits >= 32) continue;
    runs.push(value - (bits >= 16 ? weight : 0) + (runs.length > 2 ? runs.at(-2) : 0));
    [value, weight] = [0, 1];
  }
  return runs;
}

/** Runs go down the columns, and every second one is inside the mask. */
function pathOfRuns({ size: [height], counts }) {
  let [path, end] = ["", 0];
  runsOf(counts).forEach((run, index) => {
    let at = end;
    end += run;
    while (index % 2 && at < end) {
      const length = Math.min(end - at, height - (at % height));
      path += `M${Math.floor(at / height)} ${at % height}h1v${length}h-1z`;
      at += length;
    }
  });
  return path;
}

const paths = new WeakMap();

export function pathOf(segmentation) {
  if (!paths.has(segmentation)) {
    const isPolygons = Array.isArray(segmentation);
    const path = isPolygons ? segmentation.map((points) => `M${points}z`).join("") : pathOfRuns(segmentation);
    paths.set(segmentation, path);
  }
  return paths.get(segmentation);
}

function countsOf(runs) {
  let counts = "";
  runs.forEach((run, index) => {
    let value = run - (index > 2 ? runs[index - 2] : 0);
    for (let hasMore = true; hasMore; ) {
      const bits = value & 31;
      value >>= 5;
      hasMore = value !== (bits >= 16 ? -1 : 0);
      counts += String.fromCharCode(48 + bits + (hasMore ? 32 : 0));
    }
  });
  return counts;
}

/** A mask, {segmentation, box}, of the opaque `pixels`, which lie at (left, top) in the image. Null if none is. */
export function encoded(pixels, left, top, { width, height }) {
  const changes = [0]; // where runs begin
  let box = [Infinity, Infinity, 0, 0];
  for (let x = 0; x < pixels.width; x++) {
    let wasInside = false;
    for (let y = 0; y <= pixels.height; y++) {
      const isInside = y < pixels.height && pixels.data[4 * (y * pixels.width + x) + 3] >= 128;
      if (isInside === wasInside) continue;
      wasInside = isInside;
      box = [Math.min(box[0], left + x), Math.min(box[1], top + y), left + x + 1, Math.max(box[3], top + y)];
      const at = (left + x) * height + top + y;
      if (changes.length > 1 && changes.at(-1) === at) changes.pop(); // the run goes on in the next column
      else changes.push(at);
    }
  }
  if (changes.length === 1) return null;
  if (changes.at(-1) < width * height) changes.push(width * height);
  const runs = changes.slice(1).map((at, index) => at - changes[index]);
  return { segmentation: { size: [height, width], counts: countsOf(runs) }, box };
}
