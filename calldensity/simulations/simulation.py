"""Repeat a review where the truth is known, by the calls that a user makes, and count the misses."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from calldensity.advice import call
from calldensity.arrays import Ints, Seed
from calldensity.choices import check_type, check_whole
from calldensity.display import Printed, Printout, figure, group_names
from calldensity.estimates.comparing import compare
from calldensity.estimates.estimating import estimate
from calldensity.estimates.result import Estimate
from calldensity.estimates.thresholds import thresholds
from calldensity.review import Review, draw, draw_more
from calldensity.simulations.settings import Listener, Settings, grid
from calldensity.simulations.world import World
from calldensity.workers import repeatable, spread

if TYPE_CHECKING:
    from distributed import Client


MAX_TRIALS = 5_000_000
_TRIALS_A_TASK = 5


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

        Parameters
        ----------
        by_group
            Give each group its own row.

        Returns
        -------
        DataFrame
            `coverage`, `bias`, `rmse` and `width` each have a Monte Carlo standard error, such as `bias_se`.
            `occupied_coverage` leaves out the groups with no call, and `false_presence` is the share of those
            whose interval excludes zero. `trials` gave an interval; in `refused` more, the method declined
            to.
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
        notes.append(
            f"Settings: {shared}. Brackets are Monte Carlo standard errors; {call('tidy')} has the rest."
        )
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
    client: "Client | str | None" = None,
    progress: bool | None = None,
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
        The processes to use, all cores unless the job is short; or a Dask client, or its scheduler's
        address. Neither changes a number.
    progress
        Show a progress bar. By default it is shown on a terminal.
    rng
        A seed. A world's results do not depend on the other worlds and settings in the run.

    Returns
    -------
    Simulation
        Every trial, and in `tidy()` the coverage and error of each world and choice of settings.

    Examples
    --------
    >>> from calldensity.simulations import synthetic
    >>> result = simulate(synthetic(20_000, 0.1, rng=1), method="beta", clips=[100, 400], trials=20, rng=1)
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
    check_whole(trials=trials, workers=workers)
    _check_run(worlds, len(tried), trials)

    seed = int(np.random.default_rng(rng).integers(2**63))
    starts = range(0, trials, _TRIALS_A_TASK)
    batches = [(s, range(trials)[at : at + _TRIALS_A_TASK]) for s in tried for at in starts]
    runs = [partial(run_trials, world, seed) for world in worlds]
    tasks = ((run, [batch]) for run in runs for batch in batches)
    results = spread(tasks, len(worlds) * len(batches), workers=workers, cluster=client)
    hidden, tables = None if progress is None else not progress, []
    with (
        tqdm(total=len(worlds) * len(tried) * trials, unit=" trials", disable=hidden) as bar,
        closing(results),
    ):
        for (_, numbers), table in results:
            if table is None:
                raise ChildProcessError("A trial killed every worker. Try fewer, in case memory is short.")
            tables.append(table)
            bar.update(len(numbers))

    shown = {f.name for f in fields(Settings) for s in tried if getattr(s, f.name) not in (f.default, ())}
    names = tuple(f.name for f in fields(Settings) if f.name in (*shown, "clips", "method", "level"))
    labels = pd.DataFrame(
        {"world": world.name, "source": world.source} | {name: _plain(getattr(one, name)) for name in names}
        for world in worlds
        for one, _ in batches
    )
    labels = labels.take(np.repeat(labels.index, list(map(len, tables)))).reset_index(drop=True)
    table = pd.concat(tables, ignore_index=True)
    return Simulation(labels.assign(method=table.pop("method")).join(table), names)


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return ", ".join(value)
    return str(value) if isinstance(value, Listener) else value


def _check_run(worlds: Sequence[World], settings: int, trials: int) -> None:
    if not worlds or not settings:
        raise ValueError("simulate needs at least one world and one choice of settings.")
    for world in worlds:
        check_type(world, World, "Worlds", "use World(table, name)")
    name, count = Counter(world.name for world in worlds).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{count} worlds are named {name!r}. Give each its own name, with world.named(...).")
    if (total := len(worlds) * settings * trials) > MAX_TRIALS:
        raise ValueError(f"{total:,} trials in all are more than the {MAX_TRIALS:,} that one run can hold.")


_ROUNDING = 1e-9


def summarise(trials: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """One row for each value of the `by` columns of a table of trials, such as `Simulation.trials`.

    Parameters
    ----------
    trials
        A row an interval.
    by
        The columns to group by.

    Returns
    -------
    DataFrame
        Intervals of one trial share its clips, so the errors treat each trial as one observation. Where a row
        pools worlds, their differences add to its error. Intervals whose truth is undefined are left out.
    """
    truth, low, high = trials["truth"], trials["conf_low"], trials["conf_high"]
    given = truth.notna() & low.notna()
    finite = given & np.isfinite(truth) & (trials["term"] != "ratio")
    error = (trials["estimate"] - truth).where(finite)
    empty = given & (trials["term"] == "density") & (truth == 0)
    covered = ((low - _ROUNDING <= truth) & (truth <= high + _ROUNDING)).astype(float)
    values = pd.DataFrame(
        {
            "truth": truth.where(finite),
            "coverage": covered.where(given),
            "bias": error,
            "rmse": error**2,
            "width": (high - low).where(finite),
            "false_presence": (low > 0).astype(float).where(empty),
            "occupied_coverage": covered.where(given & (trials["term"] == "density") & ~empty),
            "reviewed": trials["reviewed"],
            "refused": (trials["refusal"] != "").astype(float),
            "given": given.astype(float),
        }
    )
    row = trials.groupby(list(by), sort=False, dropna=False, observed=True).ngroup().to_numpy()
    by_trial = values.groupby([row, trials["world"].to_numpy(), trials["trial"].to_numpy()])
    sums, counts, means = by_trial.sum(), by_trial.count(), by_trial.mean()
    total = counts.groupby(level=0).sum()
    mean = sums.groupby(level=0).sum() / total

    # The error of a ratio of sums, from how far each trial's sum is from its share.
    residuals = sums - counts * mean.reindex(sums.index.get_level_values(0)).to_numpy()
    units = (counts > 0).groupby(level=0).sum()
    se = ((residuals**2).groupby(level=0).sum() * units / (units - 1).where(units > 1)) ** 0.5 / total
    for share in ("coverage", "occupied_coverage", "false_presence"):
        # No miss among n intervals is no proof that there are none.
        se[share] = se[share].clip(lower=1 / (total[share] + 2))
    mean["rmse"] **= 0.5
    se["rmse"] = se["rmse"] / (2 * mean["rmse"]).where(mean["rmse"] > 0, 1)

    table = trials[list(by)].iloc[np.unique(row, return_index=True)[1]].reset_index(drop=True)
    table["trials"] = (sums["given"] > 0).groupby(level=0).sum()
    table["refused"] = means["refused"].groupby(level=0).sum().astype(np.int64)
    table["reviewed"] = means["reviewed"].groupby(level=0).mean()
    table["truth"] = mean["truth"]
    for name in ("coverage", "bias", "rmse", "width", "occupied_coverage", "false_presence"):
        table[name], table[f"{name}_se"] = mean[name], se[name]
    return table


Interval = tuple[object, ...]  # its term, group and truth, and then its numbers
_DRAWS = 300  # enough for figures that nobody quotes
_NUMBERS = ["estimate", "conf_low", "conf_high"]
_COLUMNS = ["trial", "term", "group", "truth", *_NUMBERS, "reviewed", "method", "refusal"]


@repeatable()
def run_trials(world: World, seed: int, task: tuple[Settings, range]) -> pd.DataFrame:
    """One row an interval. `refusal` is the message with which the method declined to give one, if it did.

    A trial's seed is made of the run's, the world's name and its number, so no split can change it.
    """
    name = int.from_bytes(hashlib.blake2b(world.name.encode(), digest_size=8).digest())
    trials, rows = Trials(world, task[0]), []
    for number in task[1]:
        intervals, review, refusal = trials.run(np.random.default_rng([seed, name, number]))
        about = len(review.labels), task[0].method or review.default_method, refusal
        rows += [(number, *interval, *about) for interval in intervals]
    return pd.DataFrame(rows, columns=_COLUMNS)


class Trials:
    """The trials of one world under one choice of settings."""

    def __init__(self, world: World, settings: Settings) -> None:
        self.world, self.settings = world, settings
        self.groups = world.groups(settings.groups)
        self.names = pd.Index(group_names(self.groups.keys))
        self.density = world.truth(settings.groups)["density"].to_numpy()
        self.order = None if settings.sort_by is None else world.groups(settings.sort_by).codes

    def run(self, rng: np.random.Generator) -> tuple[list[Interval], Review, str]:
        world, s = self.world, self.settings
        assert s.design is not None
        review = draw(world.scores, s.clips, by=s.draw_by, design=s.design, bins=s.bins, rng=rng)
        for round in range(1, s.rounds + 1):
            review = self._listen(review, rng)
            last = round == s.rounds or len(review.drawn) == len(world.windows)
            if last or s.stop_width or s.stop_relative:
                try:
                    fit = estimate(
                        review, by=s.by, method=s.method, level=s.level, prior=s.prior, draws=_DRAWS, rng=rng
                    )
                except ValueError as error:
                    return [("density", "", *[np.nan] * 4)], review, str(error)
                tidy = fit.tidy()
                if last or self._narrow_enough(tidy[tidy["term"] == "density"]):
                    break
            review = draw_more(review, s.more or s.clips, rng=rng)
        return list(self._intervals(fit, tidy)), review, ""

    def _listen(self, review: Review, rng: np.random.Generator) -> Review:
        sheet = review.sheet()
        if self.order is not None:
            sheet = sheet.take(np.argsort(self.order[self.world.rows(sheet)], kind="stable"))
        heard = sheet.head(max(1, round(self.settings.answered * len(sheet))))
        return review.with_labels(self.settings.listener.fill(self.world, heard, rng=rng))

    def _narrow_enough(self, rows: pd.DataFrame) -> bool:
        wanted = np.maximum(self.settings.stop_width, self.settings.stop_relative * rows["estimate"])
        return bool((rows["conf_high"] - rows["conf_low"] <= wanted).all())

    def _place(self, keys: pd.DataFrame) -> Ints:
        """Match groups by name, so that the truth never depends on the order of an estimate's rows."""
        return np.array([self.names.get_loc(name) for name in group_names(keys)], dtype=np.int64)

    def _intervals(self, fit: Estimate, tidy: pd.DataFrame) -> Iterator[Interval]:
        rows = tidy[tidy["term"] == "density"]
        group = self._place(rows[list(fit.by)])
        yield from _each("density", self.names[group], self.density[group], rows[_NUMBERS])
        if not fit.by and np.isfinite(self.world.auc):
            yield from _each("roc_auc", [""], [self.world.auc], tidy.loc[tidy["term"] == "roc_auc", _NUMBERS])
        if self.settings.compare:
            yield from self._comparisons(fit)
        if self.settings.precision is not None:
            yield from self._thresholds(fit, self.settings.precision)

    def _comparisons(self, fit: Estimate) -> Iterator[Interval]:
        for term, rows in compare(fit).tidy().groupby("term"):
            group, reference = self._place(rows[list(fit.by)]), self._place(rows[["reference"]])
            top, bottom = self.density[group], self.density[reference]
            with np.errstate(divide="ignore", invalid="ignore"):
                truth = top - bottom if term == "difference" else top / bottom
            yield from _each(
                term, self.names[group] + " against " + self.names[reference], truth, rows[_NUMBERS]
            )

    def _thresholds(self, fit: Estimate, wanted: float) -> Iterator[Interval]:
        """Every threshold's precision and recall, and the precision at the two that are recommended."""
        result = thresholds(fit, precision=wanted)
        tables = {
            "precision": result.tidy(),
            "recall": result.tidy(),
            "chosen_precision": result.choose(),
            # The promise here is one-sided: the true precision is at least the wanted one.
            "assured_precision": result.choose(assured=True).assign(precision_low=wanted, precision_high=1.0),
        }
        for term, table in tables.items():
            rows, measure = table[table["threshold"].notna()], term.rpartition("_")[2]
            group = self._place(rows[list(fit.by)])
            truth = [self._rates(g, cut)[measure] for g, cut in zip(group, rows["threshold"], strict=True)]
            yield from _each(
                term, self.names[group], truth, rows[[measure, f"{measure}_low", f"{measure}_high"]]
            )

    def _rates(self, group: int, threshold: float) -> dict[str, float]:
        own = self.groups.codes == group
        calls, said = self.world.label[own], self.world.score[own] > threshold
        return {"precision": calls[said].mean(), "recall": said[calls].mean() if calls.any() else np.nan}


def _each(
    term: object, groups: Iterable[str], truth: Iterable[float], numbers: pd.DataFrame
) -> list[Interval]:
    return [(term, *row) for row in zip(groups, truth, *numbers.to_numpy(np.float64).T, strict=True)]
