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
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

function setAttribute(element, name, value) {
  if (name === "style") element.style.cssText = value; // The CSP forbids the style attribute.
  else element.setAttribute(name, value);
}

/** Change only what differs, so that focus, selection, scrolling and typing survive a refresh. */
export function update(parent, ...content) {
  patchChildren(parent, h("div", content));
}

function patchChildren(parent, model) {
  const wanted = [...model.childNodes];
  const keys = new Set(wanted.map(keyOf));
  for (const child of [...parent.childNodes]) {
    if (keyOf(child) && !keys.has(keyOf(child))) child.remove();
  }
  wanted.forEach((next, index) => {
    const current = parent.childNodes[index];
    if (current?.nodeName !== next.nodeName || keyOf(current) !== keyOf(next)) {
      parent.insertBefore(next, current ?? null);
    } else if (!current.isEqualNode(next)) {
      patch(current, next);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// A keyed element is never reused for another key, which would change the link that has focus.
const keyOf = (node) => node.dataset?.key;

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
  patchChildren(current, next);
}
