"""Coverage of a season's dates and length, on seasons planted in 26 weeks of generated scores."""

import numpy as np
import pandas as pd
from common import parser, save

import calldensity as cd
from calldensity.simulations import Listener, World

DAYS, WINDOWS_A_DAY, CLIPS, CROSSING = 182, 120, 400, 0.01
FIRST = pd.Timestamp("2023-10-02")
# Whether calling builds up gradually, and by how many standard deviations calls outscore the rest.
CASES = {
    "sudden, good classifier": (False, 4.0),
    "gradual, good classifier": (True, 4.0),
    "gradual, fair classifier": (True, 2.0),
}


def trial(gradual, gap, rng):
    """The truth is the first and last day on which the planted chance of a call reaches the crossing."""
    day, middle, half = np.arange(DAYS), rng.uniform(80, 100), rng.uniform(25, 50)
    away = abs(day - middle) / half
    chance = 0.3 * (CROSSING / 0.3) ** away**2 if gradual else 0.3 * (away < 1)
    start, end = FIRST + pd.to_timedelta(day[chance >= CROSSING][[0, -1]], "D")
    call = rng.random(DAYS * WINDOWS_A_DAY) < chance.repeat(WINDOWS_A_DAY)
    time = FIRST + pd.to_timedelta(day.repeat(WINDOWS_A_DAY), "D") + pd.Timedelta(hours=6)
    world = World(pd.DataFrame({"score": rng.normal(gap * call), "label": call, "time": time}))
    review = Listener().answer(world, cd.draw(world.scores, CLIPS, rng=rng))
    result = cd.occurrence(review, threshold=gap / 2, crossing=CROSSING, year_starts=8, rng=rng)
    row = result.tidy().query("method == 'density'").iloc[0]
    truth = {"start": start, "end": end, "length_days": (end - start).days + 1}
    held = {name: row[f"{name}_low"] <= value <= row[f"{name}_high"] for name, value in truth.items()}
    return held | {"start_width_days": (row["start_high"] - row["start_low"]).days}


if __name__ == "__main__":
    args = parser(__doc__, trials=40).parse_args()
    rows = [
        {"case": name, **trial(*case, np.random.default_rng(number))}
        for name, case in CASES.items()
        for number in range(args.trials)
    ]
    table = pd.DataFrame(rows).groupby("case", sort=False).mean().assign(trials=args.trials).reset_index()
    save(args, "season_coverage", table)
    print(table.to_string(index=False))
