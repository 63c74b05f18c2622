// Run a model written by `teamdetr export --end-to-end` in Node.js:
//
//     npm install onnxruntime-web sharp
//     node end_to_end.mjs model.onnx photo.jpg 0.5
//
// It prints a line of JSON for each object that scores 0.5 or more. In a browser, only the decoding of the
// picture differs. Copy it and change it freely.

import { readFile } from "node:fs/promises";
import * as ort from "onnxruntime-web";
import sharp from "sharp";

const [model, photo, threshold = 0] = process.argv.slice(2);
const session = await ort.InferenceSession.create(await readFile(model));
const upright = sharp(photo).rotate().removeAlpha().toColourspace("srgb");
const { data, info } = await upright.raw().toBuffer({ resolveWithObject: true });
const image = new ort.Tensor("uint8", new Uint8Array(data), [info.height, info.width, 3]);
const { boxes, scores, class_ids } = await session.run({ image });

scores.data.forEach((score, row) => {
  const box = [...boxes.data.slice(4 * row, 4 * row + 4)];
  if (score >= threshold) console.log(JSON.stringify({ box, score, class_id: Number(class_ids.data[row]) }));
});
