// The page's calls to its own server.

function takeToken() {
  if (location.hash) sessionStorage.setItem("token", location.hash.slice(1));
  history.replaceState(null, "", "/");
}
takeToken();
addEventListener("hashchange", takeToken);

/** @param {string} name @param {object} params */
async function post(name, params) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const response = await fetch(`/api/${name}`, { method: "POST", headers, body: JSON.stringify(params) }).catch(() => {
    throw new Error("meshmail web is not running");
  });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response;
}

/** @template T @param {string} name @param {object} params @returns {Promise<T>} */
export async function call(name, params = {}) {
  return (await post(name, params)).json();
}

/** Reports live events until the connection ends. @param {(event: LiveEvent) => void} report */
export async function follow(report) {
  const lines = (await post("live", {})).body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", next; (next = await lines?.read())?.value !== undefined; ) {
    const whole = (rest + next?.value).split("\n");
    rest = whole.pop() ?? "";
    for (const line of whole) report(JSON.parse(line));
  }
}

/** @param {number} ms @returns {Promise<void>} */
export const sleep = (ms) => new Promise((done) => setTimeout(done, ms));
