"use strict";
const $ = (id) => document.getElementById(id);
const { id, classes, unknown, images } = JSON.parse($("data").textContent);
const NONE = classes.length, SKIPPED = -1, NUMBER_KEYS = 9;
const STORE = `da_keras labels ${id}`, FILE = `labels-${id.slice(0, 6)}.csv`;
const search = $("search");

const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_-]+/g, " ").trim();
const keys = classes.map((each) => fold(each.name));
const collator = new Intl.Collator(undefined, { numeric: true });
const alphabetical = [...classes.keys()].sort((a, b) => collator.compare(keys[a], keys[b]));
// Where a name begins with a digit, digits must search.
const numbered = !keys.some((key) => /^\d/.test(key));
const imagesOf = (part) => [...images.keys()].filter((i) => images[i].part === part);
const nameOf = (label) => (label === SKIPPED ? "skipped" : label === NONE ? "none of these" : classes[label].name);

// `log` holds each answer as [image, label], and the last one for an image counts. `at` is null when a part is done.
let state = { log: [], part: images[0]?.part ?? "teach", at: images.length ? 0 : null };
let listed = [], active = null;
const answers = () => new Map(state.log);

function withStorage(action) {
  try {
    action();
  } catch {
    $("message").textContent = "This browser keeps nothing for the page, so save your labels before you leave it.";
  }
}

function restore() {
  withStorage(() => (state = JSON.parse(localStorage.getItem(STORE)) ?? state));
  show();
}

function go(part, at) {
  Object.assign(state, { part, at });
  withStorage(() => localStorage.setItem(STORE, JSON.stringify(state)));
  search.value = "";
  show();
}

function goToNext(part, after = -1) {
  const given = answers(), open = imagesOf(part).filter((i) => !given.has(i));
  go(part, open.find((i) => i > after) ?? open[0] ?? null);
}

function answer(label) {
  if (state.at === null || label === null || label === undefined) return;
  // Skipping past an image that has a label leaves it that label.
  if (label !== SKIPPED || !answers().has(state.at)) state.log.push([state.at, label]);
  $("message").textContent = "";
  goToNext(state.part, state.at);
}

function undo() {
  const [image] = state.log.pop() ?? [];
  if (image !== undefined) go(images[image].part, image);
}

