"""Observation models: how the rows of a table depend on the edge weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from bison_pymc.common.errors import ModelError
from bison_pymc.common.prior import Prior
from bison_pymc.edges.backend import NUMPY, Array, Backend, Values, column
from bison_pymc.edges.rows import Rows

type Link = Literal["logit", "log"]


class Likelihood(ABC):
    """An observation model.

    Attributes
    ----------
    link
        The function that takes an edge weight to ω.
    mergeable
        Whether rows of one edge and covariate pattern can be added up.
    canonical
        Whether the log-likelihood is y·η − n·b(η), for which the fastest engines are written.
    additive
        Whether an observation effect acts just as a change in ω does.
    """

    link: Link
    mergeable: ClassVar[bool] = False
    canonical: ClassVar[bool] = False
    additive: ClassVar[bool] = True

    def weight(self, xp: Backend, omega: Array) -> Array:
        """Convert ω to an edge weight."""
        return xp.exp(omega) if self.link == "log" else xp.exp(-xp.softplus(-omega))

    def level(self, rows: Rows) -> float:
        """Return where to centre default priors on ω: at the overall rate, whatever its unit."""
        return float(np.log((rows.events.sum() or 0.5) / rows.effort.sum())) if self.link == "log" else 0.0

    def priors(self, rows: Rows) -> dict[str, Prior]:
        """Return default priors for the likelihood's own parameters."""
        return {}

    def check_identified(self, rows: Rows, *, varies: bool) -> None:  # noqa: B027
        """Refuse data that cannot tell the likelihood's own parameters from differences between edges."""

    def pseudo_counts(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return binomial or Poisson data that say about as much about ω; they only tune the sampler."""
        return rows.events, rows.effort

    def term_edges(self, rows: Rows) -> np.ndarray:
        """Return the edge that each of `terms` belongs to."""
        return rows.edge

    @abstractmethod
    def equations(self) -> list[str]:
        """Describe the likelihood in terms of ω and the observation effect o."""

    @abstractmethod
    def terms(self, xp: Backend, omega: Array, offset: Array | None, rows: Rows, values: Values) -> Array:
        """Return terms that add up to the log-likelihood, less `log_constant`."""

    @abstractmethod
    def log_constant(self, rows: Rows) -> np.ndarray:
        """Return the part of each row's log-likelihood that no parameter enters."""

    @abstractmethod
    def simulate(
        self, rng: np.random.Generator, omega: np.ndarray, offset: Array | None, rows: Rows, values: Values
    ) -> Rows:
        """Draw new observations for the same effort, at one value of the parameters."""


class RowLikelihood(Likelihood):
    """A likelihood under which rows are independent, given η = ω + o."""

    @abstractmethod
    def kernel(self, xp: Backend, eta: Array, events: Array, effort: Array, values: Values) -> Array:
        """Return each row's log-likelihood, less `log_constant`."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, weight: np.ndarray, effort: np.ndarray, values: Values) -> Array:
        """Draw each row's events."""

    @abstractmethod
    def distribution(self, weight: Array, effort: Array, values: Values) -> tuple[str, dict[str, Any]]:
        """Return the name and arguments of the same distribution in PyMC."""

    def eta(self, xp: Backend, omega: Array, offset: Array | None, rows: Rows) -> Array:
        """Return each row's linear predictor."""
        one_each = len(rows) == rows.n_edges and (rows.edge == np.arange(len(rows))).all()
        eta = omega if one_each else omega[..., xp.data("row_edge", rows.edge)]
        return eta if offset is None else eta + offset

    def terms(self, xp: Backend, omega: Array, offset: Array | None, rows: Rows, values: Values) -> Array:
        """Return each row's log-likelihood, less `log_constant`."""
        events, effort = xp.data("row_events", rows.events), xp.data("row_effort", rows.effort)
        return self.kernel(xp, self.eta(xp, omega, offset, rows), events, effort, values)

    def log_constant(self, rows: Rows) -> np.ndarray:
        """Return the binomial coefficient, or the Poisson terms in the effort and the count."""
        y, n = rows.events, rows.effort
        ways = y * np.log(n) if self.link == "log" else NUMPY.gammaln(n + 1) - NUMPY.gammaln(n - y + 1)
        return ways - NUMPY.gammaln(y + 1)

    def simulate(
        self, rng: np.random.Generator, omega: np.ndarray, offset: Array | None, rows: Rows, values: Values
    ) -> Rows:
        """Draw new events for the same effort."""
        weight = self.weight(NUMPY, self.eta(NUMPY, omega, offset, rows))
        return Rows(rows.edge, rows.n_edges, self.draw(rng, weight, rows.effort, values) * 1.0, rows.effort)


def _poisson(rng: np.random.Generator, mean: np.ndarray) -> np.ndarray:
    # Vague priors can ask for more than NumPy can draw.
    return rng.poisson(np.minimum(mean, 1e15))


def _edge_rates(rows: Rows, counted: np.ndarray | float = 1.0) -> np.ndarray:
    """Return, for each row, its edge's events for a unit of the effort that is counted."""
    events, effort = (np.bincount(rows.edge, amount) for amount in (rows.events, rows.effort * counted))
    return np.divide(events, effort, out=np.zeros_like(events), where=effort > 0)[rows.edge]


def _require_repeats(rows: Rows, option: str) -> None:
    if np.bincount(rows.edge).max() < 2:
        raise ModelError(
            f"{option}=True needs several rows for a dyad: with one, it cannot be told from differences "
            f"between dyads. Give a row for each sampling period, or leave {option} out."
        )


# ruff: disable[D102]
class Binomial(RowLikelihood):
    """Periods together, out of the periods watched."""

    link, mergeable, canonical = "logit", True, True

    def equations(self) -> list[str]:
        return ["events ~ Binomial(effort, p)", "logit p = ω + o"]

    def kernel(self, xp: Backend, eta: Array, events: Array, effort: Array, values: Values) -> Array:
        return events * eta - effort * xp.softplus(eta)

    def draw(self, rng: np.random.Generator, weight: np.ndarray, effort: np.ndarray, values: Values) -> Array:
        return rng.binomial(effort.astype(int), weight)

    def distribution(self, weight: Array, effort: Array, values: Values) -> tuple[str, dict[str, Any]]:
        return "Binomial", {"n": effort, "p": weight}


class Poisson(RowLikelihood):
    """Events in the time watched."""

    link, mergeable, canonical = "log", True, True

    def equations(self) -> list[str]:
        return ["events ~ Poisson(effort · λ)", "log λ = ω + o"]

    def kernel(self, xp: Backend, eta: Array, events: Array, effort: Array, values: Values) -> Array:
        return events * eta - effort * xp.exp(eta)

    def draw(self, rng: np.random.Generator, weight: np.ndarray, effort: np.ndarray, values: Values) -> Array:
        return _poisson(rng, weight * effort)

    def distribution(self, weight: Array, effort: Array, values: Values) -> tuple[str, dict[str, Any]]:
        return "Poisson", {"mu": weight * effort}


class Overdispersed(RowLikelihood):
    """A likelihood whose rate or probability varies from row to row, by a concentration φ."""

    def priors(self, rows: Rows) -> dict[str, Prior]:
        return {"overdispersion": Prior("HalfNormal", sigma=1)}

    def check_identified(self, rows: Rows, *, varies: bool) -> None:
        if varies:
            _require_repeats(rows, "overdispersed")

    def pseudo_counts(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        rate = _edge_rates(rows)
        mean = rate * rows.effort
        variance = mean if self.link == "log" else mean * (1 - rate)
        growth = mean if self.link == "log" else np.maximum(rows.effort - 1, 0)
        used = variance > 0
        pearson = (rows.events - mean)[used] ** 2 / variance[used]
        freedom = max(used.sum() - len(np.unique(rows.edge[used])), 1)
        trials = np.geomspace(1e-4, 10, 16)
        misfit = [abs((pearson / (1 + trial * growth[used])).sum() - freedom) for trial in trials]
        inflation = 1 + trials[np.argmin(misfit)] * growth
        return rows.events / inflation, rows.effort / inflation


class BetaBinomial(Overdispersed):
    """Binomial rows whose probabilities vary."""

    link = "logit"

    def equations(self) -> list[str]:
        return ["events ~ BetaBinomial(effort, φ·p, φ·(1 − p)), φ = 1/overdispersion²", "logit p = ω + o"]

    def check_identified(self, rows: Rows, *, varies: bool) -> None:
        _require_trials(rows, "overdispersed")
        super().check_identified(rows, varies=varies)

    def kernel(self, xp: Backend, eta: Array, events: Array, effort: Array, values: Values) -> Array:
        phi = column(values["overdispersion"]) ** -2
        a, b = phi * self.weight(xp, eta), phi * self.weight(xp, -eta)
        rising = xp.gammaln(events + a) - xp.gammaln(a) + xp.gammaln(effort - events + b) - xp.gammaln(b)
        return rising - xp.gammaln(effort + phi) + xp.gammaln(phi)

    def draw(self, rng: np.random.Generator, weight: np.ndarray, effort: np.ndarray, values: Values) -> Array:
        shapes = np.maximum([weight, 1 - weight], 1e-12) / values["overdispersion"] ** 2
        return rng.binomial(effort.astype(int), rng.beta(*shapes))

    def distribution(self, weight: Array, effort: Array, values: Values) -> tuple[str, dict[str, Any]]:
        phi = values["overdispersion"] ** -2
        return "BetaBinomial", {"n": effort, "alpha": phi * weight, "beta": phi * (1 - weight)}


class NegativeBinomial(Overdispersed):
    """Poisson rows whose rates vary."""

    link = "log"

    def equations(self) -> list[str]:
        return ["events ~ NegativeBinomial(effort · λ, φ), φ = 1/overdispersion²", "log λ = ω + o"]

    def kernel(self, xp: Backend, eta: Array, events: Array, effort: Array, values: Values) -> Array:
        phi = column(values["overdispersion"]) ** -2
        rising = xp.gammaln(events + phi) - xp.gammaln(phi) - events * xp.log(phi)
        return rising + events * eta - (events + phi) * xp.log1p(effort * xp.exp(eta) / phi)

    def draw(self, rng: np.random.Generator, weight: np.ndarray, effort: np.ndarray, values: Values) -> Array:
        phi = values["overdispersion"] ** -2
        return _poisson(rng, rng.gamma(phi, weight * effort / phi))

    def distribution(self, weight: Array, effort: Array, values: Values) -> tuple[str, dict[str, Any]]:
        return "NegativeBinomial", {"mu": weight * effort, "alpha": values["overdispersion"] ** -2}


class ZeroInflated(RowLikelihood):
    """Another likelihood, whose rows are set to zero with a fixed probability."""

    def __init__(self, base: RowLikelihood) -> None:
        self.base, self.link = base, base.link

    def equations(self) -> list[str]:
        return ["events = 0 with probability zero_inflation, and otherwise", *self.base.equations()]

    def priors(self, rows: Rows) -> dict[str, Prior]:
        return self.base.priors(rows) | {"zero_inflation": Prior("Beta", alpha=1, beta=2)}

    def check_identified(self, rows: Rows, *, varies: bool) -> None:
        self.base.check_identified(rows, varies=varies)
        if self.link == "logit":
            _require_trials(rows, "zero_inflated")
        if varies:
            _require_repeats(rows, "zero_inflated")

    def pseudo_counts(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        # A zero where the dyad's other rows predict many events says little about its weight.
        chance = np.exp(-rows.effort * _edge_rates(rows, rows.events > 0))
        trust = np.where(rows.events > 0, 1, np.maximum(1.3 * chance / (0.3 + chance), 1e-6))
        return self.base.pseudo_counts(Rows(rows.edge, rows.n_edges, rows.events, rows.effort * trust))

    def kernel(self, xp: Backend, eta: Array, events: Array, effort: Array, values: Values) -> Array:
        lost = column(values["zero_inflation"])
        kept = xp.log1p(-lost) + self.base.kernel(xp, eta, events, effort, values)
        return xp.where(events > 0, kept, xp.log(lost) + xp.softplus(kept - xp.log(lost)))

    def draw(self, rng: np.random.Generator, weight: np.ndarray, effort: np.ndarray, values: Values) -> Array:
        return self.base.draw(rng, weight, effort, values) * (
            rng.random(len(effort)) >= values["zero_inflation"]
        )

    def distribution(self, weight: Array, effort: Array, values: Values) -> tuple[str, dict[str, Any]]:
        import pymc as pm

        name, arguments = self.base.distribution(weight, effort, values)
        lost = values["zero_inflation"]
        parts = [pm.DiracDelta.dist(0), getattr(pm, name).dist(**arguments)]
        return "Mixture", {"w": [lost, 1 - lost], "comp_dists": parts}


def _require_trials(rows: Rows, option: str) -> None:
    if rows.effort.max() < 2:
        raise ModelError(
            f"{option}=True needs rows with an effort above 1: on single trials it only rescales the "
            f"probability. Add up the trials of each day or session, or leave {option} out."
        )


@dataclass(frozen=True)
class Bouts(Likelihood):
    """Bouts that begin at a rate λ and last μ on average, so that the share of time is t = λ·μ.

    If `varies`, each edge has its own 1/μ, with a Gamma prior that is integrated out in closed form.
    """

    varies: bool = True
    link = "logit"
    mergeable: ClassVar[bool] = True
    additive: ClassVar[bool] = False

    def equations(self) -> list[str]:
        length = "1/μ ~ Gamma(mean 1/bout_length, CV bout_length_cv)" if self.varies else "μ = bout_length"
        return [
            "bouts ~ Poisson(effort · λ), λ = invlogit(ω)/μ",
            "length of a bout ~ Exponential(mean t/λ)",
            "logit t = ω + o",
            length,
        ]

    def level(self, rows: Rows) -> float:
        share = np.clip(rows.events.sum() / rows.effort.sum(), 1e-9, 0.99)
        return float(np.log(share / (1 - share)))

    def typical_length(self, rows: Rows) -> float:
        """Return the overall mean length of a bout."""
        return float(rows.events.sum() / max(rows.extra["ended"].sum(), 1))

    def priors(self, rows: Rows) -> dict[str, Prior]:
        length = {"bout_length": Prior("LogNormal", mu=np.log(self.typical_length(rows)), sigma=1)}
        return length | ({"bout_length_cv": Prior("HalfNormal", sigma=0.5)} if self.varies else {})

    def pseudo_counts(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        # A total of K exponential bouts is about as noisy as a count of K/2.
        scale = 0.6 / self.typical_length(rows)
        return rows.events * scale, rows.effort * scale

    def term_edges(self, rows: Rows) -> np.ndarray:
        return np.arange(rows.n_edges)

    def terms(self, xp: Backend, omega: Array, offset: Array | None, rows: Rows, values: Values) -> Array:
        free, ends, exposure = self.evidence_on_length(xp, omega, offset, rows)
        length = column(values["bout_length"])
        if not self.varies:
            return free - ends * xp.log(length) - exposure / length
        shape = column(values["bout_length_cv"]) ** -2
        rising = xp.gammaln(shape + ends) - xp.gammaln(shape) - ends * xp.log(shape * length)
        return free + rising - (shape + ends) * xp.log1p(exposure / (shape * length))

    def evidence_on_length(
        self, xp: Backend, omega: Array, offset: Array | None, rows: Rows
    ) -> tuple[Array, Array, Array]:
        """Return a, b and c such that each edge's log-likelihood is a − b·log μ − c/μ."""
        totals = rows.by_edge()
        log_share = -xp.softplus(-omega)
        free = xp.data("edge_bouts", totals.extra["bouts"]) * log_share
        if offset is None:
            time = xp.data("edge_time", totals.events)
        else:
            edge = xp.data("row_edge", rows.edge)
            log_ratio = log_share[..., edge] + xp.softplus(-omega[..., edge] - offset)
            free = free + xp.sum_by(xp.data("row_ended", rows.extra["ended"]) * log_ratio, edge, rows.n_edges)
            time = xp.sum_by(xp.data("row_time", rows.events) * xp.exp(log_ratio), edge, rows.n_edges)
        ends = xp.data("edge_ends", totals.extra["bouts"] + totals.extra["ended"])
        return free, ends, time + xp.data("edge_effort", totals.effort) * xp.exp(log_share)

    def draw_lengths(
        self, rng: np.random.Generator, ends: Array, exposure: np.ndarray, values: Values
    ) -> np.ndarray:
        """Draw each edge's mean bout length, given b and c of `evidence_on_length`."""
        length = column(values["bout_length"])
        if not self.varies:
            return np.broadcast_to(length, exposure.shape)
        shape = column(values["bout_length_cv"]) ** -2
        return (shape * length + exposure) / np.maximum(rng.gamma(shape + ends, size=exposure.shape), 1e-100)

    def log_constant(self, rows: Rows) -> np.ndarray:
        bouts, watched = rows.extra["bouts"], rows.effort > 0
        spread = np.where(bouts > 1, (bouts - 1) * np.log(np.where(bouts > 1, rows.events, 1)), 0)
        # Single bouts have no effort of their own; they count toward their edge's row of effort.
        counted = bouts + np.bincount(rows.edge, bouts * ~watched, rows.n_edges)[rows.edge]
        poisson = counted * np.log(np.where(watched, rows.effort, 1)) - NUMPY.gammaln(counted + 1)
        return spread - NUMPY.gammaln(np.maximum(bouts, 1)) + poisson * watched

    def simulate(
        self, rng: np.random.Generator, omega: np.ndarray, offset: Array | None, rows: Rows, values: Values
    ) -> Rows:
        length = self.draw_lengths(rng, 0, np.zeros(rows.n_edges), values)[rows.edge]
        share = self.weight(NUMPY, omega[rows.edge])
        bouts = _poisson(rng, rows.effort * share / length) * 1.0
        if offset is not None:
            single = rows.effort == 0
            # New bouts have no covariates, so they borrow those of recorded ones.
            offset = rng.choice(offset[single], len(rows)) if single.any() else offset
            length = length * self.weight(NUMPY, omega[rows.edge] + offset) / share
        time = np.minimum(rng.gamma(bouts, length), rows.effort)
        return Rows(rows.edge, rows.n_edges, time, rows.effort, {"bouts": bouts, "ended": bouts})


# ruff: enable[D102]

LIKELIHOODS: dict[str, Likelihood] = {
    "binomial": Binomial(),
    "poisson": Poisson(),
    "overdispersed binomial": BetaBinomial(),
    "overdispersed poisson": NegativeBinomial(),
    "zero-inflated binomial": ZeroInflated(Binomial()),
    "zero-inflated poisson": ZeroInflated(Poisson()),
    "zero-inflated overdispersed binomial": ZeroInflated(BetaBinomial()),
    "zero-inflated overdispersed poisson": ZeroInflated(NegativeBinomial()),
    "bouts": Bouts(),
    "bouts of one length": Bouts(varies=False),
}
"""Every observation model, by name."""
