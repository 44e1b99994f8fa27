"""Repeat a review many times where the truth is known, and count how often its interval held."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from calldensity.arrays import Seed
from calldensity.estimates.display import Printed, Printout, figure
from calldensity.simulations.checks import check_counts
from calldensity.simulations.settings import Settings, grid, plain
from calldensity.simulations.summary import summarise
from calldensity.simulations.work import batches, execute
from calldensity.simulations.world import World

if TYPE_CHECKING:
    from distributed import Client

MAX_TRIALS = 5_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Printed):
    """The outcome of `simulate`.

    Attributes
    ----------
    trials
        Every interval of every trial beside its truth, with the world and the settings.
    """

    trials: pd.DataFrame
    _settings: tuple[str, ...]

    def tidy(self, *, by_group: bool = False) -> pd.DataFrame:
        """One row for each world, choice of settings and term; with `by_group`, for each group too.

        `coverage`, `bias`, `rmse` and `width` each have a Monte Carlo standard error, such as `bias_se`.
        `occupied_coverage` leaves out the groups with no call, and `false_presence` is the share of those
        whose interval excludes zero. `trials` gave an interval; in `refused` more, the method declined to.
        """
        return summarise(self.trials, ["world", "source", *self._settings, "term", *["group"] * by_group])

    def printout(self) -> Printout:
        tidy = self.tidy()
        varied = [name for name in self._settings if tidy[name].nunique(dropna=False) > 1]
        table = tidy[["world", *varied, "term", "trials"]].astype(object).fillna("")
        if "bins" in varied:  # which a design without bins has turned into floats
            table["bins"] = tidy["bins"].astype("Int64").astype(object).fillna("")
        table["coverage"] = [
            "NA" if np.isnan(share) else f"{share:.1%}" + ("" if np.isnan(se) else f" ({100 * se:.1f})")
            for share, se in zip(tidy["coverage"], tidy["coverage_se"], strict=True)
        ]
        for name in ("truth", "bias", "rmse", "width"):
            table[name] = list(map(figure, tidy[name]))
        shared = ", ".join(f"{name}: {tidy[name][0]}" for name in self._settings if name not in varied)
        notes = [f"Data: {source}." for source in tidy["source"].unique()]
        notes.append(f"Settings: {shared}. Brackets are Monte Carlo standard errors; tidy() has the rest.")
        if len(refusals := self.trials.loc[self.trials["refusal"] != "", "refusal"]):
            notes.append(
                f"In {len(refusals):,} trials the method gave no estimate. The first: {refusals.iloc[0]}"
            )
        return Printout("How often the intervals held", table, notes)


def simulate(
    worlds: World | pd.DataFrame | Sequence[World],
    settings: Settings | Sequence[Settings] | None = None,
    *,
    trials: int = 200,
    workers: int | None = None,
    client: "Client | None" = None,
    progress: bool | None = None,
    shortcut: bool = True,
    rng: Seed = None,
    **choices: Any,
) -> Simulation:
    """Review each world again and again, and compare the estimates with its truth.

    Parameters
    ----------
    worlds
        One or several, or a table of `score` and `label` such as `synthetic` makes.
    settings, **choices
        The fields of `Settings` as keywords, where a list tries each of its values; or ready `Settings`.
    trials
        The reviews of each world under each choice of settings.
    workers, client
        The processes to use, all cores unless the job is short; or a Dask client. Neither changes a number.
    progress
        Show a progress bar. By default it is shown on a terminal.
    shortcut
        Run the paper's methods on its own designs from bin counts, which is much faster. With False
        every trial goes through `draw` and `estimate`.
    rng
        A seed. A world's results do not depend on the other worlds and settings in the run.

    Examples
    --------
    >>> from calldensity.simulations import synthetic
    >>> result = simulate(synthetic(20_000, 0.1, rng=1), method="beta", clips=[100, 400], trials=50, rng=1)
    >>> density = result.tidy().query("term == 'density'")
    >>> bool(density["width"].is_monotonic_decreasing and (density["coverage"] > 0.7).all())
    True
    """
    if isinstance(worlds, pd.DataFrame):
        worlds = World(worlds, "windows", "a table of scores and labels")
    worlds = [worlds] if isinstance(worlds, World) else list(worlds)
    if settings is not None and choices:
        raise ValueError(f"Give settings, or keywords such as {next(iter(choices))}=, but not both.")
    given = (
        grid(**choices) if settings is None else [settings] if isinstance(settings, Settings) else settings
    )
    tried = list(dict.fromkeys(given))
    check_counts(trials=trials, workers=1 if workers is None else workers)
    _check_run(worlds, len(tried), trials)

    seed = int(np.random.default_rng(rng).integers(2**63))
    work = [b for w in range(len(worlds)) for s in tried for b in batches(w, s, trials, seed, shortcut)]
    hidden, done = None if progress is None else not progress, {}
    with tqdm(total=len(worlds) * len(tried) * trials, unit=" trials", disable=hidden) as bar:
        for batch, table in execute(worlds, work, workers, client):
            done[batch] = table
            bar.update(len(batch.trials))

    shown = {name for s in tried for name in s.shown()} | {"level"}
    names = tuple(name for name in Settings.__dataclass_fields__ if name in shown)
    labels = pd.DataFrame(
        {"world": worlds[b.world].name, "source": worlds[b.world].source}
        | {name: plain(getattr(b.settings, name)) for name in names}
        for b in work
    )
    labels = labels.take(np.repeat(labels.index, [len(done[batch]) for batch in work])).reset_index(drop=True)
    return Simulation(labels.join(pd.concat([done[batch] for batch in work], ignore_index=True)), names)


def _check_run(worlds: Sequence[World], settings: int, trials: int) -> None:
    if not worlds or not settings:
        raise ValueError("simulate needs at least one world and one choice of settings.")
    if strangers := [world for world in worlds if not isinstance(world, World)]:
        raise TypeError(
            f"simulate takes Worlds, not a {type(strangers[0]).__name__}: use World(table, name)."
        )
    name, count = Counter(world.name for world in worlds).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} worlds are named {name!r}. Give each its own name, with world.named(...).")
    if (total := len(worlds) * settings * trials) > MAX_TRIALS:
        raise ValueError(f"{total:,} trials in all are more than the {MAX_TRIALS:,} that one run can hold.")
