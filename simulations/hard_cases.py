"""The worlds and users on which the curve's coverage is measured."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from common import data, high_sierra

from calldensity.simulations import (
    Classifier,
    Effect,
    Listener,
    Settings,
    World,
    before_after,
    hawaii,
    powdermill,
    study,
)

PRECISION = 0.8
VARIED = Classifier(background_sd=0.3, loudness_sd=0.4)
WIND = replace(VARIED, wind=0.5)
LOOK_ALIKE = replace(VARIED, look_alike=0.1)
QUIETER = replace(VARIED, quieter=1.5)


@dataclass
class Case:
    """`share` scales the trials for slow cases. `paper` is the method to set beside it, if one applies."""

    name: str
    worlds: list[World]
    choices: dict = field(default_factory=dict)
    share: float = 1.0
    paper: str | None = "beta"

    def __post_init__(self):
        self.worlds = [world.named(f"{self.name}, {n}") for n, world in enumerate(self.worlds)]

    def paper_settings(self):
        choices = {name: value for name, value in self.choices.items() if name != "precision"}
        if self.paper == "ensemble":
            choices.pop("compare", None)
        return Settings(**choices, method=self.paper)


def rare_and_common(classifier=VARIED, **options):
    return [
        study(12, 4000, d, classifier=classifier, rng=seed, **options) for seed, d in enumerate((0.005, 0.1))
    ]


def forty_sites(classifier=VARIED, **options):
    """Two studies, since the sites of one are few enough to be lucky."""
    return [study(40, 1500, 0.08, empty=0.3, classifier=classifier, rng=seed, **options) for seed in (10, 11)]


def real_calls(dataset, species):
    return [dataset.world(name, rng=seed) for seed, name in enumerate(species)]


def whole_study() -> Iterator[Case]:
    worlds = {
        "heavy-tailed scores": rare_and_common(replace(VARIED, shape="heavy")),
        "skewed scores": rare_and_common(replace(VARIED, shape="skewed")),
        "calls' scores spread widely": rare_and_common(replace(VARIED, call_spread=2.5)),
        "calls' scores under the top": rare_and_common(replace(VARIED, call_spread=0.3, auc=0.9)),
        "wind fills the top bin": rare_and_common(WIND),
        "a look-alike species": rare_and_common(LOOK_ALIKE),
        "quieter calls at some sites": rare_and_common(QUIETER),
        "calls in bouts": rare_and_common(bout=12),
        "Powdermill calls, synthetic scores": real_calls(powdermill(data("powdermill")), ("EATO", "NOFL")),
        "Hawaiian calls, synthetic scores": real_calls(hawaii(data("hawaii")), ("iiwi", "hawpet1")),
        "cut to the top 2%": [world.cut(keep=0.02) for world in rare_and_common()],
        "cut to the top 2%, with wind": [world.cut(keep=0.02) for world in rare_and_common(WIND)],
    }
    return (Case(name, pair, {"precision": PRECISION}, 2.0) for name, pair in worlds.items())


def owls() -> Iterator[Case]:
    """A ROC-AUC of 0.94, and one call in 3,000, 1,000 or 300 windows."""
    sizes = ((50_000, 3e-4), (20_000, 1e-3), (5000, 3e-3))

    def worlds(auc, **options):
        classifier = Classifier(auc=auc)
        return [study(10, n, d, site_sd=0, classifier=classifier, rng=40, **options) for n, d in sizes]

    def listing(world):
        return world.cut(np.quantile(world.score[world.label], 0.12))

    for (_, density), whole, strong in zip(sizes, worlds(0.94), worlds(0.999), strict=True):
        yield Case(f"an owl at {density:g}", [whole], share=0.5)
        yield Case(f"an owl at {density:g}, cut", [listing(strong)], share=0.5)
    for (_, density), strong in zip(sizes, worlds(0.999, bout=6), strict=True):
        yield Case(f"an owl at {density:g}, cut, in bouts", [listing(strong)], share=0.5)


def listeners() -> Iterator[Case]:
    worlds = rare_and_common()
    yield Case("half the faint calls marked unsure", worlds, {"listener": Listener(unsure_of_faint=0.5)})
    yield Case("a tenth of all clips marked unsure", worlds, {"listener": Listener(unsure=0.1)})
    yield Case("a tenth of the calls heard as no", worlds, {"listener": Listener(miss=0.1)})
    fooled = {"listener": Listener(fooled=0.2)}
    yield Case("a fifth of look-alikes heard as yes", rare_and_common(LOOK_ALIKE), fooled)
    half = {"clips": 400, "answered": 0.5}
    yield Case("sheet half answered", worlds, half)
    worlds = rare_and_common(empty=0.3)
    yield Case("sheet sorted by site, half answered", worlds, {**half, "sort_by": "site"}, 0.6)


def rounds() -> Iterator[Case]:
    worlds, five = rare_and_common(), {"clips": 100, "rounds": 5}
    yield Case("4 rounds of 100 clips", worlds, {"clips": 100, "rounds": 4}, 0.8)
    yield Case("stop at a width of 0.04", worlds[1:], {**five, "stop_width": 0.04}, 0.8)
    yield Case("stop at a width of 0.015, rare", worlds[:1], {**five, "stop_width": 0.015}, 0.8)
    yield Case(
        "stop at half the estimate, with wind", rare_and_common(WIND), {**five, "stop_relative": 0.5}, 0.6
    )
    by_site = {"clips": 100, "rounds": 3, "by": "site"}
    yield Case("3 rounds by 12 sites", rare_and_common(empty=0.3), by_site, 0.2, None)


def sites() -> Iterator[Case]:
    real = high_sierra()
    worlds = {
        "40 sites, unequal effort": forty_sites(effort_sd=1.0),
        "40 sites, wind": forty_sites(WIND),
        "40 sites, a look-alike": forty_sites(LOOK_ALIKE),
        "40 sites, quieter calls": forty_sites(QUIETER),
        "40 sites, calls in bouts": forty_sites(bout=12),
        "40 sites, cut to the top 2%": [world.cut(keep=0.02) for world in forty_sites()],
    }
    for name, pair in worlds.items():
        yield Case(name, pair, {"by": "site", "compare": True, "precision": PRECISION}, 0.16, "ensemble")
    few = {
        "4 Hawaiian sites, synthetic scores": real_calls(
            hawaii(data("hawaii")), ("hawama", "omao", "hawpet1")
        ),
        "12 High Sierra groups, real scores": [real[name] for name in ("whcspa", "rocwre", "herthr")],
    }
    for name, some in few.items():
        yield Case(name, some, {"by": "site", "compare": True, "precision": PRECISION}, 0.6, "ensemble")
    unlike = {"site_sd": 2.5, "effort_sd": 0.7, "classifier": Classifier(background_sd=0.7, loudness_sd=0.8)}
    some = [study(3 + n % 2, 8000, (0.01, 0.1)[n // 2 % 2], **unlike, rng=50 + n) for n in range(20)]
    yield Case("3 or 4 very different sites", some, {"by": "site", "compare": True}, 1.6, "ensemble")
    weeks = [study(40, 120, 0.08, empty=0.3, visits=50, rng=seed) for seed in (20, 21, 22)]
    yield Case("2,000 site-weeks, 400 clips", weeks, {"by": ("site", "visit"), "clips": 400}, 0.03, None)


def two_groups() -> Iterator[Case]:
    by_treatment = {"by": "treatment", "compare": True}
    effects = {
        "treatment doubles the odds": Effect(odds_ratio=2),
        "treatment only raises the background": Effect(background=0.7),
        "treatment only makes calls fainter": Effect(loudness=-1.0),
    }
    for name, effect in effects.items():
        yield Case(name, rare_and_common(treatment=effect), by_treatment, 0.6)
    change = [before_after(after=Effect(odds_ratio=0.5), rng=30)]
    yield Case("before and after, in bouts", change, {"by": "period", "compare": True}, 0.6)


SECTIONS = {
    section.__name__: section for section in (whole_study, owls, listeners, rounds, sites, two_groups)
}
