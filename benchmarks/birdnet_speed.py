"""BirdNET from audio files to a finished run, beside its makers' library and bare LiteRT.

    CALLDENSITY_DATA=... CALLDENSITY_BIRDNET=... python benchmarks/birdnet_speed.py [speed] [memory] [workers]

Each job is a fresh process, start-up included. `workers` needs two idle cores.
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile
import soxr

RATE, WINDOWS_A_MINUTE = 48_000, 20
MODEL, LABELS = "BirdNET_GLOBAL_6K_V2.4_Model_FP32.tflite", "BirdNET_GLOBAL_6K_V2.4_Labels.txt"
OURS = """
from calldensity.detectors import detect, get
detect(get("birdnet", weights=model, {}), audio, out, workers={})
"""
PLACE = "place=(40.2, -79.3), months=(4, 6)"
LIBRARY = """
import birdnet
loaded = birdnet.load_custom("acoustic", "2.4", "tf", model, labels, library="litert", check_validity=False)
loaded.predict(audio, n_workers=1).to_csv(out + "/scores.csv")
"""


def job(code: str, audio: Path) -> tuple[float, float, float]:
    """CPU seconds, wall seconds and peak megabytes of a process and its workers."""
    weights = Path(os.environ["CALLDENSITY_BIRDNET"])
    code = f"import sys\nmodel, labels, audio, out = sys.argv[1:]\n{code}"
    used, began, peak = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter(), 0
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile() as log:
        words = [sys.executable, "-c", code, weights / MODEL, weights / LABELS, audio, out]
        with psutil.Popen(words, stdout=log, stderr=log) as child:
            while child.poll() is None:
                try:
                    peak = max(peak, sum(p.memory_info().rss for p in [child, *child.children()]))
                except psutil.NoSuchProcess:
                    continue
                time.sleep(0.05)
        if child.returncode:
            log.seek(0)
            sys.exit(log.read().decode())
    used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    return used, time.perf_counter() - began, peak / 1e6


def write(folder: Path, chorus: np.ndarray, files: int, minutes: int, suffix: str = "wav") -> Path:
    folder.mkdir()
    for number in range(files):
        with soundfile.SoundFile(folder / f"{number}.{suffix}", "w", RATE, 1) as file:
            for _ in range(minutes):
                file.write(np.resize(chorus, 60 * RATE))
    return folder


def bare(chorus: np.ndarray, count: int = 200) -> float:
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(str(Path(os.environ["CALLDENSITY_BIRDNET"], MODEL)), num_threads=1)
    model.allocate_tensors()
    began = time.process_time()
    for window in np.resize(chorus, (count, 1, 3 * RATE)):
        model.set_tensor(0, window)
        model.invoke()
    return count / (time.process_time() - began)


def speed(folder: Path, chorus: np.ndarray, files: int = 6, minutes: int = 5) -> None:
    print(f"Windows a CPU second, on {files * minutes} minutes. Bare LiteRT: {bare(chorus):.1f}")
    jobs = {
        "the library": LIBRARY,
        "ours, a place": OURS.format(PLACE, 1),
        "ours, no list": OURS.format("", 1),
    }
    for suffix in ("wav", "flac"):
        audio = write(folder / suffix, chorus, files, minutes, suffix)
        rates = [files * minutes * WINDOWS_A_MINUTE / job(code, audio)[0] for code in jobs.values()]
        for name, rate in zip(jobs, rates, strict=True):
            print(f"{suffix:5}{name:15}{rate:6.1f}{rate / rates[0]:6.2f} times the library", flush=True)


def memory(folder: Path, chorus: np.ndarray) -> None:
    code = OURS.format(f"{PLACE}, embeddings=True", 1)
    little, much = (job(code, write(folder / f"{n} min", chorus, 1, n))[2] for n in (10, 100))
    print(f"One recording of 10 or 100 minutes: {little:.0f} and {much:.0f} MB, {much / little:.2f} times")


def workers(folder: Path, chorus: np.ndarray) -> None:
    audio = write(folder / "three hours", chorus, 36, 5)
    one, two = (job(OURS.format(PLACE, count), audio)[1] for count in (1, 2))
    print(f"Three hours: one worker {one:.1f} s, two {two:.1f} s, {one / two:.2f} times as fast")


if __name__ == "__main__":
    if {"CALLDENSITY_DATA", "CALLDENSITY_BIRDNET"} - set(os.environ):
        sys.exit("Set CALLDENSITY_DATA to the folder that holds powdermill/, and CALLDENSITY_BIRDNET.")
    path = Path(os.environ["CALLDENSITY_DATA"], "powdermill", "Recording_1_Segment_07-snippet.wav")
    dawn = soxr.resample(*soundfile.read(path, dtype="float32"), RATE)
    parts = {part.__name__: part for part in (speed, memory, workers)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch), dawn)
