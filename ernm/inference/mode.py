"""Finding the posterior mode, the curvature there, and how fast the network chain mixes.

Newton's method runs on many short chains from the data. Short chains cannot stray, and give contrastive
divergence estimates; they are lengthened, a step behind the estimate, until they forget their start.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bison_pymc.common.errors import listed
from ernm.engine.autocorrelation import decay_time
from ernm.errors import DegeneracyError
from ernm.inference.choices import PseudoLikelihood, invert, solve
from ernm.inference.crew import LEAST_WORKERS, Crew, Worker

if TYPE_CHECKING:
    from ernm.models import Model

_POINTS = 32
_MOST_ROUNDS = 80
_MOST_SWEEPS = 1500
_MOST_PROPOSALS = 3_000_000
_COSTLY_PROPOSALS = 200_000
_LARGEST_STEP_IN_LOG_ODDS = 1.5


@dataclass(eq=False)
class Survey:
    """The statistics along several chains from the data, at one value of the coefficients.

    Attributes
    ----------
    paths : ndarray
        (chain, point, statistic) after burn-in, for the chains that stayed near the data.
    strays : ndarray
        The last statistics of those that did not.
    data : ndarray
        The observed statistics, in a row for each imputation.
    thin : int
        Proposals between points.
    """

    theta: np.ndarray
    paths: np.ndarray
    strays: np.ndarray
    data: np.ndarray
    thin: int

    @property
    def draws(self) -> np.ndarray:
        """The simulated statistics, one draw to a row."""
        return self.paths.reshape(-1, len(self.theta))

    @cached_property
    def information(self) -> np.ndarray:
        """The covariance of the statistics, which is the Fisher information."""
        return _covariance(self.draws)

    @cached_property
    def modes(self) -> np.ndarray:
        """Uncorrelated combinations of the statistics with unit variance, slowest first, as columns."""
        scale = np.sqrt(np.maximum(self.information.diagonal(), 1e-18))
        values, vectors = np.linalg.eigh(self.information / np.outer(scale, scale))
        whiten = vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9]) / scale[:, None]
        jumps = (self.paths[:, 2:] - self.paths[:, :-2]).reshape(-1, len(scale)) @ whiten
        return whiten @ np.linalg.eigh(jumps.T @ jumps)[1]

    @cached_property
    def mode_times(self) -> np.ndarray:
        """Each mode's autocorrelation time, in proposals."""
        return self.thin * decay_time(self.paths @ self.modes)

    @property
    def time(self) -> float:
        """The longest autocorrelation time, in proposals."""
        return float(self.mode_times[:2].max(initial=self.thin))

    @property
    def long_run_covariance(self) -> np.ndarray:
        """The variance of the statistics' mean over a long run, times the run's length."""
        loadings = self.information @ self.modes
        return loadings * self.mode_times @ loadings.T

    def hessian(self, model: Model, most_missing: float) -> np.ndarray:
        """Return the posterior's curvature, of which missing data may take at most this share."""
        complete = self.information + model.prior.smooth(self.theta)[1]
        if len(self.data) == 1:
            return complete
        root = np.linalg.cholesky(complete)
        lost, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, _covariance(self.data)).T))
        return root @ vectors * (1 - np.minimum(lost, most_missing)) @ (root @ vectors).T

    def newton(self, model: Model, most_missing: float = 0.6) -> tuple[np.ndarray, float]:
        """Return the step to the mode, and its squared length in posterior standard deviations."""
        gradient = self.data.mean(axis=0) - self.draws.mean(axis=0) + model.prior.smooth(self.theta)[0]
        step = solve(self.hessian(model, most_missing), gradient)
        return step, float(step @ gradient)


def _covariance(rows: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(rows, rowvar=False))


