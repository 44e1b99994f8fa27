"""First and last dates of generated migrants: how near ten clips a site come, and whether intervals hold."""

import numpy as np
import pandas as pd
from common import parser, save
from scipy import special

import calldensity as cd

SITES, DAYS, FILES, WINDOWS, CUT_OFF = 8, 70, 6, 20, 0.1
FIRST, CLIPS, CLIPS_A_SITE = pd.Timestamp("2024-04-10"), 200, 10
# The chance of a call in season, the days over which it builds up, and the mean logits of calls and the rest.
CASES = {
    "sudden": (0.08, 0, -1.0, -5.5),
    "gradual": (0.08, 10, -1.0, -5.5),
    "scarce": (0.02, 0, -1.0, -5.5),
    "very scarce": (0.005, 0, -1.0, -5.5),
    "weak classifier": (0.08, 0, -2.5, -5.0),
    "many false detections": (0.08, 0, -1.0, -4.5),
}


def generate(chance, build_up, of_calls, of_others, rng):
    """Each site has its own dates, amount of calling and background. Some recordings hold most calls."""
    shape = SITES, DAYS, FILES, WINDOWS
    site, day, hour, window = np.indices(shape)
    arrives, leaves = rng.integers(8, 28, SITES)[site], rng.integers(45, 65, SITES)[site]
    season = (np.minimum(day - arrives, leaves - day) + 1) / (build_up + 1)
    mood = rng.lognormal(0, 0.5, SITES)[site] * rng.gamma(3, 1 / 3, (*shape[:2], 1, 1))
    call = rng.random(shape) < chance * season.clip(0, 1) * mood * rng.gamma(1, 1, (*shape[:3], 1))
    noise = of_others + rng.normal(0, 0.3, SITES)[site] + rng.normal(0, 0.2, (*shape[:2], 1, 1))
    score = special.expit(np.where(call, rng.normal(of_calls, 1.5, shape), rng.normal(noise, 1.3)))
    columns = {
        "site": site,
        "day": day,
        "hour": hour + 4,
        "start": 3.0 * window,
        "call": call,
        "score": score,
    }
    truth = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    truth["site"], truth["date"] = "s" + truth["site"].astype(str), FIRST + pd.to_timedelta(truth["day"], "D")
    time = truth["date"] + pd.to_timedelta(truth["hour"], "h")
    return truth.assign(file=truth["site"] + time.dt.strftime("/S4_%Y%m%d_%H%M%S.wav"))


def trial(case, rng, intervals):
    truth = generate(*case, rng)
    listed = truth[truth["score"] >= CUT_OFF]
    recordings = truth[["file"]].drop_duplicates().assign(duration=3 * WINDOWS)
    options = {"site": "folder", "timezone": "UTC", "window": 3, "hop": 3, "without_results": "silent"}
    scores = cd.read_scores(listed[["file", "start", "score"]], recordings=recordings, **options)

    def answered(review):
        sheet = review.sheet()
        return review.with_labels(sheet.assign(label=sheet.merge(truth, on=["file", "start"])["call"]))

    def ends(windows):
        return windows[windows["call"]].groupby("site")["date"].agg(first="min", last="max")

    def aimed(review, rounds):
        for _ in range(rounds):
            review = answered(cd.draw_more(review, CLIPS_A_SITE * SITES // rounds, aim="dates", rng=rng))
        return review

    first = answered(cd.draw(scores, CLIPS, by="site", rng=rng))
    for rounds in (0, 1, 2):
        review = aimed(first, rounds)
        heard = ends(review.drawn.merge(truth, on=["file", "start"])).reindex(ends(listed).index)
        row = {
            "rounds": rounds,
            **((heard - ends(listed)).abs() <= pd.Timedelta(days=1)).mean().add_suffix("_within_a_day"),
        }
        if intervals and rounds < 2:
            dates = (
                cd.occurrence(review, by="site", threshold=0.5, rng=rng)
                .dates()
                .join(ends(truth), on="site", validate="1:1")
            )
            for end in ("first", "last"):
                low, high = dates[f"{end}_day_low"], dates[f"{end}_day_high"]
                row |= {
                    f"{end}_held": dates[end].between(low, high).mean(),
                    f"{end}_width_days": (high - low).dt.days.mean(),
                }
        yield row


if __name__ == "__main__":
    options = parser(__doc__, trials=20)
    options.add_argument("--no-intervals", action="store_true")
    args = options.parse_args()
    rows = [
        {"case": name, **row}
        for name, case in CASES.items()
        for number in range(args.trials)
        for row in trial(case, np.random.default_rng(number), not args.no_intervals)
    ]
    table = pd.DataFrame(rows).groupby(["case", "rounds"], sort=False).mean().round(3).reset_index()
    save(args, "migrants", table.assign(sites=args.trials * SITES))
    print(table.to_string(index=False))
