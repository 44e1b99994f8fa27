"""Effort from a deployment sheet: the recordings that it implies, checked against those that the scores name.

Each daily period is filled outwards from its named recordings, so late starts and drifting clocks do no harm.
"""

import re
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import special

from calldensity.advice import Question, QuestionsError, option
from calldensity.arrays import Array, Bools, Floats, Ints, places
from calldensity.scores.covariates import sites_in, spelled, typed
from calldensity.scores.effort.deployments import FIELDS, Moment, Period, read_deployments
from calldensity.scores.effort.recordings import Recordings
from calldensity.scores.effort.sun import Almanac, check_longitude, places_of
from calldensity.scores.effort.windows import RowCensus
from calldensity.scores.groups import KNOWN_FROM
from calldensity.scores.options import MAX_BLOCKS, SharedNameError
from calldensity.scores.paths import folders_of, short_name, site_key
from calldensity.scores.times import (
    DAY,
    HOUR,
    Spans,
    assumed_clock,
    from_seconds,
    name_at,
    name_times,
    name_walls,
    zone,
)
from calldensity.tables import Chunk

_OWN_COLUMNS = set(FIELDS) - {"site", "recorder", "latitude", "longitude"}
# How far a recording may start from its time. Recorders work out sunrise for themselves, and round it.
_LATE_S, _SUN_LATE_S = 30, 900
_ODD_SHARE = 0.02  # of recordings that may be trials, or follow a restart
_MOST_STRAYS = 12
_PART_DAY_NAMED = 5
_MOST_IN_DOUBT = 0.1  # of the effort
_KEY_SPAN = 2.0**33  # more seconds than any Unix time


