"""V1: coverage of the paper's 90% interval under Beta(c, c) priors, with 4 bins of 50 clips."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import data, densities, high_sierra, paper_world, parser, run_options, save

from calldensity import read_scores
from calldensity.simulations import Classifier, powdermill, simulate

PRIORS = [0.1, 0.5, 1.0]
DENSITIES = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5]


def powdermill_worlds(scores_path):
    dataset = powdermill(data("powdermill"))
    if scores_path:
        scores = read_scores(scores_path)
        return [dataset.world(species, scores) for species in dataset.species if species in scores.species]
    # The paper's classifier has a mean ROC-AUC of 0.83 there, which varies widely between species.
    rng = np.random.default_rng(0)
    aucs = rng.permutation(np.linspace(0.68, 0.98, len(dataset.species)))
    pairs = zip(dataset.species, aucs, strict=True)
    return [dataset.world(species, classifier=Classifier(auc=auc), rng=rng) for species, auc in pairs]


def main():
    options = parser(__doc__, trials=200)
    options.add_argument("--powdermill-scores", help="real scores, with species named as in the annotations")
    args = options.parse_args()
    panels = {
        "Synthetic, ROC-AUC 0.89": [paper_world(density) for density in DENSITIES],
        f"Powdermill: real calls, {'real' if args.powdermill_scores else 'SYNTHETIC'} scores": (
            powdermill_worlds(args.powdermill_scores)
        ),
        "High Sierra: real calls, real scores": list(high_sierra().values()),
    }
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.4), sharey=True)
    tables = []
    for axis, (title, worlds) in zip(axes, panels.items(), strict=True):
        table = densities(simulate(worlds, method="beta", prior=PRIORS, **run_options(args)))
        for (prior, rows), marker in zip(table.groupby("prior"), "os^", strict=True):
            style = marker + "-" * (axis is axes[0])
            axis.errorbar(
                rows["truth"], rows["coverage"], rows["coverage_se"], fmt=style, label=f"c = {prior:g}"
            )
        axis.axhline(0.9, color="grey", linestyle=":")
        axis.set(xscale="log", xlabel="true density", title=title)
        tables.append(table)
    axes[0].set_ylabel("coverage of the 90% interval")
    axes[0].legend(loc="lower right")
    save(args, "v1_priors", pd.concat(tables), figure)


if __name__ == "__main__":
    main()
