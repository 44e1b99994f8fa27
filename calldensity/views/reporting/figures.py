"""The report's figures, each with its caption."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from matplotlib import rc_context
from matplotlib.figure import Figure

from calldensity.estimates.result import Estimate, Kind
from calldensity.estimates.thresholds import thresholds
from calldensity.views.plots.canvas import MAX_PANELS
from calldensity.views.plots.estimates import default_kind

_CAPTIONS: dict[Kind, str] = {
    "intervals": "Call density with its interval.",
    "posterior": "The posterior distribution of call density.",
    "time": "Call density through time, under the recording effort. Unrecorded periods have no estimate.",
    "calibration": "The share of windows with a call at each score, and a tick for each answered clip. "
    "Larger circles rest on more clips; one that rests on few can lie far from the fit by chance.",
    "scores": "How the classifier scores windows with a call and without. The less they overlap, the better.",
    "shift": "How each group's scores differ from the study's. More or less calling moves them in a known "
    "way. What that leaves unexplained points to another cause, such as noise or a similar species.",
}
_THRESHOLDS = "Precision and recall of counting every window above a threshold, over the whole study."


@dataclass(frozen=True)
class Picture:
    """An SVG image in base 64."""

    svg: str
    caption: str


def overview(estimate: Estimate) -> Picture:
    return _of_kind(estimate, default_kind(estimate, len(estimate.fits)))


def diagnoses(estimate: Estimate, study: Estimate | None, species: str) -> list[Picture]:
    estimate = _only(estimate, species)
    # The paper's method has bins for each group, and many of those cannot be drawn.
    kinds: list[Kind] = (
        ["calibration", "scores"] if len(estimate.fits[species].bins.rate) <= MAX_PANELS else []
    )
    pictures = [_of_kind(estimate, kind) for kind in kinds]
    if len(estimate.keys) > 1:
        pictures.append(_of_kind(estimate, "shift"))
    if study is not None and study.tallies[species].yes.any():
        pictures.append(_picture(thresholds(_only(study, species)).plot, _THRESHOLDS))
    return pictures


def _only(estimate: Estimate, species: str) -> Estimate:
    return replace(
        estimate, fits={species: estimate.fits[species]}, tallies={species: estimate.tallies[species]}
    )


def _of_kind(estimate: Estimate, kind: Kind) -> Picture:
    return _picture(partial(estimate.plot, kind), _CAPTIONS[kind])


def _picture(plot: Callable[..., object], caption: str) -> Picture:
    stream = io.BytesIO()
    # The reader's browser sets the text, so it can show scripts that Matplotlib's font lacks.
    with warnings.catch_warnings(), rc_context({"svg.fonttype": "none", "svg.hashsalt": "calldensity"}):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure()
        plot(ax=figure)
        figure.savefig(stream, format="svg", dpi=150, metadata={"Date": None})
    return Picture(b64encode(stream.getvalue()).decode(), caption)
