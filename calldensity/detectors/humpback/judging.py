"""What a held-out deployment is measured on, apart from the labels that would bias the figures."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from calldensity.detectors.humpback.batches import Pipeline, batched
from calldensity.detectors.humpback.front_end import FrontEnd
from calldensity.detectors.humpback.laying import ON_THE_GRID
from calldensity.detectors.humpback.windows import Windows, lay_windows
from calldensity.stats.ranking import Ranking

AUDIT, SAMPLE, ANNOTATIONS = "audited audio", "random clips", "annotations"


@dataclass(frozen=True, eq=False)
class Judged:
    """Windows to measure on. The table also has the `basis`, and the `unit` and `weight` of each label.

    A deployment has one basis: its audited audio, else its random clips, else its annotations. Two would
    count the same audio twice, or set calls from everywhere against non-calls from a part.
    """

    windows: Windows

    @classmethod
    def of(cls, spans: pd.DataFrame, deployments: dict[str, str], front_end: FrontEnd) -> Self:
        deployment, random = spans["path"].map(deployments), spans["weight"] > 0
        has_audit, has_sample = (
            rows.groupby(deployment).transform("any") for rows in (spans["kind"] == "audited", random)
        )
        spans = spans.assign(basis=np.select([has_audit, has_sample], [AUDIT, SAMPLE], ANNOTATIONS))
        spans = spans[np.where(spans["basis"] == SAMPLE, random, spans["weight"].isna())].reset_index(
            drop=True
        )
        windows = lay_windows(spans, deployments, front_end)
        span = windows.table["span"].to_numpy()
        basis = np.where(span == ON_THE_GRID, AUDIT, spans["basis"].to_numpy()[span])
        table = windows.table.assign(
            basis=basis,
            unit=np.where(basis == SAMPLE, span, len(spans) + np.arange(len(span))),
            weight=np.where(basis == SAMPLE, spans["weight"].to_numpy()[span], 1.0),
        )
        return cls(replace(windows, table=table)).where((span == ON_THE_GRID) | (basis != AUDIT))

    def where(self, rows: Any) -> Self:
        return type(self)(self.windows.where(rows))

    def measure(self, model: Any, pipeline: Pipeline, batch: int) -> dict[str, float | None]:
        """A long clip scores the mean of its contexts, as it would from the detector."""
        table = self.windows.table
        if table["call"].nunique() < 2:
            return {"average_precision": None, "roc_auc": None}
        scores = np.empty(len(table))
        for rows, features in batched(pipeline.in_order(), batch):
            scores[rows] = expit(model.predict_on_batch(features)[:, 0].astype(np.float64))
        units = table.assign(score=scores).groupby("unit")[["score", "call", "weight"]].mean()
        ranking = Ranking.of(
            units["score"].to_numpy(), units["call"].to_numpy(bool), units["weight"].to_numpy()
        )
        # Among annotations that someone chose to make, the share of calls means nothing, nor does precision.
        chosen = (table["basis"] == ANNOTATIONS).any()
        return {
            "average_precision": None if chosen else ranking.average_precision,
            "roc_auc": ranking.roc_auc,
        }
