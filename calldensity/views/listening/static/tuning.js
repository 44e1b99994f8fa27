// The settings under the clip. Each species has its own range and speed, which the browser keeps.

import * as player from "./player.js";

const $ = (id) => document.getElementById(id);
const USUAL = { low: 0, high: null, speed: 1, filtered: false };
let key; // the review's, in the browser's storage
let started; // the range and speed that the page was started with
let kept = { gain: 0, autoplay: true, ranges: [] };
let ranges; // by species
let shown; // the species whose range is in the form
let automatic; // the top of the range, where it was left to the recording

// A browser may deny storage to a page inside a notebook; the settings then last for the visit.
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function applyGain() {
  player.setGain($("gain").valueAsNumber);
  $("decibels").value = `${$("gain").value} dB`;
}

// `retune` shows the clip as it is now tuned, and returns whether it could.
export function start(review, retune) {
  key = `calldensity ${review.key}`;
  started = review.tuning;
  kept = { ...kept, ...stored((storage) => JSON.parse(storage.getItem(key))) };
  // A range given at the start outranks older changes, but not those made since it was first given.
  const isNew = started && JSON.stringify(started) !== JSON.stringify(kept.started);
  ranges = new Map(isNew ? [] : kept.ranges);
  $("gain").value = kept.gain;
  $("autoplay").checked = kept.autoplay;
  applyGain();
  $("gain").oninput = applyGain;
  $("tuning").onsubmit = (event) => event.preventDefault();
  $("tuning").onchange = async ({ target }) => {
    if (!["gain", "autoplay"].includes(target.id)) {
      const [species, before, after] = [shown, of(shown), changed(target)];
      const { rangeUnderflow, rangeOverflow } = target.validity;
      ranges.set(species, after);
      if (!(await retune(rangeUnderflow || rangeOverflow ? target.validationMessage : "")) && of(species) === after) {
        ranges.set(species, before);
        target.blur();
        return retune();
      }
    }
    kept = { gain: $("gain").value, autoplay: autoplay(), ranges: [...ranges], started: started ?? kept.started };
    stored((storage) => storage.setItem(key, JSON.stringify(kept)));
  };
}

// A preset's speed holds only until the next preset, and never replaces one that the listener chose.
function changed({ id, value, checked }) {
  const [now, number] = [of(shown), (text, name) => (text === "" ? USUAL[name] : Number(text))];
  if (id !== "preset") return { ...now, [id]: id === "filtered" ? checked : number(value, id) };
  if (!value) return now;
  const [low, high, speed] = value.split(",");
  const presetSpeed = [1, now.presetSpeed].includes(now.speed) ? Number(speed) : undefined;
  return { ...now, low: Number(low), high: number(high, "high"), speed: presetSpeed ?? now.speed, presetSpeed };
}

export const of = (species) => ranges.get(species) ?? started ?? USUAL;
export const autoplay = () => $("autoplay").checked;

export function show(species, band) {
  const { low, high, speed, filtered } = of(species);
  automatic = band?.[1] ?? automatic;
  const top = high ?? automatic ?? "";
  for (const [id, value] of Object.entries({ low, high: top, speed })) {
    if (species !== shown || $(id) !== document.activeElement) $(id).value = value;
  }
  $("low").step = $("high").step = top > 500 ? 100 : 10;
  $("filtered").checked = filtered;
  $("preset").value = [...$("preset").options].find(({ value }) => value.startsWith(`${low},${high ?? ""},`))?.value ?? "";
  shown = species;
}
