// Tests: one as a card that opens, and all of them as a list to search.

const OUTCOMES = ["passed", "skipped", "failed", "errored"];
const NO_STORY = {};

/** Open one of the records of `readTests`. */
let showTest;

/** Every cell's rows as records. html.py gives the order of a row's fields. */
function readTests(cells) {
  return cells.flatMap((cell) =>
    cell.rows.map(([id, outcome, seconds, start, place, story]) => ({
      cell,
      id,
      outcome: OUTCOMES[outcome],
      seconds,
      start: cell.header.started + start,
      place: cell.places[place],
      story: story || NO_STORY,
    })),
  );
}

/** Give each failed test its explanation, or that of the failure which was tried in its place. */
function attachCauses(tests, explained) {
  const causes = new Map();
  for (const found of explained) {
    for (const id of [found.test, ...found.alike]) causes.set(`${found.cell}\n${id}`, found);
  }
  for (const test of causes.size ? tests : []) {
    if (test.story.finding) test.explained = causes.get(`${test.cell.header.cell}\n${test.id}`);
  }
}

const causeOf = ({ cause, culprit }) => (culprit ? `${cause}: ${culprit}` : cause);

function explanation(id, found) {
  const standIn = found.test !== id && `This test was not tried. It failed in the same way as ${found.test}, which was.`;
  return el(
    "div.explanation",
    {},
    el("p.name", {}, el("b", {}, causeOf(found))),
    el("ul", {}, [standIn, ...found.evidence].map((sentence) => sentence && el("li", {}, sentence))),
    found.command && copyable(found.command),
  );
}

/** One word for a test. The gate's finding says more than the outcome does. */
function status({ outcome, story }) {
  return story.finding && story.finding !== "new" ? story.finding : outcome;
}

function card(test, withCell, open = false) {
  const marks = test.story.history && el("span.why", {}, test.story.history.join(" · "));
  const cause = test.explained && el("span.why.cause", {}, `Cause: ${causeOf(test.explained)}`);
  const summary = el(
    "summary",
    {},
    badge(status(test)),
    el("span.what", {}, el("span.name", {}, test.id), el("span.why", {}, test.story.message), marks, cause),
    withCell && el("span.quiet", {}, test.cell.header.cell),
    el("span.quiet.time", {}, duration(test.seconds)),
  );
  const node = el("details.test", { open }, summary);
  const fill = () => {
    if (node.children.length === 1) node.append(story(test));
  };
  summary.onclick = fill;
  if (open) fill();
  return node;
}

function story({ id, cell, place, story, explained }) {
  const block = (title, content) => content && [el("h3", {}, title), content];
  const facts = [
    cell.header.cell,
    place.worker !== null && `worker ${place.worker}`,
    place.devices.join(", "),
    story.fault,
    story.order_dependent && "failed after other tests, and passed alone",
  ];
  const [before, after] = cell.command;
  const attempts = (story.earlier || []).map((message, index) => `${index + 1}. ${message}`);
  return el(
    "div.story",
    {},
    el("p.quiet", {}, facts.filter(Boolean).join(" · "), place.logs.map(logLink), link(story.link)),
    block("Cause", explained && explanation(id, explained)),
    block("Traceback", story.detail && traceback(story.detail)),
    block("Output", story.output && el("pre.output", {}, story.output)),
    story.cut && el("p.quiet", {}, "Too many tests failed for this page to hold every traceback. This one is in junit.xml."),
    block("Earlier attempts", attempts.length && el("pre", {}, attempts.join("\n"))),
    block("Reproduce", story.finding && before && copyable(before + (story.selector || "") + after)),
  );
}

function link(address) {
  const web = /^https?:\/\//i.test(address);
  return address && [" · ", web ? el("a", { href: address, rel: "noreferrer" }, address) : address];
}

/** pytest marks the failing line with ">" and the error with "E". */
function traceback(text) {
  const pieces = text.split(/^([E>] {3}.*)$/m);
  const marked = (piece) => el(piece[0] === "E" ? "span.error" : "b", {}, piece);
  return el("pre.traceback", {}, pieces.map((piece, index) => (index % 2 ? marked(piece) : piece)));
}

function copyable(command) {
  const code = el("pre.command", {}, command);
  const button = el("button", {}, "Copy");
  button.onclick = () => {
    // navigator.clipboard is missing on plain HTTP, which is how many CI servers show artifacts.
    getSelection().selectAllChildren(code);
    if (document.execCommand("copy")) button.textContent = "Copied";
  };
  return el("div.copyable", {}, code, button);
}

function cards(tests, size, withCell, opened = 0) {
  const list = el("div");
  const more = paged(list, tests, size, (test, index) => card(test, withCell, index < opened));
  return el("div.panel", {}, list, more);
}

/** The list of all tests. `show` sets its filters, for the grid and the timeline. */
function browser(tests, cells) {
  const tally = new Map();
  for (const test of tests) tally.set(status(test), (tally.get(status(test)) || 0) + 1);
  const option = (value, label) => el("option", { value }, label);
  const select = (id, ariaLabel, ...options) => el("select", { id, ariaLabel, onchange: update }, ...options);
  const words = el("input", {
    id: "search",
    type: "search",
    placeholder: "Search names and messages",
    ariaLabel: "Search",
    oninput: update,
  });
  const statuses = [...tally].map(([word, count]) => option(word, `${word} (${grouped(count)})`));
  const wanted = select("status", "Status", option("", "Any status"), statuses);
  const names = cells.map((cell, index) => option(index, cell.header.cell));
  const where = select("cell", "Cell", option("", "Every cell"), names);
  const order = select("order", "Order", option("", "As collected"), option("slow", "Slowest first"));
  where.hidden = cells.length === 1;
  const count = el("span", { id: "matches", role: "status" });
  const results = el("div");
  let slowestFirst;

  function update() {
    const terms = words.value.toLowerCase().split(/\s+/).filter(Boolean);
    const [cell, word] = [cells[where.value], wanted.value];
    const matches = (test) => {
      test.text ??= `${test.id} ${test.story.message || ""} ${test.explained ? causeOf(test.explained) : ""}`.toLowerCase();
      return terms.every((term) => test.text.includes(term));
    };
    if (order.value) slowestFirst ??= [...tests].sort((a, b) => b.seconds - a.seconds);
    const found = (order.value ? slowestFirst : tests).filter(
      (test) => (!cell || test.cell === cell) && (!word || status(test) === word) && (!terms.length || matches(test)),
    );
    count.textContent = `${grouped(found.length)} of ${grouped(tests.length)}`;
    const none = el("p.panel.empty", {}, "No test matches.");
    results.replaceChildren(found.length ? cards(found, 25, cells.length > 1) : none);
  }

  function show(cell, search = "") {
    [words.value, wanted.value, where.value] = [search, "", cells.indexOf(cell)];
    update();
    node.scrollIntoView();
  }

  const node = section("tests", "All tests", count, el("div.filters", {}, words, wanted, where, order), results);
  update();
  return { node, show };
}
