// A spectrogram with its axes and its sound. Times are seconds from the start of the window.

import * as player from "./player.js";

function ticks(axis, side, low, high, count, name) {
  const rough = (high - low) / Math.max(count, 2);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  axis.replaceChildren();
  for (let k = Math.ceil(low / step); k * step <= high; k++) {
    const tick = axis.appendChild(document.createElement("span"));
    tick.textContent = name(Number((k * step).toPrecision(6)));
    tick.style[side] = `${(100 * (k * step - low)) / (high - low)}%`;
  }
}

// Decodes what Python made, so that showing it later takes no time.
export async function prepare({ png, wav, ...rest }) {
  if (!png) return rest;
  const image = Object.assign(new Image(), { src: `data:image/png;base64,${png}` });
  const [sound] = await Promise.all([player.decode(wav), image.decode()]);
  return { ...rest, image, sound };
}

export class Spectrogram {
  media = null;

  constructor(figure) {
    this.part = (selector) => figure.querySelector(selector);
    const picture = this.part(".picture");
    picture.onclick = ({ clientX }) => {
      const box = picture.getBoundingClientRect();
      this.play(Math.max(0, (clientX - box.left) / box.width));
    };
    new ResizeObserver(() => this.media && this.drawAxes()).observe(picture);
  }

  show(media) {
    this.media = media;
    const { id, alt } = this.part("img");
    this.part("img").replaceWith(Object.assign(media.image, { id, alt, draggable: false }));
    const [[low, high], [least, most]] = [media.band, media.drawn ?? media.band];
    Object.assign(media.image.style, { height: `${(100 * (most - least)) / (high - low)}%`, bottom: `${(100 * (least - low)) / (high - low)}%` });
    const [start, end] = media.window.map((seconds) => (100 * seconds) / media.duration);
    Object.assign(this.part(".window")?.style ?? {}, { left: `${start}%`, width: `${end - start}%` });
    this.drawAxes();
  }

  drawAxes() {
    const { band: [low, high], window: [start], duration } = this.media;
    const { clientWidth, clientHeight } = this.part(".picture");
    const inHertz = (hz) => (high > 3000 ? `${hz / 1000} kHz` : `${hz} Hz`);
    ticks(this.part(".frequencies"), "bottom", low, high, Math.min(clientHeight / 32, 7), inHertz);
    ticks(this.part(".times"), "left", -start, duration - start, Math.min(clientWidth / 55, 12), (s) => `${s} s`);
  }

  play(from, to) {
    if (this.media) player.play(this.media, this.part(".cursor"), from, to);
  }

  playWindow() {
    if (this.media) this.play(...this.media.window.map((seconds) => seconds / this.media.duration));
  }
}
