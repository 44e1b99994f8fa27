"""From real hydrophone recordings to scores, events and a sheet to review.

    python examples/humpback_audio.py HUMPBACK_FOLDER OUT

The folder holds a HARP segment from Cross Seamount (NOAA PIFSC) and, in samana/, recordings from Samana Bay
(published with acodet). Without arguments it is $CALLDENSITY_DATA/humpback.
"""

import os
import sys
from pathlib import Path

import matplotlib.pyplot as plt

import calldensity as cd
from calldensity.audio.decode import cut_excerpt
from calldensity.detectors import detect, get


def draw_events(recording: Path, out: Path) -> None:
    """Look at what the detector marks before trusting it with an archive."""
    events = detect("gpl", recording, out / "harp").events()
    excerpt = cut_excerpt(recording, 0, 75)
    samples, rate = excerpt.samples, excerpt.rate
    figure, axes = plt.subplots(figsize=(16, 4), layout="constrained")
    axes.specgram(samples, NFFT=1024, Fs=rate, noverlap=768, cmap="gray_r", vmin=-80, vmax=-45)
    for event in events.itertuples():
        corner, size = (event.start, event.low), (event.end - event.start, event.high - event.low)
        axes.add_patch(plt.Rectangle(corner, *size, fill=False, color="tab:red"))
    axes.set(ylim=(0, 2000), xlabel="Seconds", ylabel="Hz", title=recording.name)
    figure.savefig(out / "events.png")
    print(f"{len(events)} events in {recording.name}, drawn in {out / 'events.png'}")


def main(audio: Path, out: Path) -> None:
    draw_events(audio / "Cross_02_060203_071428.d20_7.wav", out)

    # The Samana recordings stop at 1 kHz. Five-second windows are quick to listen to.
    result = detect(get("gpl", band=(150, 900), window=5), audio, out / "scores", progress=True)
    print(result)
    print(f"{len(result.events()):,} events, as Raven tables in {result.folder / 'raven'}")

    review = cd.draw(cd.read_scores(result.folder), 100, rng=1)
    review.save(out / "review")
    print(review)
    print(f"Listen with: calldensity listen {out / 'review'}")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        main(Path(sys.argv[1]), Path(sys.argv[2]))
    elif len(sys.argv) == 1 and "CALLDENSITY_DATA" in os.environ:
        main(Path(os.environ["CALLDENSITY_DATA"], "humpback"), Path("humpback-audio"))
    else:
        sys.exit(__doc__)
