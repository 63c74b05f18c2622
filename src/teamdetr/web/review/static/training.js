// The Train button, the background job's progress, and the slider for its suggestions.

import { request } from "./api.js";
import { isSuggestion, shownIn, thresholdOf } from "./boxes.js";
import { $, clamp, countOf } from "./dom.js";
import { requeue } from "./queue.js";
import { imageOf, isSaved, onChange, refresh, state, update } from "./store.js";

export const isBusy = () => ["starting", "training", "suggesting"].includes(state.status.job.stage);

export async function train() {
  while (!isSaved()) await new Promise((resolve) => setTimeout(resolve, 50));
  const minutes = Number($("minutes").value);
  await request("POST", "training", { minutes, with_labelled: $("with-labelled").checked });
  state.threshold = null; // the new model has its own
  await refresh();
}

export async function stop() {
  await request("DELETE", "training");
  await refresh();
}

export function nudgeThreshold(by) {
  update({ threshold: clamp(Math.round((thresholdOf(imageOf()) + by) * 100) / 100, 0, 1) });
}

function describe({ stage, images, done, total, message }) {
  return {
    idle: () => "Train on the accepted images to get suggestions for the rest.",
    starting: () => "Starting…",
    training: () => `Training on ${countOf(images, "image")}. You can go on working.`,
    suggesting: () => `Suggesting: ${done.toLocaleString("en")} of ${countOf(total, "image")}.`,
    finished: () => `New suggestions for ${countOf(total, "image")}.`,
    stopped: () => "Stopped.",
    failed: () => message,
  }[stage]();
}

let wasBusy = false;

onChange(() => {
  const { job, labelled } = state.status;
  const points = (share) => (share * 100).toFixed(1);
  $("job").textContent = describe(job);
  Object.assign($("job-bar"), { hidden: !isBusy(), value: job.progress });
  const scores = job.AP == null ? "" : `Validation AP ${points(job.AP)}, AP50 ${points(job.AP50)}`;
  Object.assign($("scores"), { textContent: scores, hidden: !scores });
  $("with-labelled-row").hidden = !labelled;
  $("with-labelled-text").textContent = `Add the ${labelled.toLocaleString("en")} that came labelled`;
  if (wasBusy && !isBusy() && state.mode !== "audit") requeue(() => state.place, $("order").value === "queue");
  wasBusy = isBusy();

  const image = imageOf();
  const all = image && !image.accepted ? Object.keys(image.suggestions).length : 0;
  $("suggestion-count").textContent = all ? `${shownIn(image).filter(isSuggestion).length} of ${all} shown` : "none here";
  if (image) $("threshold").value = $("threshold-value").value = thresholdOf(image).toFixed(2);
});

$("threshold").oninput = (event) => update({ threshold: Number(event.target.value) });
