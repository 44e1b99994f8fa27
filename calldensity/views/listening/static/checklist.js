// One window and several species: tick those heard. The rest are answered no.

const $ = (id) => document.getElementById(id);
let items = []; // { clip, species, words, row }
let chosen = null;

const plain = (text) => text.normalize("NFKD").replace(/[\p{M}'’]/gu, "").toLowerCase();
const wordsOf = (text) => plain(text).split(/[^\p{L}\p{N}]+/u).filter(Boolean);

// Whether the letters are the beginnings of some of the words, in order: "wtsp" in White-throated Sparrow.
function abbreviates(letters, words) {
  let reached = new Set([0]);
  for (const word of words) {
    for (const from of [...reached]) {
      for (let k = 0; k < word.length && word[k] === letters[from + k]; k++) reached.add(from + k + 1);
    }
  }
  return reached.has(letters.length);
}

// Lower is better, and Infinity is no match.
function distance(typed, { words }) {
  const letters = typed.join("");
  const name = words.join("");
  const tests = [name === letters, name.startsWith(letters), words.some((word) => word.startsWith(letters)), abbreviates(letters, words), name.includes(letters)];
  return tests.includes(true) ? tests.indexOf(true) : Infinity;
}

function choose(item) {
  chosen?.row.classList.remove("chosen");
  chosen = item ?? null;
  chosen?.row.classList.add("chosen");
  chosen?.row.scrollIntoView({ block: "nearest" });
}

function filter() {
  const typed = wordsOf($("find").value);
  const distances = items.map((item) => (typed.length ? distance(typed, item) : 0));
  items.forEach(({ row }, at) => (row.hidden = distances[at] === Infinity));
  const best = Math.min(...distances);
  choose(typed.length && best < Infinity ? items[distances.indexOf(best)] : null);
}

function mark({ row }, label) {
  row.dataset.label = label;
  row.querySelector("input").checked = label === "yes";
  row.querySelector("button").ariaPressed = label === "unsure";
}

function summarise() {
  const marked = items.filter(({ row }) => row.dataset.label !== "no");
  const names = marked.map(({ species, row }) => species + (row.dataset.label === "unsure" ? "?" : ""));
  $("ticked").textContent = marked.length ? `Save ${marked.length}: ${names.join(", ")}` : "None of these";
}

function toggle(item, label) {
  mark(item, item.row.dataset.label === label ? "no" : label);
  summarise();
  $("find").value = "";
  filter();
}

export function show(rows, labels) {
  items = rows.map(([clip, species]) => {
    const row = $("list-row").content.firstElementChild.cloneNode(true);
    const item = { clip, species, words: wordsOf(species), row };
    row.querySelector("span").textContent = species;
    row.querySelector("input").onchange = () => toggle(item, "yes");
    row.querySelector("button").onclick = () => toggle(item, "unsure");
    row.querySelector("button").ariaLabel = `Unsure of ${species}`;
    mark(item, labels[clip] ?? "no");
    return item;
  });
  $("list").replaceChildren(...items.map(({ row }) => row));
  // The list keeps its height while it is filtered, so that the buttons under it stay put.
  $("list").style.minHeight = "";
  $("list").style.minHeight = `${$("list").offsetHeight}px`;
  $("list").scrollTop = 0;
  $("find").value = "";
  chosen = null;
  summarise();
}

export function labels(rest = "no") {
  return Object.fromEntries(items.map(({ clip, row: { dataset } }) => [clip, dataset.label === "no" ? rest : dataset.label]));
}

// The clip whose species an example is wanted of.
export const pointedAt = () => (chosen ?? items.findLast(({ row }) => row.dataset.label !== "no"))?.clip;
export const isTyping = () => $("find").value !== "";

// Returns whether the key was the list's.
export function takeKey(event) {
  const { key } = event;
  const visible = items.filter(({ row }) => !row.hidden);
  if (key === "ArrowDown" || key === "ArrowUp") {
    const at = visible.indexOf(chosen);
    choose(visible.at(key === "ArrowDown" ? (at + 1) % visible.length : Math.max(at, 0) - 1));
  } else if (key === "?" || (key === "Enter" && (chosen || isTyping()))) {
    if (chosen && !event.repeat) toggle(chosen, key === "?" ? "unsure" : "yes");
  } else if (key === "Escape" && (chosen || isTyping())) {
    $("find").value = "";
    filter();
  } else {
    const typed = key === "Backspace" || (key.length === 1 && key !== " ");
    if (typed) $("find").focus();
    return typed || isTyping();
  }
  event.preventDefault();
  return true;
}

$("find").oninput = filter;
