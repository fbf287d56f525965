// What the runner itself printed, and the warnings in that.

const WARNINGS_SUMMARY = /^=+ warnings summary.*\n([^]*?)^-- Docs: /gm;
// pytest lists the tests or files that gave a warning, and under them the warning, indented.
const WARNING = /^((?:\S.*\n)+)((?:(?: {2}.*)?\n)+)/gm;

function warnings(cells) {
  const places = new Map();
  for (const cell of cells) {
    for (const [, summary] of cell.printed.join("\n").matchAll(WARNINGS_SUMMARY)) {
      for (const [, where, indented] of summary.matchAll(WARNING)) {
        const words = indented.replace(/^ {2}/gm, "").trim() || where.trim();
        const own = where.trim().split("\n").map((place) => (cell.alone ? place : `${place} (in ${cell.header.cell})`));
        places.set(words, [...(places.get(words) || []), ...own]);
      }
    }
  }
  const row = ([words, where]) => {
    const headline = words.split("\n")[0].replace(/^.*?:\d+: /, "");
    const others = where.length > 1 ? ` and ${grouped(where.length - 1)} more` : "";
    const line = [badge("warning"), el("span.what", {}, el("span.reason", {}, headline), el("span.why", {}, where[0] + others))];
    return folded("test", line, () => el("div.story", {}, el("pre", {}, words), block("From", el("pre", {}, where.join("\n")))));
  };
  return places.size && section("warnings", "Warnings", grouped(places.size), el("div.panel", {}, lines([...places], 10, row)));
}

function printed(cells) {
  const talkative = cells.filter((cell) => cell.printed.length);
  const describe = ({ header, printed }, index) =>
    el("details.test", { open: !index }, el("summary", {}, el("span.name", {}, header.cell)), el("pre", {}, printed.join("\n\n")));
  return talkative.length && section("printed", "Runner's summary", "", el("div.panel", {}, talkative.map(describe)));
}
