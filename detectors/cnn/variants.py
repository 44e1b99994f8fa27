"""Audio made from the excerpts: more to train on, and altered copies that show what a model has learnt.

Both classes are varied in the same ways, so that no trace of the varying gives the class away. Whatever is
mixed into an excerpt comes from its own fold, so that nothing held out reaches the training.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import soxr
from excerpts import LENGTH, RATE, SECONDS, annotations, cut, data_folder
from scipy import ndimage, signal

from calldensity.annotations import read_annotations
from calldensity.audio.decode import cut_excerpt

COPIES = {"song": 3200, "other": 1400, "margins": 1200, "steady": 600, "fish": 200, "samana": 200}
PADDED = 41_472  # quick to transform, with room for a filter to ring
FREQUENCIES = np.fft.rfftfreq(PADDED, 1 / RATE)


def colour_of(samples: np.ndarray) -> np.ndarray:
    """The amplitude at each frequency that is there most of the time: the recorder's and the sea's."""
    frequencies, power = signal.welch(samples, RATE, nperseg=512, average="median")
    return np.sqrt(np.interp(FREQUENCIES, frequencies, ndimage.median_filter(power, 7, mode="nearest")))


def noise_in(colour: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.fft.irfft(np.fft.rfft(rng.standard_normal(PADDED)) * np.sqrt(RATE / 2) * colour)[:LENGTH]


def filtered(samples: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Mirroring the ends keeps them from clicking."""
    margin = (PADDED - LENGTH) // 2
    return np.fft.irfft(np.fft.rfft(np.pad(samples, margin, "reflect")) * gain)[margin:-margin]


