// A picture over the whole window: fitted to it, or magnified so that every pixel can be seen.

const LEAST_ENLARGEMENT = 1.5;

// `content` fills whatever width it is given, `size` is its own in pixels, and `pressed` is the
// click on its small copy.
function openLightbox(content, [width, height], caption, pressed) {
  const small = pressed.currentTarget.getBoundingClientRect();
  const stage = h(".lightbox-stage", { tabindex: 0 }, content);
  const magnify = h("button.chip", { onclick: () => setMagnified(!isMagnified) });
  const close = h("button.chip", { onclick: () => dialog.close(), autofocus: "" }, "Close");
  const dialog = h(
    "dialog.lightbox",
    { onclose: () => dialog.remove() },
    h("header", h("p", caption), magnify, close),
    stage,
  );
  document.body.appendChild(dialog).showModal();

  // The place that was pressed is kept in the middle. A key presses no place.
  const across = pressed.detail ? (pressed.clientX - small.left) / small.width : 0.5;
  const down = pressed.detail ? (pressed.clientY - small.top) / small.height : 0.5;
  const fitted = Math.floor(Math.min(stage.clientWidth, (stage.clientHeight * width) / height));
  let isMagnified;
  function setMagnified(on) {
    isMagnified = on;
    fill(magnify, on ? "Fit" : "Magnify");
    content.style.width = `${on ? Math.max(width, 2 * fitted) : fitted}px`;
    stage.scrollLeft = across * stage.scrollWidth - stage.clientWidth / 2;
    stage.scrollTop = down * stage.scrollHeight - stage.clientHeight / 2;
  }
  // On a phone, a picture that is fitted to the window is no larger than it was on the page.
  setMagnified(fitted < LEAST_ENLARGEMENT * small.width && fitted < width);
}
