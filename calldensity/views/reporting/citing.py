"""The methods paragraph, with the works that this particular run rests on."""

from dataclasses import dataclass
from importlib.metadata import version

from calldensity.estimates.result import Estimate


@dataclass(frozen=True)
class Reference:
    text: str
    doi: str = ""


_NAVINE = Reference(
    "Navine, A. K., Denton, T., Weldy, M. J. and Hart, P. J. (2024). All thresholds barred: direct "
    "estimation of call density in bioacoustic data. Frontiers in Bird Science 3, 1380636.",
    "10.3389/fbirs.2024.1380636",
)
_HORVITZ = Reference(
    "Horvitz, D. G. and Thompson, D. J. (1952). A generalization of sampling without replacement from a "
    "finite universe. Journal of the American Statistical Association 47, 663\N{EN DASH}685.",
    "10.1080/01621459.1952.10483446",
)


def cited_methods(estimate: Estimate) -> tuple[str, list[Reference]]:
    software = Reference(f"calldensity, version {version('calldensity')}. Python package.")
    if estimate.question.method != "curve":
        return estimate.methods(), [software, _NAVINE]
    checks = estimate.checks()
    failed = checks.loc[~checks["agrees"], "species"].tolist()
    text = (
        f"{estimate.methods()} Call density is defined as in Navine et al. (2024). The fit was compared with "
        "the mean of the labels weighted by their inverse inclusion probabilities (Horvitz and Thompson 1952)"
        + (f", and disagreed for {', '.join(failed)}." if failed else ", and agreed with it.")
    )
    return text, [software, _HORVITZ, _NAVINE]
