"""The picture of the model's three levels, from made-up calls and scores.

python examples/model_picture.py docs/images/model.png
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Rectangle

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#E6E6E6"
# Each site's recordings, a letter a window: . nothing, c a missed call, C a detected one, x a false
# detection.
SITES = {
    "present": [
        ("active, found", "..cCCc.C...."),
        ("active, missed", ".....cc....."),
        ("silent", "........x..."),
    ],
    "absent": [("silent", "............"), ("silent", "..x......x.."), ("silent", "............")],
}

figure, axes = plt.subplots(1, 2, figsize=(8, 2.3), layout="constrained")
for ax, (state, recordings) in zip(axes, SITES.items(), strict=True):
    for row, (_, windows) in enumerate(recordings):
        for start, letter in enumerate(windows):
            ax.add_patch(
                Rectangle((start, row - 0.35), 0.92, 0.7, color=BLUE if letter in "cC" else GREY, lw=0)
            )
        detected = np.flatnonzero([letter in "Cx" for letter in windows])
        dots = ax.scatter(detected + 0.46, [row] * len(detected), color=ORANGE, edgecolor="white", zorder=2)
    ax.set(xlim=(0, 12), ylim=(2.5, -0.5), xticks=[], title=f"A site where the species is {state}")
    ax.set_yticks(range(3), [name for name, _ in recordings])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
axes[0].set_ylabel("recordings")
keys = [Rectangle((0, 0), 1, 1, color=colour) for colour in (BLUE, GREY)]
labels = ["a window with a call", "one without", "a detection"]
figure.legend([*keys, dots], labels, loc="outside lower center", ncols=3, frameon=False)
figure.savefig(sys.argv[1], dpi=110)
