// Playback with gain, and the cursor that follows it.

const context = new AudioContext();
const gain = new GainNode(context);
// A limiter, so that a loud call after a faint one spares the ears.
const limiter = new DynamicsCompressorNode(context, { threshold: -6, knee: 3, ratio: 20, attack: 0.001 });
// A compressor adds 3 dB of its own to all that leaves it, which would make the loudest calls clip.
gain.connect(limiter).connect(new GainNode(context, { gain: 0.6 })).connect(context.destination);
let playing = null;

export function decode(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return context.decodeAudioData(bytes.buffer);
}

export function setGain(decibels) {
  gain.gain.value = 10 ** (decibels / 20);
}

export const isPlaying = () => playing !== null;

// A browser keeps a page silent until it is first clicked or typed in.
export function whenMuted(tell) {
  context.onstatechange = () => tell(context.state !== "running");
  context.onstatechange();
}

export function stop() {
  if (!playing) return;
  playing.source.stop();
  playing.cursor.hidden = true;
  playing = null;
}

// `from` and `to` are shares of the sound's length. An export changes the `rate` and the band to `pass` here.
export function play({ sound, rate = 1, pass }, cursor, from = 0, to = 1) {
  stop();
  context.resume();
  const source = new AudioBufferSourceNode(context, { buffer: sound, playbackRate: rate });
  const began = context.currentTime;
  const edges = (pass || []).map((frequency, at) => ({ frequency, type: at ? "lowpass" : "highpass", Q: -1 }));
  const filters = [...edges, ...edges, ...edges].map((edge) => new BiquadFilterNode(context, edge));
  [...filters, gain].reduce((before, node) => before.connect(node), source);
  source.onended = () => playing?.source === source && stop();
  source.start(0, from * sound.duration, (to - from) * sound.duration);
  playing = { source, cursor };
  cursor.hidden = false;
  (function follow() {
    if (playing?.source !== source) return;
    cursor.style.translate = `${100 * (from + ((context.currentTime - began) * rate) / sound.duration)}%`;
    requestAnimationFrame(follow);
  })();
}
