// One window and several species: tick those heard. The rest are answered no.

const $ = (id) => document.getElementById(id);
// Fewer letters are more likely a slip, or the N of "no", than a name.
const LEAST_LETTERS = 3;
let items = []; // { clip, species, names, row }
let chosen = null; // what Enter would tick
let latest = null; // what was ticked last
let onTick;

const plain = (text) => text.normalize("NFKD").replace(/[\p{M}'’]/gu, "").toLowerCase();
const wordsOf = (text) => plain(text).split(/[^\p{L}\p{N}]+/u).filter(Boolean);
const lettersOf = (text) => wordsOf(text).join("");
const isTyping = () => $("find").value !== "";
const visible = () => items.filter(({ row }) => !row.hidden);

// The regular four-letter code of bird banders: WTSP, EAWP, WOTH. Irregular ones cannot be told from a name.
function codeOf(name) {
  const words = wordsOf(name);
  const shares = [[], [4], [2, 2], /^\S+ \S+-\S+$/.test(name) ? [2, 1, 1] : [1, 1, 2]][words.length] ?? [1, 1, 1, 1];
  return shares.map((letters, at) => words[at].slice(0, letters)).join("");
}

const isCalled = (letters, { names }) => names.some((name) => lettersOf(name) === letters);
const hasCode = (letters, { names }) => letters.length === 4 && names.some((name) => codeOf(name) === letters);
const holds = (letters, { species }) => wordsOf(species).some((word, at, words) => word.includes(letters) || words.slice(at).join("").startsWith(letters));

// Whether the letters come in this order, from the start of a word: "bado" in Barred Owl.
const resembles = (letters, { species }) => new RegExp(`(^| )${[...letters].join(".*")}`, "u").test(wordsOf(species).join(" "));

function choose(item) {
  chosen?.row.classList.remove("chosen");
  chosen = item ?? null;
  chosen?.row.classList.add("chosen");
  chosen?.row.scrollIntoView({ block: "nearest" });
  summarise();
}

// A mere likeness is shown, and never chosen: the bird that was meant may not be on the list at all.
function filter() {
  const letters = lettersOf($("find").value);
  const meant = items.filter((item) => holds(letters, item) || hasCode(letters, item));
  for (const item of items) item.row.hidden = !meant.includes(item) && !resembles(letters, item);
  const exact = items.filter((item) => letters && isCalled(letters, item));
  const sure = exact.length || letters.length < LEAST_LETTERS ? exact : meant;
  choose(sure.length === 1 ? sure[0] : null);
}

function mark({ row }, label) {
  row.dataset.label = label;
  row.querySelector("input").checked = label === "yes";
  row.querySelector("button").ariaPressed = label === "unsure";
}

// The button says what it and Enter would do.
function summarise() {
  const marked = items.filter(({ row }) => row.dataset.label !== "no");
  const names = marked.map(({ species, row }) => species + (row.dataset.label === "unsure" ? "?" : ""));
  let words = marked.length ? `Save ${marked.length}: ${names.join(", ")}` : "None of these";
  if (isTyping()) words = visible().length ? "Type on, or choose with ↓" : "No such species: Esc clears";
  if (chosen) words = `${chosen.row.dataset.label === "yes" ? "Untick" : "Tick"} ${chosen.species}`;
  $("ticked").textContent = words;
}

function toggle(item, label) {
  mark(item, item.row.dataset.label === label ? "no" : label);
  if (item.row.dataset.label !== "no") latest = item;
  $("find").value = "";
  filter();
  onTick();
}

export function show(rows, labels, whenTicked) {
  // Any order by score would hint at the answer.
  items = rows.toSorted((a, b) => a[1].localeCompare(b[1], "en")).map(([clip, species]) => {
    const row = $("list-row").content.firstElementChild.cloneNode(true);
    const item = { clip, species, names: [species, ...species.split("_")], row };
    row.querySelector("span").textContent = species;
    row.querySelector("input").onchange = () => toggle(item, "yes");
    row.querySelector("button").onclick = () => toggle(item, "unsure");
    row.querySelector("button").ariaLabel = `Unsure of ${species}`;
    mark(item, labels[clip] ?? "no");
    return item;
  });
  $("list").replaceChildren(...items.map(({ row }) => row));
  // The list keeps its height while it is filtered, so that the picture above it stays put.
  $("list").style.height = "";
  $("list").style.height = `${$("list").scrollHeight}px`;
  $("list").scrollTop = 0;
  $("find").value = "";
  [latest, onTick] = [null, whenTicked];
  choose(null);
}

export function labels(rest = "no") {
  return Object.fromEntries(items.map(({ clip, row: { dataset } }) => [clip, dataset.label === "no" ? rest : dataset.label]));
}

// Ticks the chosen species. Returns whether nothing was half done, so that the list can be saved as it is shown.
export function isReady() {
  const ready = !chosen && !isTyping();
  if (chosen) toggle(chosen, "yes");
  return ready;
}

// Ticks the listed species that a text names, and returns the rest of it.
export function tickNamed(text) {
  const others = text.split(/[,;&+]| and /).filter((part) => {
    const named = items.filter((item) => isCalled(lettersOf(part), item) || hasCode(lettersOf(part), item));
    if (named.length === 1) mark((latest = named[0]), part.includes("?") ? "unsure" : "yes");
    return named.length !== 1;
  });
  summarise();
  return others.length === text.split(/[,;&+]| and /).length ? text : others.map((part) => part.trim()).join(", ");
}

// The clip whose species an example is wanted of.
export const pointedAt = () => (chosen ?? [latest, ...items].find((item) => item && item.row.dataset.label !== "no"))?.clip;

function move(key) {
  const rows = visible();
  const across = rows.filter(({ row }) => row.offsetTop === rows[0].row.offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[key];
  choose(chosen ? (rows[rows.indexOf(chosen) + step] ?? chosen) : rows.at(step < 0 ? -1 : 0));
}

// Returns whether the key was the list's. A digit is a command, unless it goes on with a name.
export function takeKey(event) {
  const { key } = event;
  if (key === "ArrowDown" || key === "ArrowUp" || (chosen && key.startsWith("Arrow"))) {
    move(key);
  } else if (key === "?" || (key === "Enter" && (chosen || isTyping()))) {
    if (chosen && !event.repeat) toggle(chosen, key === "?" ? "unsure" : "yes");
  } else if (key === "Escape" && (chosen || isTyping())) {
    $("find").value = "";
    filter();
  } else if (/^\d$/.test(key)) {
    return isTyping() && items.some((item) => holds(lettersOf($("find").value + key), item));
  } else {
    const typed = key === "Backspace" || (key.length === 1 && key !== " ");
    if (typed) $("find").focus();
    return typed || isTyping();
  }
  event.preventDefault();
  return true;
}

$("find").oninput = filter;
