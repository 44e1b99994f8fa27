// The listening page. All text from the review is set with textContent, so it stays text.

import { draw } from "./picture.js";
import * as player from "./player.js";

const $ = (id) => document.getElementById(id);
const LABELS = ["yes", "no", "unsure"];
const KEYS = {
  y: "yes", n: "no", u: "unsure", r: "replay", " ": "replay", w: "window-only",
  b: "back", arrowleft: "back", backspace: "back", f: "forward", arrowright: "forward",
};
const SETTINGS = { low: "value", high: "value", speed: "value", gain: "value", filtered: "checked", autoplay: "checked" };

let review; // what does not change while the server runs
let who; // { listener, hearing }
let state; // progress, the queue, and this listener's answers as [clip, label]
let place = null; // the place among those answers when going back; null at the head of the queue
let shown = null; // the clip on the screen
let busy = false;
const fetched = new Map();

async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  const response = await fetch(path, body && { ...post, body: JSON.stringify({ ...who, ...body }) }).catch(() => {
    throw new Error("The server has stopped. Earlier answers are safe: run calldensity listen again, and open the address that it prints.");
  });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.problem), { status: response.status });
  return reply;
}

// One action at a time, so that a key can only ever answer the clip on the screen.
async function act(action) {
  if (busy) return;
  document.body.ariaBusy = busy = true;
  try {
    await action();
    $("message").hidden = true;
  } catch (error) {
    $("message").textContent = error.message;
    $("message").hidden = false;
  }
  document.body.ariaBusy = busy = false;
}

function address(id) {
  const query = { low: $("low").value, high: $("high").value, speed: $("speed").value, filtered: $("filtered").checked };
  return `clips/${id}?${new URLSearchParams(query)}`;
}

function load(id) {
  const key = address(id);
  if (!fetched.has(key)) {
    const loading = ask(key).then(async (clip) => (clip.problem ? clip : { ...clip, sound: await player.decode(clip.wav) }));
    loading.then((clip) => clip.problem && fetched.delete(key), () => fetched.delete(key));
    fetched.set(key, loading);
  }
  return fetched.get(key);
}

function reveal(section) {
  for (const id of ["welcome", "clip", "done"]) $(id).hidden = id !== section;
}

function showProgress({ answered, total, own, by_others }) {
  const second = own && who.hearing === "answered";
  $("bar").max = second ? own.length + by_others : total;
  $("bar").value = second ? own.length : answered;
  $("progress").textContent = `${$("bar").value} of ${$("bar").max} answered${second ? " by you" : ""}`;
}

function showEnd() {
  const waiting = state.total - state.answered;
  const more = who.hearing === "answered" ? waiting : state.by_others;
  $("agreement").textContent = state.shared
    ? `Listeners agree on ${state.agreed} of the ${state.shared} clips that several have heard. Where they differ, both answers are kept and the clip counts as unsure.`
    : "";
  $("switch").textContent = waiting ? `Hear the ${more} that nobody has answered` : `Give a second opinion on ${more}`;
  $("switch").hidden = !more;
  $("revisit").hidden = !state.own.length;
  reveal("done");
}

async function show({ quietly = false } = {}) {
  player.stop();
  shown = null;
  showProgress(state);
  const id = place === null ? state.queue[0] : state.own[place][0];
  $("back").disabled = (place ?? state.own.length) === 0;
  $("forward").disabled = place === null;
  if (!id) return showEnd();
  const clip = await load(id);
  const earlier = new Map(state.own).get(id) ?? "";
  $("species").textContent = clip.species;
  $("source").textContent = `${clip.file}, ${+clip.start.toFixed(3)} to ${+clip.end.toFixed(3)} s`;
  $("earlier").textContent = earlier && `You answered ${earlier}.`;
  $("problem").textContent = clip.problem ?? "";
  $("figure").hidden = Boolean(clip.problem);
  $("trouble").hidden = !clip.problem;
  for (const button of [...LABELS, "replay", "window-only"]) $(button).disabled = Boolean(clip.problem);
  for (const label of LABELS) $(label).ariaPressed = label === earlier;
  if (!clip.problem) draw(clip);
  $("clip").dataset.clip = id;
  reveal("clip");
  shown = { ...clip, earlier };
  if ($("autoplay").checked && !quietly) play();

  const near = [id, ...state.queue, ...state.own.slice(-1).map(([answered]) => answered)];
  for (const key of fetched.keys()) if (!near.map(address).includes(key)) fetched.delete(key);
  state.queue.forEach(load);
}

function play(from, to) {
  if (shown?.sound) player.play(shown.sound, $("cursor"), from, to);
}

