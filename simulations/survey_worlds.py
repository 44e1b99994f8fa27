"""Whole surveys with known calls: generated ones, several built to mislead, and a real one."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import calldensity as cd
from calldensity.simulations import read_annotations

WINDOW = 3.0


@dataclass(frozen=True)
class Survey:
    """`windows` has the file, site, start and perhaps a visit of each row of `scores` and `calls`."""

    windows: pd.DataFrame
    scores: pd.DataFrame
    calls: pd.DataFrame
    cut_off: float
    budget: int
    by: tuple[str, ...] = ("site",)
    window: float = WINDOW

    def read(self, features=None) -> cd.Scores:
        row, column = np.nonzero(self.scores.to_numpy() >= self.cut_off)
        table = self.windows[["file", "start"]].take(row)
        table = table.assign(species=self.scores.columns[column], score=self.scores.to_numpy()[row, column])
        recordings = self.windows.drop_duplicates("file", keep="last").rename(columns={"start": "duration"})
        recordings["duration"] += self.window
        options = {"window": self.window, "hop": self.window, "species": list(self.scores)}
        return cd.read_scores(
            table, recordings=recordings, features=features, without_results="silent", **options
        )

    def annotations(self):
        row, column = np.nonzero(self.calls.to_numpy())
        calls = self.windows[["file", "start"]].take(row).assign(species=self.calls.columns[column])
        # A species without a call is named by one that lies past the end of a recording.
        none = pd.DataFrame({"file": calls["file"].iloc[0], "start": 1e6, "species": self.calls.columns})
        calls = pd.concat([calls, none])
        return read_annotations(calls.assign(end=calls["start"] + self.window))

    def answer(self, review: cd.Review) -> cd.Review:
        sheet = review.sheet()
        row = sheet.merge(self.windows.reset_index(), on=["file", "start"], how="left")["index"]
        call = self.calls.to_numpy()[row, self.calls.columns.get_indexer(sheet["species"])]
        return review.with_labels(sheet.assign(label=np.where(call, "yes", "no")))


@dataclass(frozen=True)
class World:
    """Birds hold territories at some distance from the recorder, and sing there in bouts.

    Attributes
    ----------
    recordings, length
        The recordings of a typical site, and the windows of each.
    visits, migrants
        The weeks of the survey, and the share of species that stay for just one.
    look_alikes
        The share of species that a bird ten times as common, which nobody reviews, is mistaken for.
    loud
        The share of territories whose holder sings beside the microphone in most recordings.
    windy
        The sites at which wind raises every species' scores.
    unlearnt
        The share of species whose calls the classifier hardly notices.
    """

    species: int = 10
    sites: int = 12
    recordings: int = 60
    length: int = 60
    budget: int = 800
    cut_off: float = 0.1
    visits: int = 1
    migrants: float = 0.0
    look_alikes: float = 0.0
    loud: float = 0.0
    windy: int = 0
    unlearnt: float = 0.0

    def survey(self, seed: int) -> Survey:
        rng = np.random.default_rng(seed)
        effort = np.maximum(self.visits, rng.gamma(6, self.recordings / 6, self.sites).round()).astype(int)
        site = np.repeat(np.arange(self.sites), effort)
        visit = np.arange(len(site)) % self.visits
        chorus = rng.gamma(1.5, 1 / 1.5, len(site))  # dawn or noon, which all species share
        weather = rng.exponential(0.5, len(site)) + rng.normal(0, 0.4, self.sites)[site]
        gusts = (site < self.windy)[:, None] * _bouts(rng, (len(site), self.length), 0.3, 8) * 3.5
        logits, calls = {}, {}
        for number in range(self.species):
            name, place = f"species {number}", (number + 0.5) / self.species
            season = np.ones(len(site))
            if place < self.migrants:
                season = self.visits / 2 * (visit == rng.integers(self.visits))
            song = self._song(rng, site, chorus * season, 1) - 5 * (place < self.unlearnt)
            noise = (
                rng.normal(-7.3, 0.4) + rng.uniform(0, 1) * weather[:, None] + rng.uniform(0.5, 1.3) * gusts
            )
            noise = noise + rng.gumbel(0, 0.6, song.shape)
            if place < self.look_alikes:
                noise = np.fmax(noise, self._song(rng, site, chorus, 10) - 1.5)
            logits[name], calls[name] = np.fmax(song, noise).ravel(), np.isfinite(song).ravel()
        recordings = pd.DataFrame({"site": [f"site {s:02}" for s in site], "visit": visit + 1})
        recordings["file"] = recordings["site"] + [f"/{number}.wav" for number in range(len(site))]
        windows = recordings.merge(pd.DataFrame({"start": WINDOW * np.arange(self.length)}), how="cross")
        scores = special.expit(pd.DataFrame(logits)).round(5)
        by = ("site", "visit")[: 1 + (self.visits > 1)]
        return Survey(windows, scores, pd.DataFrame(calls), self.cut_off, self.budget, by)

    def _song(self, rng, site, keenness, abundance):
        """(recordings, windows): the logit of the loudest singer, or NaN where none sings."""
        song = np.full((len(site), self.length), np.nan)
        carrying, rate = rng.normal(-1.5, 1), rng.uniform(0.25, 0.9)
        singing = abundance**0.5 * np.exp(rng.uniform(np.log(0.02), np.log(0.3)))
        territories = rng.poisson(abundance**0.5 * np.exp(rng.uniform(np.log(0.15), np.log(2))), self.sites)
        for home in np.repeat(np.arange(self.sites), territories):
            loud, here = rng.random() < self.loud, np.flatnonzero(site == home)
            here = here[
                rng.random(len(here)) < (0.8 if loud else singing * rng.lognormal(0, 0.6)) * keenness[here]
            ]
            # Territories are spread over an area, so most are far away.
            distance = (0.05 if loud else np.sqrt(rng.uniform(0.02, 1))) * rng.lognormal(
                0, 0.3, (len(here), 1)
            )
            shape = len(here), self.length
            sings = _bouts(rng, shape, min(0.25, 30 / self.length), 7) & (rng.random(shape) < rate)
            level = carrying - 2.5 * np.log(distance / 0.6) + rng.logistic(0, 0.7, shape)
            song[here] = np.fmax(song[here], np.where(sings, level, np.nan))
        return song


def _bouts(rng, shape, share, length):
    """Runs that fill a share of the windows, of about this length."""
    luck = rng.random(shape)
    on = np.empty(shape, bool)
    on[:, 0] = luck[:, 0] < share
    for at in range(1, shape[1]):
        on[:, at] = luck[:, at] < np.where(on[:, at - 1], 1 - 1 / length, share / (1 - share) / length)
    return on


WORLDS = {
    "ordinary": World(),
    "one-minute recordings": World(recordings=180, length=20),
    "hour-long recordings": World(recordings=8, length=1200),
    "cut at 0.5": World(cut_off=0.5),
    "every score kept": World(cut_off=0),
    "migrants stay one week": World(visits=4, migrants=0.5, budget=1200),
    "a commoner look-alike": World(look_alikes=0.5),
    "loud individuals": World(loud=0.1),
    "two sites are all wind": World(windy=2),
    "species the classifier hardly knows": World(unlearnt=0.3),
    "one scarce species": World(species=1, sites=24, recordings=200, budget=200),
}


# Folders of the real surveys, with the cut-off and the budget that each is reviewed at.
REAL = {
    "Occitanie": ("occitanie", 0.1, 1200),
    "Powdermill": ("surveys/powdermill-cnn", -np.inf, 300),
    "Powdermill, cut": ("surveys/powdermill-cnn", 0.1, 300),
    "Pantanal": ("surveys/pantanal", -np.inf, 400),
    "Danum gibbons": ("surveys/danum-gibbon", 0.1, 200),
}


def real(data: Path, name: str) -> Survey:
    """One of the fully labelled surveys that docs/appendix/model.md credits."""
    folder, cut_off, budget = REAL[name]
    windows, scores, calls = (
        pd.read_csv(data / folder / f"{n}.csv.gz") for n in ("windows", "scores", "labels")
    )
    length = float(windows["end"].iloc[0] - windows["start"].iloc[0])
    windows = windows[["site", "file", "start"]].astype({"site": str, "start": float})
    return Survey(windows, scores, calls > 0, cut_off, budget, window=length)


def occitanie(folder: Path) -> Survey:
    return real(folder.parent, "Occitanie")
