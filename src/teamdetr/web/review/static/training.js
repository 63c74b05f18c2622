// The Train button, the background job's progress, and the slider for its suggestions.

import { request } from "./api.js";
import { isSuggestion, shownIn, thresholdOf } from "./boxes.js";
import { $, clamp, countOf, formatted, write } from "./dom.js";
import { relist } from "./queue.js";
import { imageOf, refresh, whenSaved } from "./saving.js";
import { isEditor, onChange, state, update } from "./state.js";

let isAsking = false;
let wasBusy = false;

export const isBusy = () => !state.outage && ["starting", "training", "suggesting"].includes(state.status.job.stage);
export const canTrain = () => !isBusy() && !isAsking && !state.outage;

export async function train() {
  isAsking = true;
  try {
    await whenSaved();
    await request("POST", "training", { minutes: Number($("minutes").value), with_labelled: $("with-labelled").checked });
    state.threshold = null; // the new model has its own
    await refresh();
  } finally {
    isAsking = false;
    update();
  }
}

export async function stop() {
  await request("DELETE", "training");
  await refresh();
}

const threshold = () => (imageOf() ? thresholdOf(imageOf()) : (state.threshold ?? state.status.threshold));

export function nudgeThreshold(by) {
  update({ threshold: clamp(Math.round((threshold() + by) * 100) / 100, 0, 1) });
}

function describe({ stage, images, done, total, message }) {
  return {
    idle: () => "Train on the accepted images to get suggestions for the rest.",
    starting: () => "Starting…",
    training: () => `Training on ${countOf(images, "image")}. You can go on working.`,
    suggesting: () => `Suggesting: ${formatted(done)} of ${countOf(total, "image")}.`,
    finished: () => `The model has looked at ${countOf(total, "image")}.`,
    stopped: () => "Stopped.",
    failed: () => message,
  }[stage]();
}

onChange(() => {
  const { job, labelled } = state.status;
  const points = (share) => (share * 100).toFixed(1);
  write("job", state.outage ? "Not known while the server is away." : describe(job));
  Object.assign($("job-bar"), { hidden: !isBusy(), value: job.progress });
  write("scores", job.AP == null ? "" : `Validation AP ${points(job.AP)}, AP50 ${points(job.AP50)}`);
  $("with-labelled-row").hidden = !labelled;
  write("with-labelled-text", `Add the ${formatted(labelled)} that came labelled`);
  const hasEnded = wasBusy && !isBusy();
  wasBusy = isBusy();
  if (hasEnded && (state.filter.label || state.filter.boxes !== "any")) relist();

  const image = isEditor() && imageOf();
  const all = image && !image.accepted ? Object.keys(image.suggestions).length : 0;
  write("suggestion-count", all ? `${shownIn(image).filter(isSuggestion).length} of ${all} shown` : image ? "none here" : "");
  $("threshold").value = $("threshold-value").value = threshold().toFixed(2);
});

$("threshold").oninput = ({ target }) => update({ threshold: target.valueAsNumber });
