// Walking through the findings of `teamdetr data audit`.

import { changing, deleting, edit, newId, overlap, shownIn, tidied } from "./boxes.js";
import { $ } from "./dom.js";
import { advance } from "./queue.js";
import { imageOf, onChange, state } from "./store.js";

const SENTENCES = {
  missing: ({ label }) => `A label seems to be missing here: “${label}”. The fix adds it.`,
  wrong_class: ({ label, fix }) => `This is labelled “${label}”, but looks like “${fix.label}”.`,
  misplaced: ({ label }) => `This “${label}” box seems misplaced. The fix moves it to the white one.`,
  spurious: ({ label }) => `There seems to be no “${label}” here. The fix deletes the box.`,
};

/** The box that a finding is about or, for a missing one, that has since been drawn there. */
export function concerned({ kind, box, label }, image) {
  const isMissing = kind === "missing";
  const boxes = shownIn(image).filter((found) => found.label === label && (!isMissing || image.objects[found.id]));
  const [nearest] = boxes.sort((a, b) => overlap(b.box, box) - overlap(a.box, box));
  return nearest && overlap(nearest.box, box) > (isMissing ? 0.6 : 0.95) ? nearest : null;
}

/** The finding on the screen, unless it is settled or the labels have changed under it. */
export function openFinding() {
  const [finding, image] = [state.mode === "audit" && state.place?.finding, imageOf()];
  if (!finding || !image || image.settled[finding.key]) return null;
  return (finding.kind === "missing") === !concerned(finding, image) ? finding : null;
}

function fixing(finding) {
  const [{ fix }, image] = [finding, imageOf()];
  const found = concerned(finding, image) ?? { id: newId() };
  return fix ? changing([found], { label: fix.label, box: tidied(fix.box, image) }) : deleting([found]);
}

export function settle(isFixed) {
  const { key } = state.place.finding;
  const changes = isFixed && openFinding() ? fixing(openFinding()) : {};
  if (!imageOf().settled[key]) edit({ ...changes, settled: { [key]: true } });
  advance();
}

onChange(() => {
  const finding = openFinding();
  $("finding").hidden = state.mode !== "audit" || !state.place?.finding;
  const otherwise = imageOf() ? "This finding has been dealt with." : "";
  $("finding-text").textContent = finding ? SENTENCES[finding.kind](finding) : otherwise;
  $("finding-count").textContent = state.status.findings || "";
});
