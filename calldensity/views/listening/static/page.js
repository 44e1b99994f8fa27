// The listening page. All text from the review is set with textContent, so it stays text.

import * as checklist from "./checklist.js";
import * as player from "./player.js";
import { prepare, Spectrogram } from "./spectrogram.js";
import * as tuning from "./tuning.js";

const $ = (id) => document.getElementById(id);
const LABELS = ["yes", "no", "unsure"];
const KEYS = {
  y: "yes", n: "no", u: "unsure", r: "replay", " ": "replay", w: "window-only", c: "wider", e: "hear-example",
  s: "star", i: "tell", o: "other", t: "note", escape: "close-reference",
  b: "back", arrowleft: "back", backspace: "back", f: "forward", arrowright: "forward",
};
const CHECKLIST_KEYS = { ...KEYS, u: "rest-unsure", enter: "submit" };
// Nobody hears a clip, or reads a new name, in less time than this. A quicker answer was meant for the last one.
const HOLD_MS = 250;
const NEW_SPECIES_HOLD_MS = 900;
const CHECKLIST = ""; // in place of a species

const figure = new Spectrogram($("figure"));
const example = new Spectrogram($("example"));
const fetched = new Map();
const drafts = new Map(); // what was typed and ticked on clips that were left unanswered
const seconds = []; // that the latest answers took
let review; // what does not change while the server runs
let who; // { listener, hearing }
let state; // progress, and the queue of tasks
let wanted = null; // the task to show: a window, and the rows asked about it. One answered before has a place.
let shown = null; // the task on the screen
let heard = false; // whether its audio has been on the screen
let shownAt, examples, holding, paintings = 0, busy = false;

const speciesOf = (task) => (task.rows.length > 1 ? CHECKLIST : task.rows[0][1]);
const isPressed = (id) => $(id).ariaPressed === "true";
const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  const response = await fetch(path, body && { ...post, body: JSON.stringify({ ...who, ...body }) }).catch(() => {
    throw new Error("The server has stopped. Earlier answers are safe: run calldensity listen again, and open the address that it prints.");
  });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.problem), { status: response.status });
  return reply;
}

function complain({ message }) {
  $("message").textContent = message;
  $("message").hidden = false;
}

function showBusy() {
  document.body.ariaBusy = $("answers").ariaDisabled = busy || Boolean(holding);
}

// One action at a time, so that a key can only ever answer the clip on the screen.
async function act(action) {
  if (busy) return;
  busy = true;
  showBusy();
  $("message").hidden = true;
  try {
    await action();
  } catch (error) {
    complain(error);
  }
  busy = false;
  showBusy();
}

function hold(milliseconds) {
  clearTimeout(holding);
  holding = setTimeout(() => {
    holding = null;
    $("question").classList.remove("changing");
    showBusy();
  }, milliseconds);
}

// Fetching and showing

function query(task) {
  const { high, ...rest } = tuning.of(speciesOf(task));
  return new URLSearchParams({ ...rest, high: high ?? "" });
}

const address = (task, wide = false) => `clips/${task.clip}?${query(task)}&wide=${wide}`;

function load(key) {
  if (!fetched.has(key)) {
    const loading = ask(key).then(prepare);
    loading.then((media) => media.problem && fetched.delete(key), () => fetched.delete(key));
    fetched.set(key, loading);
  }
  return fetched.get(key);
}

function fetchAhead(...keep) {
  const ahead = state.queue.map((task) => address(task));
  for (const key of fetched.keys()) if (![...ahead, ...keep].includes(key)) fetched.delete(key);
  ahead.forEach(load);
}

function reveal(section) {
  for (const id of ["welcome", "clip", "done"]) $(id).hidden = id !== section;
}

function showProgress({ answered, total, own, by_others, asked = 0, undrawn = 0, notices = [] }) {
  const second = who?.hearing === "answered";
  const [done, all] = second ? [own, own + by_others] : [answered, total];
  Object.assign($("bar"), { max: all || 1, value: done });
  $("progress").textContent = `${done.toLocaleString("en")} of ${all.toLocaleString("en")} answered${second ? " by you" : ""}`;
  const pace = seconds.length >= 5 && seconds.toSorted((a, b) => a - b)[seconds.length >> 1];
  const again = second ? 0 : asked;
  const left = all - done + again + (second ? 0 : undrawn);
  const minutes = pace ? `, about ${count(Math.ceil((left * pace) / 60), "minute")}` : "";
  $("left").textContent = left ? ` · ${!second && undrawn ? "up to " : ""}${count(left, "clip")} left${again ? ` (${count(again, "second hearing")})` : ""}${minutes}` : "";
  $("notices").hidden = !notices.length;
  $("notice-list").replaceChildren(...notices.map((text) => element("li", text)));
}