def masked(samples: np.ndarray, seam: float, colour: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With background in place of the click, which lasts from 0.03 s before a seam to 0.11 s after it."""
    time = np.arange(LENGTH) / RATE - seam
    fade = np.interp(time, [-0.08, -0.05, 0.15, 0.18], [0, np.pi / 2, np.pi / 2, 0])
    # The recorder's offset can step at a seam, which would click too.
    sides = [samples[side].mean() for side in (time < -0.05, time > 0.15) if side.any()]
    offset = np.interp(time, [-0.05, 0.15], [sides[0], sides[-1]])
    return offset + (samples - offset) * np.cos(fade) + noise_in(colour, rng) * np.sin(fade)


def moved(samples: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.poly1d]:
    """Up to 20% faster or slower, and up to 0.8 s earlier or later. Also gives new seconds from old."""
    rate = round(RATE * 1.2 ** rng.uniform(-1, 1))
    longer = soxr.resample(np.pad(samples, 15_000, "reflect"), RATE, rate, "LQ")
    first = (len(longer) - LENGTH) // 2 + rng.integers(-8000, 8001)
    return longer[first:][:LENGTH], np.poly1d([rate / RATE, (1.5 * rate - first) / RATE])


def another_recorder(rng: np.random.Generator) -> np.ndarray:
    """A gain of up to 10 dB either way, and up to 4 dB more at each of a few frequencies."""
    decibels = rng.uniform(-10, 10) + rng.uniform(-4, 4, 5)
    return 10 ** (np.interp(FREQUENCIES, [0, 200, 600, 1800, 5000], decibels) / 20)


def over(harp: np.ndarray, sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another recorder's sound in a HARP background, so that its bandwidth cannot show its class."""
    part = np.zeros(LENGTH)
    sound = sound[rng.integers(max(1, len(sound) - LENGTH)) :][:LENGTH]
    part[rng.integers(LENGTH - len(sound) + 1) :][: len(sound)] = sound * signal.windows.tukey(
        len(sound), 0.05
    )
    passband = signal.butter(4, (100, 900), "bandpass", fs=RATE, output="sos")
    level = signal.sosfilt(passband, harp).std() / signal.sosfilt(passband, part).std()
    return harp + part * level * 10 ** rng.uniform(-0.6, 0.3)


def strangers() -> dict[str, list[np.ndarray]]:
    """Fish sounds, and the Samana detections that their reviewers marked as noise."""
    data = data_folder()
    fish = [cut_excerpt(path, 0, 3600, rate=RATE).samples for path in sorted((data / "fish").glob("*.wav"))]
    samana = []
    for table in sorted((data / "humpback/samana").glob("*_allnoise.txt")):
        recording = table.with_name(table.name.split("_annot")[0] + ".wav")
        rows = read_annotations(table).calls
        samana += [
            cut_excerpt(recording, a, b, rate=RATE).samples
            for a, b in zip(rows["start"], rows["end"], strict=True)
        ]
    return {"fish": fish, "samana": samana}


def write_sets(work: Path) -> None:
    """Write each set as a folder of audio under `work`, and list them all in `sets.csv`."""
    if (work / "sets.csv").exists():
        return
    rows, rng, foreign, listed = annotations(), np.random.default_rng(0), strangers(), []
    real, margins = cut(rows)
    colours = [colour_of(samples) for samples in real]
    common_colour = np.median(colours, axis=0)
    fold, call, deployment = (rows[name].to_numpy() for name in ("fold", "call", "deployment"))

    marked = rows[["begin_s", "end_s"]].to_numpy() - rows[["first"]].to_numpy() / RATE

    def write(kind: str, at: int, number: int, samples: np.ndarray, song: np.ndarray | None) -> None:
        """`song` is when the annotated unit starts and ends, which matters to a shorter context."""
        file = f"{kind}/{fold[at]}/{number:04}.wav"
        (work / "audio" / file).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(work / "audio" / file, samples, RATE, "FLOAT")
        label = ("Other", 0, SECONDS) if song is None else ("Mn", *song.clip(0, SECONDS))
        listed.append((kind, file, fold[at], deployment[at], *label))

    def with_other(samples: np.ndarray, at: int, share: float) -> np.ndarray:
        other = rng.choice(np.flatnonzero((fold == fold[at]) & ~call))
        return np.sqrt(1 - share**2) * samples + share * filtered(
            moved(real[other], rng)[0], colours[at] / colours[other]
        )

    for at in rows.index:
        song = marked[at] if call[at] else None
        write("real", at, at, real[at], song)
        write("levelled", at, at, filtered(real[at], common_colour / colours[at]), song)
        write("background", at, at, noise_in(colours[at], rng), None)
        if call[at]:
            write("song_and_other", at, at, with_other(real[at], at, 0.6), song)

    # Every excerpt is masked, those with no seam where the "Other" ones have theirs, so a mask tells nothing.
    masking, usual = np.random.default_rng(1), rows.loc[rows["seam"] & ~call, "seam_s"].to_numpy()
    for at, seam in enumerate(rows["seam_s"].where(rows["seam"], masking.choice(usual, len(rows)))):
        write(
            "masked", at, at, masked(real[at], seam, colours[at], masking), marked[at] if call[at] else None
        )

    # One deployment has over half of the song. The square root lets the others be heard too.
    chance = call / np.sqrt(rows.groupby("deployment")["call"].transform("sum").clip(lower=1).to_numpy())
    for kind, copies in COPIES.items():
        weights = 1.0 * ~call if kind == "other" else chance
        for number, at in enumerate(rng.choice(len(rows), copies, p=weights / weights.sum())):
            samples = real[at] if kind in ("song", "other") else margins[at]
            if kind == "steady":
                samples = noise_in(colours[at], rng)
            if kind in foreign:
                samples = over(samples, foreign[kind][rng.integers(len(foreign[kind]))], rng)
            samples, retimed = moved(samples, rng)
            if rng.random() < 0.3:
                samples = with_other(samples, at, rng.uniform(0.2, 0.6))
            samples = filtered(samples, another_recorder(rng))
            write(kind, at, number, samples, retimed(marked[at]) if kind == "song" else None)
    columns = ["set", "file", "fold", "deployment", "label", "start", "end"]
    pd.DataFrame(listed, columns=columns).to_csv(work / "sets.csv", index=False)
