// Where label.html's answers go: into the browser's storage, by the image's hash, and from there into a file.
// They outlast the page, which each round replaces, until the run is seen to have them.
const backend = (() => {
  const STORE = `da_keras answers ${data.id}`, FILE = `labels-${data.id.slice(0, 6)}.csv`;
  const WITNESSES = 3, TRUSTED = 0.6, UNLIKELY = 0.05;
  const logged = new Map(data.answers.map((answer) => [answer.id, answer]));
  const asked = new Map(data.questions.map((card) => [card.id, card]));
  let own = {};

  function withStorage(action) {
    try {
      action();
    } catch {
      $("message").textContent = "This browser keeps nothing more for the page, so save your labels before you leave it.";
      withStorage = () => {};
    }
  }

  function read() {
    withStorage(() => (own = JSON.parse(localStorage.getItem(STORE)) ?? {}));
    const isNew = ({ id, time }) => !(Date.parse(data.times[id]) >= Date.parse(time));
    return Object.values(own).filter(isNew);
  }

  // There is no model here to update. A label is queried if the most similar labelled images all side with the model,
  // or if the model finds it unlikely and has mostly been right.
  function doubt({ id, label, kept }, answers) {
    const card = asked.get(id), guess = card?.likely?.[0][0];
    if (!guess || !label || kept || label === guess) return null;
    const others = card.similar.map((i) => [answers.get(data.questions[i].id)?.label, data.questions[i].likely[0][0]]).filter(([given]) => given);
    const isOutvoted = others.slice(0, WITNESSES).filter(([given]) => given === guess).length === WITNESSES;
    const isTrusted = others.filter(([given, guessed]) => given === guessed).length > TRUSTED * (others.length + 2);
    const isUnlikely = data.classes.includes(label) && (new Map(card.likely).get(label) ?? 0) < UNLIKELY;
    return isOutvoted || (isTrusted && isUnlikely) ? guess : null;
  }

  function state() {
    const fresh = read(), answers = new Map([...logged, ...fresh.map((answer) => [answer.id, answer])]);
    const open = (role) => data.questions.filter((card) => card.role === role && !answers.has(card.id));
    const added = fresh.map(({ label }) => label).filter((label) => label && label !== data.unknown);
    return {
      classes: [...new Set([...data.classes, ...added])],
      answers: [...answers.values()].map((answer) => ({ ...answer, doubt: doubt(answer, answers) })),
      next: { teach: open("teach")[0] ?? null, measure: open("measure")[0] ?? null },
      check: { left: open("measure").length, promised: data.promised },
      unsaved: fresh.filter(({ saved }) => !saved).length,
    };
  }

  // A later round's page may lack the image, and must still show its answer.
  function thumbnail(image) {
    const scale = Math.min(1, 128 / Math.max(image.naturalWidth, image.naturalHeight));
    const canvas = element("canvas", { width: image.naturalWidth * scale || 1, height: image.naturalHeight * scale || 1 });
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    return canvas.toDataURL("image/jpeg", 0.7);
  }

  function record({ id, name, cell, role }, label, was) {
    const before = state();
    if (![was, label].includes(before.answers.find((answer) => answer.id === id)?.label ?? null)) return { ...before, conflict: true };
    own = Object.fromEntries(read().map((answer) => [answer.id, answer]));
    const picture = own[id]?.picture ?? thumbnail($("picture"));
    // A clock that is behind the run's must not make a correction older than what it corrects.
    const time = new Date(Math.max(Date.now(), Date.parse(data.times[id]) + 1000 || 0)).toISOString();
    if (label === null) delete own[id];
    else own[id] = { id, name, cell, role, label, time, picture, kept: label === was };
    withStorage(() => localStorage.setItem(STORE, JSON.stringify(own)));
    return state();
  }

  function submit(report) {
    const fresh = read();
    if (!fresh.length) return report("There is no answer that the run lacks.");
    const bytesOf = (text) => String.fromCharCode(...new TextEncoder().encode(text));
    const cellOf = (label) => label && (data.cells[[...data.classes, data.unknown].indexOf(label)] ?? bytesOf(data.new + label));
    const rows = fresh.map(({ cell, label, role, id, time }) => [cell, cellOf(label), role, id, time]);
    // Some spreadsheets also split on semicolons and tabs, which could start a formula mid-cell.
    const line = (cells) => (/^ |[",;\t\r\n]/.test(cells.join("")) ? cells.map((c) => `"${c.replaceAll('"', '""')}"`) : cells);
    const text = [["path", "label", "role", "sha256", "time"], ...rows].map((cells) => line(cells).join(",") + "\r\n").join("");
    const file = new Blob([Uint8Array.from(text, (c) => c.charCodeAt(0))], { type: "text/csv" });
    element("a", { href: URL.createObjectURL(file), download: FILE }).click();
    for (const answer of fresh) answer.saved = true;
    withStorage(() => localStorage.setItem(STORE, JSON.stringify(own)));
    report(`Saved ${counted(fresh.length, "answer")} to your downloads as ${FILE}.`);
  }

  return { live: false, state, record, submit, picture: (id) => data.pictures[id] ?? own[id]?.picture };
})();
