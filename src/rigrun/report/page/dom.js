"use strict";
// Building blocks. Strings only ever become text nodes, so no name or output can turn into markup.

/** An element, from "tag.class.class", its properties and its children. Falsy ones are left out. */
function el(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = Object.assign(document.createElement(tag), properties);
  node.classList.add(...classes.filter(Boolean));
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

const grouped = new Intl.NumberFormat("en-US").format;
const plural = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
/** A test's id, which breaks after a folder, a file or a class if it must. */
const breakable = (id) => id.split(/(?<=\/|::)|(?=\[)/).map((part) => [part, el("wbr")]);
const badge = (word) => el(`span.badge.${word.replaceAll(" ", "-")}`, {}, word);

function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)}ms`;
  if (seconds < 59.95) return `${Number(seconds.toFixed(1))}s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  const two = (number) => String(number % 60).padStart(2, "0");
  return minutes < 60 ? `${minutes}m${two(whole)}s` : `${Math.floor(minutes / 60)}h${two(minutes)}m`;
}

function section(id, title, aside, ...children) {
  const heading = el("h2", { tabIndex: -1 }, title, aside && el("span.aside", {}, aside));
  return el("section", { id }, heading, ...children);
}

/** A line that opens. What it holds is only made then, by `content`. */
function folded(kind, line, content) {
  const node = el(`details.${kind}`, {}, el("summary", {}, line));
  const fill = () => node.children.length === 1 && node.append(content());
  node.firstChild.addEventListener("click", fill);
  node.unfold = () => {
    fill();
    return Object.assign(node, { open: true });
  };
  return node;
}

/** Fill `into` a page at a time. Returns the button that adds the next page. */
function paged(into, items, size, render) {
  let shown = 0;
  const more = el("button.more");
  more.onclick = () => {
    const next = into.children.length;
    add();
    // The button may be gone now, and the keyboard would have to start again from the top.
    into.children[next]?.querySelector("summary, button, a, [tabindex]")?.focus();
  };
  function add() {
    const page = items.slice(shown, shown + (shown ? 5 * size : size));
    into.append(...page.map((item, index) => render(item, shown + index)));
    shown += page.length;
    more.textContent = `Show more (${grouped(items.length - shown)} left)`;
    more.hidden = shown === items.length;
  }
  add();
  return more;
}

function table(titles, items, cellsOf) {
  const body = el("tbody");
  // A narrow screen has no room for columns, and shows each value under its title.
  const titled = (cell, index) => ((cell.dataset.title = titles[index]), cell);
  const more = paged(body, items, 50, (item) => el("tr", {}, cellsOf(item).flat().map(titled)));
  const head = el("thead", {}, el("tr", {}, titles.map((title) => el("th", {}, title))));
  return el("div.panel", {}, el("div.scroll", {}, el("table", {}, head, body)), more);
}
