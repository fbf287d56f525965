// What went wrong outside the tests, and where each cell ran.

function logLink(path) {
  const href = `./${path.split("/").map(encodeURIComponent).join("/")}`;
  return [" · ", el("a.log", { href }, path.split("/").pop())];
}

function remarks({ problems, notes }) {
  const remark = ([kind, { text, output, logs = [] }]) => {
    const words = el("p", {}, el("span", {}, text), logs.map(logLink));
    return el("div.remark", {}, badge(kind), el("div.said", {}, words, output && el("pre.output", {}, output)));
  };
  const all = [...problems.map((problem) => ["problem", problem]), ...notes.map((text) => ["note", { text }])];
  const list = el("div");
  const more = paged(list, all, 10, remark);
  return all.length && el("div.panel", { id: "remarks" }, list, more);
}

/** A pipeline's steps, and the files that each run keeps about itself. */
function records(all) {
  const step = ({ name, seconds, failed, shard, log }) =>
    el(
      "div.remark.step",
      {},
      el("p.said", {}, shard && `shard ${shard}: `, name, failed && [" ", badge("failed")], log && logLink(log)),
      el("span.quiet.time", {}, duration(seconds)),
    );
  const files = ({ name, files }) => el("div.remark", {}, el("p.said", {}, el("b", {}, name), files.map(logLink)));
  const rows = all.flatMap((record) => [() => files(record), ...record.steps.map((each) => () => step(each))]);
  const list = el("div");
  const more = paged(list, rows, 30, (draw) => draw());
  const title = all.some((record) => record.steps.length) ? "Steps and logs" : "Logs";
  return all.length && section("logs", title, "", el("div.panel", {}, list, more));
}

function environment(cells) {
  const describe = ({ header, command }, index) => {
    const chosen = header.automatic ? ", chosen automatically" : "";
    const facts = {
      Devices: header.model && `${header.devices.join(", ") || header.device} (${header.model})${chosen}`,
      "Each job saw": header.devices.length && plural(header.device_count, "device"),
      Python: header.interpreter && `${header.python} (${header.interpreter})`,
      torch: header.torch && header.torch + (header.abi === null ? "" : `, C++ ABI ${header.abi}`),
      Runner: header.runner,
      Host: header.host,
      Started: header.started && new Date(header.started * 1000).toLocaleString([], { timeZoneName: "short" }),
      Command: command.join(""),
    };
    const known = Object.entries(facts).filter(([, value]) => value);
    const list = el("dl", {}, known.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
    return el("details.test", { open: !index }, el("summary", {}, el("span.name", {}, header.cell)), list);
  };
  const own = cells.filter((cell) => cell.header.run);
  return own.length && section("environment", "Environment", "", el("div.panel", {}, own.map(describe)));
}
