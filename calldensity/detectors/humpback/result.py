"""A finished training."""

from dataclasses import dataclass
from pathlib import Path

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
        """One row a deployment: its `use`, its windows of `calls` and `others`, and those `picked`."""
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
            notes.append(
                f"On the held-out windows, average precision is {figure(last['average_precision'])} and "
                f"ROC-AUC {figure(last['roc_auc'])}. Picked clips take no part in these."
            )
        for reason, count in self.saved.training["left_out"].items():
            notes.append(f"Left out, {reason}: {plural(count, 'label')}.")
        notes.append(
            f"Next: calldensity detect AUDIO --detector humpback --weights {self.folder} --out SCORES"
        )
        return Printout(f"A model of {self.saved.species} in {self.folder}", table, notes)
