// Talking to the server.

/** The answer's JSON. A refusal throws an Error with the server's words and a `status`. */
export async function request(method, path, body) {
  const options = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server does not answer. Start teamdetr review again, and leave this page open.");
  });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  const reason = typeof answer.detail === "string" ? answer.detail : response.statusText;
  throw Object.assign(new Error(reason), { status: response.status });
}

export const get = (path, query = {}) => request("GET", `${path}?${new URLSearchParams(query)}`);

/** `query` may hold `side`, the most pixels, and x1, y1, x2 and y2, a part of the image in shares. */
export const pictureUrl = (id, query = {}) => `api/images/${id}/picture?${new URLSearchParams(query)}`;