const awaitsRound = () => who?.hearing === "waiting" && state.undrawn > 0;

function showEnd() {
  const waiting = state.total - state.answered;
  const more = who.hearing === "answered" ? waiting : state.by_others;
  $("ending").textContent = awaitsRound() ? "Choosing the next clips from your answers…" : "That was the last clip.";
  $("next-step").hidden = awaitsRound();
  $("agreement").textContent = state.shared
    ? `Listeners agree on ${state.agreed} of the ${state.shared} clips that several have heard. Every answer is kept, and estimates learn from them how often each listener errs.`
    : "";
  $("switch").textContent = waiting ? `Hear the ${more} that nobody has answered` : `Give a second opinion on ${more}`;
  $("switch").hidden = !more;
  $("revisit").hidden = !state.own;
  shown = null;
  reveal("done");
}

function showQuestion(task) {
  const species = speciesOf(task);
  const several = species === CHECKLIST;
  const changed = shown !== null && speciesOf(shown) !== species;
  const draft = drafts.get(task.clip) ?? { ...task, labels: task.was };
  $("clip").dataset.clip = task.clip;
  $("clip").classList.toggle("listing", several);
  $("species").textContent = several ? `any of these ${task.rows.length} species` : species;
  // Steps of the golden angle give neighbours in the alphabet unlike colours.
  $("question").style.setProperty("--hue", 205 + 137.5 * (several ? -1 : review.species.indexOf(species)));
  $("question").classList.toggle("changing", changed);
  $("changed").textContent = several ? "Checklist" : "New species";
  $("changed").hidden = !changed;
  if (changed) $("question").scrollIntoView({ block: "nearest" });
  $("checklist").hidden = !several;
  if (several) checklist.show(task.rows, draft.labels);
  const earlier = several ? undefined : task.was[task.clip];
  $("earlier").textContent = task.place === undefined ? "" : `You answered ${earlier ?? "this before"}.`;
  for (const label of LABELS) $(label).ariaPressed = label === earlier;
  $("other-label").textContent = several ? "Also heard" : "It is really";
  $("other").value = draft.other_species;
  $("note").value = draft.note;
  $("star").ariaPressed = Boolean(draft.starred);
  $("wider").ariaPressed = false;
  $("source").hidden = true;
  $("reference").hidden = true;
  $("back").disabled = (task.place ?? state.own) === 0;
  $("forward").disabled = task.place === undefined;
  if (document.activeElement.matches("[type=text]")) document.activeElement.blur();
  [shown, heard, shownAt, examples] = [task, false, performance.now(), 0];
  hold(changed ? NEW_SPECIES_HOLD_MS : HOLD_MS);
}

// Shows the wanted task as it is now tuned. A later call overtakes an earlier one, so the sound always fits the form.
async function paint({ aloud }) {
  const [task, turn, before] = [wanted, ++paintings, shown];
  player.stop();
  figure.media = null;
  if (!task) return showEnd();
  const key = address(task, task === shown && isPressed("wider"));
  const media = await load(key);
  if (turn !== paintings) return;
  const fresh = task !== shown;
  reveal("clip");
  if (fresh) showQuestion(task);
  heard ||= !media.problem;
  $("problem").textContent = media.problem ?? "";
  $("figure").hidden = Boolean(media.problem);
  $("trouble").hidden = !media.problem;
  $("relocate").hidden = !media.unplayable;
  for (const button of $("answers").children) button.disabled = !heard;
  for (const id of ["replay", "window-only"]) $(id).disabled = Boolean(media.problem);
  tuning.show(speciesOf(task), media.band);
  if (!media.problem) figure.show(media);
  if (aloud || (fresh && tuning.autoplay())) figure.play();
  // Rendering the clips to come must not hold up this one.
  setTimeout(fetchAhead, 100, key, before && address(before));
}

