// Elements are built from nodes and strings, never from HTML, so a peer's text stays text.

/** @typedef {Node | string | false | undefined} Child */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @param {string} tag @param {string} classes @param {...Child} children */
export function el(tag, classes, ...children) {
  const node = document.createElement(tag);
  node.className = classes;
  node.append(...children.filter((child) => child !== false && child !== undefined));
  return node;
}

/** @param {string} classes @param {() => unknown} action @param {...Child} children */
export function button(classes, action, ...children) {
  const node = el("button", classes, ...children);
  node.onclick = () => attempt(action);
  return node;
}

/** Runs an action, and shows why if it fails. @param {() => unknown} action */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    say(/** @type {Error} */ (error).message, "bad");
    document.body.dataset.tab = "feed";
  }
}

/** @param {string} text @param {string} tone */
export function say(text, tone = "faint") {
  Object.assign(byId("said"), { textContent: text, className: tone });
}

/** Replaces only the children that differ, which keeps focus and a click in progress. @param {Element} parent @param {Element[]} children */
export function fill(parent, children) {
  children.forEach((child, i) => {
    const old = parent.children[i];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
}

/** @param {string} then @param {string} now */
export function age(then, now) {
  const s = Math.max(0, Math.floor((Date.parse(now) - Date.parse(then)) / 1000));
  const [unit, seconds] = /** @type {const} */ ([["d", 86400], ["h", 3600], ["m", 60]]).find(([, n]) => s >= n) ?? ["s", 1];
  return `${Math.floor(s / seconds)}${unit}`;
}

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} usd */
export const dollars = (usd) => `$${usd.toFixed(usd > 0 && usd < 0.01 ? 4 : 2)}`;
