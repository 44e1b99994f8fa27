"""A finished training."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from calldensity.detectors.humpback.saved import Saved
from calldensity.estimates.display import Printed, Printout, figure, plural


@dataclass(frozen=True, eq=False, repr=False)
class Training(Printed):
    """A trained model. Score with ``get("humpback", weights=training.folder)``."""

    saved: Saved

    @property
    def folder(self) -> Path:
        return self.saved.folder

    def tidy(self) -> pd.DataFrame:
        """One row an epoch: the `loss`, and the held-out windows' `average_precision` and `roc_auc`."""
        return pd.DataFrame(self.saved.training["history"]).astype(float).astype({"epoch": int})

    def deployments(self) -> pd.DataFrame:
        """One row a deployment: its `use`, its windows of `calls`, `others` and `picked`, and the `basis`
        on which it was measured, if it was."""
        return pd.DataFrame(self.saved.training["deployments"])

    def printout(self) -> Printout:
        table, last = self.deployments(), self.tidy().iloc[-1]
        notes = [f"Trained for {plural(int(last['epoch']), 'epoch')}, to a loss of {figure(last['loss'])}."]
        if pd.isna(last["roc_auc"]):
            notes.append(
                "Nothing was measured: that needs a held-out deployment with calls and non-calls that were "
                "not picked. Draw a review of the model's scores to learn how good it is."
            )
        else:
            precision = last["average_precision"]
            notes.append(
                f"In the held-out deployments, ROC-AUC is {figure(last['roc_auc'])}"
                + ("" if pd.isna(precision) else f" and average precision {figure(precision)}")
                + ". Picked clips take no part in this."
            )
        for reason, count in self.saved.training["left_out"].items():
            notes.append(f"Left out, {reason}: {plural(count, 'label')}.")
        notes.append(
            f"Next: calldensity detect AUDIO --detector humpback --weights {self.folder} --out SCORES"
        )
        return Printout(f"A model of {self.saved.species} in {self.folder}", table, notes)


def tally(
    windows: pd.DataFrame, spans: pd.DataFrame, judged: pd.DataFrame, held: list[str]
) -> list[dict[str, Any]]:
    """The rows of `Training.deployments`."""
    basis = dict(zip(judged["deployment"], judged["basis"], strict=True))
    picked = spans.index[spans["weight"] == 0]
    return [
        {
            "deployment": name,
            "use": "held out" if name in held else "training",
            "calls": int(rows["call"].sum()),
            "others": int((~rows["call"]).sum()),
            "picked": int(rows["span"].isin(picked).sum()),
            "basis": basis.get(name, ""),
        }
        for name, rows in windows.groupby("deployment")
    ]
