// The model, for this page or for one of your own:
//
//     const detector = await openDetector();
//     const { detections } = await detector.detect(context.getImageData(0, 0, width, height));

import { finishShapes, pointsOf, SHAPES } from "./shapes.js";

/** Gives `name`, `classes`, `threshold`, and `detect`, whose answer is as `teamdetr predict --json` prints it. */
export async function openDetector() {
  const worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  const ask = (job) =>
    new Promise((resolve, reject) => {
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = ({ data }) => (data.error ? reject(new Error(data.error)) : resolve(data.outputs));
      worker.onerror = () => reject(new Error("A script is missing from this site. Upload the whole folder."));
      worker.postMessage(job, [port2]);
    });

  await ask(null);
  const about = await (await fetch(new URL("model.json", import.meta.url))).json();
  const detect = async (pixels) => {
    const { width, height } = pixels;
    const size = about.size ?? [height, width]; // the graph of a model that takes any size does the resizing
    const detections = toDetections(await ask({ pixels, size }), about.classes);
    const answer = rescaled({ width: size[1], height: size[0], detections }, width, height);
    for (const found of detections) finishShapes(found, width, height);
    return answer;
  };
  return { ...about, detect };
}

/** An answer, moved to the same picture at another size. */
export function rescaled(answer, width, height) {
  const scales = [width / answer.width, height / answer.height];
  const scaled = (points) => points.map((point) => point.map((value, axis) => value * (scales[axis] ?? 1)));
  for (const found of answer.detections) {
    found.box = found.box.map((value, side) => value * scales[side % 2]);
    if (found.keypoints) found.keypoints = scaled(found.keypoints);
    if (found.corners) found.corners = scaled(found.corners);
  }
  return { ...answer, width, height };
}

// Every further output of the graph, such as `masks`, gives each detection an array of that name in `columns`.
function toDetections({ boxes, scores, class_ids: classIds, ...columns }, classes) {
  const rowOf = ({ data, dims }, row) => data.subarray((row * data.length) / dims[0], ((row + 1) * data.length) / dims[0]);
  const detections = [...scores.data].map((score, row) => {
    const found = { box: [...rowOf(boxes, row)], score, label: classes[Number(classIds.data[row])] };
    const values = Object.entries(columns).map(([name, column]) => [name, rowOf(column, row)]);
    for (const [name, key] of Object.entries(SHAPES)) {
      if (columns[name]) found[key] = pointsOf(rowOf(columns[name], row), columns[name].dims[2]);
    }
    return Object.defineProperty(found, "columns", { value: Object.fromEntries(values) }); // left out of JSON
  });
  return detections.filter(({ box: [x1, y1, x2, y2] }) => x2 > x1 && y2 > y1);
}