function save() {
  const rows = [...answers()].filter(([, label]) => label !== SKIPPED).sort((a, b) => a[0] - b[0]);
  if (!rows.length) return;
  // Some spreadsheets also split on semicolons and tabs, which could start a formula mid-cell.
  const line = (cells) => (/[",;\t\r\n]/.test(cells.join("")) ? cells.map((c) => `"${c.replaceAll('"', '""')}"`) : cells);
  const table = [["path", "label"], ...rows.map(([i, label]) => [images[i].cell, classes[label]?.cell ?? unknown])];
  const bytes = Uint8Array.from(table.map((cells) => line(cells).join(",") + "\r\n").join(""), (c) => c.charCodeAt(0));
  element("a", { href: URL.createObjectURL(new Blob([bytes], { type: "text/csv" })), download: FILE }).click();
  $("message").textContent =
    `Saved ${rows.length} labels to your downloads as ${FILE}. Run the same train command with --labels=<that file>.`;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const picture = (src) => element("img", { src, alt: "", loading: "lazy" });
const options = classes.map(({ name, pictures }, c) =>
  element("button", { tabIndex: -1, onclick: () => answer(c) },
    element("kbd"), element("b", {}, name), element("span", {}, ...pictures.map(picture))));
const tiles = images.map((image, i) =>
  element("button", { tabIndex: -1, onclick: () => go(image.part, i) }, picture(image.picture)));

function highlight(label) {
  active = label ?? null;
  [...options, $("none")].forEach((option, c) => option.classList.toggle("active", c === active));
  options[active]?.scrollIntoView({ block: "nearest" });
}

function showClasses() {
  const query = fold(search.value), likely = images[state.at]?.likely ?? [], given = answers().get(state.at);
  // A few classes keep their places, and so their keys. Of many, the likely ones come first.
  const first = classes.length > NUMBER_KEYS ? likely.filter((c) => c !== NONE) : [];
  const rank = (c) => (keys[c] === query ? 0 : keys[c].startsWith(query) ? 1 : 2);
  listed = [...new Set([...first, ...alphabetical])];
  listed = listed.filter((c) => query.split(" ").every((word) => keys[c].includes(word)));
  if (query) listed.sort((a, b) => rank(a) - rank(b));
  listed.forEach((c, place) => {
    options[c].firstChild.textContent = numbered && !search.value && place < NUMBER_KEYS ? place + 1 : "";
    options[c].disabled = state.at === null;
  });
  $("classes").replaceChildren(...listed.map((c) => options[c]));
  $("classes").scrollTop = 0;
  highlight(query ? listed[0] : given >= 0 ? given : likely[0]);
}

function show() {
  const given = answers(), image = images[state.at], last = state.log.at(-1);
  document.body.dataset.part = state.part;
  for (const part of ["teach", "check"]) {
    const all = imagesOf(part);
    $(part).lastChild.textContent = `${all.filter((i) => given.get(i) >= 0).length}/${all.length}`;
    $(part).setAttribute("aria-pressed", part === state.part);
    $(part).disabled = !all.length;
  }
  if (image) $("picture").src = image.picture;
  $("picture").hidden = $("none").disabled = $("skip").disabled = search.disabled = !image;
  $("done").hidden = Boolean(image);
  $("done").textContent = images.every((_, i) => given.has(i))
    ? "No image is left. Save your labels."
    : "This part is done. Save your labels, or go on to the other part.";
  $("name").textContent = $("name").title = image?.name ?? "";
  $("last").textContent = last ? `Last answer: ${nameOf(last[1])}` : "";
  $("undo").disabled = !last;
  $("save").disabled = ![...given.values()].some((label) => label >= 0);
  tiles.forEach((tile, i) => {
    tile.hidden = images[i].part !== state.part;
    tile.title = images[i].name + (given.has(i) ? `: ${nameOf(given.get(i))}` : "");
    tile.className = given.get(i) >= 0 ? "labelled" : given.has(i) ? "skipped" : "";
    tile.classList.toggle("active", i === state.at);
  });
  showClasses();
}

function move(step) {
  highlight(listed[Math.max(0, Math.min(listed.length - 1, listed.indexOf(active) + step))]);
}

function actionOf({ key, ctrlKey, metaKey, altKey, target }) {
  if (ctrlKey || metaKey) return { s: save, z: search.value ? undefined : undo }[key];
  if (altKey) return undefined;
  const always = {
    ArrowDown: () => move(1),
    ArrowUp: () => move(-1),
    Escape: () => go(state.part, state.at),
    Enter: target.tagName === "BUTTON" ? undefined : () => answer(active),
  };
  if (search.value || key in always) return always[key];
  if (numbered && /^[1-9]$/.test(key)) return () => answer(listed[key - 1]);
  return { "?": () => answer(NONE), ArrowRight: () => answer(SKIPPED), ArrowLeft: undo }[key];
}

addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const action = actionOf(event);
  if (action) {
    event.preventDefault();
    // A key that is held down must not label images that nobody has seen.
    if (!event.repeat || ["ArrowDown", "ArrowUp"].includes(event.key)) action();
  } else if (/^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey) {
    search.focus();
  }
});
// A clicked button gives up the focus, or the next Enter would press it again.
addEventListener("click", (event) => event.target.closest("button")?.blur());
addEventListener("storage", restore);
search.oninput = showClasses;
$("teach").onclick = () => goToNext("teach");
$("check").onclick = () => goToNext("check");
$("none").onclick = () => answer(NONE);
$("skip").onclick = () => answer(SKIPPED);
$("undo").onclick = undo;
$("save").onclick = save;
$("strip").append(...tiles);
restore();
