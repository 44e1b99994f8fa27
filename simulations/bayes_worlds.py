"""Generated communities in which a treatment changes each species' calling by a known amount."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special
from survey_worlds import WINDOW, Survey, World, _bouts

import calldensity as cd

ROUNDS = 2
_SINGING = 0.2  # the share of windows with a call, in a recording that has any


@dataclass(frozen=True)
class Treated:
    """Every other site is treated. Species' effects, in log odds, are normal around the community's.

    Attributes
    ----------
    presence
        What the treatment adds to every species' log odds of being at a site.
    wind, hum, fainter
        What else the treatment does, in logits of the score: gusts that fill a fifth of the audio, a steady
        lift of all noise, and a fall in the calls' scores.
    territories
        Take the birds from `survey_worlds`, where they hold territories. Otherwise a species' density is
        logit-normal over the sites that it occupies, and some sites suit all species.
    """

    effect: float = 0.5
    spread: float = 0.4
    presence: float = 0.0
    wind: float = 0.0
    hum: float = 0.0
    fainter: float = 0.0
    territories: bool = False
    species: int = 20
    sites: int = 24
    recordings: int = 60
    length: int = 60
    budget: int = 2000
    cut_off: float = 0.1

    def survey(self, seed: int) -> tuple[Survey, pd.Series]:
        """The survey, and the true effect of each species and of the community."""
        rng = np.random.default_rng(seed)
        site = np.repeat(np.arange(self.sites), self.recordings)
        treated, shape = site[:, None] % 2, (len(site), self.length)
        effects = rng.normal(self.effect, self.spread, self.species)
        richness, chorus = rng.normal(0, 0.4, self.sites), rng.gamma(1.5, 1 / 1.5, len(site))
        weather = (rng.exponential(0.5, len(site)) + rng.normal(0, 0.4, self.sites)[site])[:, None]
        lift = treated * (self.wind * _bouts(rng, shape, 0.2, 8) + self.hum)
        logits, calls, song = {}, {}, np.full(shape, np.nan)
        for number, effect in enumerate(effects):
            noise = rng.normal(-7.3, 0.4) + rng.uniform(0, 1) * weather + rng.uniform(0.5, 1.3) * lift
            noise = noise + rng.normal(0, 0.3, self.sites)[site, None] + rng.gumbel(0, 0.6, shape)
            if number % 4 == 1:  # the species before it is a look-alike
                noise = np.fmax(noise, song - 2.5 + rng.normal(0, 1, shape))
            shift = effect * (np.arange(self.sites) % 2 - 0.5)
            if self.territories:
                song = World(sites=self.sites, length=self.length)._song(
                    rng, site, 0.6 * chorus * np.exp(shift)[site], 2
                )
            else:
                song = self._song(rng, site, shift + richness)
            song = song - self.fainter * treated
            name = f"species {number:02}"
            logits[name], calls[name] = np.fmax(song, noise).ravel(), np.isfinite(song).ravel()
        recordings = pd.DataFrame({"site": [f"site {s:02}" for s in site]})
        recordings["treatment"] = np.where(site % 2, "treated", "control")
        recordings["file"] = recordings["site"] + [f"/{number}.wav" for number in range(len(site))]
        windows = recordings.merge(pd.DataFrame({"start": WINDOW * np.arange(self.length)}), how="cross")
        scores = special.expit(pd.DataFrame(logits)).round(5)
        truth = pd.Series([self.effect, *effects], ["community", *calls])
        return Survey(windows, scores, pd.DataFrame(calls), self.cut_off, self.budget), truth

    def _song(self, rng, site, shift):
        """(recordings, windows): the logit of a call, or NaN where there is none."""
        shape = len(site), self.length
        usual = rng.uniform(np.log(0.002), np.log(0.03))
        density = special.expit(usual + shift + rng.normal(0, rng.uniform(0.5, 1), self.sites))
        luck, log_odds = rng.random(self.sites), special.logit(rng.uniform(0.35, 1))
        occupied = luck < special.expit(log_odds + self.presence * (np.arange(self.sites) % 2 - 0.5))
        density = (density * occupied)[site, None]
        sings = (rng.random((len(site), 1)) < density / _SINGING) & _bouts(rng, shape, 0.4, 8)
        sings &= rng.random(shape) < np.maximum(density, _SINGING) / 0.4
        level = rng.uniform(-3.5, -0.5) + rng.normal(0, 0.6, self.sites)[site] + rng.normal(0, 1.2, len(site))
        return np.where(sings, level[:, None] + rng.logistic(0, 0.7, shape), np.nan)


def reviewed(survey: Survey, seed: int) -> cd.Review:
    """The survey's budget, spent and answered."""
    rng, share = np.random.default_rng(seed), survey.budget // ROUNDS
    review = survey.answer(
        cd.draw(survey.read(), budget=share, species=list(survey.calls), by="site", rng=rng)
    )
    for _ in range(ROUNDS - 1):
        review = survey.answer(cd.draw_more(review, budget=share, rng=rng))
    return review
