// The page, from the verdict down.

const FINDINGS = {
  new: "New failures",
  missing: "Did not run",
  flaky: "Flaky",
  fixed: "Fixed",
  known: "Known failures",
};
const COUNTED = ["passed", "failed", "errored", "skipped"];

const present = (counts) => COUNTED.filter((outcome) => counts[outcome]);
const inWords = (counts) =>
  present(counts).map((outcome) => `${grouped(counts[outcome])} ${outcome}`).join(", ") || "no tests";
const platform = ({ device, python, abi, axes }) =>
  [
    device,
    python && `Python ${python.split(".", 2).join(".")}`,
    abi !== null && `ABI ${abi}`,
    ...Object.entries(axes).map(([axis, value]) => `${axis}=${value}`),
  ].filter(Boolean);

function verdict(summary, cells, tests, sections) {
  const known = tests.filter((test) => test.story.finding === "known").length;
  const { counts, excluded } = summary;
  const header = cells.length === 1 && cells[0].header;
  const facts = [
    `${inWords(counts)}${excluded ? `, ${grouped(excluded)} excluded` : ""} in ${duration(summary.seconds)}`,
    known && plural(known, "known failure"),
    header ? platform(header) : cells.length && plural(cells.length, "cell"),
    header.torch && `torch ${header.torch}`,
    header.shard && `shard ${header.shard.join("/")}`,
    `exit code ${summary.exit_code}`,
  ];
  const parts = present(counts).map((outcome) => el(`span.${outcome}`, { style: `flex-grow: ${counts[outcome]}` }));
  const links = sections.map((part) => el("a", { href: `#${part.id}` }, part.firstChild.firstChild.data));
  return el(
    `header.${summary.verdict}`,
    { id: "verdict" },
    el("h1", {}, el("strong", {}, summary.verdict.toUpperCase()), " ", summary.name),
    el("p", {}, facts.flat().filter(Boolean).join(" · ")),
    parts.length && el("div.bar", {}, parts),
    links.length && el("nav", {}, links),
  );
}

function findings(tests, cells) {
  return Object.entries(FINDINGS).map(([kind, title]) => {
    const found = tests.filter((test) => test.story.finding === kind);
    const list = cards(found, 10, cells.length > 1, kind === "new" ? 1 : 0);
    return found.length && section(kind, title, grouped(found.length), list);
  });
}

function grid(allCells, onPick) {
  const suiteOf = ({ header }) => header.suite;
  const cells = allCells.filter(suiteOf);
  if (!cells.length) return null;
  const columnOf = ({ header }) => platform(header).join(" · ") || "unknown";
  const columns = [...new Set(cells.map(columnOf))].sort();
  const tile = (cell) =>
    el(
      `button.tile.${cell.verdict}`,
      { onclick: () => onPick(cell) },
      el("b", {}, cell.verdict),
      ` ${inWords(cell.counts)} in ${duration(cell.seconds)}`,
    );
  const row = (suite) => [
    el("th", {}, suite),
    columns.map((column) => {
      const here = cells.filter((cell) => suiteOf(cell) === suite && columnOf(cell) === column);
      return el("td", {}, here.length ? here.map(tile) : el("span.quiet", {}, "–"));
    }),
  ];
  return section("grid", "Cells", "", table(["Suite", ...columns], [...new Set(cells.map(suiteOf))], row));
}

function metrics(all, withCell) {
  const rank = (metric) => ["regressed", "not recorded", "no baseline", "matched"].indexOf(metric.status);
  const number = (value) => el("td.number", { title: value ?? "" }, value === null ? "–" : `${Number(value.toPrecision(6))}`);
  const change = ({ value, baseline }) => {
    if (value === null || !baseline) return "";
    const percent = Number(((100 * (value - baseline)) / Math.abs(baseline)).toPrecision(3));
    return `${percent > 0 ? "+" : ""}${percent}%`;
  };
  const row = (metric) => [
    el("td", {}, badge(metric.status)),
    el("td.name", {}, metric.test, withCell && el("div.quiet", {}, metric.cell)),
    el("td", {}, metric.metric),
    number(metric.value),
    number(metric.baseline),
    el("td.number", {}, change(metric)),
    el("td", {}, metric.rule),
  ];
  const titles = ["", "Test", "Metric", "Value", "Baseline", "Change", "Allowed"];
  const sorted = [...all].sort((a, b) => rank(a) - rank(b));
  return all.length && section("metrics", "Metrics", grouped(all.length), table(titles, sorted, row));
}

function printed(cells) {
  const talkative = cells.filter((cell) => cell.printed.length);
  const describe = ({ header, printed }, index) =>
    el("details.test", { open: !index }, el("summary", {}, el("span.name", {}, header.cell)), el("pre", {}, printed.join("\n\n")));
  return talkative.length && section("printed", "Runner's summary", "", el("div.panel", {}, talkative.map(describe)));
}

function main() {
  const data = JSON.parse(document.getElementById("data").textContent);
  const { summary } = data;
  const cells = data.cells.map((cell, index) => ({ ...summary.cells[index], ...cell }));
  const tests = readTests(cells);
  attachCauses(tests, data.explained);
  const list = browser(tests, cells);
  showTest = (test) => list.show(test.cell, test.id);
  const sections = [
    ...findings(tests, cells),
    grid(cells, list.show),
    timeline(tests, cells, data.timeline),
    metrics(summary.metrics, cells.length > 1),
    tests.length && list.node,
    printed(cells),
    environment(cells),
  ].filter(Boolean);
  const parts = [verdict(summary, cells, tests, sections), remarks(summary), ...sections];
  document.querySelector("main").replaceChildren(...parts.filter(Boolean));
}

main();
