"""How often reading asks about an honest survey, and how often it asks about one with a fault.

python benchmarks/needless_questions.py [SURVEYS] [FIRST_SEED] [FAULT ...]
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd
from scipy.special import expit

import calldensity as cd

SCHEDULES = {
    "1 minute in 15, 04:00 to 09:00": range(240, 540, 15),
    "1 minute in 60": range(0, 1440, 60),
    "1 minute in 30, 00:00 to 06:00 and 20:00 to 24:00": [*range(0, 360, 30), *range(1200, 1440, 30)],
    "1 min at 05:00": [300],
}
FAULTS = (
    "stopped half way",
    "one recorder died",
    "nights only",
    "a site not run",
    "two cut-offs",
    "two scales",
)
BIRDNET = {"start": "Start (s)", "end": "End (s)", "species": "Common name", "score": "Confidence"}
WINDOWS = 20


def shape_of(rng):
    def one(*choices):
        return choices[rng.integers(len(choices))]

    return {
        "sites": one(1, 2, 3, 4, 6, 12, 30),
        "days": one(2, 5, 10, 20, 40),
        "schedule": one(*SCHEDULES),
        "species": one(1, 1, 2, 5, 12),
        "density": one(0.001, 0.005, 0.02, 0.1),
        "false_alarms": one(0, 0.0005, 0.003, 0.02),
        "season": one("none", "none", "peak", "arrival", "fading"),
        "hours": one("none", "dawn", "night"),
        "weather": one("none", "mild", "rain"),
        "cutoff": one(0.1, 0.25, 0.5),
        "effort": one("table", "table", "untimed table", "sheet"),
        "format": one("plain", "birdnet"),
        "singer": one(False, False, True),
    }


def calling(shape, site, day, hour, rng):
    """One species' share of each recording's windows."""
    sites, days = shape["sites"], shape["days"]
    rate = shape["density"] * (rng.lognormal(-0.5, 1, sites) * (rng.random(sites) > 0.2))[site]
    since = day - rng.uniform(0, days) - rng.normal(0, 2, sites)[site]
    seasons = {
        "peak": np.exp(-((since / 7) ** 2) / 2),
        "arrival": expit(since / 2),
        "fading": expit(-since / 3),
    }
    hours = {
        "dawn": 0.02 + 2 * np.exp(-((hour - 6) ** 2) / 4),
        "night": 2 * expit(2 * (np.abs(hour - 12) - 7)),
    }
    rate *= seasons.get(shape["season"], 1) * hours.get(shape["hours"], 1)
    return rate * rng.gamma(0.5, 2, len(site))


def survey(seed, fault=None):
    rng = np.random.default_rng(seed)
    shape = shape_of(rng)
    if fault:
        shape["sites"], shape["days"] = max(shape["sites"], 2), max(shape["days"], 10)
        shape["schedule"] = "1 minute in 60" if fault == "nights only" else shape["schedule"]
    sites, days = shape["sites"], shape["days"]
    grid = np.meshgrid(range(sites), range(days), SCHEDULES[shape["schedule"]], indexing="ij")
    site, day, minute = (one.ravel() for one in grid)
    time = pd.Timestamp("2024-05-01") + pd.to_timedelta(day * 1440 + minute, "min")
    stamps = time.strftime("S4_%Y%m%d_%H%M%S") if shape["effort"] != "untimed table" else range(len(site))
    files = np.array([f"plot{at}/{stamp}.wav" for at, stamp in zip(site, stamps, strict=True)])
    weather = np.ones(len(site))
    if shape["weather"] != "none":
        weather = rng.gamma(3, 1 / 3, days)[day] * rng.gamma(5, 1 / 5, (sites, days))[site, day]
        weather *= np.where((rng.random(days) < 0.15) & (shape["weather"] == "rain"), 0.05, 1)[day]
    noise = shape["false_alarms"] * rng.lognormal(-0.3, 0.8, sites)[site]
    floor, parts = np.log(shape["cutoff"] / (1 - shape["cutoff"])), []
    for species in range(shape["species"]):
        rate = calling(shape, site, day, minute / 60, rng) * weather
        loud = rng.normal(0.5, 0.7) + rng.normal(0, 0.7, sites)[site] + rng.normal(0, 1, len(site))
        if shape["singer"] and species == 0:
            rate[close := rng.integers(len(site), size=3)], loud[close] = 0.95, 4
        logit = np.where(
            rng.random((len(site), WINDOWS)) < rate[:, None],
            rng.normal(loud[:, None], 1.2, (len(site), WINDOWS)),
            np.where(rng.random((len(site), WINDOWS)) < noise[:, None], floor, -np.inf)
            + rng.exponential(0.7, (len(site), WINDOWS)),
        )
        at, window = np.nonzero(logit >= floor)
        parts.append(
            pd.DataFrame({"at": at, "start": 3 * window, "logit": logit[at, window], "species": species})
        )
    rows = pd.concat(parts, ignore_index=True)
    at, score = rows["at"].to_numpy(), expit(rows["logit"]).round(4)
    lost = {
        "stopped half way": day[at] >= days // 2,
        "one recorder died": (site[at] == 0) & (day[at] >= days // 2),
        "nights only": (minute[at] >= 360) & (minute[at] < 1140),
        "a site not run": site[at] == 0,
        "two cut-offs": (site[at] % 2 == 0) & (score < shape["cutoff"] + 0.25),
    }.get(fault, np.zeros(len(at), bool))
    score = score.mask((site[at] % 2 == 0) & (fault == "two scales"), rows["logit"])
    table = pd.DataFrame(
        {"file": files[at], "start": rows["start"], "end": rows["start"] + 3, "score": score}
    )
    table = table.assign(species="species " + rows["species"].astype(str))[~np.asarray(lost)]
    effort = pd.DataFrame({"file": files, "duration": 60})
    if shape["effort"] == "sheet":
        ends = {"first day": "2024-05-01", "last day": f"{time[-1]:%Y-%m-%d}", "schedule": shape["schedule"]}
        effort = pd.DataFrame({"site": [f"plot{at}" for at in range(sites)], **ends})
    shape["lost"] = len(table) // 2 if fault == "two scales" else int(lost.sum())
    return shape, table.rename(columns=BIRDNET if shape["format"] == "birdnet" else {}), effort


def asked(table, effort):
    try:
        cd.read_scores(
            table, recordings=effort, site="folder", timezone="UTC-7" if "site" in effort else None
        )
    except ValueError as error:
        return str(error)
    return ""


def main(count=1000, first=0, *faults):
    for fault in faults or (None, *FAULTS):
        fault, tally, seed = None if fault == "none" else fault, Counter(), int(first)
        while tally["surveys"] < (int(count) // 10 if fault else int(count)):
            shape, table, effort = survey(seed := seed + 1, fault)
            # A fault that touches only a few rows leaves no trace.
            if len(table) and (not fault or shape["lost"] >= 30):
                question = asked(table, effort)
                tally.update(surveys=1, asked=bool(question))
                if question and not fault:
                    print(f"  seed {seed}: {list(shape.values())}\n    {question[:150]}", file=sys.stderr)
        print(
            f"{fault or 'honest'}: {tally['asked']} of {tally['surveys']} were asked a question", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
