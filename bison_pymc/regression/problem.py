"""A regression reduced to arrays and priors: what every engine works from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bison_pymc.common.errors import DataError, ModelError, listed
from bison_pymc.common.prior import Prior, choose_priors
from bison_pymc.regression.families import FAMILIES, Family
from bison_pymc.regression.terms import Terms

type Draws = dict[str, np.ndarray]
"""Parameters by name, in their own units, with a first axis for draws."""


@dataclass(frozen=True, eq=False)
class Problem:
    """A regression given the values of its metrics.

    Engines work in standard units: η = centre + scale · (intercept + columns · coefficients + effects),
    where the columns are standardised, and the centre and scale are the response's in that draw. Default
    priors are stated in those units, and the user's in the data's own.

    Attributes
    ----------
    given
        The user's priors.
    rows
        ``trials``, ``exposure`` or ``censored`` for each row, as far as the regression has them.
    paper_priors
        Whether the defaults are those of the BISoN paper's equation 15.
    latent_metrics
        Whether the metrics are sampled together with the regression.
    residual
        The name of the residual sd.
    """

    family_name: str
    terms: Terms
    given: Mapping[str, Prior]
    rows: Mapping[str, np.ndarray] = field(default_factory=dict)
    paper_priors: bool = False
    latent_metrics: bool = False
    residual: str = "sigma"

    def __post_init__(self) -> None:
        own = ["intercept", self.residual, *self.family.shapes, *(each.sd for each in self.terms.random)]
        if clashes := set(own) & set(self.terms.labels):
            raise ModelError(f"{listed(sorted(clashes))} names a parameter of the model; rename the column.")
        if not self.coefficient_names:
            raise ModelError("The formula has neither an intercept nor a fixed term; give it one.")
        choose_priors(self.defaults, self.given)

    @property
    def family(self) -> Family:
        """The response's family."""
        return FAMILIES[self.family_name]

    @property
    def coefficient_names(self) -> list[str]:
        """The intercept, if there is one, and the columns."""
        return ["intercept"] * self.terms.intercept + list(self.terms.labels)

    @property
    def scalar_names(self) -> list[str]:
        """The other parameters that a summary reports."""
        return list(self.defaults)[len(self.coefficient_names) :]

    @property
    def variable_names(self) -> list[str]:
        """The regression's variables in the posterior."""
        return ["coefficients", *self.scalar_names, *(each.variable for each in self.terms.random)]

    @property
    def censored(self) -> np.ndarray:
        """Which responses are only lower bounds."""
        return self.rows.get("censored", np.zeros(len(self.terms.known))) > 0

    @property
    def offset(self) -> np.ndarray | float:
        """The logarithm of each row's exposure."""
        return np.log(self.rows.get("exposure", 1.0))

    @cached_property
    def defaults(self) -> dict[str, Prior]:
        """The default priors, in standard units."""
        spread = 1.0 if self.paper_priors else 2.5
        slope = spread if self.family.located else 1.5
        priors = {"intercept": Prior("Normal", sigma=spread)} if self.terms.intercept else {}
        priors |= dict.fromkeys(self.terms.labels, Prior("Normal", sigma=slope))
        if self.family.located:
            # A metric that is sampled with the regression can bend to fit the response, where sigma nears 0
            # and NUTS diverges. A density that falls steeply there keeps it away.
            shape = 5 if self.latent_metrics else 2
            usual = Prior("Gamma", alpha=shape, beta=shape)
            priors[self.residual] = Prior("HalfNormal") if self.paper_priors else usual
        return (
            priors | dict(self.family.shapes) | {each.sd: Prior("HalfNormal") for each in self.terms.random}
        )

    def response_units(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre and scale of η for responses shaped (..., row)."""
        if self.family.located is None:
            events = y.sum(axis=-1) + 0.5
            size = self.rows.get("trials", self.rows.get("exposure", np.ones(y.shape[-1]))).sum()
            against = size if "exposure" in self.family.options else size + 1 - events
            return np.log(events / against) * self.terms.intercept, np.ones(y.shape[:-1])
        located = self.family.located(y)
        centre = located.mean(axis=-1) * self.terms.intercept
        scale = np.sqrt(((located - centre[..., None]) ** 2).mean(axis=-1))
        size = np.abs(located).max(axis=-1)
        # A count such as degree can be equal for all in a few draws; they get a typical scale.
        varies = scale > 1e-9 * size
        if varies.mean() < 0.5:
            raise DataError("The response is the same in every row, so there is nothing to explain.")
        return centre, np.where(varies, scale, np.median(scale[varies]))

    def scale_units(self, scale: Any) -> dict[str, Any]:
        """Return the size of one standard unit of each standard deviation, given the response's scale."""
        units = {self.residual: scale} if self.family.located else {}
        return units | {each.sd: scale / each.slope_size for each in self.terms.random}

    def equations(self, response: str) -> list[str]:
        """Set out the model and its priors."""
        terms = ["intercept"] * self.terms.intercept + [f"β·{label}" for label in self.terms.labels]
        terms += [each.variable for each in self.terms.random]
        likelihood = self.family.equation.replace("sigma", self.residual)
        likelihood = likelihood if "exposure" in self.rows else likelihood.replace("exposure · ", "")
        lines = [f"{response} ~ {likelihood}" + ", right-censored" * ("censored" in self.rows)]
        lines += [f"η = {' + '.join(terms)}"]
        lines += [f"{each.variable} ~ Normal(0, {each.sd})" for each in self.terms.random]
        response = response if self.family.located is np.positive else f"log {response}"
        unit = f" × sd({response})" if self.family.located else ""
        units = dict.fromkeys(self.scale_units(1.0), unit) | {
            x: f"{unit} / sd({x})" for x in self.terms.labels
        }
        units["intercept"] = f"{unit} + the overall level"
        for name, default in self.defaults.items():
            prior = repr(self.given[name]) if name in self.given else f"{default!r}{units.get(name, '')}"
            lines.append(f"{name} ~ {prior}" + "  (at the predictors' means)" * (name == "intercept"))
        return lines