function show(task = state.queue[0] ?? null) {
  wanted = task;
  showProgress(state);
  return paint({ aloud: false });
}

async function hearExample() {
  const clip = speciesOf(shown) === CHECKLIST ? checklist.pointedAt() : shown.clip;
  if (!clip) throw new Error("Type or tick a species first, to hear an example of it.");
  const task = shown;
  const media = await prepare(await ask(`clips/${clip}/examples/${examples++}?${query(task)}`));
  if (task !== shown) return;
  if (media.problem) throw new Error(media.problem);
  $("reference").hidden = false;
  $("caption").textContent = media.caption;
  example.show(media);
  example.play();
  $("reference").scrollIntoView({ block: "nearest" });
}

async function sumUp() {
  player.stop();
  $("so-far-heading").textContent = "Fitting the answers so far…";
  $("advice").textContent = "This can take a minute or two. You can close this and go on listening.";
  $("settled").replaceChildren();
  $("so-far").showModal();
  const { heading, advice, columns, rows } = await ask("so-far").catch(({ message }) => ({ heading: "Nothing can be said yet", advice: message, columns: [], rows: [] }));
  $("so-far-heading").textContent = heading;
  $("advice").textContent = advice;
  $("settled").replaceChildren(...[columns, ...rows].map((cells, at) => {
    const row = document.createElement("tr");
    row.append(...cells.map((text) => element(at ? "td" : "th", text)));
    return row;
  }));
}

// Answering and moving

function remarks() {
  return { note: $("note").value, other_species: $("other").value, starred: isPressed("star") };
}

async function step(by) {
  const place = (shown?.place ?? state.own) + by;
  if (place >= 0) await show(place < state.own ? await ask("answered", { place: String(place) }) : undefined);
}

function leave(by) {
  if (shown) drafts.set(shown.clip, { ...remarks(), labels: speciesOf(shown) === CHECKLIST ? checklist.labels() : {} });
  return step(by);
}

async function answer(labels, note = $("note").value) {
  // The last answer was saved, but the clip after it never came.
  if (shown !== wanted) return show(wanted);
  const { starred, other_species } = remarks();
  const star = starred ? "on" : shown.starred ? "off" : "";
  try {
    state = await ask("answer", { labels, was: shown.was, note, other_species, star });
  } catch (error) {
    if (error.status === 409) {
      state = await ask("state", {});
      await show(await ask("answered", { place: shown.clip }));
    }
    throw new Error(`Not saved. ${error.message}`);
  }
  drafts.delete(shown.clip);
  if (shown.place !== undefined) return step(1);
  seconds.push((performance.now() - shownAt) / 1000);
  seconds.splice(0, seconds.length - 50);
  await show();
}

async function begin(listener, hearing) {
  state = await ask("state", { listener, hearing });
  who = { listener, hearing };
  // Kept in the address, so that a reload goes on as the same listener and a new tab asks.
  history.replaceState(null, "", `#${new URLSearchParams(who)}`);
  $("who").textContent = listener;
  $("who").hidden = false;
  drafts.clear();
  document.activeElement.blur();
  await show();
}

function welcome() {
  player.stop();
  paintings++;
  $("name").value = who?.listener ?? review.last_listener;
  $("hearing").hidden = !(state ?? review).answered;
  reveal("welcome");
  $("name").select();
  $("name").focus();
}

// Wiring

function onSubmit(id, action) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    act(action);
  };
}

// The second click of a double click would answer the next clip, unheard.
function onAnswer(id, action) {
  $(id).onclick = ({ detail }) => detail < 2 && !holding && act(action);
}

const forAll = (label) => Object.fromEntries(shown.rows.map(([clip]) => [clip, label]));
for (const label of LABELS) onAnswer(label, () => answer(forAll(label)));
onAnswer("submit", () => answer(checklist.labels()));
onAnswer("rest-unsure", () => answer(checklist.labels("unsure")));
onAnswer("unplayable", () => answer({ ...forAll("unsure"), ...shown.was }, shown.note || "The recording could not be played."));
$("back").onclick = $("revisit").onclick = () => act(() => leave(-1));
$("forward").onclick = () => act(() => leave(1));
$("replay").onclick = () => figure.play();
$("window-only").onclick = () => figure.playWindow();
$("wider").onclick = () =>
  act(() => {
    $("wider").ariaPressed = !isPressed("wider");
    return paint({ aloud: tuning.autoplay() });
  });
