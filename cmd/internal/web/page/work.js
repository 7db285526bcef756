// The right pane: requests that wait or died, and what workers spent.
import { call } from "./api.js";
import { age, button, byId, dollars, el, fill, plural, say } from "./dom.js";
import { go } from "./feed.js";

/** @param {State} state @param {() => Promise<void>} refresh */
export function drawWork(state, refresh) {
  const requests = (state.queues ?? []).filter((q) => q.open || q.dead).flatMap((q) => [
    el("div", "line queue", el("b", "", q.role),
      el("span", `end ${q.holders ? "faint" : "tag warn"}`, q.holders ? `${plural(q.holders.length, "holder")} online` : "no holder online")),
    ...[...(q.dead ?? []), ...(q.open ?? [])].map((r) => requestRow(r, state, refresh)),
    ...(q.moreOpen + q.moreDead > 0 ? [el("div", "faint", `and ${q.moreOpen} more open, ${q.moreDead} more dead`)] : []),
  ]);
  fill(byId("requests"), requests.length > 0 ? requests : [el("div", "faint", "None is waiting or dead.")]);

  const costs = (state.agents ?? []).flatMap(({ name, spent }) => (spent ? [{ name, ...spent }] : []))
    .sort((a, b) => b.day.localeCompare(a.day) || b.usd - a.usd).slice(0, 30)
    .map((s) => el("div", "", el("div", "line", el("b", "", s.name), el("span", "end", s.unpriced > 0 && s.usd === 0 ? "price unknown" : dollars(s.usd) + (s.unpriced > 0 ? " or more" : ""))),
      el("div", "faint", `${plural(s.requests, "request")}, ${plural(s.tokens, "token")} ${state.now.startsWith(s.day) ? "today (UTC)" : `on ${s.day}`}`)));
  fill(byId("cost"), costs.length > 0 ? costs : [el("div", "faint", "No worker has taken a request.")]);
}

/** @param {Queued} r @param {State} state @param {() => Promise<void>} refresh */
function requestRow(r, state, refresh) {
  const dead = r.state === "failed", params = { role: r.role, id: r.id };
  const retry = async () => {
    say(`Sent again in ${r.from}'s name, as ${await call("retry", params)}.`);
    await refresh();
  };
  const discard = async () => {
    if (!confirm(dead ? "Discard this dead letter for good?" : `Cancel this request of ${r.from}'s? ${r.from} and its holder are told.`)) return;
    await call("discard", params);
    await refresh();
  };
  const node = el("div", dead ? "request dead" : "request",
    el("div", "line", el("b", "", r.from),
      el("span", `tag ${dead ? "bad" : "warn"}`, dead ? "dead letter" : r.by ? `claimed by ${r.by}` : r.state === "stored" ? "waiting" : r.state),
      el("span", "faint end", age(r.time, state.now).replace(/^\d+s$/, "now"))),
    el("span", "clip", r.text),
    el("div", "line", dead && button("retry", retry, "Retry"), button("discard", discard, "Discard"),
      button("plain end", () => go({ with: r.from, thread: r.id }), "thread")));
  node.dataset.id = r.id;
  return node;
}
