"""The CPU time of each command's help, beside that of starting Python and importing click."""

import resource
import statistics
import subprocess
import sys

from calldensity.cli.main import VERBS

REPEATS = 7
MAIN = "from calldensity.cli.main import main; main()"


def seconds(code, *words):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-c", code, *words], check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    for words in [[], *([verb] for verb in VERBS)]:
        ratios = [seconds(MAIN, *words, "--help") / seconds("import click") for _ in range(REPEATS)]
        print(f"{statistics.median(ratios):.1f}  calldensity", *words, "--help")
    print("target: at most 4")