function step(by) {
  const next = (place ?? state.own.length) + by;
  place = next >= state.own.length ? null : Math.max(next, 0);
  return show();
}

async function answer(label) {
  if (!shown) return show();
  try {
    state = await ask("answer", { clip: shown.clip, label, was: shown.earlier });
  } catch (error) {
    if (error.status === 409) {
      state = await ask("state", {});
      place = state.own.findIndex(([clip]) => clip === shown.clip);
      await show({ quietly: true });
    }
    throw new Error(`Not saved. ${error.message}`);
  }
  await (place === null ? show() : step(1));
}

async function begin(listener, hearing) {
  state = await ask("state", { listener, hearing });
  who = { listener, hearing };
  // Kept in the address, so that a reload goes on as the same listener and a new tab asks.
  history.replaceState(null, "", `#${new URLSearchParams(who)}`);
  $("who").textContent = listener;
  $("who").hidden = false;
  place = null;
  document.activeElement.blur();
  await show();
}

function welcome() {
  player.stop();
  $("name").value = who?.listener ?? review.last_listener;
  $("hearing").hidden = !(state ?? review).answered;
  reveal("welcome");
  $("name").select();
  $("name").focus();
}

// A browser may deny storage to a page inside a notebook; the settings then last for the visit.
function stored(use) {
  try {
    return use(localStorage, `calldensity ${review.name}`);
  } catch {
    return null;
  }
}

function applyGain() {
  player.setGain($("gain").valueAsNumber);
  $("decibels").value = `${$("gain").value} dB`;
}

function retune({ target }) {
  if (target.id === "preset" && target.value) [$("low").value, $("high").value, $("speed").value] = target.value.split(",");
  else if (target.type === "number") $("preset").value = "";
  const values = Object.entries(SETTINGS).map(([id, property]) => [id, $(id)[property]]);
  stored((storage, key) => storage.setItem(key, JSON.stringify(Object.fromEntries(values))));
  // The keys must go back to answering.
  target.blur();
  if (!["gain", "autoplay"].includes(target.id)) act(() => show({ quietly: true }));
}

function onSubmit(id, action) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    act(action);
  };
}

for (const label of LABELS) $(label).onclick = () => act(() => answer(label));
$("back").onclick = $("revisit").onclick = () => act(() => step(-1));
$("forward").onclick = () => act(() => step(1));
$("replay").onclick = () => play();
$("window-only").onclick = () => shown && play(...shown.window.map((seconds) => seconds / shown.duration));
$("picture").onclick = ({ clientX }) => {
  const box = $("picture").getBoundingClientRect();
  play(Math.max(0, (clientX - box.left) / box.width));
};
$("who").onclick = () => act(welcome);
$("switch").onclick = () => act(() => begin(who.listener, who.hearing === "answered" ? "waiting" : "answered"));
$("skip").onclick = () =>
  act(async () => {
    state = await ask("skip", { clip: $("clip").dataset.clip });
    await step(1);
  });
// A clicked button that kept the focus would answer the next clip at a stray Enter.
$("actions").onclick = ({ detail }) => detail && document.activeElement.blur();
$("gain").oninput = applyGain;
$("tuning").onchange = retune;
onSubmit("welcome", () => begin($("name").value.trim(), $("welcome").elements.hearing.value));
onSubmit("trouble", async () => {
  state = await ask("audio", { folder: $("folder").value });
  document.activeElement.blur();
  await show();
});

document.onkeydown = (event) => {
  const button = $(KEYS[event.key.toLowerCase()]);
  // Letters are commands unless they are being typed. Other keys belong to the form that has the focus.
  const typing = event.target.matches(/^\w$/.test(event.key) ? "#name, #folder, [type=number]" : "form *, section *");
  if (!button || typing || event.ctrlKey || event.metaKey || event.altKey || !$("welcome").hidden) return;
  event.preventDefault();
  // A key that is held down must not answer clips that nobody has heard.
  if (!event.repeat && (!$("clip").hidden || button.id === "back")) button.click();
};

act(async () => {
  review = await ask("review");
  $("review").textContent = review.name;
  $("yes-means").textContent = review.yes_means;
  showProgress(review);
  const settings = { ...stored((storage, key) => JSON.parse(storage.getItem(key))), ...review.tuning };
  for (const [id, property] of Object.entries(SETTINGS)) if (id in settings) $(id)[property] = settings[id] ?? "";
  applyGain();
  const asked = new URLSearchParams(location.hash.slice(1));
  const listener = asked.get("listener") ?? review.listener;
  await (listener ? begin(listener, asked.get("hearing") ?? "waiting") : welcome());
});
