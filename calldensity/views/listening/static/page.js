// The listening page. All text from the review is set with textContent, so it stays text.

import * as checklist from "./checklist.js";
import * as player from "./player.js";
import * as server from "./server.js";
import { prepare, Spectrogram } from "./spectrogram.js";
import * as tuning from "./tuning.js";

const $ = (id) => document.getElementById(id);
const LABELS = ["yes", "no", "unsure"];
// On a checklist letters are typed, and with Alt they open browsers' menus. So each command has a digit too.
const KEYS = {
  " ": "replay", r: "replay", escape: "close-reference", arrowleft: "back", backspace: "back", arrowright: "forward",
  ...Object.fromEntries([...document.querySelectorAll("[data-keys]")].flatMap(({ id, dataset }) => dataset.keys.split(" ").map((key) => [key, id]))),
};
const UNHEARD = "The recording could not be played.";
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
let saving = Promise.resolve(); // changes to an earlier answer are saved one after another
let shownAt, examples, holding, paintings = 0, busy = false;

const speciesOf = (task) => (task.rows.length > 1 ? CHECKLIST : task.rows[0][1]);
const isPressed = (id) => $(id).ariaPressed === "true";
const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const ask = (path, body) => server.ask(path, body && { ...who, ...body });
const isListing = () => shown !== null && speciesOf(shown) === CHECKLIST;
const wasUnheard = (task) => task.note.endsWith(UNHEARD);
const typedNote = (task) => (wasUnheard(task) ? task.note.slice(0, -UNHEARD.length).trim() : task.note);

function tell(message) {
  $("message").textContent = message;
  $("message").hidden = false;
}

const complain = ({ message }) => tell(message);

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
  const { low, high, speed, filtered } = tuning.of(speciesOf(task));
  return new URLSearchParams({ low, high: high ?? "", speed, filtered });
}

const address = (task, wide = false) => `clips/${task.clip}?${query(task)}&wide=${wide}`;

