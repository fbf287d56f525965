// Lists of tests: those that deserve a look, by their cause, and all of them, to search.
// Each list has `reveal(test)`, which opens that test's line and returns it, if the list has it.

const FINDINGS = {
  new: "New failures",
  missing: "Not run",
  flaky: "Flaky",
  fixed: "Fixed",
  known: "Known failures",
};

/** A page of lines. An item is a test, or a group of tests. */
function lines(items, size, render) {
  const node = el("div");
  let rows, first;
  function fill(from) {
    [rows, first] = [el("div"), from];
    const back = el("button.more", { onclick: () => fill(0), hidden: !from }, `Show from the start (${grouped(from)} before)`);
    node.replaceChildren(back, rows, paged(rows, items.slice(from), size, render));
  }
  node.reveal = (test) => {
    const index = items.findIndex((item) => item === test || item.includes?.(test));
    if (index < 0) return null;
    if (!rows.children[index - first]) fill(index);
    return rows.children[index - first].reveal(test);
  };
  fill(0);
  return node;
}

/** Tests with one cause. The first whose traceback is on the page stands for them. */
function group(tests) {
  const example = tests.find((test) => !test.story.cut) || tests[0];
  const cells = new Set(tests.map((test) => test.cell));
  const others = tests.length > 1 ? ` and ${grouped(tests.length - 1)} more` : "";
  const line = [
    el(`span.badge.${status(example).replace(" ", "-")}`, {}, plural(tests.length, "test")),
    el("span.what", {}, el("span.reason", {}, example.story.message || "No reason given"), el("span.why", {}, example.story.line && [el("b", {}, `At ${example.story.line}`), " · "], example.id + others), marks(example)),
    !example.cell.alone && el("span.quiet.cell", {}, cells.size > 1 ? plural(cells.size, "cell") : example.cell.header.cell),
  ];
  let members;
  const node = folded("group", line, () => (members = lines([example, ...tests.filter((test) => test !== example)], 5, card)));
  node.firstChild.addEventListener("click", () => {
    const opens = !node.open;
    if (opens && (example.story.detail || example.story.attempts)) members.reveal(example).note();
    else if (!opens && testAt(tests, address.read())) address.note(NO_TEST);
  });
  return Object.assign(node, { reveal: (test) => node.unfold() && members.reveal(test) });
}

function byCause(id, title, tests, key, render) {
  if (!tests.length) return null;
  const groups = [...Map.groupBy(tests, key).values()].sort((a, b) => b.length - a.length);
  const list = lines(groups, 10, render);
  const causes = groups.length < tests.length ? `, with ${plural(groups.length, id === "new" ? "cause" : "reason")}` : "";
  const node = section(id, title, grouped(tests.length) + causes, el("div.panel", {}, list));
  // With several causes, all stay folded, so that the first does not push the others out of sight.
  if (id === "new" && groups.length === 1) list.reveal(tests.find((test) => !test.story.cut) || tests[0]);
  return Object.assign(node, { reveal: list.reveal });
}

function findings(tests) {
  const render = (alike) => (alike.length > 1 ? group(alike) : card(alike[0]));
  return Object.entries(FINDINGS).map(([kind, title]) => {
    const found = tests.filter((test) => test.story.finding === kind);
    return byCause(kind, title, found, (test) => test.story.group, render);
  });
}

function skips(tests) {
  const skipped = tests.filter((test) => test.outcome === "skipped");
  return byCause("skipped", "Skipped", skipped, (test) => test.story.message, group);
}

/** All tests. `follow` sets the filters to what the address says. */
function allTests(tests, cells) {
  const PAGE = 25;
  const option = (value, label) => el("option", { value }, label);
  const counted = (word, has) => {
    const count = tests.reduce((sum, test) => sum + has(test), 0);
    return count && option(word, `${word} (${grouped(count)})`);
  };
  const outcomes = COUNTED.map((word) => counted(word, (test) => test.outcome === word));
  const kinds = ["new", "known", "flaky", "fixed"].map((word) => counted(word, (test) => test.story.finding === word));
  const among = kinds.some(Boolean) && el("optgroup", { label: "Among those" }, kinds);
  const names = [...new Set(cells.map((cell) => cell.header.cell))].map((name) => option(name, name));
  const filters = {
    search: el("input", { type: "search", placeholder: "Search names and messages", ariaLabel: "Search" }),
    status: el("select", { ariaLabel: "Status" }, option("", "Any status"), outcomes, among),
    cell: el("select", { ariaLabel: "Cell", hidden: cells.length === 1 }, option("", "Every cell"), names),
    order: el("select", { ariaLabel: "Order" }, option("", "As collected"), option("slow", "Slowest first")),
  };
  const chosen = () => Object.fromEntries(Object.entries(filters).map(([name, { value }]) => [name, value]));
  for (const [id, control] of Object.entries(filters)) {
    // On Back, a browser would put its own memory of the control over what the address says.
    Object.assign(control, { id, autocomplete: "off" });
    control.oninput = () => {
      const wanted = address.read();
      const [found, open] = [update(), wanted.test && testAt(tests, wanted)];
      // An open test stays so, and in the address, if it is in another section or still in sight.
      const stays = open && (sectionOf(open, wanted) !== "tests" || (found.slice(0, PAGE).includes(open) && list.reveal(open)));
      address.note({ ...chosen(), ...(stays ? {} : { section: "tests", ...NO_TEST }) });
    };
  }
  const count = el("span", { id: "matches", role: "status" });
  const results = el("div.panel");
  let list, shown, slowestFirst;

  function update() {
    const { search, status: word, cell, order } = chosen();
    const terms = search.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (test) => {
      test.text ??= `${test.id} ${test.story.message || ""} ${test.explained ? causeOf(test.explained) : ""}`.toLowerCase();
      return terms.every((term) => test.text.includes(term));
    };
    if (order) slowestFirst ??= [...tests].sort((a, b) => b.seconds - a.seconds);
    const found = (order ? slowestFirst : tests).filter(
      (test) =>
        (!cell || test.cell.header.cell === cell) &&
        (!word || test.outcome === word || test.story.finding === word) &&
        (!terms.length || matches(test)),
    );
    count.textContent = `${grouped(found.length)} of ${grouped(tests.length)}`;
    [list, shown] = [lines(found, PAGE, card), JSON.stringify(chosen())];
    results.replaceChildren(found.length ? list : el("p.empty", {}, "No test matches."));
    return found;
  }

  function follow(wanted) {
    for (const [name, control] of Object.entries(filters)) {
      control.value = wanted[name] || "";
      if (control.selectedIndex < 0) control.value = ""; // The address is from another report.
    }
    if (shown !== JSON.stringify(chosen())) update();
  }

  /** Filters that hide the test are dropped. */
  function reveal(test) {
    if (!list.reveal(test)) {
      follow({ order: chosen().order });
      address.note(chosen());
    }
    return list.reveal(test);
  }

  const node = section("tests", "All tests", count, el("div.filters", {}, Object.values(filters)), results);
  return Object.assign(node, { follow, reveal });
}
