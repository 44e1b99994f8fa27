"""Weekly occurrence, with the thresholded series and the seasons found."""

import numpy as np
from matplotlib import dates

from calldensity.estimates.occurrence_result import Occurrence
from calldensity.views.plots.canvas import MAX_PANELS, ORANGE, Drawn, Target
from calldensity.views.plots.periods import Timeline, draw_timeline, finish_timeline


def plot_seasons(occurrence: Occurrence, target: Target) -> Drawn:
    weekly, seasons = occurrence.weekly(), occurrence.tidy()
    series = ["species"] * (weekly["species"].nunique() > 1 or not occurrence.by) + [*occurrence.by]
    timelines = {method: Timeline.of(rows, "week", series) for method, rows in weekly.groupby("method")}
    method = "density" if "density" in timelines else "threshold"
    label = "Share of windows " + ("with a call" if method == "density" else "above the threshold")
    timeline = timelines[method]
    axes, entries = draw_timeline(timeline, occurrence.level, label, target)
    if len(timeline.names) <= MAX_PANELS:
        keys = timeline.table[series].assign(_panel=timeline.place[0]).drop_duplicates()
        found = seasons[(seasons["method"] == method) & seasons["start"].notna()].merge(keys)
        above = timelines["threshold"].grid("estimate")
        for panel, ax in enumerate(axes):
            if method == "density" and np.isfinite(above[panel]).any():
                [entries["Above the threshold"]] = ax.plot(timeline.middles, above[panel], "--", color=ORANGE)
            for season in found[found["_panel"] == panel].to_dict("records"):
                ends, top = dates.date2num([season["start"], season["end"]]) + np.array([0, 1]), [0.98, 0.98]
                place = ax.get_xaxis_transform()
                [entries["Season"]] = ax.plot(ends, top, transform=place, color="black", linewidth=2.5)
                for end, name, arrow in zip(ends, ("start_cut", "end_cut"), "<>", strict=True):
                    if season[name]:
                        mark = ax.plot(end, top[0], arrow, transform=place, color="black", clip_on=False)
                        [entries["It may be longer"]] = mark
            ax.margins(y=0.12)
    return finish_timeline(timeline, axes, entries, label, target)
