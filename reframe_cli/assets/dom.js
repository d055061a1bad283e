"use strict";
// Building elements. Strings become text nodes and are never parsed, so no run's text can become
// markup.

// Children may be nested in arrays, and those that are false, null or undefined are left out.
function fill(element, ...children) {
  const present = children.flat(Infinity).filter((child) => child !== false && child != null);
  element.replaceChildren(...present);
  return element;
}

function setAttribute(element, key, value) {
  if (key === "style") {
    // The content policy forbids a style attribute, but not its properties.
    for (const [name, setting] of Object.entries(value)) element.style.setProperty(name, setting);
  } else if (key.startsWith("on")) {
    element.addEventListener(key.slice(2), value);
  } else if (value != null) {
    element.setAttribute(key, value);
  }
}

// `tag` is a name with classes, such as "p.note". An object before the children holds attributes,
// handlers and style.
function build(namespace, tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElementNS(namespace, name || "div");
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) setAttribute(element, key, value);
  return fill(element, children);
}

const h = (...parts) => build("http://www.w3.org/1999/xhtml", ...parts);
const svg = (...parts) => build("http://www.w3.org/2000/svg", ...parts);
