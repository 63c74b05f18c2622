// The model runs here, so that the page stays responsive. Each message gets one answer, on its own port.
import * as ort from "./onnxruntime/ort.js";
import { resized } from "./resizing.js";

async function download(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(`${path} is missing from this site (status ${response.status}).`);
  return new Uint8Array(await response.arrayBuffer());
}

async function openModel() {
  const [runtime, graph] = await Promise.all(["onnxruntime/ort.wasm", "model.onnx"].map(download));
  ort.env.wasm.wasmBinary = runtime; // as bytes, since not every host gives .wasm its type
  ort.env.wasm.numThreads = 1; // more need headers that a static host may not send
  return ort.InferenceSession.create(graph);
}

const opening = openModel();

async function run({ pixels, size: [height, width] }) {
  const rgb = resized(pixels, width, height);
  const outputs = await (await opening).run({ image: new ort.Tensor("uint8", rgb, [height, width, 3]) });
  return Object.fromEntries(Object.entries(outputs).map(([name, { data, dims }]) => [name, { data, dims }]));
}

let previous = opening; // a session takes one image at a time

onmessage = ({ data: job, ports: [port] }) => {
  previous = previous
    .then(() => (job ? run(job) : opening.then(() => null)))
    .then((outputs) => port.postMessage({ outputs }))
    .catch((error) => port.postMessage({ error: error.message ?? `The model failed (${error}).` }));
};
