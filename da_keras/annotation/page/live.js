// Where the live page's answers go: to the server, which logs them, updates the model and chooses the next image.
const backend = (() => {
  async function call(path, body) {
    const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    const response = await fetch(path, body && post).catch(() => null);
    if (response?.ok) return response;
    const isOurs = response?.headers.get("Content-Type")?.startsWith("text/plain");
    throw new Error(isOurs ? await response.text()
      : "The server does not answer. Your earlier answers are saved: start it again, and open the address that it prints.");
  }
  const json = async (path, body) => (await call(path, body)).json();

  return {
    live: true,
    state: (aim) => json(`state?${new URLSearchParams({ aim })}`),
    record: (card, label, was, aim) => json("answers", { id: card.id, role: card.role, label, was, aim }),
    picture: (id, size) => `images/${id}/${size}`,
    async heatmap(id) {
      const response = await call(`images/${id}/heat`);
      return [URL.createObjectURL(await response.blob()), decodeURIComponent(response.headers.get("X-Class"))];
    },
    async submit(report) {
      let job = await json("finish", {});
      for (; job.running; job = await json("finish")) {
        report(job.output || "Starting…");
        await new Promise((resolve) => setTimeout(resolve, 500));
      }
      report(job.output);
      $("report").hidden = job.failed;
      if (job.failed) throw new Error("Finishing failed, for the reason below. Your answers are saved.");
    },
  };
})();