def survey(crew: Crew, theta: np.ndarray, chains: int, burn: float, length: float, points: int) -> Survey:
    """Run this many chains from the data, and record each at `points` places after its burn-in."""
    free, thin = len(theta), max(1, round(length / points))

    def run(worker: Worker) -> list[tuple[np.ndarray, int, np.ndarray]]:
        results = []
        worker.impute(theta, 3)
        for _ in range(-(-chains // LEAST_WORKERS)):
            data = (
                worker.data.sample(points // 8, worker.refresh) if worker.refresh else worker.data.statistics
            )
            chain = worker.restart(theta)
            chain.run(int(burn))
            results.append((chain.sample(points, thin)[:, :free], chain.stopped, data[..., :free]))
            crew.tick()
        return results

    paths, stopped, data = map(np.array, zip(*(row for rows in crew.each(run) for row in rows), strict=True))
    data = data.reshape(-1, free) if crew.model.n_latent else data[:1]
    return Survey(theta, paths[stopped == 0], paths[stopped != 0, -1], data, thin)


def independent_fit(model: Model, pseudo: PseudoLikelihood) -> np.ndarray:
    """Fit the submodel without dependence terms, whose coefficients are then 0."""
    ridge = np.diag(model.scales**2 * np.where(model.dependent[: len(model.labels)], 1e12, 1e-2))
    theta, _ = pseudo.maximise(np.zeros(len(ridge)), lambda at: (-ridge @ at, ridge), tolerance=1e-3)
    return theta * ~model.dependent[: len(theta)]


def starting_point(model: Model, pseudo: PseudoLikelihood) -> np.ndarray:
    """Return the mode of the pseudo-posterior, with the dependence terms held back a little."""
    ridge = np.diag(model.scales**2 * model.dependent[: len(model.labels)] / 4)

    def penalty(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient, curvature = model.prior.smooth(theta)
        return gradient - ridge @ theta, curvature + ridge

    return pseudo.maximise(model.prior.start, penalty, model.prior.step, tolerance=1e-3)[0]


def find_mode(crew: Crew, pseudo: PseudoLikelihood, effective_draws: int) -> Survey:
    """Return a survey of about this many effective draws, taken at the posterior mode."""
    model, rows = crew.model, pseudo.rows
    theta, size = starting_point(model, pseudo), len(model.labels)
    rows = np.vstack([rows, np.diag(model.scales)[~rows.any(axis=0)]])
    chains, half = max(16, 2 * size), max(model.sweep / 2, _POINTS)
    time, tries, escapes, retreat = None, 0, 0, None
    crew.stage("Finding the mode")
    for _ in range(_MOST_ROUNDS):
        if time is None:
            found = survey(crew, theta, chains, half, half, _POINTS)
        else:
            found = survey(crew, theta, 16, 1.5 * time, effective_draws * time / 16, effective_draws // 2)
        lost = len(found.strays) >= len(found.paths)
        # In a small network some chains may stray and the fit go on; in a large one that is hopeless.
        escapes += 3 * (len(found.strays) > 1) if half > _COSTLY_PROPOSALS else lost
        if escapes > (5 if half > _COSTLY_PROPOSALS else 8):
            raise degeneracy(model, found.strays.mean(axis=0), theta, "chains run away from the data")
        if lost:
            safe = independent_fit(model, pseudo) + 0.6 * (theta - independent_fit(model, pseudo))
            theta, retreat = (
                model.prior.step(theta, ((safe if retreat is None else retreat) - theta) / 2),
                None,
            )
            continue
        step, distance = found.newton(model)
        if escapes >= 3 and half <= _COSTLY_PROPOSALS:
            # The mode lies where chains run away, so settle for this side of it.
            step, distance = 0 * step, 0
        if time is not None and distance < max(1, 8 * size / effective_draws) and found.time < 1.6 * time:
            return found
        step /= max(1, np.abs(rows @ step).max() / _LARGEST_STEP_IN_LOG_ODDS)
        theta, retreat, tries = model.prior.step(theta, step), theta if step.any() else None, tries + 1
        if time is not None:
            time, needed = found.time, 4 * found.time
        elif found.time < 0.6 * half:
            time, needed = found.time if distance < 2 + size / 2 else None, half
        elif distance < 2 + size or tries >= 4:
            half, needed, tries = 3 * half, 3 * half, 0
        else:
            needed = half
        if needed > max(_MOST_SWEEPS * model.sweep, _MOST_PROPOSALS):
            break
    farthest = found.draws[np.argmax(np.abs((found.draws - found.data[0]) @ found.modes[:, :1]).sum(axis=1))]
    raise degeneracy(model, farthest, theta, "chains from the data drift away and do not settle")


def degeneracy(model: Model, statistics: np.ndarray, theta: np.ndarray, symptom: str) -> DegeneracyError:
    """Word the error for a model that prefers networks with these statistics, blaming what gains most."""
    observed = model.origin().statistics[: len(theta)]
    gains = np.where(model.dependent[: len(theta)], theta * (statistics - observed), -np.inf)
    culprit = int(np.argmax(gains))
    label = model.labels[culprit]
    term = next(term for term in model.terms if label in term.labels)
    remedy = f"taper={[*model.tapered, label]}" if model.tapered or term.ties < 2 else "taper=True"
    if label in model.tapered:
        remedy = f"a taper_scale below {model.options['taper_scale']:g}"
    milder = "a geometrically weighted term with a smaller decay" if term.ties == 2 else "homophily()"
    shown = dict.fromkeys([culprit, 0])
    counts = listed(
        f"{model.labels[k]} {statistics[k]:,.0f} against {observed[k]:,.0f} observed" for k in shown
    )
    return DegeneracyError(
        f"The model is degenerate, mainly through {term.text}: near the coefficients that fit the data, "
        f"{symptom} ({counts}). Fit it with {remedy}, or replace that term by {milder}."
    )


def posterior_approximation(model: Model, found: Survey) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and covariance of a Gaussian approximation to the posterior."""
    return model.prior.step(found.theta, found.newton(model)[0]), invert(found.hessian(model, 0.9))
