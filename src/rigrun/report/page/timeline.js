// The timeline: where the run's time went, and a lane for each flow, cell, device and worker.
// report/timeline/ does the accounting. This file adds a bar for each verdict, and draws.

const TICK_STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
// A bar's colour is the CSS variable of its kind. Later kinds are painted over earlier ones.
const QUIET_BARS = ["idle", "tests", "start-up", "teardown", "queue", "devices", "container", "set-up", "environment", "explain", "upload", "worker", "passed", "fixed", "skipped", "not-run"];
// These are never drawn thinner than a few pixels, so that one failure shows among thousands of passes.
const LOUD_BARS = ["second-run", "retry", "known", "flaky", "cancelled", "timeout", "failed", "errored"];
const BAR_WORDS = { worker: "starting", retry: "retried", "second-run": "ran again", timeout: "timed out", "not-run": "not run" };
const TIMELINE_HINT = "Point at a bar, or Tab to a lane and use the arrow keys. A click or Enter opens the test or the step's log. Grey is idle.";

const byStart = (a, b) => a.start - b.start;
/** A JUnit file names the worker of a failure, but says neither when it ran nor what else did. */
const isTimed = ({ place, start }) => place.worker !== null && start !== null;
const swatch = (kind) => `background: var(--${kind}-bar)`;

/** The lanes to draw, each with its `bars`. One of a device or a worker also has the times when it was `wanted`. */
function lanesOf(account, tests, cells) {
  const manyHosts = new Set(cells.map(({ header }) => header.host)).size > 1;
  const [runs, devices, workers] = [[], new Map(), new Map()];
  const ownerKey = (cell, shard) => `${cells.indexOf(cell)} ${shard || 0}`;
  function lane(lanes, cell, shard, ...words) {
    const name = [shard && `shard ${shard}`, ...words].filter(Boolean).join(" ");
    if (!lanes.has(name)) lanes.set(name, { name, bars: [], owners: new Set() });
    lanes.get(name).owners.add(ownerKey(cell, shard));
    return lanes.get(name);
  }
  const deviceLane = (cell, shard, device) => lane(devices, cell, shard, manyHosts && !shard && cell.header.host, device);
  const lanesAt = (cell, { shard, worker, devices: own }) => [
    lane(workers, cell, shard, account.side_by_side && cells.length > 1 && cell.header.cell, `worker ${worker}`),
    ...own.map((device) => deviceLane(cell, shard, device)),
  ];
  const testsOf = Map.groupBy(tests, (test) => test.cell);

  for (const source of account.lanes) {
    const cell = cells[source.cell];
    const bars = source.bars.map(([kind, start, end, row, name, log]) => ({ kind, start, end, name, log, test: testsOf.get(cell)?.[row] }));
    if (source.worker !== null) {
      for (const found of lanesAt(cell, source)) bars.forEach((bar) => found.bars.push(bar));
      continue;
    }
    runs.push({ name: source.name, bars, key: ownerKey(cell, source.shard) });
    // A device that ran nothing gets its lane too: it is the idlest of all.
    const timed = cell && !source.shard && testsOf.get(cell)?.some(isTimed);
    if (timed) cell.header.devices.forEach((device) => deviceLane(cell, 0, device));
  }
  const atPlace = new Map();
  for (const test of tests) {
    const { cell, place, seconds } = test;
    if (!isTimed(test)) continue;
    if (!atPlace.has(place)) atPlace.set(place, lanesAt(cell, place));
    const cut = account.cuts.reduce((sum, [from, to]) => sum + Math.max(0, Math.min(test.start, to) - from), 0);
    const start = test.start - account.start - cut;
    // A test can count as not run and yet have taken time, as when some of its rounds are missing.
    const fault = ["cancelled", "timeout"].includes(test.story.fault) && test.story.fault;
    const bar = { kind: fault || status(test).replace(" ", "-"), start, end: start + seconds, test };
    for (const found of atPlace.get(place)) found.bars.push(bar);
  }

  const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
  const others = [devices, workers].flatMap((lanes) => [...lanes.values()].sort(byName));
  for (const each of others) {
    const owners = runs.filter(({ key }) => each.owners.has(key));
    each.wanted = owners.flatMap(({ bars }) => bars.filter(({ kind }) => kind === "tests")).sort(byStart);
  }
  for (const { bars } of [...runs, ...others]) bars.sort(byStart);
  return [...runs, ...others];
}

