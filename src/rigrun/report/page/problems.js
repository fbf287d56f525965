// What went wrong outside the tests, and where each cell ran.

function logLink(path) {
  const href = `./${path.split("/").map(encodeURIComponent).join("/")}`;
  return [" · ", el("a.log", { href }, path.split("/").pop())];
}

function remarks({ problems, notes }) {
  const all = [...problems.map(({ text }) => ["problem", text]), ...notes.map((text) => ["note", text])];
  const list = el("div");
  const more = paged(list, all, 10, ([kind, text]) => el("p.remark", {}, badge(kind), el("span", {}, text)));
  return all.length && el("div.panel", { id: "remarks" }, list, more);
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
