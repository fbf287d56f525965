// One test: its record, its line in a list, and its story once that line is opened.

const OUTCOMES = ["passed", "skipped", "failed", "errored", "not run"];
const NO_STORY = {};

/** Every cell's rows as records. page_tests.py gives the order of a row's fields. */
function readTests(cells, texts) {
  function withTexts(told) {
    for (const key of ["message", "line", "detail", "output"]) told[key] = texts[told[key]];
    return told;
  }
  const tests = cells.flatMap((cell) =>
    cell.rows.map(([id, outcome, seconds, start, place, story]) => {
      story?.attempts?.forEach(withTexts);
      return {
        cell,
        id,
        outcome: OUTCOMES[outcome],
        seconds,
        start: start === null ? null : cell.header.started + start,
        place: cell.places[place],
        story: story ? withTexts(story) : NO_STORY,
      };
    }),
  );
  for (const cell of cells) Object.assign(cell, { all: tests, alone: cells.length === 1 });
  return tests;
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

const MEANINGS = { broken: "it fails alone, every time", flaky: "alone, it fails only sometimes" };
const causeOf = ({ cause, culprit }) => [cause, culprit || MEANINGS[cause]].filter(Boolean).join(": ");

/** One word for a test. That it is known, fixed or flaky says more than its outcome does. */
function status({ outcome, story }) {
  return ["known", "fixed", "flaky"].includes(story.finding) ? story.finding : outcome;
}

/** What history and `rigrun explain` say of a test, for its line. */
const marks = ({ story, explained }) => [
  story.history && el("span.why", {}, story.history.join(" · ")),
  explained && el("span.why.cause", {}, `Cause: ${causeOf(explained)}`),
];

/** A test's line. While it is open, the address names it. */
function card(test) {
  const line = [
    badge(status(test)),
    el("span.what", {}, el("span.name", {}, breakable(test.id)), el("span.why", {}, test.story.message), marks(test)),
    !test.cell.alone && el("span.quiet.cell", {}, test.cell.header.cell),
    el("span.quiet.time", {}, duration(test.seconds)),
  ];
  const node = folded("test", line, () => story(test));
  const note = () => address.note({ section: node.closest("section").id, ...addressOf(test) });
  node.onclick = ({ target }) => {
    const closes = node.open && node.firstChild.contains(target);
    if (!closes) note();
    else if (address.read().test === test.id) address.note(NO_TEST);
  };
  return Object.assign(node, { note, reveal: () => node.unfold() });
}

const block = (title, content) => content && [el("h3", {}, title), content];

const failure = ({ detail, output }) => [
  block("Traceback", detail && traceback(detail)),
  block("Output", output && el("pre.output", {}, output)),
];

function story(test) {
  const { id, cell, place, story, explained } = test;
  const facts = [cell.header.cell, story.fault, story.order_dependent && "failed after other tests, and passed alone"];
  const [before, after] = cell.command;
  return el(
    "div.story",
    {},
    el("p.quiet", {}, where(place, facts), link(story.link)),
    block("Cause", explained && explanation(id, explained)),
    failure(story),
    block("Attempts", story.attempts && attempts(test)),
    block("Reproduce", story.finding && before && copyable(before + (story.selector || "") + after)),
  );
}

/** A worker, its devices and links to its logs, after some other facts. */
function where({ worker, devices, logs }, facts = []) {
  const words = [...facts, worker !== null && `worker ${worker}`, devices.join(", ")];
  return [words.filter(Boolean).join(" · "), logs.map(logLink)];
}

/** A test that failed in the end has its traceback above, so its other attempts start folded. */
function attempts({ cell, outcome, seconds, place, story }) {
  const row = (attempt, index) => {
    const title = attempt.round === undefined ? `Attempt ${index + 1}` : `Round ${attempt.round + 1}`;
    const own = cell.places[attempt.place];
    const line = [
      badge(attempt.outcome),
      el("span.what", {}, el("b", {}, title), el("span.why", {}, attempt.message)),
      attempt.seconds !== undefined && el("span.quiet.time", {}, duration(attempt.seconds)),
    ];
    const node = folded("attempt", line, () => el("div", {}, own && el("p.quiet", {}, where(own)), failure(attempt)));
    return story.detail ? node : node.unfold();
  };
  const last = { outcome, seconds, message: story.detail && story.message, place: cell.places.indexOf(place) };
  const repeated = story.attempts[0].round !== undefined;
  return el("div.attempts", {}, [...story.attempts, ...(repeated ? [] : [last])].map(row));
}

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

function link(target) {
  const web = /^https?:\/\//i.test(target);
  return target && [" · ", web ? el("a", { href: target, rel: "noreferrer" }, target) : target];
}

/** pytest marks the failing line with ">" and the error with "E". */
function traceback(text) {
  const pieces = text.split(/^([E>] {3}.*)$/m);
  const marked = (piece) => el(piece[0] === "E" ? "span.error" : "b", {}, piece);
  const node = el("pre.traceback", {}, pieces.map((piece, index) => (index % 2 ? marked(piece) : piece)));
  // A long traceback scrolls, and its error is what the reader has come for.
  requestAnimationFrame(() => {
    const error = node.querySelector(".error");
    if (error) node.scrollTop = error.offsetTop - node.clientHeight / 2;
  });
  return node;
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
