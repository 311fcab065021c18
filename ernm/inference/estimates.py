"""Point estimates with standard errors: maximum pseudo-likelihood and maximum likelihood."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bison_pymc.common.arguments import Seed, generator
from bison_pymc.common.display import Summarised
from bison_pymc.common.errors import ModelError, listed
from bison_pymc.common.prior import Prior
from bison_pymc.common.summaries import summary_probabilities
from ernm.analyses import Analyses
from ernm.inference.checks import check_collinearity, on_boundary
from ernm.inference.choices import PseudoLikelihood, invert
from ernm.inference.crew import crew_for
from ernm.inference.exact import read_likelihood
from ernm.inference.mode import degeneracy, find_mode, survey
from ernm.inference.phases import weigh_phases
from ernm.inference.tuning import Tuning

if TYPE_CHECKING:
    from ernm.models import Model

_EFFECTIVE_DRAWS = 1600
_WIDEST_LOG_ODDS = 30


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Summarised, Analyses):
    """A point estimate, which ignores the prior.

    Attributes
    ----------
    model : Model
        What was fitted.
    method : str
        How.
    theta : Series
        The coefficients.
    covariance : DataFrame
        The inverse of the information.
    mc_error : Series
        The Monte Carlo standard error of each coefficient.
    """

    model: Model
    method: str
    theta: pd.Series
    covariance: pd.DataFrame
    mc_error: pd.Series

    def summary(self, *, prob: float = 0.95) -> pd.DataFrame:
        """Return ``estimate, se, lower, upper, mc_error`` for each term, with Wald intervals."""
        se = np.sqrt(np.diag(self.covariance))
        margin = se * NormalDist().inv_cdf(summary_probabilities(prob)[-1])
        columns = {
            "estimate": self.theta,
            "se": se,
            "lower": self.theta - margin,
            "upper": self.theta + margin,
        }
        return pd.DataFrame(columns | {"mc_error": self.mc_error})

    def _heading(self) -> str:
        return f"{type(self.model).__name__}, {self.method}"


def _estimate(
    model: Model, method: str, theta: np.ndarray, hessian: np.ndarray, error: np.ndarray
) -> Estimate:
    index = pd.Index(model.labels, name="term")
    covariance = pd.DataFrame(invert(hessian), index, index)
    return Estimate(model, method, pd.Series(theta, index), covariance, pd.Series(error, index))


def _refuse_boundary(labels: list[str], method: str) -> None:
    if labels:
        raise ModelError(
            f"The {method} of {listed(labels)} is infinite: the observed statistics lie on the boundary "
            "of what is possible. Use fit(), whose prior bounds it, or remove the terms."
        )


def _maximum(model: Model, pseudo: PseudoLikelihood, method: str) -> Estimate:
    _refuse_boundary(on_boundary(model, pseudo), method)
    zeros = np.zeros(len(model.labels))
    theta, hessian = pseudo.maximise(zeros, lambda _: (zeros, np.diag(zeros)), tolerance=1e-14)
    return _estimate(model, method, theta, hessian, zeros if pseudo.complete else zeros * np.nan)


def mple(model: Model, seed: Seed) -> Estimate:
    """Maximise the pseudo-likelihood; see `Model.mple`."""
    if model.n_latent:
        raise ModelError("The pseudo-likelihood needs complete data. Use mle() or fit(), which handle gaps.")
    rng = generator(seed)
    pseudo = PseudoLikelihood.of(model.chain(), rng, most_dyads=6e7, most_rows=1e7 / len(model.labels))
    check_collinearity(model, pseudo, rng)
    return _maximum(model, pseudo, "maximum pseudo-likelihood estimate")


def mle(model: Model, seed: Seed, progress: bool | None, cores: int | None) -> Estimate:
    """Maximise the likelihood; see `Model.mle`."""
    method = "maximum likelihood estimate"
    flat = model.replace(prior=Prior("Normal", sigma=1e3 / model.scales), _inherited=model.inheritance)
    with crew_for(flat, seed, progress, cores) as crew:
        pseudo, exact = read_likelihood(flat, crew.rng)
        check_collinearity(flat, pseudo, crew.rng)
        if exact:
            return _maximum(model, pseudo, method)
        found = find_mode(crew, pseudo, effective_draws=160 + 12 * len(model.labels))
        _refuse_boundary(on_boundary(flat, pseudo, found.draws - found.data.mean(axis=0)), method)
        tuning = Tuning.from_survey(flat, found, "bridged", None)
        tuning = weigh_phases(crew, pseudo, tuning, tuning.covariance)
        theta, time = tuning.centre, found.time
        crew.stage("Refining the estimate")
        for _ in range(10):
            found = survey(crew, theta, 32, 2 * time, _EFFECTIVE_DRAWS * time / 32, _EFFECTIVE_DRAWS // 8)
            if len(found.strays) > 2:
                raise degeneracy(model, found.strays.mean(axis=0), theta, "chains run away from the data")
            step, distance = found.newton(flat, 0.95)
            theta = theta + step
            if distance < 0.1 + len(theta) / 100:
                break
        else:
            raise degeneracy(model, found.paths[0, -1], theta, "the estimate does not settle")
        if tuning.log_own_phase(flat, theta[None])[0] < np.log(0.9):
            other = tuning.mean + tuning.slopes[tuning.heights.argmax()]
            raise degeneracy(model, other, theta, "much of its probability lies in a second phase")
    hessian = found.hessian(flat, 0.99)
    if (pseudo.rows @ invert(hessian) * pseudo.rows).sum(axis=1).max() > _WIDEST_LOG_ODDS**2:
        raise ModelError("The likelihood is almost flat, so its maximum means little. Use fit() and a prior.")
    noise = found.long_run_covariance / (found.thin * len(found.draws))
    noise += 3 * np.cov(found.data, rowvar=False) / len(found.data) if model.n_latent else 0
    error = np.sqrt(np.diag(invert(hessian) @ noise @ invert(hessian)))
    return _estimate(model, f"Monte Carlo {method}", theta, hessian, error)
