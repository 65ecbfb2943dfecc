// Builds and patches the DOM. Strings become only text nodes or attribute values, never HTML.

/** h("a.chip.bad", {href}, "text", child, [children]). Null, undefined and false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (isPresent(value)) setAttribute(element, name, value);
    }
  }
  element.append(...children.flat(Infinity).filter((child) => isPresent(child) && child !== ""));
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

function setAttribute(element, name, value) {
  if (name === "style") element.style.cssText = value; // The CSP forbids the style attribute.
  else element.setAttribute(name, value);
}

/**
 * Changes only what differs, so that focus, selection, scrolling and typing survive a refresh.
 *
 * An element with a `data-key` is matched by it, and never reused for another key. The children of one with
 * `data-steady` also keep their order, and one that has gone stays, marked, while it is in use.
 */
export function update(parent, ...content) {
  patchChildren(parent, h("div", content));
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key}`;

function isInUse(node) {
  const selection = getSelection();
  return node.contains(document.activeElement) || (!selection.isCollapsed && selection.containsNode(node, true));
}

function patchChildren(parent, model) {
  const isSteady = parent.hasAttribute("data-steady");
  const unmatched = Map.groupBy(parent.childNodes, identity);
  const wanted = [...model.childNodes].map((next) => {
    const current = unmatched.get(identity(next))?.shift();
    if (current && !current.isEqualNode(next)) patch(current, next);
    return current ?? next;
  });
  for (const gone of [...unmatched.values()].flat()) {
    if (isSteady && isInUse(gone)) gone.classList.add("gone");
    else gone.remove();
  }
  // To move an element would take its focus and its selection, so the others move around one that is in use.
  let cursor = parent.firstChild;
  for (const node of wanted) {
    const stays = node === cursor || (node.parentNode === parent && (isSteady || isInUse(node)));
    if (stays) cursor = node.nextSibling;
    else parent.insertBefore(node, cursor);
  }
}

function patch(current, next) {
  if (current.nodeType === Node.TEXT_NODE) {
    current.data = next.data;
    return;
  }
  for (const name of current.getAttributeNames()) {
    if (!next.hasAttribute(name) && name !== "open") current.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (current.getAttribute(name) === value) continue;
    setAttribute(current, name, value);
    if (name === "value" && current !== document.activeElement) current.value = value;
  }
  const chosen = next.value;
  patchChildren(current, next);
  if (current.nodeName === "SELECT") current.value = chosen;
}