/** Bars that overlap, as tests do on a shared device, count once. They are in order of start. */
function coveredSeconds(bars) {
  let [covered, reached] = [0, 0];
  for (const { start, end } of bars) {
    covered += Math.max(0, end - Math.max(start, reached));
    reached = Math.max(reached, end);
  }
  return covered;
}

function paintLane(canvas, { bars, wanted = [] }, seconds) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = 1;
  const [pen, style, scale] = [canvas.getContext("2d"), getComputedStyle(canvas), canvas.width / seconds];
  const byKind = Map.groupBy(bars, ({ kind }) => kind).set("idle", wanted);
  for (const kind of [...QUIET_BARS, ...LOUD_BARS].filter((kind) => byKind.has(kind))) {
    // How much of each pixel is taken, or quick tests with long gaps would look like a busy lane.
    const taken = new Float32Array(canvas.width);
    const least = LOUD_BARS.includes(kind) ? 3 * devicePixelRatio : 0;
    for (const { start, end } of byKind.get(kind)) {
      const width = Math.max(least, (end - start) * scale);
      const left = Math.max(0, Math.floor(Math.min(start * scale, canvas.width - least)));
      if (width < 1) taken[left] += width;
      else taken.fill(1, left, width > 4 ? Math.floor(end * scale) - 1 : left + Math.round(width));
    }
    pen.fillStyle = style.getPropertyValue(`--${kind}-bar`);
    taken.forEach((share, x) => {
      pen.globalAlpha = share && Math.min(1, 0.15 + share);
      pen.fillRect(x, 0, 1, 1);
    });
  }
}

/** The place of the bar that is seen at a moment, or else of the nearest within `slack`. -1 if there is none. */
function barAt(bars, moment, slack) {
  let [best, bestRank] = [-1, Infinity];
  bars.forEach(({ kind, start, end }, index) => {
    const loud = LOUD_BARS.includes(kind);
    const distance = Math.max(start - moment, moment - (loud ? Math.max(end, start + slack) : end), 0);
    const rank = distance || (loud ? -2 : kind === "tests" ? 0 : -1);
    if (distance <= slack && rank < bestRank) [best, bestRank] = [index, rank];
  });
  return best;
}

function describeBar({ kind, start, end, name, test }) {
  const words = [test?.id || name, (test || !name) && (BAR_WORDS[kind] || kind), duration(end - start), `from ${duration(Math.max(0, start))}`];
  return words.filter(Boolean).join(" · ");
}

function openBar(bar) {
  if (bar?.test) showTest(bar.test);
  else if (bar?.log) location.href = bar.log.split("/").map(encodeURIComponent).join("/");
}

