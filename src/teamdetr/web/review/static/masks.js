// COCO's masks as SVG paths, in the image's pixels.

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