class Timetable:
    """A sheet, and the scores that it is checked against.

    Attributes
    ----------
    recordings
        Those that the scores name, and then those that only the sheet implies.
    why_not
        The reason, for the few named ones that are no effort; else "".
    """

    def __init__(
        self, chunk: Chunk, survey: RowCensus, window: float, notes: list[str], doubts: list[Question]
    ) -> None:
        self._chunk, self._ingest, self._options, self._notes = chunk, survey.ingest, survey.options, notes
        self._rows, self._window = read_deployments(chunk, self._options), window
        named, keys = self._keyed(self._named(survey))
        self._periods = self._lay_out(keys, named)
        named = self._place(named)
        self._slots = self._without_part_days(self._fill(named[named["period"] >= 0]), doubts)
        self.recordings, self.why_not = self._recordings(named[named["period"] < 0])
        # Names that keep to a sheet's daily hours are on its clock.
        all_day = not all(period.begin for row in self._rows for period in row.schedule.periods)
        self.assumed_clock = assumed_clock(named["file"].astype(str), self._options) if all_day else ""

    @property
    def has_places(self) -> bool:
        table = self._chunk.table.filter(["latitude", "longitude"])
        return bool(self._options.timezone) and table.shape[1] == 2 and bool(table.notna().all(axis=1).any())

    def _at(self, row: Any, problem: str) -> str:
        one = self._rows[int(row)]
        return f"{self._chunk.origins.name(np.array([one.line]))} (site {one.site}): {problem}"

    def _refuse(self, row: Any, problem: str) -> NoReturn:
        raise ValueError(self._at(row, problem))

    # Which deployment each named recording belongs to.

    def _named(self, survey: RowCensus) -> pd.DataFrame:
        """Every recording that the results name: its `file`, `time`, and the start of its `last` row."""
        ingest, options, results = self._ingest, self._options, self._ingest.source.results
        parts = pd.DataFrame({"last": survey.last_start, "time": ingest.began - survey.first_start})
        named = parts.groupby(ingest.part_file).agg({"last": "max", "time": "min"}).assign(file=ingest.files)
        column = options.site_column if options.site_column in ingest.covariates else "site"
        if column in ingest.covariates:
            sites = spelled(ingest.covariates[column]).groupby(ingest.part_file)
            if (sites.nunique() > 1).any():
                raise SharedNameError
            named["site"] = sites.first()
        empty = [one.recording for at, one in enumerate(results) if at not in ingest.listing_tables]
        silent = [*filter(None, empty), *ingest.silent, *(name for one in results for name in one.analysed)]
        named = pd.concat([named, pd.DataFrame({"file": silent})], ignore_index=True).drop_duplicates("file")
        if named.empty:
            raise ValueError("The results name no recording, so the deployment sheet cannot be checked.")
        files, unknown = named["file"].astype(str), named["time"].isna()
        if options.timezone:
            named.loc[unknown, "time"] = name_times(
                files[unknown], options.timezone, options.clock, self._notes
            )
        else:
            named.loc[unknown, "time"] = name_walls(files[unknown])
        if (unknown := named["time"].isna()).any():
            raise ValueError(
                f"A deployment sheet is checked by the recordings' times, and {files[unknown].iloc[0]!r} has "
                f"none in its name. Give {option('recordings')} the audio folder, or a table of durations."
            )
        return named.reset_index(drop=True)

    def _keyed(self, named: pd.DataFrame) -> tuple[pd.DataFrame, Ints]:
        """Number the sheet's recorders, or else its sites. Returns each row's number too."""
        site, files = self._options.site, named["file"].astype(str).str.replace("\\", "/")
        told = named.get("site")
        if isinstance(site, str | int) and site not in self._ingest.covariates:
            told = sites_in(files, site)
        for column in ["recorder"] * ("recorder" in self._chunk.table) + ["site"]:
            words, self._column = spelled(self._chunk.table[column]), column
            keys, names = pd.factorize(words.map(site_key))
            found = _in_paths(files, names)
            if told is not None and column == "site":
                found = told.where(told.notna() | named["last"].notna(), found)
            codes, spellings = found.fillna("\0").factorize()
            key = names.get_indexer(pd.Index(spellings).map(site_key))[codes]
            if (key >= 0).all() and (words != "").all():
                break
        if len(names) == 1 and told is None and folders_of(files.tolist()).nunique() == 1:
            key[:] = 0
        if (key < 0).any():
            lost = int(np.argmax(key < 0))
            cause = "show none of its sites" if pd.isna(found[lost]) else "are of sites that it lacks"
            raise ValueError(
                f"{self._chunk.title}: {(key < 0).sum():,} recordings in the scores {cause}, "
                f"such as {files[lost]!r}. It has sites like {self._rows[0].site!r}. Add the missing rows, "
                f"spell each site as in the paths, or say where the site is with {option('site')}."
            )
        named = named.assign(key=key, spelling=found)
        # A list of analysed files spells those with rows in its own way.
        repeats = named.duplicated(["key", "time"]) & named["last"].isna()
        return named[~repeats].sort_values(["key", "time"], ignore_index=True), keys.astype(np.int64)

    def _lay_out(self, keys: Ints, named: pd.DataFrame) -> pd.DataFrame:
        """Every daily period of every deployment, sorted. Its cycle counts from its `anchor`."""
        firsts, lasts = (np.array([getattr(row, end) for row in self._rows]) for end in ("first", "last"))
        if (lasts - firsts).sum() / DAY > MAX_BLOCKS:
            self._refuse((lasts - firsts).argmax(), "the deployments last too long. Check the years.")
        # Where one deployment ends on the day that the next begins, they change at noon.
        for one in (at for at, row in enumerate(self._rows) if not row.timed[1]):
            day, row = lasts[one] - DAY, self._rows[one]
            follow = (keys == keys[one]) & (firsts // DAY == day // DAY) & (row.first < day)
            for two in np.flatnonzero(follow).tolist():
                if not self._rows[two].timed[0] and self._rows[two].site != row.site:
                    self._refuse(
                        two, f"its recorder left {row.site} that day. Add the time to the first day."
                    )
                lasts[one] = firsts[two] = firsts[two] if self._rows[two].timed[0] else day + DAY / 2
        times = {key: own.to_numpy() for key, own in named.groupby("key")["time"]}
        parts = [
            pd.DataFrame(
                self._days(at, period, firsts[at], lasts[at], times.get(keys[at], np.empty(0)))
            ).assign(row=at, key=keys[at], kind=kind, on=period.on, every=period.every, by_sun=period.by_sun)
            for at, row in enumerate(self._rows)
            for kind, period in enumerate(row.schedule.periods)
        ]
        periods = pd.concat(parts).query("end > begin").sort_values(["key", "begin"], ignore_index=True)
        if absent := sorted(set(range(len(keys))) - set(periods["row"])):
            self._refuse(absent[0], "none of its schedule lies between its first and last day.")
        periods["plan"] = periods.groupby(
            [periods["row"].map(lambda at: self._rows[at].text), "kind"]
        ).ngroup()
        return periods

    def _days(self, at: int, period: Period, first: float, last: float, named: Floats) -> dict[str, Any]:
        row = self._rows[at]
        start, stop = row.unix(np.array([first, last]))
        if period.begin is None or period.end is None:
            anchor = row.unix(np.array([first // DAY * DAY]))
            # Most recorders start the cycle afresh at their own midnight, and some let it run on.
            named = named[(named >= start) & (named < stop)]
            for origin in (anchor[0], 0) if DAY % period.every > 0 else ():
                if _steps((named - origin) % DAY, period.every)[1].sum() >= 0.9 * len(named):
                    begin = np.arange(start - (start - origin) % DAY, stop, DAY)
                    edges = {"begin": begin.clip(start), "end": (begin + DAY).clip(max=stop)}
                    return {"anchor": begin, **edges, "day": np.arange(len(begin)), "optional": False}
            return {"anchor": anchor, "begin": start, "end": stop, "day": -1, "optional": False}
        days = np.arange(first // DAY - 1, -(-last // DAY))
        midnight = row.unix(np.append(days, days[-1] + 1) * DAY)
        begin, ends = (
            self._moments(at, period.begin, days),
            self._moments(at, period.end, np.append(days, days[-1] + 1)),
        )
        end = ends[1:] if np.median(ends[:-1] - begin) <= 0 else ends[:-1]
        # A date does not say whether the night that it begins or ends was recorded. The scores must.
        overnight = (end > midnight[1:]) & (end - begin < DAY)
        head = overnight & (days == days[0]) & (not row.timed[0])
        tail = overnight & (days == days[-1]) & (not row.timed[1]) & (last == row.last)
        return {
            "anchor": begin,
            "begin": np.maximum(begin, start),
            "end": np.where(tail, end, np.minimum(end, stop)),
            "day": days - days[0],
            "optional": head | (tail & (len(days) > 2)),
        }

    def _moments(self, at: int, moment: Moment, days: Floats) -> Floats:
        row, place = self._rows[at], self._options.place
        if moment.event == "midnight":
            return row.unix(days * DAY + moment.seconds)
        own = self._chunk.table.iloc[[at]].assign(site=row.site)
        known = self._options.timezone and (place is not None or {"latitude", "longitude"} <= set(own))
        if not known or np.isnan(position := places_of(own, self._options)[0]).any():
            self._refuse(
                at,
                f"{moment.event} needs {option('timezone')}, and a latitude and longitude in the sheet or "
                f"{option('place')}.",
            )
        check_longitude(position[1:], from_seconds(np.array([row.first]), zone(str(self._options.timezone))))
        solar = (row.unix(days * DAY + DAY / 2) + position[1] / 360 * DAY) // DAY
        almanac = Almanac.of(position[0], position[1], solar.astype(np.int64))
        events = almanac.rise if moment.event == "sunrise" else almanac.set
        if np.isnan(events).any():
            day = row.clock(almanac.noon[np.isnan(events)][0], "%Y-%m-%d")
            self._refuse(
                at, f"there is no {moment.event} on {day}. Give the hours that the recorder kept then."
            )
        return events + moment.seconds

    def _period_of(self, named: pd.DataFrame, shift: float = 0) -> Ints:
        """The period in which each recording starts, or -1."""
        periods, time = self._periods, named["key"].to_numpy() * _KEY_SPAN + named["time"].to_numpy() + shift
        begin, end = (
            periods["key"].to_numpy() * _KEY_SPAN + periods[name].to_numpy() for name in ("begin", "end")
        )
        by_sun = periods["by_sun"].to_numpy()
        found = np.searchsorted(begin - np.where(by_sun, _SUN_LATE_S, _LATE_S), time, side="right") - 1
        return np.where((found >= 0) & (time < (end + by_sun * _SUN_LATE_S)[found]), found, -1)

    def _place(self, named: pd.DataFrame) -> pd.DataFrame:
        """With each recording's `period`, which is -1 for a stray, and `row`."""
        periods = self._periods
        # "Every hour, 04:00 to 09:00" may mean a last recording at 09:00.
        last = self._period_of(named, -2 * _LATE_S)[self._period_of(named, _LATE_S) < 0]
        closed = periods["plan"].isin(periods["plan"][last[last >= 0]]) & (periods["on"] < periods["every"])
        closed &= ((periods["end"] - periods["anchor"]) % periods["every"] == 0) & (periods["day"] >= 0)
        closed &= ~periods["by_sun"] & (periods["every"] > 3 * _LATE_S)
        closed &= (periods["begin"].shift(-1) - periods["end"]).abs().fillna(DAY) >= periods["on"]
        periods.loc[closed, "end"] += periods["on"].clip(lower=_LATE_S)
        kept = ~periods["optional"] | periods.index.isin(self._period_of(named))
        periods = self._periods = periods[kept].reset_index(drop=True)
        overlap = (periods["begin"] < periods["end"].shift()) & (periods["key"].diff() == 0)
        if overlap.any():
            one, two = periods["row"].to_numpy()[overlap.argmax() - 1 :][:2]
            other = "another of its own periods" if one == two else f"row {self._rows[one].line}"
            self._refuse(
                two,
                f"it overlaps {other} at {self._rows[two].clock(periods['begin'][overlap].iloc[0])}. If a "
                "site had two recorders, add a recorder column with each one's folder or file prefix.",
            )
        period = self._period_of(named)
        ends = periods.groupby("row").agg(key=("key", "first"), begin=("begin", "min"), end=("end", "max"))
        outside = named[period < 0].reset_index().merge(ends.reset_index(), on="key")
        before, after = outside["begin"] - outside["time"], outside["time"] - outside["end"]
        outside = outside.assign(far=np.maximum(before, after), edge=np.minimum(before.abs(), after.abs()))
        outside = outside.sort_values("far", kind="stable").drop_duplicates("index").set_index("index")
        named = named.assign(period=period, row=periods["row"].to_numpy()[period])
        named.loc[outside.index, "row"] = outside["row"]
        strays, all_named = (table.groupby("row").size() for table in (outside, named))
        many = outside["row"].map(strays) > outside["row"].map(all_named * _ODD_SHARE).clip(
            upper=_MOST_STRAYS
        )
        if len(wrong := outside[(outside["edge"] > DAY) | many]):
            rows = wrong["row"].value_counts().index[:_MOST_STRAYS]
            raise QuestionsError([self._outside(at, named, wrong.sort_index()) for at in rows])
        return named

    def _outside(self, at: int, named: pd.DataFrame, wrong: pd.DataFrame) -> Question:
        row, own, wrong = self._rows[at], named[named["row"] == at], wrong[wrong["row"] == at]
        by_day = (wrong["far"] >= 0).all() or wrong["far"].max() > DAY
        example = wrong.iloc[wrong["far"].argmax() if by_day else len(wrong) // 2]
        days = f"days ({row.clock(example['begin'])} to {row.clock(example['end'])})"
        problem = (
            f"{len(wrong):,} of the {len(own):,} recordings that the scores name start outside its "
            f"{days if by_day else f'schedule ({row.text!r})'}, such as {short_name(example['file'])} at "
            f"{row.clock(example['time'])} ({row.zone})."
        )
        behind = (row.unix(np.array([row.first]))[0] - row.first) / HOUR
        shifts = (behind, -behind, -1, 1, *sorted(np.arange(-14, 14.5, 0.5), key=abs)) * (len(own) >= 5)
        hours = next((one for one in shifts if one and (self._period_of(own, one * HOUR) >= 0).all()), 0)
        if not hours:
            return Question(
                self._at(at, f"{problem} Correct the sheet, or filter the scores to study a part.")
            )
        problem += f" All would fit if they were {abs(hours):g} h {'later' if hours > 0 else 'earlier'}."
        return Question(
            self._at(at, problem),
            {"the names are in local time": option(clock=str(row.zone))} if hours == behind else {},
            f"Check the hours, {option('timezone')} and {option('clock')}. If the schedule is in UTC, or has "
            "another offset such as UTC-8, say so in it.",
        )

    # The recordings between and around the named ones.

    def _fill(self, named: pd.DataFrame) -> pd.DataFrame:
        """Every recording: its `row`, `time`, `duration`, `day`, `turn` in the day, and any `file`."""
        periods = self._with_lengths(named)
        by_clock = (periods["every"] / 5).clip(upper=_LATE_S)
        periods["slack"] = by_clock.mask(periods["by_sun"], (periods["every"] / 2).clip(upper=_SUN_LATE_S))
        if (most := (periods["end"] - periods["begin"]) / periods["every"]).sum() > MAX_BLOCKS:
            self._refuse(
                most.groupby(periods["row"]).sum().idxmax(),
                f"the sheet makes {most.sum():,.0f} recordings; the limit is {MAX_BLOCKS:,}. "
                "Check the years.",
            )

        def with_period(table: pd.DataFrame) -> pd.DataFrame:
            table = table.filter(["period", "time", "file", "last", "spelling"]).join(periods, on="period")
            late = (table["time"] - table["anchor"] + table["slack"]) % table["every"] - table["slack"]
            return table.assign(late=late).sort_values(["period", "time"], ignore_index=True)

        if problems := list(self._against_cycles(named := with_period(named))):
            raise QuestionsError([Question(problem) for problem in problems[:_MOST_STRAYS]])
        # A period with no named recording starts as late as its deployment's others do.
        usual = named[~named["by_sun"]].groupby(["row", "kind"])["late"].quantile(0.5, interpolation="lower")
        empty = periods[~periods.index.isin(named["period"])].join(usual, on=["row", "kind"])
        start = empty["anchor"] + empty["late"].fillna(0)
        start += np.ceil((empty["begin"] - empty["slack"] - start) / empty["every"]) * empty["every"]
        seeds = pd.DataFrame({"period": empty.index, "time": start})[start < empty["end"]]
        seeds = with_period(pd.concat([named, seeds]))
        time, every, slack, late = (seeds[name].to_numpy() for name in ("time", "every", "slack", "late"))
        end = seeds["end"].to_numpy() + np.where(late <= slack, late, 0)
        heads, last = seeds["period"].diff().to_numpy() != 0, seeds["period"].diff(-1).to_numpy() != 0
        gap = np.roll(time, -1) - time
        steps, fits = _steps(gap, every)
        before = np.where(heads, (time - seeds["begin"] + slack) // every, 0).clip(min=0).astype(np.int64)
        after = np.where(
            last, np.ceil((end - time) / every - 1e-6), np.where(fits, steps, gap // every)
        ).clip(min=1)
        count = before + after.astype(np.int64)
        seed, nth = np.repeat(np.arange(len(seeds)), count), places(count) - np.repeat(before, count)
        pace = np.where((fits & ~last)[seed] & (nth > 0), (gap / steps.clip(min=1))[seed], every[seed])
        slots = seeds.filter(["row", "plan", "day", "on"]).iloc[seed].reset_index(drop=True)
        slots["time"] = (time[seed] + nth * pace).round()
        slots = slots.join(seeds[["file", "last", "spelling"]].set_axis(np.flatnonzero(nth == 0)))
        slots["time"] = slots["time"].mask(nth == 0, time[seed])
        into = slots["time"] - seeds["anchor"].to_numpy()[seed] + slack[seed]
        slots["day"] = slots["day"].mask(slots["day"] < 0, into // DAY + 1).astype(np.int64)
        slots["turn"] = (into % DAY // every[seed]).astype(np.int64)
        # The end of a period, or a restart, cuts a recording short, unless its rows show otherwise.
        room = np.where(last | fits, end, time + gap)[seed] - slots["time"]
        cut = (
            (room > 0)
            & (room < slots["on"] - slack[seed].clip(max=_LATE_S))
            & ~(slots["last"] + self._window > room)
        )
        return slots.assign(duration=slots["on"].mask(cut, room.round()))

    def _with_lengths(self, named: pd.DataFrame) -> pd.DataFrame:
        """The periods, with the length of continuous recordings taken from their usual spacing."""
        periods = self._periods.copy()
        plans = periods["plan"].to_numpy()[named["period"]]
        for plan, own in periods[periods["on"].isna()].groupby("plan"):
            files = named[plans == plan]
            gaps = files.groupby("period")["time"].diff().dropna()
            if gaps.empty and own["day"].min() >= 0:
                into = files["time"] - periods["anchor"].to_numpy()[files["period"]]
                gaps = into[into > (_SUN_LATE_S if own["by_sun"].any() else _LATE_S)]
                gaps = gaps if len(gaps) else (own["end"] - own["anchor"]).nlargest(1)
            counts = ((gaps / 10).round() * 10)[gaps > max(5, files["last"].max())].value_counts()
            if counts.empty:
                self._refuse(own["row"].iloc[0], "say how long its files are, as in 'continuous, 1 h files'.")
            periods.loc[own.index, ["on", "every"]] = counts.index[counts >= counts.max() / 10].min()
        return periods

    def _against_cycles(self, named: pd.DataFrame) -> Iterator[str]:
        """For each row, the first thing in the scores that its cycle cannot have made."""
        for (at, _), own in named.groupby(["row", "kind"]):
            on, every, text = own["on"].iloc[0], own["every"].iloc[0], self._rows[int(str(at))].text
            files, gap = own["file"].to_numpy(), np.diff(own["time"])
            within = np.diff(own["period"]) == 0
            apart = np.where(within, gap, np.abs(np.diff(own["time"] - own["anchor"])))
            steps, fits = _steps(apart, every)
            checked = within | (not own["by_sun"].any())
            odd = checked & ~(fits & ((steps > 0) | ~within))
            steps = steps[checked & fits & (steps > 0)].astype(np.int64)
            starts = f"{text!r} starts a recording every {_lasting(every)}"
            if (gap < 1).any():
                twins = " and ".join(own["file"].iloc[(gap < 1).argmax() + np.arange(2)])
                yield self._at(
                    at, f"{twins} start together. Give each recorder a row, with a recorder column."
                )
            elif odd.sum() > _ODD_SHARE * checked.sum() + 2 * (checked.sum() >= 10):
                worst = int(np.flatnonzero(odd)[gap[odd].argmin()])
                yield self._at(
                    at,
                    f"{starts}, but {odd.sum():,} that the scores name are out of step, such as "
                    f"{' and '.join(map(short_name, files[worst : worst + 2]))}. Correct the schedule.",
                )
            elif (common := np.gcd.reduce(steps, initial=0)) > 1 and float(common) ** -len(steps) < 1e-5:
                yield self._at(
                    at,
                    f"{starts}, but all {len(own):,} that the scores name keep to every "
                    f"{_lasting(common * every)}. Give the schedule of those that were analysed.",
                )
            elif (last := own["last"].max()) >= on:
                yield self._at(
                    at,
                    f"{text!r} makes recordings of {_lasting(on)}, but "
                    f"{short_name(files[own['last'].argmax()])} has a score at {last:g} s. Correct it.",
                )

    def _without_part_days(self, slots: pd.DataFrame, doubts: list[Question]) -> pd.DataFrame:
        """A first or last day counts in full, unless the other days show that its silent end is none."""
        dropped, outer, doubtful = np.zeros((3, len(slots)), bool)
        slots["why_not"] = ""
        for at, own in slots.groupby("row"):
            named = own[own["file"].notna()]
            ends = (own["time"] < named["time"].min(), own["time"] > named["time"].max())
            between = own[own["day"].between(named["day"].min(), named["day"].max())]
            turn = own["plan"] * DAY + own["turn"]
            for timed, silent, inward in zip(self._rows[int(str(at))].timed, ends, (1, -1), strict=True):
                day_in_doubt = (own["day"] == own["day"].agg("min" if inward > 0 else "max")) & (not timed)
                outer[own.index[day_in_doubt]] = doubtful[own.index[day_in_doubt & silent]] = True
                # A day that is silent throughout may be followed by a part day.
                edge = np.unique(own["day"][silent])[::inward]
                if timed or not len(edge) or (named["day"] - edge[0]).abs().min() > 1:
                    continue
                for day in edge:
                    part = silent & (own["day"] == day)
                    others = between[turn[between.index].isin(turn[part]) & (between["day"] != day)]
                    counts = others.groupby("day")["file"].count()
                    if not (counts.mean() >= _PART_DAY_NAMED and (counts == 0).mean() <= 0.2):
                        break
                    dropped[own.index[part]] = True
        choice = self._options.without_results
        if choice != "silent" and (problem := _too_quiet(slots[~dropped], outer[~dropped])):
            answers = {
                "leave those days out": option(without_results="stopped"),
                "they were recorded in full": option(without_results="silent"),
            }
            doubts += [Question(problem, answers, "Or add the times to the sheet.")] * (choice is None)
            if choice == "stopped":
                # Whole days, since to drop only their silent ends would make the densities too high.
                slots.loc[outer, "why_not"], slots.loc[outer, "duration"] = "from a part day", 0.0
                dropped, outer = dropped | (outer & slots["file"].isna().to_numpy()), outer & False
                self._notes.append("First and last days without a time were left out.")
        if outer.any():
            note = "First and last days without a time counted in full"
            note += f", but for {dropped.sum():,} recordings of part days" * bool(dropped.any())
            share = float(doubtful[~dropped].mean())
            self._notes.append(
                f"{note}." + f" Their silent ends are {share:.0%} of the recordings." * (share >= 0.01)
            )
        return slots[~dropped].reset_index(drop=True)

    def _recordings(self, strays: pd.DataFrame) -> tuple[Recordings, Array]:
        slots = pd.concat(
            [self._slots, strays.assign(duration=0.0, why_not="off the schedule")], ignore_index=True
        )
        row, known = slots["row"].to_numpy(np.int64), slots["file"].notna().to_numpy()
        table = self._chunk.table.drop(columns=list(_OWN_COLUMNS), errors="ignore").reset_index(drop=True)
        for name in table.columns.difference(["latitude", "longitude"]) if self._chunk.text else ():
            table[name] = typed(table[name], name in ("site", "recorder"))
        table = table.drop(columns=["time"], errors="ignore")
        # The sheet knows these for the silent recordings too.
        self._ingest.covariates = self._ingest.covariates.drop(columns=table.columns, errors="ignore")
        covariates = table.iloc[row].reset_index(drop=True)
        covariates[KNOWN_FROM] = pd.Categorical.from_codes(~known * 1, pd.Index(["scores", "sheet"]))
        files = self._names(slots)
        if files.duplicated().any():
            raise SharedNameError(
                f"Two sites of the deployment sheet have a recording {files[files.duplicated()].iloc[0]!r}. "
                "Give the scores each file with its site's folder, or a site column."
            )
        spans = Spans.whole(slots["time"].to_numpy(np.float64) if self._options.timezone else np.empty(0))
        recordings = Recordings(
            files.tolist(), slots["duration"].to_numpy(np.float64), covariates, spans, sited=True
        )
        return recordings, slots["why_not"].to_numpy(object)

    def _names(self, slots: pd.DataFrame) -> "pd.Series[str]":
        """A recording that only the sheet knows is named like the nearest of its deployment."""
        slots = slots.assign(key=slots["row"].map(self._periods.groupby("row")["key"].first()))
        named, files = slots[slots["file"].notna()], slots["file"].astype(object).copy()
        for at, own in slots[slots["file"].isna()].groupby("row"):
            like = next(
                one
                for one in (named[named["row"] == at], named[named["key"] == own["key"].iloc[0]], named[:1])
                if len(one)
            )
            like = like.sort_values("time")
            names, times = like["file"].astype(str), like["time"].to_numpy()
            if like["key"].iloc[0] != own["key"].iloc[0]:
                old = rf"(?<![^/\\]){re.escape(str(like['spelling'].iloc[0]))}(?![^\W_])"
                new = spelled(self._chunk.table[self._column]).iloc[int(str(at))]
                names = names.str.replace(old, new.replace("\\", "/"), regex=True)
            nearest = np.searchsorted((times[1:] + times[:-1]) / 2, own["time"])
            files[own.index] = name_at(names, times, nearest, own["time"].to_numpy())
        return files.astype(str)


def _too_quiet(slots: pd.DataFrame, outer: Bools) -> str:
    """Words for it, if the `outer` days of all deployments together have too few results to be whole ones."""
    named = slots["file"].notna()
    share = named.where(~outer).groupby(slots["row"]).transform("mean").astype(float)
    usual = share[outer].dropna()
    seen, expected = int(named[usual.index].sum()), usual.sum()
    if (expected - seen) * len(usual) <= _MOST_IN_DOUBT * expected * len(slots):
        return ""
    # Weather quiets whole days, so results count for less as far as the other days differ beyond chance.
    days = (
        pd.DataFrame({"seen": named, "usual": share})[~outer].groupby(slots["day"]).sum().query("usual > 0")
    )
    spread = max(((days["seen"] - days["usual"]) ** 2 / days["usual"]).sum() / max(len(days) - 1, 1), 1)
    others = named.sum() - seen
    chance = special.betainc(others / spread, seen / spread + 1, others / (expected + others))
    return (
        f"The sheet's first and last days have no time, and {seen:,} recordings with a result where the "
        f"other days suggest {expected:,.0f}. If they were part days, every density would be too low."
    ) * bool(chance < 1e-3)


def _steps(gap: Floats, every: Floats | float) -> tuple[Floats, Bools]:
    """How many cycles each gap is, and whether it is nearly a whole number of them."""
    steps = np.rint(gap / every)
    return steps, np.abs(gap - steps * every) <= np.minimum(_LATE_S + steps, every / 5)


def _lasting(seconds: float) -> str:
    unit, size = ("h", HOUR) if seconds % HOUR == 0 else ("min", 60) if seconds % 60 == 0 else ("s", 1)
    return f"{seconds / size:g} {unit}"


def _in_paths(files: "pd.Series[str]", keys: "pd.Index[str]") -> "pd.Series[Any]":
    """The folder, or the start of the name, that is one of the keys. The level that fits most comes first."""
    codes, distinct = folders_of(files.tolist()).factorize()
    folders = pd.Series(distinct).str.split("/")
    depth = max(map(len, folders))
    levels = [
        folders.str[-level].replace("", None).take(codes).set_axis(files.index)
        for level in range(1, depth + 1)
    ]
    starts = "|".join(map(re.escape, sorted(filter(None, keys), key=len, reverse=True)))
    levels.append(
        files.str.extract(re.compile(rf"(?:^|/)(0*(?:{starts}))(?![^\W_])[^/]*$", re.IGNORECASE))[0]
    )
    levels = [
        one.where(one.isin([name for name in one.dropna().unique() if site_key(name) in keys]))
        for one in levels
    ]
    found, *others = sorted(levels, key=lambda one: (-one.count(), -one.nunique()))
    for other in others:
        found = found.astype("string").fillna(other.astype("string"))
    return found
