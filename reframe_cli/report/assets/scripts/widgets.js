// The small parts that several tabs use.

function section(title, about, ...children) {
  return h("section", h("h2", title), about && h("p.about", about), children);
}

function toggle(label, pressed, onChange) {
  const flip = (event) => {
    pressed = !pressed;
    event.currentTarget.setAttribute("aria-pressed", pressed);
    onChange(pressed);
  };
  return h("button.chip", { "aria-pressed": pressed, onclick: flip }, label);
}

// `options` are pairs of any value and its text.
function menu(name, options, chosen, onChange) {
  const onchange = (event) => onChange(options[event.target.selectedIndex][0]);
  const items = options.map(([, text]) => h("option", text));
  const element = h("select", { "aria-label": name, onchange }, items);
  element.selectedIndex = options.findIndex(([value]) => value === chosen);
  return element;
}

// A bar that grows to the right of a centre line for a gain, and to the left for a loss.
function signedBar(value, most) {
  const share = 50 * Math.min(1, Math.abs(value) / most);
  const style = { width: `${share}%`, left: `${value < 0 ? 50 - share : 50}%` };
  return h("span.signed", h(value < 0 ? "i.loss" : "i.gain", { style }));
}
