// The spectrogram, its axes and the window. Times are seconds from the start of the window.

const $ = (id) => document.getElementById(id);

function ticks(axis, side, low, high, count, name) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  axis.replaceChildren();
  for (let k = Math.ceil(low / step); k * step <= high; k++) {
    const tick = axis.appendChild(document.createElement("span"));
    tick.textContent = name(Number((k * step).toPrecision(6)));
    tick.style[side] = `${(100 * (k * step - low)) / (high - low)}%`;
  }
}

export function draw({ png, band: [low, high], window: [start, end], duration }) {
  $("spectrogram").src = `data:image/png;base64,${png}`;
  $("window").style.left = `${(100 * start) / duration}%`;
  $("window").style.width = `${(100 * (end - start)) / duration}%`;
  ticks($("frequencies"), "bottom", low, high, 7, (hz) => (high > 3000 ? `${hz / 1000} kHz` : `${hz} Hz`));
  ticks($("times"), "left", -start, duration - start, 12, (seconds) => `${seconds} s`);
}
