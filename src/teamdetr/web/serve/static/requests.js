// Talking to the server, with the token of the page's field.
const field = document.getElementById("token");

// The address that the command prints ends in #token=..., which browsers do not send. It is kept for this tab.
const given = new URLSearchParams(location.hash.slice(1)).get("token");
if (given) history.replaceState(null, "", location.pathname);
field.value = given ?? sessionStorage.getItem("token") ?? "";

/** The response, whatever its status. */
export async function send(path, options = {}) {
  const token = field.value.trim();
  sessionStorage.setItem("token", token);
  // A header holds only ASCII, as every real token does.
  const headers = token ? { Authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}` } : {};
  return fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer. Is teamdetr serve still running?");
  });
}