$("hear-example").onclick = () => act(hearExample);
$("close-reference").onclick = () => {
  if (!$("reference").hidden) player.stop();
  $("reference").hidden = $("message").hidden = true;
};
$("star").onclick = () => ($("star").ariaPressed = !isPressed("star"));
$("tell").onclick = () =>
  act(async () => {
    $("source").textContent = (await ask(`clips/${shown.clip}/source`)).source;
    $("source").hidden = false;
  });
$("message").onclick = () => ($("message").hidden = true);
$("sum-up").onclick = sumUp;
// The focus would return to the button, and open this again at the next Space or Enter.
$("so-far").onclose = () => $("sum-up").blur();
setInterval(() => {
  if ($("done").hidden || $("so-far").open || !awaitsRound()) return;
  act(async () => {
    state = await ask("state", {});
    await show();
  });
}, 1000);
$("who").onclick = () => act(welcome);
$("switch").onclick = () => act(() => begin(who.listener, who.hearing === "answered" ? "waiting" : "answered"));
$("skip").onclick = () =>
  act(async () => {
    state = await ask("skip", { clip: shown.clip });
    await step(1);
  });
onSubmit("welcome", () => begin($("name").value.trim(), $("welcome").elements.hearing.value));
onSubmit("relocate", async () => {
  state = await ask("audio", { folder: $("folder").value });
  document.activeElement.blur();
  await show(shown.place === undefined ? undefined : shown);
});
// A clicked button or box that kept the focus would take the next Space or Enter for itself.
$("clip").onclick = ({ detail }) => detail && setTimeout(() => document.activeElement.matches("button, [type=checkbox]") && document.activeElement.blur());

// Whether a key belongs to the control that has the focus. Letters are commands unless text is being typed.
function isTaken({ key, target }) {
  if (target.matches("#name, #folder, #note, #other")) return true;
  if (/^\p{L}$/u.test(key) || key === "Escape" || target === $("find")) return false;
  if (key === " ") return target.matches("button, summary, select, [type=checkbox]");
  return target.matches(key === "Enter" ? "button, summary, input, select" : "input, select");
}

document.onkeydown = (event) => {
  if (!$("welcome").hidden || $("so-far").open || event.metaKey || event.isComposing) return;
  if (event.target.matches("#note, #other, [type=number]") && ["Enter", "Escape"].includes(event.key)) return event.target.blur();
  if (isTaken(event) || (event.ctrlKey && !event.altKey)) return;
  const several = !$("clip").hidden && !$("checklist").hidden;
  // On a checklist letters are typed, so there the commands take Alt.
  const letter = event.altKey && !event.ctrlKey && /^Key[A-Z]$/.test(event.code) && (/^[a-z]$/i.test(event.key) ? event.key : event.code[3]);
  if (event.altKey && !letter) return;
  if (several && !letter && checklist.takeKey(event)) return;
  const control = $((several ? CHECKLIST_KEYS : KEYS)[(letter || event.key).toLowerCase()]);
  if (!control || (several && LABELS.includes(control.id))) return;
  event.preventDefault();
  // A key that is held down must not answer clips that nobody has heard.
  if (event.repeat || ($("clip").hidden && control.id !== "back")) return;
  if (event.target.closest("#tuning") && control.closest("#answers")) event.target.blur();
  if (control.matches("input")) control.focus();
  else (control.id === "back" && $("clip").hidden ? $("revisit") : control).click();
};

act(async () => {
  review = await ask("review");
  $("review").textContent = review.name;
  $("yes-means").textContent = review.yes_means;
  $("all-species").replaceChildren(...review.species.map((name) => new Option(name)));
  showProgress(review);
  player.whenMuted((muted) => ($("muted").hidden = !muted));
  tuning.start(review, () => paint({ aloud: player.isPlaying() }).catch(complain));
  const asked = new URLSearchParams(location.hash.slice(1));
  const listener = asked.get("listener") ?? review.listener;
  await (listener ? begin(listener, asked.get("hearing") ?? "waiting") : welcome());
});
