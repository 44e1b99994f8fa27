"""The detectors' speed beside the bare operations that they rest on, and how the runner scales.

    CALLDENSITY_DATA=... python detectors/benchmark.py

Detector times run from the file on disk to the table of scores. Run it on an idle machine.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft
from scipy.signal import sosfilt

from calldensity.detectors import get, run

RATE = 10_000
SEGMENTS_AN_HOUR = 48
PAPER_HOURS = 187_000
SCALING_HOURS = 30


def side_by_side(*jobs: Callable[[], object]) -> list[float]:
    """The median CPU time of each job. They take turns, so that a slow spell falls on all alike."""
    times = np.zeros((9, len(jobs)))
    for turn, index in np.ndindex(times.shape):
        began = time.process_time()
        jobs[index]()
        times[turn, index] = time.process_time() - began
    return np.median(times, axis=0).tolist()


def repeated(job: Callable[[], object], count: int) -> None:
    for _ in range(count):
        job()


def per_core(folder: Path, song: np.ndarray) -> None:
    noise = 0.01 * np.random.default_rng(0).standard_normal(len(song))
    count = 8
    print(f"{'':22}{'ms a segment':>13}{'bare':>7}{'ratio':>7}{'(float32)':>11}{'target':>8}", end="")
    print(f"{'h a core-hour':>15}{f'core-hours for {PAPER_HOURS:,} h':>28}")
    for label, detector, samples, target in [
        ("energy, song", get("energy"), song, 1.5),
        ("GPL allen, song", get("gpl"), song, 10),
        ("GPL helble, song", get("gpl", preset="helble"), song, 10),
        ("GPL allen, noise", get("gpl"), noise, 4),
        ("GPL helble, noise", get("gpl", preset="helble"), noise, 4),
    ]:
        path = folder / "ten-minutes.wav"
        soundfile.write(path, np.tile(samples, count), RATE)
        if detector.spec.name == "energy":
            bare = [partial(sosfilt, detector.sections.astype(t), samples.astype(t)) for t in ("f8", "f4")]
        else:
            frames = sliding_window_view(samples, 2048)[::512]
            bare = [partial(rfft, frames.astype(t)) for t in ("f8", "f4")]
        jobs = [partial(run, detector, path, workers=1), *(partial(repeated, job, count) for job in bare)]
        ours, double, single = (seconds / count for seconds in side_by_side(*jobs))
        print(f"{label:22}{1000 * ours:13.1f}{1000 * double:7.1f}{ours / double:7.2f}", end="")
        print(f"{ours / single:11.2f}{target:8}{75 / ours:15,.0f}{PAPER_HOURS * ours / 75:28.0f}")


def whole_run(audio: Path, workers: int) -> tuple[float, float]:
    """Wall seconds and peak megabytes of a fresh process and its workers, start-up included."""
    code = "import sys; from calldensity.detectors import detect; "
    code += f"detect('gpl', *sys.argv[1:], workers={workers})"
    peak, began = 0, time.perf_counter()
    with (
        tempfile.TemporaryDirectory() as out,
        psutil.Popen([sys.executable, "-c", code, audio, out]) as child,
    ):
        while child.poll() is None:
            try:
                peak = max(peak, sum(p.memory_info().rss for p in [child, *child.children()]))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.2)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, code)
    return time.perf_counter() - began, peak / 1e6


def write_hours(path: Path, song: np.ndarray, hours: float) -> Path:
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        repeated(partial(file.write, song), round(hours * SEGMENTS_AN_HOUR))
    return path


def scaling(folder: Path, song: np.ndarray) -> None:
    short = write_hours(folder / "short.wav", song, SCALING_HOURS / 10)
    long = write_hours(folder / "long.wav", song, SCALING_HOURS)
    (_, little), (one, much), (two, _) = whole_run(short, 1), whole_run(long, 1), whole_run(long, 2)
    print(f"\nGPL on {SCALING_HOURS} h of song: one worker {one:.1f} s, two {two:.1f} s: ", end="")
    print(f"{one / two:.2f} times as fast (target 1.7)")
    print(
        f"Peak memory {much:.0f} MB, and {little:.0f} MB for a tenth of the audio: {much / little:.2f} times"
    )


if __name__ == "__main__":
    if "CALLDENSITY_DATA" not in os.environ:
        sys.exit("Set CALLDENSITY_DATA to the folder that holds humpback/.")
    harp = Path(os.environ["CALLDENSITY_DATA"], "humpback", "Cross_02_060203_071428.d20_7.wav")
    segment = soundfile.read(harp)[0]
    with tempfile.TemporaryDirectory() as scratch:
        per_core(Path(scratch), segment)
        scaling(Path(scratch), segment)
