// The timeline: a lane for each device and each worker. What is not painted is idle time.

const TICK_STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
// Later layers are painted over earlier ones, so one failure shows among thousands of passes.
const LAYERS = [["passed", "fixed"], ["skipped"], ["known", "flaky", "missing"], ["failed", "errored"]];

function lanesOf(tests, cells) {
  const manyHosts = new Set(cells.map((cell) => cell.header.host)).size > 1;
  const [devices, workers] = [new Map(), new Map()];
  const lane = (lanes, { header }, name) => {
    const key = manyHosts ? `${header.host} ${name}` : name;
    return lanes.get(key) || lanes.set(key, []).get(key);
  };
  // A device that ran nothing gets its lane too: it is the idlest of all.
  for (const cell of cells) cell.header.devices.forEach((device) => lane(devices, cell, device));
  for (const test of tests) {
    test.place.devices.forEach((device) => lane(devices, test.cell, device).push(test));
    lane(workers, test.cell, `worker ${test.place.worker}`).push(test);
  }
  const byName = ([a], [b]) => a.localeCompare(b, "en", { numeric: true });
  return [devices, workers].flatMap((lanes) => [...lanes].sort(byName));
}

/** Tests that share a device overlap, and that time counts once. They are in order of start. */
function busySeconds(tests) {
  let [busy, reached] = [0, 0];
  for (const { start, seconds } of tests) {
    busy += Math.max(0, start + seconds - Math.max(start, reached));
    reached = Math.max(reached, start + seconds);
  }
  return busy;
}

function paint(canvas, tests, from, span) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = 1;
  const [pen, style] = [canvas.getContext("2d"), getComputedStyle(canvas)];
  const scale = canvas.width / span;
  for (const layer of LAYERS) {
    // How much of each pixel is taken, or quick tests with long gaps would look like a busy lane.
    const taken = new Float32Array(canvas.width);
    const least = LAYERS.indexOf(layer) > 1 ? 3 * devicePixelRatio : 0;
    for (const test of tests) {
      if (!layer.includes(status(test))) continue;
      const left = Math.floor((test.start - from) * scale);
      const width = Math.max(least, test.seconds * scale);
      if (width < 1) taken[left] += width;
      else taken.fill(1, left, left + Math.round(width) - (width > 4 ? 1 : 0));
    }
    pen.fillStyle = style.getPropertyValue(`--${layer[0]}-fill`);
    taken.forEach((share, x) => {
      pen.globalAlpha = share && Math.min(1, 0.15 + share);
      pen.fillRect(x, 0, 1, 1);
    });
  }
}

function timeline(allTests, allCells) {
  const tests = allTests.filter((test) => test.place.worker !== null).sort((a, b) => a.start - b.start);
  if (!tests.length) return null;
  const cells = allCells.filter((cell) => cell.places.some((place) => place.worker !== null));
  const from = Math.min(...cells.map((cell) => cell.header.started));
  const ends = Math.max(...cells.map((cell) => cell.header.started + cell.seconds));
  // A run that was killed has no length of its own.
  const span = tests.reduce((end, test) => Math.max(end, test.start + test.seconds), ends) - from || 1;
  const percent = (seconds) => `${(100 * seconds) / span}%`;
  const hint = "Point at a test to name it. Grey is idle: start-up, collection, an attempt that was retried, or no work left.";
  const caption = el("p.quiet.caption", {}, hint);

  function row([name, own]) {
    const canvas = el("canvas", { role: "img", ariaLabel: `${name} ran ${plural(own.length, "test")}` });
    const under = ({ offsetX }) => {
      const [time, slack] = [from + (span * offsetX) / canvas.clientWidth, (2 * span) / canvas.clientWidth];
      const near = own.filter((test) => test.start - slack <= time && time <= test.start + test.seconds + slack);
      return near.find((test) => test.story.finding) || near[0];
    };
    canvas.onmousemove = (event) => {
      const test = under(event);
      caption.textContent = test ? `${test.id} · ${status(test)} · ${duration(test.seconds)}` : hint;
    };
    canvas.onclick = (event) => {
      if (under(event)) showTest(under(event));
    };
    const repaint = () => paint(canvas, own, from, span);
    new ResizeObserver(repaint).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
    const idle = `${Math.round(100 * (1 - busySeconds(own) / span))}% idle`;
    return el("div.lane", {}, el("span.label", {}, name), canvas, el("span.quiet.time", {}, idle));
  }

  const ruler = (marks) => el("div.ruler", {}, el("div", {}, marks));
  const mark = (label, start, length) =>
    el("span", { title: label, style: `left: ${percent(start)}; width: ${percent(length)}` }, label);
  const step = TICK_STEPS.find((seconds) => span / seconds <= 10) || Math.ceil(span / 36000) * 3600;
  const ticks = Array.from({ length: Math.ceil(span / step - 0.5) }, (_, index) =>
    mark(index ? duration(index * step).replace(/(?<=[mh])00.$/, "") : "0", index * step, step),
  );
  const bands = cells.map(({ header, seconds }) => mark(header.cell, header.started - from, seconds));
  const lanes = el("div");
  const more = paged(lanes, lanesOf(tests, cells), 48, row);
  const panel = el("div.panel.lanes", {}, cells.length > 1 && ruler(bands), lanes, more, ruler(ticks), caption);
  return section("timeline", "Timeline", duration(span), panel);
}
