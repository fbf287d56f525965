// The page, from the verdict down.

const COUNTED = ["passed", "failed", "errored", "skipped", "not run"];

/** As pairs of a word and a count. JUnit's counts have the tests that never ran among the errored. */
function tally(counts, notRun) {
  const all = { ...counts, errored: counts.errored - notRun, "not run": notRun };
  return COUNTED.map((word) => [word, all[word]]).filter(([, count]) => count);
}

const inWords = (pairs) => pairs.map(([word, count]) => `${grouped(count)} ${word}`).join(", ") || "no tests";
const platform = ({ device, python, abi, axes }) =>
  [
    device,
    python && `Python ${python.split(".", 2).join(".")}`,
    abi !== null && `ABI ${abi}`,
    ...Object.entries(axes).map(([axis, value]) => `${axis}=${value}`),
  ].filter(Boolean);

function verdict(summary, cells, tests, sections) {
  const known = tests.filter((test) => test.story.finding === "known").length;
  const counts = tally(summary.counts, cells.reduce((sum, cell) => sum + cell.not_run, 0));
  const { excluded } = summary;
  const header = cells.length === 1 && cells[0].header;
  const facts = [
    `${inWords(counts)}${excluded ? `, ${grouped(excluded)} excluded` : ""} in ${duration(summary.seconds)}`,
    known && plural(known, "known failure"),
    header ? platform(header) : cells.length && plural(cells.length, "cell"),
    header.torch && `torch ${header.torch}`,
    header.shard && `shard ${header.shard.join("/")}`,
    `exit code ${summary.exit_code}`,
  ];
  const parts = counts.map(([word, count]) => el(`span.${word.replace(" ", "-")}`, { style: `flex-grow: ${count}` }));
  const links = sections.map(({ id, firstChild: heading }) => {
    const onclick = (event) => {
      event.preventDefault();
      address.go({ section: id, ...NO_TEST });
    };
    return el("a", { href: `#section=${id}`, onclick }, heading.firstChild.data);
  });
  return el(
    `header.${summary.verdict}`,
    { id: "verdict" },
    el("h1", {}, el("strong", {}, summary.verdict.toUpperCase()), " ", summary.name),
    el("p", {}, facts.flat().filter(Boolean).join(" · ")),
    parts.length && el("div.bar", {}, parts),
    links.length && el("nav", {}, links),
  );
}

function grid(allCells) {
  const suiteOf = ({ header }) => header.suite;
  const cells = allCells.filter(suiteOf);
  if (!cells.length) return null;
  const columnOf = ({ header }) => platform(header).join(" · ") || "unknown";
  const columns = [...new Set(cells.map(columnOf))].sort();
  const tile = (cell) =>
    el(
      `button.tile.${cell.verdict}`,
      { onclick: () => address.go({ section: "tests", cell: cell.header.cell, search: "", status: "", ...NO_TEST }) },
      el("b", {}, cell.verdict),
      ` ${inWords(tally(cell.counts, cell.not_run))} in ${duration(cell.seconds)}`,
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
  const row = (metric) => [
    el("td", {}, badge(metric.status)),
    el("td.name", {}, breakable(metric.test), withCell && el("div.quiet", {}, metric.cell)),
    el("td", {}, metric.metric),
    [metric.value, metric.baseline, metric.change].map((words) => el("td.number", {}, words)),
    el("td", {}, metric.rule),
  ];
  const titles = ["", "Test", "Metric", "Value", "Baseline", "Change", "Allowed"];
  return all.length && section("metrics", "Metrics", grouped(all.length), table(titles, all, row));
}

/** Show what the address names: the filters, and a test or else a section. */
function follow(tests, list, sections) {
  const wanted = address.read();
  const test = wanted.test && testAt(tests, wanted);
  // A link from another run may name a test that this one lacks. A search shows that.
  list.follow(wanted.test && !test ? { search: wanted.test } : wanted);
  const named = sections.find(({ id }) => id === (test ? sectionOf(test, wanted) : wanted.section));
  const target = test ? named?.reveal?.(test) || list.reveal(test) : wanted.test ? list : named;
  target?.firstChild.focus({ preventScroll: true });
  target?.scrollIntoView();
}

function main() {
  const [data, explained] = ["data", "explained"].map((id) => JSON.parse(document.getElementById(id).textContent));
  const { summary } = data;
  const cells = data.cells.map((cell, index) => ({ ...summary.cells[index], ...cell }));
  const tests = readTests(cells, data.texts);
  attachCauses(tests, explained);
  const list = allTests(tests, cells);
  const sections = [
    ...findings(tests),
    skips(tests),
    warnings(cells),
    grid(cells),
    timeline(tests, cells, data.timeline),
    metrics(data.metrics, cells.length > 1),
    tests.length && list,
    printed(cells),
    records(data.records),
    environment(cells),
  ].filter(Boolean);
  const parts = [verdict(summary, cells, tests, sections), remarks(summary), ...sections];
  document.querySelector("main").replaceChildren(...parts.filter(Boolean));
  follow(tests, list, sections);
  addEventListener("hashchange", () => follow(tests, list, sections));
}

main();