/** A lane is a slider over its bars, so that the keyboard and a screen reader can reach each. */
function laneRow(lane, seconds, caption) {
  const { name, bars, wanted } = lane;
  const [canvas, cursor] = [el("canvas"), el("span.cursor")];
  const track = el("div.track", { role: "slider", tabIndex: 0, ariaLabel: name, ariaValueMin: 0, ariaValueMax: bars.length - 1, ariaValueNow: 0 }, canvas, cursor);
  let chosen = 0;
  const mark = (index) => {
    const bar = bars[index];
    cursor.style = bar ? `left: ${(100 * bar.start) / seconds}%; width: ${(100 * (bar.end - bar.start)) / seconds}%` : "display: none";
    caption.textContent = bar ? describeBar(bar) : TIMELINE_HINT;
    track.classList.toggle("opens", Boolean(bar?.test || bar?.log));
  };
  const choose = (index) => {
    chosen = Math.max(0, Math.min(index, bars.length - 1));
    mark(chosen);
    Object.assign(track, { ariaValueNow: chosen, ariaValueText: bars.length ? caption.textContent : "ran nothing" });
  };
  const under = ({ clientX }) => {
    const { left, width } = canvas.getBoundingClientRect();
    return barAt(bars, (seconds * (clientX - left)) / width, (3 * seconds) / width);
  };
  const nextLoud = (step) => {
    let index = chosen + step;
    while (bars[index] && !LOUD_BARS.includes(bars[index].kind)) index += step;
    return bars[index] ? index : chosen;
  };
  const toLane = (row) => row?.querySelector(".track").arrive(bars[chosen]?.start ?? 0);
  const page = Math.ceil(bars.length / 20);
  const keys = {
    ArrowRight: ({ shiftKey }) => choose(shiftKey ? nextLoud(1) : chosen + 1),
    ArrowLeft: ({ shiftKey }) => choose(shiftKey ? nextLoud(-1) : chosen - 1),
    PageDown: () => choose(chosen + page),
    PageUp: () => choose(chosen - page),
    Home: () => choose(0),
    End: () => choose(bars.length - 1),
    ArrowDown: () => toLane(row.nextElementSibling),
    ArrowUp: () => toLane(row.previousElementSibling),
    Enter: () => openBar(bars[chosen]),
  };
  Object.assign(track, {
    arrive(moment) {
      chosen = barAt(bars, moment + 1e-4, Infinity);
      track.focus();
    },
    onfocus: () => choose(chosen),
    onmousemove: (event) => mark(under(event)),
    onclick(event) {
      const index = under(event);
      if (index >= 0) choose(index);
      openBar(bars[index]);
    },
    onkeydown(event) {
      if (!keys[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      keys[event.key](event);
    },
  });

  const repaint = () => paintLane(canvas, lane, seconds);
  new ResizeObserver(repaint).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
  const idle = wanted?.length && Math.max(0, 1 - coveredSeconds(bars) / coveredSeconds(wanted));
  const aside = wanted?.length ? `${Math.round(100 * idle || 0)}% idle` : duration(coveredSeconds(bars));
  const row = el("div.lane", {}, el("span.label", { title: name }, name), track, el("span.quiet.time", {}, aside));
  return row;
}

function ruler(seconds) {
  const step = TICK_STEPS.find((each) => seconds / each <= 8) || Math.ceil(seconds / 28800) * 3600;
  const ticks = Array.from({ length: Math.ceil(seconds / step - 0.6) }, (_, index) => {
    const label = index ? duration(index * step).replace(/(?<=[mh])00.$/, "") : "0";
    return el("span", { style: `left: ${(100 * index * step) / seconds}%` }, label);
  });
  return el("div.ruler", { ariaHidden: true }, el("div", {}, ticks));
}

function partsTable({ parts, seconds }) {
  const row = (title, length, detail) =>
    el("tr", {}, el("th", { scope: "row" }, title, detail && el("span.quiet.detail", {}, detail)), el("td.number", {}, duration(length)), el("td.number.quiet", {}, `${Math.round((100 * length) / seconds)}%`));
  const rows = parts.map((part) => row([el("i.swatch", { style: swatch(part.kind) }), part.title], part.seconds, part.detail));
  const shared = "Things that went on at once share that time equally.";
  return parts.length && el("table.parts", {}, el("tbody", {}, rows), el("tfoot", {}, row("Total", seconds, shared)));
}

function wasteNotice({ what, remedy }) {
  const words = remedy.split("`").map((piece, index) => (index % 2 ? el("code", {}, piece) : piece));
  return el("div.waste", {}, el("p", {}, el("b", {}, "Largest waste: "), what), el("p", {}, el("b", {}, "Remedy: "), words));
}

function timeline(tests, cells, account) {
  if (!account?.seconds) return null;
  const caption = el("p.quiet.caption", {}, TIMELINE_HINT);
  const lanes = el("div");
  const more = paged(lanes, lanesOf(account, tests, cells), 48, (lane) => laneRow(lane, account.seconds, caption));
  const panel = el(
    "div.panel",
    {},
    account.waste && wasteNotice(account.waste),
    el("div.lanes", {}, lanes, more, ruler(account.seconds), caption),
    partsTable(account),
    account.remarks.map((remark) => el("p.quiet.footnote", {}, remark)),
  );
  return section("timeline", "Timeline", duration(account.seconds), panel);
}
