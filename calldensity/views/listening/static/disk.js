// The page's requests in an export. Clips come from files beside the page, and answers stay in the browser.

const { review, folder, shares, examples } = JSON.parse(document.getElementById("export").textContent);
const clips = new Map(Object.values(shares).flat().flatMap(({ rows, sound }) => rows.map(([clip, species]) => [clip, { species, sound }])));
const COLUMNS = ["clip", "species", "label", "listener", "revision", "note", "other_species", "hearing", "review_key"];
const letters = (name) => name.normalize("NFKD").toLowerCase().replace(/[\p{M}\s.,_'’-]/gu, "");
let desk;

// A listener's screens, and a log of their answers that only grows. It is read each time, as another tab may add to it.
function open(listener) {
  const name = Object.keys(shares).find((name) => !name || letters(name) === letters(listener));
  if (name === undefined || !letters(listener)) throw new Error(`Give your name. ${review.listeners.join(", ")}`);
  const key = `calldensity ${review.key} ${letters(listener)}`;
  const { log = [], sent = 0 } = JSON.parse(localStorage.getItem(key)) ?? {};
  desk = { name: name || listener, key, log, sent, tasks: shares[name], own: new Map(log.map((entry) => [entry.at, entry])) };
}

function store(changes) {
  localStorage.setItem(desk.key, JSON.stringify({ log: desk.log, sent: desk.sent, ...changes }));
  localStorage.setItem(`calldensity ${review.key}`, desk.name);
  open(desk.name);
}

function task(at) {
  const { rows } = desk.tasks[at];
  const { said, note = "", other_species = "", star } = desk.own.get(at) ?? {};
  const was = Object.fromEntries(said ? rows.map(([clip]) => [clip, said[clip] ?? "no"]) : []);
  return { clip: rows[0][0], rows, was, note, other_species, starred: star };
}

const skipped = [];
const screenOf = (clip) => desk.tasks.findIndex(({ rows }) => rows.some(([own]) => own === clip));

function state() {
  const waiting = [...desk.tasks.keys()].filter((at) => !desk.own.has(at)).sort((a, b) => skipped.lastIndexOf(a) - skipped.lastIndexOf(b));
  const { own, tasks, log, sent } = desk;
  return { total: tasks.length, answered: own.size, own: own.size, by_others: 0, unsent: log.length - sent, queue: waiting.slice(0, 3).map(task) };
}

function answer({ labels, was, note, other_species, remarked, star }) {
  const at = screenOf(Object.keys(labels)[0]);
  const earlier = task(at);
  if (Object.entries(earlier.was).some(([clip, label]) => label !== labels[clip] && label !== was[clip])) {
    throw Object.assign(new Error("You answered this clip in another tab. Answer again to change that."), { conflict: earlier.clip });
  }
  if (!Object.keys(was).length) [note, other_species] = [note || earlier.note, other_species || earlier.other_species];
  // Noes are left out, since a browser stores only a few megabytes.
  const said = Object.fromEntries(Object.entries(labels).filter(([, label]) => label !== "no"));
  const starred = Object.values(said).includes("yes") && (star ? star === "on" : earlier.starred);
  store({ log: [...desk.log, { at, said, note, other_species, remarked: note || other_species ? remarked : {}, star: starred }] });
}

// Every revision is a row, so that the review can tell a change of mind from an old copy.
function sheet() {
  const [lines, latest] = [[COLUMNS], new Map()];
  for (const { at, said, note, other_species, remarked } of desk.log) {
    for (const [clip, species] of desk.tasks[at].rows) {
      const [label, remarks] = [said[clip] ?? "no", clip in remarked ? [note, other_species] : ["", ""]];
      const [before, revision] = latest.get(clip) ?? ["", 0];
      if (before === [label, ...remarks].join("\n")) continue;
      latest.set(clip, [[label, ...remarks].join("\n"), revision + 1]);
      lines.push([clip, species, label, desk.name, revision + 1, ...remarks, desk.tasks[at].second ? "second" : "", review.review_key]);
    }
  }
  store({ sent: desk.log.length });
  const cell = (text) => `"${String(text).replace(/^(?='*[=+\-@])/, "'").replaceAll('"', '""')}"`;
  return { name: `answers ${review.name} ${desk.name}`.replace(/[^\p{L}\p{M}\p{N}]+/gu, "-") + ".csv", text: `\ufeff${lines.map((line) => `${line.map(cell)}\n`).join("")}` };
}

// A page on the disk may not fetch a file, but it may run one.
function read(sound) {
  return new Promise((resolve) => {
    const script = Object.assign(document.createElement("script"), { src: `${folder}/${sound}.js` });
    script.onload = script.onerror = () => {
      script.remove();
      resolve(script.media ?? { problem: `${folder}/${sound}.js is missing or damaged. Unpack the whole folder, and keep it together.`, unplayable: true });
    };
    document.head.append(script);
  });
}

// Python drew and played it once. A narrower range is cut from that, and the player changes its speed.
async function tuned(sound, query) {
  const media = await read(sound);
  if (media.problem) return media;
  const band = [Math.max(query.get("low"), media.band[0]), Math.min(query.get("high") || Infinity, media.band[1])];
  if (!(band[0] < band[1])) return { problem: `The range must rise, and meet the ${media.band.join(" to ")} Hz that were exported.` };
  const pass = query.get("filtered") === "true" && band.map((hertz) => hertz * query.get("speed"));
  return { ...media, band, drawn: media.band, rate: query.get("speed") / review.tuning.speed, pass };
}

async function example(clip, number, query) {
  const { species, sound } = clips.get(clip);
  const yes = [...desk.own.values()].filter(({ star }) => star).flatMap(({ said }) => Object.keys(said).filter((own) => said[own] === "yes"));
  const starred = yes.map((own) => clips.get(own)).filter((own) => own.species === species);
  const all = [...examples.filter(([own]) => own === species).map(([, sound, name]) => ({ sound, name })), ...starred.filter((one) => one.sound !== sound)];
  const one = all[number % all.length];
  return one ? { ...(await tuned(one.sound, query)), count: all.length, name: one.name } : { count: 0 };
}

// Whoever answered last sees at once that their answers are still there.
function introduce() {
  const last = localStorage.getItem(`calldensity ${review.key}`);
  open(last ?? (Object.keys(shares)[0] || "nobody"));
  const { answered, total } = state();
  return { ...review, answered, total, last_listener: last, listener: review.listeners.length === 1 && review.listeners[0] };
}

export async function ask(path, body) {
  const [route, query] = path.split("?");
  const [name, clip, part, number] = route.split("/");
  if (name === "review") return introduce();
  if (part === "source") return { source: (await read(clips.get(clip).sound)).source };
  if (clip) return part ? example(clip, number, new URLSearchParams(query)) : tuned(clips.get(clip).sound, new URLSearchParams(query));
  open(body.listener);
  if (name === "sheet") return sheet();
  if (name === "answer") answer(body);
  if (name === "skip") skipped.push(screenOf(body.clip));
  if (name !== "answered") return state();
  const order = [...desk.own.keys()];
  const place = clips.has(body.place) ? order.indexOf(screenOf(body.place)) : Number(body.place);
  return { ...task(order[place]), place };
}