function load(key) {
  if (!fetched.has(key)) {
    const loading = ask(key).then(prepare, (error) => error.problem ? { problem: error.problem } : Promise.reject(error));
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
  $("controls").hidden = section === "welcome";
}

function showProgress({ answered, total, spent, budget, own, by_others, unsent, asked = 0, undrawn = 0, notices = [] }) {
  const second = who?.hearing === "answered";
  const [done, all, unit] = second ? [own, own + by_others, "answered by you"] : budget ? [spent, budget, "answers"] : [answered, total, "answered"];
  Object.assign($("bar"), { max: all || 1, value: done });
  $("progress").textContent = `${done.toLocaleString("en")} of ${all.toLocaleString("en")} ${unit}`;
  const pace = seconds.length >= 5 && seconds.toSorted((a, b) => a - b)[seconds.length >> 1];
  const again = second ? 0 : asked;
  const left = second ? by_others : total - answered + again + undrawn;
  const minutes = pace ? `, about ${count(Math.ceil((left * pace) / 60), "minute")}` : "";
  $("left").textContent = left ? ` · ${!second && undrawn ? "up to " : ""}${count(left, "clip")} left${again ? ` (${count(again, "second hearing")})` : ""}${minutes}` : "";
  $("send").classList.toggle("primary", unsent > 0);
  $("send").disabled = !own;
  $("notices").hidden = !notices.length;
  $("notice-list").replaceChildren(...notices.map((text) => element("li", text)));
}

const awaitsRound = () => who?.hearing === "waiting" && state.undrawn > 0;

function showEnd() {
  const waiting = state.total - state.answered;
  const more = who.hearing === "answered" ? waiting : state.by_others;
  const last = state.elsewhere ? `That was the last clip of these species. The review still has ${count(state.elsewhere, "unanswered question")} on others: start again without --species.` : "That was the last clip.";
  $("ending").textContent = awaitsRound() ? "Choosing the next clips from your answers…" : last;
  $("next-step").hidden = awaitsRound();
  $("agreement").textContent = state.shared
    ? `Listeners agree on ${state.agreed} of the ${state.shared} clips that several have heard. Every answer is kept, and estimates learn from them how often each listener errs.`
    : "";
  $("switch").textContent = waiting ? `Hear the ${more} that nobody has answered` : `Give a second opinion on ${more}`;
  $("switch").hidden = !more;
  for (const control of $("controls").querySelectorAll("button, input, select")) control.disabled = control.id !== "back" || !state.own;
  $("note").value = $("other").value = "";
  shown = null;
  reveal("done");
}

function showQuestion(task) {
  const species = speciesOf(task);
  const several = species === CHECKLIST;
  const changed = shown !== null && speciesOf(shown) !== species;
  const draft = (task.place === undefined && drafts.get(task.clip)) || { ...task, labels: task.was, note: typedNote(task) };
  for (const control of $("controls").querySelectorAll(":disabled")) control.disabled = false;
  $("clip").dataset.clip = task.clip;
  document.body.classList.toggle("listing", several);
  $("species").textContent = several ? `any of these ${task.rows.length} species` : species;
  // Steps of the golden angle give neighbours in the alphabet unlike colours.
  $("question").style.setProperty("--hue", 205 + 137.5 * (several ? -1 : review.species.indexOf(species)));
  $("question").classList.toggle("changing", changed);
  $("changed").textContent = several ? "Checklist" : "New species";
  $("changed").hidden = !changed;
  // Scrolling to it would move the buttons.
  if (changed && $("message").hidden && $("question").getBoundingClientRect().top < 0) tell(`Now: ${$("species").textContent}`);
  $("checklist").hidden = !several;
  if (several) checklist.show(task.rows, draft.labels, keepQuietly);
  const earlier = several ? undefined : task.was[task.clip];
  $("earlier").textContent = task.place === undefined ? "" : `You answered ${earlier ?? "this before"}.${wasUnheard(task) ? ` ${UNHEARD}` : ""}`;
  for (const label of LABELS) $(label).ariaPressed = label === earlier;
  $("other-label").textContent = several ? "Also heard" : "It is really";
  $("other").value = draft.other_species;
  $("note").value = draft.note;
  $("star").ariaPressed = Boolean(draft.starred);
  $("wider").ariaPressed = false;
  $("wider").disabled = Boolean(review.exported);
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
  $("fault").textContent = media.unplayable ? "This clip cannot be played." : "The settings below do not fit this clip.";
  $("relocate").hidden = !media.unplayable;
  for (const button of $("answers").children) button.disabled = !heard;
  for (const id of ["replay", "window-only"]) $(id).disabled = Boolean(media.problem);
  tuning.show(speciesOf(task), media.band);
  if (!media.problem) figure.show(media);
  if (aloud || (fresh && tuning.autoplay())) figure.play();
  // Rendering the clips to come must not hold up this one.
  setTimeout(fetchAhead, 100, key, before && address(before));
}

// A setting that the clip cannot be shown with is refused, and not kept.
async function retune(refusal) {
  const aloud = player.isPlaying();
  player.stop();
  figure.media = null;
  const media = refusal ? { problem: refusal } : await load(address(shown, isPressed("wider"))).catch(({ message }) => ({ problem: message }));
  if (media.problem && !media.unplayable && refusal !== undefined) return tell(`That setting is not kept. ${media.problem}`);
  await paint({ aloud }).catch(complain);
  return true;
}

function show(task = state.queue[0] ?? null) {
  wanted = task;
  showProgress(state);
  return paint({ aloud: false });
}

async function hearExample() {
  const clip = isListing() ? checklist.pointedAt() : shown.clip;
  if (!clip) throw new Error("Type or tick a species first, to hear an example of it.");
  const [task, number, [, species]] = [shown, examples++, shown.rows.find(([own]) => own === clip)];
  const media = await prepare(await ask(`clips/${clip}/examples/${number}?${query(task)}`));
  if (task !== shown) return;
  if (media.problem) throw new Error(media.problem);
  const files = review.exported ? "" : ", or put audio files named for the species in the review's references folder and start again";
  if (!media.count) throw new Error(`There is no example of ${species} yet. Star a clear call before you answer yes${files}.`);
  $("reference").hidden = false;
  $("caption").textContent = `${species}, ${(number % media.count) + 1} of ${media.count}: ${media.name || "a starred clip"}`;
  example.show(media);
  example.play();
}

async function sumUp() {
  player.stop();
  $("so-far-heading").textContent = "Fitting the answers so far…";
  $("advice").textContent = "This can take a minute or two. You can close this and go on listening.";
  $("settled").replaceChildren();
  $("words").textContent = "";
  $("so-far").showModal();
  const { heading, advice, columns, rows, note = "" } = await ask("so-far").catch(({ message }) => ({ heading: "Nothing can be said yet", advice: message, columns: [], rows: [] }));
  $("so-far-heading").textContent = heading;
  $("advice").textContent = advice;
  $("words").textContent = note;
  $("settled").replaceChildren(...[columns, ...rows].map((cells, at) => {
    const row = document.createElement("tr");
    row.append(...cells.map((text) => element(at ? "td" : "th", text)));
    return row;
  }));
}

// Answering and moving

// All that the screen says. Whatever is saved, or kept as a draft, is read here.
function form() {
  if (isListing() && $("other").value !== shown.other_species) $("other").value = checklist.tickNamed($("other").value);
  const [note, other_species] = ["note", "other"].map((id) => $(id).value.trim().replace(/\s+/g, " "));
  return { labels: isListing() ? checklist.labels() : shown.was, note, other_species, starred: isPressed("star") };
}

const hasLabels = (task, labels) => task.rows.every(([clip]) => labels[clip] === task.was[clip]);

async function save(task, { labels, note, other_species, starred }) {
  if (hasLabels(task, labels) && note === task.note && other_species === task.other_species && starred === Boolean(task.starred)) return;
  const said = Object.entries(labels);
  // One remark on a checklist belongs with what was heard, and not with every no.
  const remarked = Object.fromEntries(said.some(([, label]) => label !== "no") ? said.filter(([, label]) => label !== "no") : said.slice(0, 1));
  const star = starred ? "on" : task.starred ? "off" : "";
  try {
    state = await ask("answer", { labels, was: task.was, note, other_species, remarked, star });
  } catch (error) {
    if (error.conflict) {
      state = await ask("state", {});
      await show(await ask("answered", { place: error.conflict }));
    }
    throw new Error(`Not saved. ${error.message}`);
  }
  drafts.delete(task.clip);
  const changes = task.rows.filter(([clip]) => task.was[clip] && task.was[clip] !== labels[clip]).map(([clip, species]) => `${species} from ${task.was[clip]} to ${labels[clip]}`);
  if (changes.length) tell(`You changed an earlier answer: ${changes.slice(0, 3).join("; ")}${changes.length > 3 ? `; and ${changes.length - 3} more` : ""}.`);
  Object.assign(task, { was: labels, note, other_species, starred });
  showProgress(state);
}

// An answered screen is saved whenever it differs from what is on file.
function keep() {
  const [task, now] = [shown, shown && form()];
  saving = saving.catch(() => {}).then(async () => {
    if (task?.place === undefined || task !== shown) return;
    const note = wasUnheard(task) && hasLabels(task, now.labels) ? `${now.note} ${UNHEARD}`.trim() : now.note;
    await save(task, { ...now, note });
  });
  return saving;
}

const keepQuietly = () => keep().catch(complain);

async function step(by) {
  const place = (shown?.place ?? state.own) + by;
  if (place >= 0) await show(place < state.own ? await ask("answered", { place: String(place) }) : undefined);
}

async function leave(action) {
  if (shown && shown.place === undefined) drafts.set(shown.clip, form());
  await keep();
  await action();
}

// A `label` is for every species that is not ticked.
async function answer(label, remark = "") {
  // The last answer was saved, but the clip after it never came.
  if (shown !== wanted) return show(wanted);
  if (isListing() && !remark && !checklist.isReady()) return;
  const [task, now] = [shown, form()];
  const labels = isListing() ? checklist.labels(label) : { [task.clip]: label };
  await saving.catch(() => {});
  if (task !== shown) return;
  await save(task, { ...now, labels, note: `${now.note} ${remark}`.trim() });
  if (task.place !== undefined) return step(1);
  seconds.push((performance.now() - shownAt) / 1000);
  seconds.splice(0, seconds.length - 50);
  await show();
}

async function send() {
  const { name, text } = await ask("sheet", {});
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  showProgress((state = await ask("state", {})));
  tell(`Send back "${name}", from your downloads. It holds all your answers so far, and you can go on.`);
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
  $("name").value = who?.listener ?? review.last_listener ?? "";
  $("hearing").hidden = review.exported || !(state ?? review).answered;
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

for (const label of LABELS) onAnswer(label, () => answer(label));
onAnswer("submit", () => answer("no"));
onAnswer("rest-unsure", () => answer("unsure"));
onAnswer("unplayable", () => (shown.place === undefined ? answer("unsure", UNHEARD) : leave(() => step(1))));
$("back").onclick = () => act(() => leave(() => step(-1)));
$("forward").onclick = () => act(() => leave(() => step(1)));
$("send").onclick = () => act(() => leave(send));
$("note").onchange = $("other").onchange = document.onvisibilitychange = keepQuietly;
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
$("star").onclick = () => {
  $("star").ariaPressed = !isPressed("star");
  keepQuietly();
};
$("tell").onclick = () =>
  act(async () => {
    $("source").textContent = (await ask(`clips/${shown.clip}/source`)).source;
    $("source").hidden = false;
  });
$("message").onclick = () => ($("message").hidden = true);
$("sum-up").onclick = sumUp;
// The focus would return to the button, and open this again at the next Space or Enter.
$("so-far").onclose = () => $("sum-up").blur();
// A round may be drawn, or a disk connected, while the listener waits.
setInterval(async () => {
  if (busy || $("so-far").open) return;
  const stuck = !$("clip").hidden && !$("relocate").hidden && shown;
  const found = stuck && !(await load(address(stuck)).catch(() => ({ problem: true }))).problem && stuck === shown;
  if (found) paint({ aloud: tuning.autoplay() }).catch(complain);
  if (!$("done").hidden && awaitsRound()) {
    act(async () => {
      state = await ask("state", {});
      await show();
    });
  }
}, 1000);
$("who").onclick = () => act(() => leave(welcome));
$("switch").onclick = () => act(() => begin(who.listener, who.hearing === "answered" ? "waiting" : "answered"));
$("skip").onclick = () =>
  act(() =>
    leave(async () => {
      state = await ask("skip", { clip: shown.clip });
      await step(1);
    }),
  );
onSubmit("welcome", () => begin($("name").value.trim(), $("welcome").elements.hearing.value));
onSubmit("relocate", () =>
  leave(async () => {
    state = await ask("audio", { folder: $("folder").value });
    document.activeElement.blur();
    tell(state.reply);
    await show(shown.place === undefined ? undefined : shown);
  }),
);
// A clicked button or box that kept the focus would take the next Space or Enter for itself.
document.body.onclick = ({ detail }) => detail && setTimeout(() => document.activeElement.matches(":is(button, [type=checkbox]):not(dialog *)") && document.activeElement.blur());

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
  // AltGr, which types letters, comes as Ctrl with Alt.
  if (isTaken(event) || event.ctrlKey !== event.altKey) return;
  if (isListing() && checklist.takeKey(event)) return;
  const control = $(KEYS[event.key.toLowerCase()]);
  if (!control || control.matches(isListing() ? ".single" : ".several")) return;
  event.preventDefault();
  // A key that is held down must not answer clips that nobody has heard.
  if (event.repeat) return;
  if (event.target.closest("#tuning") && control.closest("#answers")) event.target.blur();
  if (control.matches("input")) control.focus();
  else control.click();
};

act(async () => {
  review = await ask("review");
  document.body.classList.add(review.exported ? "exported" : "served");
  $("review").textContent = review.name;
  $("listeners").replaceChildren(...(review.listeners ?? []).map((name) => new Option(name)));
  $("shares").textContent = review.listeners?.length ? `These clips are shared among ${review.listeners.join(", ")}.` : "";
  $("yes-means").textContent = review.yes_means;
  $("all-species").replaceChildren(...review.species.map((name) => new Option(name)));
  showProgress(review);
  player.whenMuted((muted) => ($("muted").hidden = !muted));
  tuning.start(review, retune);
  const asked = new URLSearchParams(location.hash.slice(1));
  const listener = asked.get("listener") ?? review.listener;
  await (listener ? begin(listener, asked.get("hearing") ?? "waiting") : welcome());
});
