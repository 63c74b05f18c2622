// Rule 3: the page shows the server's true state.
//
// Nothing is fetched once and for all. Whatever draws says what it needs and for which version of the server's
// state. What is missing or out of date is then fetched, and fetched again after an outage.

import { get, isOutage, request } from "./api.js";
import { state, update } from "./state.js";

const VIEWS_AT_ONCE = 50;
const VIEWS_KEPT = 30_000;

const resources = new Map(); // name → {query, version, value, error, isLoading}
const views = new Map(); // image id → {version, view, error}
const loading = new Set(); // image ids
let saves = 0; // an answer to a question that was asked before the latest save is out of date

export function reportOutage(error) {
  const outage = error.status
    ? "Another dataset or program now has this port. Start teamdetr review on this dataset again"
    : "The server does not answer. Start teamdetr review again";
  update({ outage: `${outage}, and leave this page open.` });
}

/** What `fetcher` gave for this `query`, as {value, error}. An older `version` is given until the new one is in. */
export function need(name, query, version, fetcher) {
  const asked = JSON.stringify(query);
  if (resources.get(name)?.query !== asked) resources.set(name, { query: asked });
  const resource = resources.get(name);
  const wanted = JSON.stringify([state.status.run, version]);
  if (resource.version !== wanted && !resource.isLoading && !state.outage) {
    resource.isLoading = true;
    fetcher()
      .then((value) => {
        // An unchanged list stays the same object, so what the user has selected in it stays selected.
        if (JSON.stringify(value) !== JSON.stringify(resource.value)) resource.value = value;
        Object.assign(resource, { error: null, version: wanted });
      })
      .catch((error) => (isOutage(error) ? reportOutage(error) : Object.assign(resource, { error, version: wanted })))
      .finally(() => {
        resource.isLoading = false;
        update();
      });
  }
  return resource;
}

const versionOf = ({ run, revision, suggested }) => `${run} ${revision} ${suggested}`;

function keep(answers, version) {
  for (const [id, answer] of Object.entries(answers)) {
    views.delete(id);
    views.set(id, answer.error ? { version, error: answer.error } : { version, view: answer });
  }
  for (const id of views.keys()) {
    if (views.size <= VIEWS_KEPT) break;
    views.delete(id);
  }
}

/** Have these images' labels fetched, unless they are up to date. Returns how many are not in yet. */
export function needViews(ids) {
  const version = versionOf(state.status);
  const stale = ids.filter((id) => views.get(id)?.version !== version);
  const images = stale.slice(0, VIEWS_AT_ONCE).filter((id) => !loading.has(id));
  if (images.length && !state.outage) {
    const before = saves;
    for (const id of images) loading.add(id);
    request("POST", "views", { images })
      .catch((error) => {
        if (isOutage(error)) return reportOutage(error);
        return Object.fromEntries(images.map((id) => [id, { error: error.message }]));
      })
      .then((answers) => {
        for (const id of images) loading.delete(id);
        if (answers && before === saves) keep(answers, version);
        update();
      });
  }
  return ids.filter((id) => !views.has(id)).length;
}

/** The server's last word on an image, without the edits that are on their way. */
export const savedView = (id) => views.get(id)?.view ?? null;
export const errorOf = (id) => views.get(id)?.error ?? null;
export const isCurrent = (id) => views.get(id)?.version === versionOf(state.status);

/** Take in the answer to a step. `rename` says what the step did to other images; without it, they are forgotten. */
export function confirm({ status, images }, rename) {
  saves += 1;
  if (status.naming !== state.status.naming) {
    const isOwnDoing = rename && status.naming === state.status.naming + 1;
    if (!isOwnDoing) views.clear();
    for (const kept of views.values()) kept.view &&= rename(kept.view);
  }
  keep(images, versionOf(status));
  state.status = status;
}

/** Ask for the status. `after` is the last step that was saved, which the journal must still hold. */
export async function poll(after) {
  const before = saves;
  let status;
  try {
    status = await get("status", { after });
  } catch (error) {
    return isOutage(error) ? reportOutage(error) : update({ outage: error.message });
  }
  if (before !== saves) return;
  if (state.status && (status.naming !== state.status.naming || status.listing !== state.status.listing)) {
    saves += 1; // labels under old names, or of files that were replaced, must not be edited
    views.clear();
  }
  update({ status, outage: null, connections: state.connections + Boolean(state.outage) });
  return status;
}
