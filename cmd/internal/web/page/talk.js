// The picture of who talks to whom: the busiest names on a ring, with an arrow for each pair.
import { byId, fill, plural } from "./dom.js";

const mostNames = 14, middle = { x: 160, y: 125 };

/** @param {string} tag @param {Record<string, string | number>} attributes @param {...(Node | string)} children */
function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, String(value));
  node.append(...children);
  return node;
}

/** @param {Talk[]} talk the busiest pair first */
export function drawTalk(talk) {
  /** @type {Set<string>} */
  const names = new Set();
  const pairs = talk.filter(({ from, to }) => {
    const fits = from !== to && new Set([...names, from, to]).size <= mostNames;
    if (fits) names.add(from).add(to);
    return fits;
  });
  const places = new Map([...names].sort().map((name, i) => {
    const turn = (2 * Math.PI * i) / names.size, dx = Math.sin(turn), dy = -Math.cos(turn);
    return [name, { dx, dy, x: middle.x + 82 * dx, y: middle.y + 98 * dy }];
  }));
  const arrows = pairs.map(({ from, to, count }) => {
    const a = places.get(from) ?? middle, b = places.get(to) ?? middle;
    // Bent to one side, so that the two directions of a pair stay apart.
    const cx = (a.x + b.x + middle.x) / 3 + (b.y - a.y) / 7, cy = (a.y + b.y + middle.y) / 3 - (b.x - a.x) / 7;
    const heading = (Math.atan2(b.y - cy, b.x - cx) * 180) / Math.PI;
    return shape("g", {}, shape("title", {}, `${from} → ${to}: ${plural(count, "message")}`),
      shape("path", { d: `M${a.x} ${a.y}Q${cx} ${cy} ${b.x} ${b.y}`, "stroke-width": 0.8 + 2.4 * Math.sqrt(count / pairs[0].count) }),
      shape("polygon", { points: "-7,0 -16,3.5 -16,-3.5", transform: `translate(${b.x} ${b.y}) rotate(${heading})` }));
  });
  const labels = [...places].map(([name, { x, y, dx, dy }]) => shape("g", {}, shape("title", {}, name),
    name[0] === "#" ? shape("rect", { x: x - 5, y: y - 5, width: 10, height: 10, rx: 2 }) : shape("circle", { cx: x, cy: y, r: 5 }),
    shape("text", { x: x + 10 * dx, y: y + 13 * dy + 4, "text-anchor": dx > 0.1 ? "start" : dx < -0.1 ? "end" : "middle" },
      name.length > 11 ? `${name.slice(0, 5)}…${name.slice(-5)}` : name)));
  fill(byId("talk"), names.size > 0 ? [...arrows, ...labels] : [shape("text", { ...middle, "text-anchor": "middle" }, "Nobody has written yet.")]);
}
