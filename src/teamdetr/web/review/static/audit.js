// Walking through the findings of `teamdetr data audit`.

import { changing, deleting, edit, shownIn } from "./boxes.js";
import { $, countOf, formatted, write } from "./dom.js";
import { iou, tidied } from "./geometry.js";
import { advance, isDone, openPlace, places } from "./queue.js";
import { imageOf, newKey } from "./saving.js";
import { onChange, state } from "./state.js";

const SENTENCES = {
  missing: ({ label }) => `A label seems to be missing here: “${label}”. The fix adds it.`,
  wrong_class: ({ label, fix }) => `This is labelled “${label}”, but looks like “${fix.label}”.`,
  misplaced: ({ label }) => `This “${label}” box seems misplaced. The fix moves it to the white one.`,
  spurious: ({ label }) => `There seems to be no “${label}” here. The fix deletes the box.`,
};

/** The box that a finding is about or, for a missing one, that has since been drawn there. */
export function concerned({ kind, box, label }, image) {
  const isMissing = kind === "missing";
  const boxes = shownIn(image).filter((found) => found.label === label && (!isMissing || image.objects[found.key]));
  const [nearest] = boxes.sort((a, b) => iou(b.box, box) - iou(a.box, box));
  return nearest && iou(nearest.box, box) > (isMissing ? 0.6 : 0.95) ? nearest : null;
}

export const shownFinding = () => (state.mode === "audit" && imageOf() && openPlace()?.finding) || null;

/** The finding on the screen, as long as it can be fixed: also if it was left, but not once the label has changed. */
export function openFinding() {
  const finding = shownFinding();
  return finding && (finding.kind === "missing") === !concerned(finding, imageOf()) ? finding : null;
}

function fixing(finding) {
  const { fix } = finding;
  const found = concerned(finding, imageOf()) ?? { key: newKey() };
  return fix ? changing([found], { label: fix.label, box: tidied(fix.box, imageOf()) }) : deleting([found]);
}

export function settle(isFixed) {
  const { key } = shownFinding();
  const changes = isFixed && openFinding() && fixing(openFinding());
  if (changes || !imageOf().settled[key]) edit({ ...changes, settled: { [key]: true } });
  advance();
}

function adviceOn(finding) {
  const certainty = `${Math.round(100 * finding.score)}% certain`;
  if (!finding.is_likely) return `${certainty}. From here on, most findings are false alarms: you can stop.`;
  const likely = places().filter((place) => place.finding.is_likely && !isDone(place)).length;
  return `${certainty}. ${countOf(likely, "likely mistake")} left, and then you can stop.`;
}

onChange(() => {
  const finding = shownFinding();
  write("finding-count", state.status.findings ? formatted(state.status.findings) : "");
  $("finding").hidden = state.mode !== "audit" || !state.finding;
  let text = finding ? "This finding has been dealt with." : "";
  if (openFinding()) text = (imageOf().settled[finding.key] ? "You left this one. " : "") + SENTENCES[finding.kind](finding);
  write("finding-text", text);
  write("finding-advice", finding ? adviceOn(finding) : "");
});
