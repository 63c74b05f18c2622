// Talking to the server. Addresses are relative, so each carries the page's token.

/** The answer's JSON. Otherwise it throws an Error with the server's words and `status`, 0 if none came. */
export async function request(method, path, body) {
  let response, answer;
  try {
    const headers = { "Content-Type": "application/json" };
    response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) });
    answer = await response.text();
  } catch {
    throw Object.assign(new Error("The server does not answer."), { status: 0 });
  }
  const isJson = response.headers.get("Content-Type")?.includes("json");
  if (response.ok && isJson) return JSON.parse(answer);
  const detail = isJson && JSON.parse(answer).detail;
  const reason = typeof detail === "string" ? detail : `The server answered “${response.statusText}”.`;
  throw Object.assign(new Error(reason), { status: response.status });
}

/** Whether an error means that this dataset's server is not there, rather than that it refused. */
export const isOutage = (error) => [0, 200, 401, 404].includes(error.status);

const queryOf = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => (value ?? "") !== ""));

export const get = (path, query = {}) => request("GET", `${path}?${queryOf(query)}`);

/** `query` may hold `side`, the most pixels, and x1, y1, x2 and y2, a part of the image in shares. */
export const pictureUrl = ({ id, stamp }, query = {}) => `api/images/${id}/picture?${queryOf({ ...query, stamp })}`;
