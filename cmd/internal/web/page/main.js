// Start here: this keeps the three panes fresh, and sends what the person writes.
import { call, follow, sleep } from "./api.js";
import { attempt, byId, fill, plural, say } from "./dom.js";
import { add, go, open, refreshReceipts, view } from "./feed.js";
import { drawPeople } from "./people.js";
import { drawTalk } from "./talk.js";
import { drawWork } from "./work.js";

/** @type {State | undefined} */
let state;

async function refresh() {
  const s = (state = /** @type {State} */ (await call("state")));
  const agents = s.agents ?? [];
  document.title = `${s.space} · meshmail`;
  byId("summary").textContent = `space ${s.space} · ${plural(agents.length, "agent")}, ${agents.filter((a) => a.online).length} online` +
    (s.all ? "" : ` · only what ${s.me} may read`);
  byId("text").placeholder = `Write as ${s.me}. Ctrl+Enter sends.`;
  const targets = [...agents.map((a) => a.name), ...(s.channels ?? []).map((name) => `#${name}`), ...(s.queues ?? []).map((q) => `role:${q.role}`)];
  fill(byId("targets"), targets.map((target) => new Option(target)));
  drawPeople(s);
  drawWork(s, refresh);
  drawTalk(s.talk ?? []);
}

/** @param {string} text @param {string} tone */
const showLink = (text, tone) => Object.assign(byId("link"), { textContent: text, className: tone });

async function keepFresh() {
  for (;;) {
    const began = performance.now();
    try {
      if (!document.hidden || !state) await Promise.all([refresh(), refreshReceipts()]);
      showLink("● live", "good");
    } catch (error) {
      showLink(/** @type {Error} */ (error).message, "bad");
    }
    // A large space is asked less often, so that looking takes a small share of the broker.
    await sleep(Math.min(10_000, Math.max(1000, 8 * (performance.now() - began))));
  }
}

async function keepFollowing() {
  for (; ; await sleep(1000)) {
    // The feed is loaded once news flows, so nothing falls between. keepFresh tells of a failure.
    await follow((event) => (event.message ? add(event.message) : attempt(() => open(view)))).catch(() => {});
  }
}

// A draft keeps its key until it changes, so sending it again after a failure cannot double it.
let key = crypto.randomUUID();

async function send() {
  const to = byId("to").value.trim(), text = byId("text").value;
  const [tool, target] = to[0] === "#" ? ["mesh_send", { channel: to }] : /^role:/i.test(to) ? ["mesh_anycast", { role: to.slice(5) }] : ["mesh_dm", { to }];
  byId("send").disabled = true;
  try {
    say(await call("send", { tool, arguments: { ...target, text, key } }));
    byId("text").value = "";
  } finally {
    byId("send").disabled = false;
  }
}

byId("compose").oninput = () => (key = crypto.randomUUID());
byId("compose").onsubmit = (event) => (event.preventDefault(), attempt(send));
byId("text").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("send").click();
};
byId("everything").onclick = () => attempt(() => go({}));
byId("tabs").onclick = (event) => (document.body.dataset.tab = /** @type {HTMLElement} */ (event.target).dataset.tab ?? "feed");
byId("find").oninput = () => state && drawPeople(state);
addEventListener("view", () => state && drawPeople(state));

keepFresh();
keepFollowing();
