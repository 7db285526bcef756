// The left pane: channels and the roster.
import { age, button, byId, el, fill } from "./dom.js";
import { go, view } from "./feed.js";

// Of a long list the page shows the start; the search field reaches the rest.
const mostAgents = 80, mostChannels = 12;

/** @param {State} state */
export function drawPeople(state) {
  const typed = byId("find").value.trim().toLowerCase().replace(/^[#@]/, "");
  const channels = (state.channels ?? []).filter((name) => name.includes(typed));
  // Whoever has kept mail waiting longest comes first.
  const waited = (/** @type {Agent} */ a) => (a.oldest && Date.parse(state.now) - Date.parse(a.oldest) > 60_000 ? Date.parse(a.oldest) : Number.MAX_SAFE_INTEGER);
  const agents = (state.agents ?? []).filter((a) => [a.name, ...(a.roles ?? [])].some((name) => name.includes(typed)))
    .sort((a, b) => Math.round((waited(a) - waited(b)) / 60_000) || Number(b.online) - Number(a.online));
  byId("everything").ariaCurrent = String(!view.with && !view.channel);
  fill(byId("channels"), some(channels, mostChannels, (name) => current(view.channel === name, button("row", () => go({ channel: name }), el("span", "clip", `#${name}`)))));
  fill(byId("agents"), some(agents, mostAgents, (a) => current(view.with === a.name && !view.thread, agentRow(a, state))));
}

/** @param {boolean} is @param {HTMLElement} node */
const current = (is, node) => Object.assign(node, { ariaCurrent: String(is) });

/** @template T @param {T[]} all @param {number} most @param {(one: T) => HTMLElement} draw */
function some(all, most, draw) {
  const rest = all.length > most ? `and ${all.length - most} more` : all.length === 0 && "None";
  return [...all.slice(0, most).map(draw), ...(rest ? [el("div", "faint", rest)] : [])];
}

/** @param {Agent} a @param {State} state */
function agentRow(a, state) {
  const about = [(a.roles ?? []).join(", "), a.activity].filter(Boolean).join(" · ");
  return button("row", () => go({ with: a.name }),
    el("span", "line", el("span", a.online ? "dot on" : "dot"), el("b", "", a.name), a.name === state.me && el("span", "faint", "you"),
      el("span", "faint end", a.online ? a.status : `seen ${age(a.lastSeen, state.now)} ago`)),
    about !== "" && el("small", "faint clip", about),
    a.oldest && el("small", `clip ${a.wakes ? "faint" : "warn"}`,
      `${a.unread.toLocaleString("en")} unread for ${age(a.oldest, state.now)}${a.online && !a.wakes ? ", no waker" : ""}`));
}
