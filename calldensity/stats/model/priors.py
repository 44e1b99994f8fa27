"""Every prior of the model, by name. They depend on neither the design nor the answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from calldensity.stats.model import learned
from calldensity.stats.paper import PRIOR

_OF_FORMULAS = ("effect", "presence_effect", "species_spread", "score_effect")


class Prior(NamedTuple):
    """One part's mean, and the standard deviations of what is added to it, in log-odds.

    There is an effect for the `survey`, for each `species`, for each `site`, which all species share, and for
    each species in each `group`.
    """

    mean: float
    survey: float
    species: float
    site: float
    group: float


def _table(rows: Mapping[str, tuple[float, ...]]) -> Any:
    return field(default_factory=lambda: {part: Prior(*row) for part, row in rows.items()})


@dataclass(frozen=True, kw_only=True)
class Priors:
    """The priors of the default model. With no argument, those learned from fully labelled surveys.

    Print it to see them all, and `change` a part's by name.

    Parameters
    ----------
    with_context, without_context
        A `Prior` for each part of the model, for method="community" and for method="curve".
    source
        Where they come from, for the methods paragraph.
    doubt
        How far a survey may revise the spreads among its own species, sites and groups: the standard
        deviation of their logarithms.
    factor
        The spread of the effect of a column such as habitat or week, as a share of a part's `species` spread.
    dispersion
        The negative binomial shape of each group's counts, summed over its classes. Less trusts them less.
    unsure
        The mean and standard deviation of the log of how much likelier a call is to be answered unsure than
        another sound.
    effect, presence_effect
        For a formula: the standard deviation of each coefficient of calling, and of presence. They are for a
        standard step: from one value of a two-valued column to the other, or two standard deviations.
    effects
        A mean and a standard deviation for some terms' effect on the activity, named as in `tidy()` and in
        their own units, as in `{"elevation": (0, 0.002)}`.
    species_spread
        The median standard deviation among species of an effect on calling or presence.
    score_effect
        Multiplies how far a standard step may move the scores of calls and of noise.
    spread
        The median standard deviation of each random term of calling, in the place of the learned ones.
    bin_rate
        The constant c of the Beta(c, c) priors of `bayes.fit(method="beta")`, which uses no other.

    Examples
    --------
    >>> Priors().change(missed={"mean": 0.5}).with_context["missed"].mean
    0.5
    """

    with_context: Mapping[str, Prior] = _table(learned.WITH_CONTEXT)
    without_context: Mapping[str, Prior] = _table(learned.WITHOUT_CONTEXT)
    source: str = learned.SOURCE
    doubt: float = 0.5
    factor: float = 1.0
    dispersion: float = 80.0
    unsure: tuple[float, float] = (1.7, 2.3)
    effect: float = 2.5
    presence_effect: float = 1.5
    effects: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    species_spread: float = 0.5
    score_effect: float = 1.0
    spread: float | None = None
    bin_rate: float = PRIOR

    def __post_init__(self) -> None:
        for term, pair in self.effects.items():
            if np.shape(pair) != (2,) or not np.isfinite(pair).all() or pair[1] <= 0:
                raise ValueError(
                    f"The prior of {term} must be a mean and a positive standard deviation; got {pair!r}."
                )
        object.__setattr__(self, "effects", {term: tuple(pair) for term, pair in self.effects.items()})
        for name in (
            "doubt",
            "factor",
            "dispersion",
            *_OF_FORMULAS,
            "bin_rate",
            *["spread"] * (self.spread is not None),
        ):
            if not (isinstance(value := getattr(self, name), int | float) and 0 < value < np.inf):
                raise ValueError(f"The priors' {name} must be a positive number; got {value!r}.")
        if np.shape(self.unsure) != (2,) or not np.isfinite(self.unsure).all() or self.unsure[1] < 0:
            raise ValueError(f"The priors' unsure is a mean and a standard deviation; got {self.unsure!r}.")
        object.__setattr__(self, "unsure", tuple(self.unsure))
        for name, parts in (
            ("with_context", learned.WITH_CONTEXT),
            ("without_context", learned.WITHOUT_CONTEXT),
        ):
            table = {part: Prior(*map(float, row)) for part, row in getattr(self, name).items()}
            if set(table) != set(parts):
                raise ValueError(f"{name} needs a prior for each of: {', '.join(parts)}.")
            for part, prior in table.items():
                if not (np.isfinite(prior).all() and prior.survey > 0 and min(prior[2:]) >= 0):
                    raise ValueError(
                        f"{part} needs a finite mean, a survey spread over 0 and no negative one."
                    )
            object.__setattr__(self, name, table)

    def change(self, **parts: Mapping[str, float]) -> "Priors":
        """These priors with some numbers changed, with context and without.

        Parameters
        ----------
        **parts
            For a part, its new `mean`, or spreads by name, as in `missed={"mean": 0, "survey": 2}`.

        Returns
        -------
        Priors
            New ones, whose `source` names what was changed.
        """
        for part, numbers in parts.items():
            if part not in (known := [*self.with_context, *self.without_context]):
                raise ValueError(
                    f"The model has no part {part!r}. Choose from: {', '.join(dict.fromkeys(known))}."
                )
            if not isinstance(numbers, Mapping) or not set(numbers) <= set(Prior._fields):
                raise ValueError(f"{part} takes some of {', '.join(Prior._fields)}, as in {{'mean': 0}}.")
        with_context, without = (
            {part: prior._replace(**parts.get(part, {})) for part, prior in table.items()}
            for table in (self.with_context, self.without_context)
        )
        source = f"{self.source}, with those of {' and '.join(parts)} changed" if parts else self.source
        return replace(self, with_context=with_context, without_context=without, source=source)

    def rivals(self) -> dict[str, "Priors"]:
        """Other priors that a reasonable person might hold, by name, for `Estimate.sensitivity`."""

        def varied(width: float, shift: float) -> "Priors":
            with_context, without = (
                {
                    part: Prior(
                        p.mean + shift * p.survey * (part in ("missed", "calling")),
                        *np.multiply(p[1:], width),
                    )
                    for part, p in table.items()
                }
                for table in (self.with_context, self.without_context)
            )
            wider: dict[str, Any] = {name: getattr(self, name) * width for name in _OF_FORMULAS}
            return replace(self, with_context=with_context, without_context=without, **wider)

        return {
            "wider": varied(1.5, 0),
            "more missed calls": varied(1, 1),
            "fewer missed calls": varied(1, -1),
        }

    def as_dict(self) -> dict[str, Any]:
        """Plain values, to store as JSON. `Priors(**values)` takes them back."""
        return {own.name: getattr(self, own.name) for own in fields(self)}

    def __repr__(self) -> str:
        lines = [f"Priors {self.source}, in log-odds"]
        for title, table in (("with context", self.with_context), ("without context", self.without_context)):
            lines += ["", f"{title:16}" + "".join(f"{name:>9}" for name in Prior._fields)]
            lines += [f"{part:16}" + "".join(f"{value:9.2f}" for value in row) for part, row in table.items()]
        others = ", ".join(
            f"{name} {getattr(self, name)}"
            for name in ("doubt", "factor", "dispersion", "unsure", *_OF_FORMULAS)
        )
        return "\n".join([*lines, "", others])
