// The part of the address after "#" says what is open and how the tests are filtered. So a link
// shows a colleague the same view, and Back from a log returns to it.

const address = {
  read: () => Object.fromEntries(new URLSearchParams(location.hash.slice(1))),

  /** The present address with these changes. An empty value removes its key. */
  with(changes) {
    const kept = Object.entries({ ...address.read(), ...changes }).filter(([, value]) => value);
    return `#${new URLSearchParams(kept)}`;
  },

  /** Record what the page already shows. */
  note: (changes) => history.replaceState(null, "", address.with(changes)),

  /** Move to another view, from which Back returns. */
  go(changes) {
    history.pushState(null, "", address.with(changes));
    dispatchEvent(new Event("hashchange"));
  },
};

const NO_TEST = { test: "", in: "", copy: "" };

/** A report may have one id in several cells, and another tool's may have it twice in one. */
function addressOf(test) {
  const { id, cell } = test;
  const copy = namesakes(cell.all, id, cell.header.cell).indexOf(test);
  return { test: id, in: cell.alone ? "" : cell.header.cell, copy };
}

const namesakes = (tests, id, cell) =>
  tests.filter((test) => test.id === id && (!cell || test.cell.header.cell === cell));

const testAt = (tests, { test, in: cell, copy = 0 }) => namesakes(tests, test, cell)[copy];

const sectionOf = (test, wanted = {}) => wanted.section || test.story.finding || "tests";

/** Open one of the records of `readTests`, in the section where it belongs. */
const showTest = (test) => address.go({ section: sectionOf(test), ...addressOf(test) });
