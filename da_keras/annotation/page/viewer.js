// Zoom and pan. `zoom` is 1 when the whole picture fits, and (x, y) is the point of it in the middle, from 0 to 1.
const viewer = (() => {
  const frame = $("frame"), picture = $("picture"), pointers = new Map(), STEP = 1.5, MOST_ENLARGED = 16;
  let zoom = 1, x = 0.5, y = 0.5, original = null;
  const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
  const fit = () => Math.min(frame.clientWidth / picture.naturalWidth, frame.clientHeight / picture.naturalHeight);
  const size = () => [picture.naturalWidth * fit() * zoom, picture.naturalHeight * fit() * zoom];

  function draw() {
    if (!picture.naturalWidth || !frame.clientWidth) return;
    const [width, height] = size(), across = frame.clientWidth / 2, down = frame.clientHeight / 2;
    const inside = (value, margin) => (margin < 0.5 ? clamp(value, margin, 1 - margin) : 0.5);
    [x, y] = [inside(x, across / width), inside(y, down / height)];
    const box = { width, height, left: across - x * width, top: down - y * height };
    for (const image of [picture, $("heat")]) for (const side in box) image.style[side] = `${box[side]}px`;
    frame.classList.toggle("zoomed", zoom > 1);
    frame.classList.toggle("coarse", zoom > 1 && fit() * zoom > 2);
    $("scale").textContent = zoom > 1 ? `${Math.round(100 * fit() * zoom)}%` : "Fit";
  }

  // The first picture is a quick one. All of the file's pixels are fetched when someone looks closely.
  async function sharpen() {
    const source = original, before = picture.src;
    original = null;
    if (!source || source === before || !(await preload(source)) || picture.src !== before) return;
    picture.src = source;
    await picture.decode().catch(() => {});
  }

  function zoomBy(factor, { clientX, clientY } = {}) {
    if (!picture.naturalWidth) return;
    const box = frame.getBoundingClientRect(), [width, height] = size();
    const next = clamp(zoom * factor, 1, Math.max(4, MOST_ENLARGED / fit())), pull = 1 - zoom / next;
    if (clientX !== undefined) {
      x += (pull * (clientX - box.left - box.width / 2)) / width;
      y += (pull * (clientY - box.top - box.height / 2)) / height;
    }
    zoom = next;
    draw();
    if (zoom > 1) sharpen();
  }

  function pan(right, down) {
    const [width, height] = size();
    if (width && height) [x, y] = [x + right / width, y + down / height];
    draw();
  }

  async function toggle(event) {
    if (zoom > 1) return zoomBy(0);
    await sharpen();
    zoomBy(fit() < 1 ? 1 / fit() : 2, event);
  }

  const onTools = (event) => event.target.closest("#tools");
  frame.addEventListener("wheel", (event) => {
    event.preventDefault();
    zoomBy(STEP ** (-clamp(event.deltaY, -100, 100) / 100), event);
  }, { passive: false });
  frame.ondblclick = (event) => onTools(event) || toggle(event);
  frame.onpointerdown = (event) => {
    if (onTools(event) || event.button) return;
    frame.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  };
  frame.onpointermove = (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    pointers.set(event.pointerId, event);
    const other = [...pointers.values()].find((each) => each !== event);
    const gap = (point) => Math.hypot(point.clientX - other.clientX, point.clientY - other.clientY) || 1;
    if (other) zoomBy(gap(event) / gap(before), other);
    else pan(before.clientX - event.clientX, before.clientY - event.clientY);
  };
  frame.onpointerup = frame.onpointercancel = (event) => pointers.delete(event.pointerId);
  picture.onload = draw;
  new ResizeObserver(draw).observe(frame);

  return {
    pan,
    toggle: () => toggle(),
    zoomIn: () => zoomBy(STEP),
    zoomOut: () => zoomBy(1 / STEP),
    show(quick, full) {
      [zoom, x, y, original, picture.src] = [1, 0.5, 0.5, full, quick];
      draw();
    },
  };
})();

function preload(src) {
  return new Promise((resolve) => Object.assign(new Image(), { onload: () => resolve(true), onerror: () => resolve(false), src }));
}
