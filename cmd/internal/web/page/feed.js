// The middle pane: messages as they come, with their receipts.
import { call } from "./api.js";
import { attempt, button, byId, dollars, el, plural } from "./dom.js";

// Past this many on the page, the oldest go; while the person reads back, new ones wait instead.
const most = 300;
const list = byId("messages"), scroll = byId("scroll");

/** @type {View} */
export let view = {};
/** @type {Map<string, {message: Message, node: HTMLElement, receipt: HTMLElement, settled: boolean}>} */
const rows = new Map();
/** @type {Message[]} */
let arrived = [];
let loading = false;

// The feed keeps to its end until the person scrolls up, whatever changes its height.
let following = true, lastTop = 0;
scroll.onscroll = () => {
  following = scroll.scrollHeight - scroll.scrollTop - scroll.clientHeight < 20 || (following && scroll.scrollTop >= lastTop);
  lastTop = scroll.scrollTop;
};
const resized = new ResizeObserver(() => following && scroll.scrollTo(0, scroll.scrollHeight));
resized.observe(list);
resized.observe(scroll);

/** Shows a view's newest messages. @param {View} next */
export async function open(next) {
  const opened = (view = { ...next });
  loading = true;
  arrived = [];
  byId("title").textContent = view.thread ? `Thread ${view.thread}` : view.channel ? `#${view.channel}` : (view.with ?? "Everything");
  try {
    /** @type {{messages: Message[], more: boolean}} */
    const feed = await call("messages", view);
    if (view !== opened) return;
    rows.clear();
    list.replaceChildren(...feed.messages.map(row));
    byId("earlier").hidden = !feed.more;
    byId("newer").hidden = following = true;
    scroll.scrollTop = scroll.scrollHeight;
  } finally {
    if (view === opened) loading = false;
  }
  await refreshReceipts();
}

/** Goes to a view at the person's wish. @param {View} next */
export function go(next) {
  document.body.dataset.tab = "feed";
  if (!next.thread) byId("to").value = next.channel ? `#${next.channel}` : (next.with ?? "");
  const opening = open(next);
  dispatchEvent(new Event("view"));
  return opening;
}

/** @param {Message} m */
export function add(m) {
  const wanted = view.thread ? m.thread === view.thread : view.channel ? m.channel === view.channel : !view.with || [m.from, m.to].includes(view.with);
  if (wanted && arrived.push(m) > most) arrived.shift();
}

// Drawing in batches keeps a flood from freezing the page.
setInterval(() => {
  if (loading || arrived.length === 0) return;
  const fresh = arrived.splice(0).filter((m) => !rows.has(m.id));
  if (!byId("newer").hidden || (!following && rows.size + fresh.length > 2 * most)) {
    byId("newer").hidden = false;
    return;
  }
  list.append(...fresh.map(row));
  if (!following) return;
  for (let first; rows.size > most && (first = list.firstElementChild); first.remove()) {
    rows.delete(first.id);
    byId("earlier").hidden = Boolean(view.thread);
  }
  scroll.scrollTop = scroll.scrollHeight;
}, 100);

byId("newer").onclick = () => attempt(() => open(view));
byId("earlier").onclick = () => attempt(async () => {
  const opened = view;
  /** @type {{messages: Message[], more: boolean}} */
  const feed = await call("messages", { ...view, before: rows.get(list.children[0].id)?.message.time });
  if (view !== opened) return;
  following = false;
  const below = scroll.scrollHeight - scroll.scrollTop;
  list.prepend(...feed.messages.filter((m) => !rows.has(m.id)).map(row));
  byId("earlier").hidden = !feed.more;
  scroll.scrollTop = scroll.scrollHeight - below;
});

/** @param {Message} m */
function row(m) {
  const text = el("div", "text", m.text), receipt = el("span", ""), time = new Date(m.time);
  const more = m.cut && button("plain", async () => {
    following = false;
    text.textContent = /** @type {Message} */ (await call("whole", { from: m.from, id: m.id })).text;
    if (more) more.remove();
  }, "Show all");
  const today = time.toDateString() === new Date().toDateString();
  const node = el("li", m.kind,
    el("div", "line",
      el("b", "", button("plain", () => go({ with: m.from }), m.from)),
      el("span", "faint", "→"),
      m.role ? `role ${m.role}` : button("plain", () => go(m.channel ? { channel: m.channel } : { with: m.to }), m.channel ? `#${m.channel}` : m.to),
      m.outcome && el("span", `tag ${m.outcome === "done" ? "good" : "bad"}`, m.outcome),
      receipt,
      m.cost && el("span", "faint", `${plural(m.cost.tokens, "token")}${m.cost.usd === null ? "" : `, ${dollars(m.cost.usd)}`}`),
      el("span", "faint end",
        button("plain", () => go({ with: m.from, thread: m.thread ?? m.id }), m.replyTo ? "in a thread" : "thread"), " · ",
        today ? time.toLocaleTimeString() : time.toLocaleString())),
    text, more,
    ...(m.attachments ?? []).map((a) => el("div", "faint line", `Attached: ${a.name}, ${plural(a.size, "byte")}, ${a.id}`)));
  node.id = m.id;
  rows.set(m.id, { message: m, node, receipt, settled: m.kind === "channel" });
  return node;
}

/** @type {Record<string, string>} */
const tones = { stored: "warn", claimed: "warn", read: "faint", replied: "good" };

/** Asks only about the messages in sight that can still move on. */
export async function refreshReceipts() {
  const box = scroll.getBoundingClientRect();
  const due = [...rows.values()].filter((r) => {
    const at = !r.settled && r.node.getBoundingClientRect();
    return at && at.bottom > box.top && at.top < box.bottom;
  }).slice(-100);
  if (due.length === 0) return;
  /** @type {Receipt[]} */
  const receipts = await call("receipts", { messages: due.map(({ message }) => ({ from: message.from, id: message.id })) });
  for (const { id, state, by, dead } of receipts) {
    const r = rows.get(id);
    if (!r) continue;
    const word = dead ? "dead letter" : state !== "stored" ? state : r.message.role ? "waiting" : "unread";
    Object.assign(r.receipt, { className: `tag ${tones[state] ?? "bad"}`, textContent: by ? `${word} by ${by}` : word });
    r.settled = !["stored", "claimed", "read"].includes(state);
  }
}
