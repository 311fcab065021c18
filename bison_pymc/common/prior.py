"""Priors as plain data."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from bison_pymc.common.arguments import require_choice
from bison_pymc.common.errors import ModelError, listed, unknown

type Support = Literal["real", "positive", "unit", "bounded", "simplex"]


@dataclass(frozen=True)
class _Distribution:
    """Parameters under PyMC's names, with their defaults (None: required), and SciPy's equivalent."""

    parameters: Mapping[str, float | None]
    support: Support
    freeze: Callable[..., Any]


_DISTRIBUTIONS = {
    "Normal": _Distribution({"mu": 0, "sigma": 1}, "real", lambda s, mu, sigma: s.norm(mu, sigma)),
    "StudentT": _Distribution(
        {"nu": None, "mu": 0, "sigma": 1}, "real", lambda s, nu, mu, sigma: s.t(nu, mu, sigma)
    ),
    "Cauchy": _Distribution({"alpha": 0, "beta": 1}, "real", lambda s, alpha, beta: s.cauchy(alpha, beta)),
    "Laplace": _Distribution({"mu": 0, "b": 1}, "real", lambda s, mu, b: s.laplace(mu, b)),
    "MvNormal": _Distribution(
        {"mu": None, "cov": None}, "real", lambda s, mu, cov: s.multivariate_normal(mu, cov)
    ),
    "Uniform": _Distribution(
        {"lower": None, "upper": None},
        "bounded",
        lambda s, lower, upper: s.uniform(lower, np.subtract(upper, lower)),
    ),
    "HalfNormal": _Distribution({"sigma": 1}, "positive", lambda s, sigma: s.halfnorm(0, sigma)),
    "HalfCauchy": _Distribution({"beta": 1}, "positive", lambda s, beta: s.halfcauchy(0, beta)),
    "Exponential": _Distribution({"lam": 1}, "positive", lambda s, lam: s.expon(0, np.divide(1, lam))),
    "LogNormal": _Distribution(
        {"mu": 0, "sigma": 1}, "positive", lambda s, mu, sigma: s.lognorm(sigma, 0, np.exp(mu))
    ),
    "Gamma": _Distribution(
        {"alpha": None, "beta": None},
        "positive",
        lambda s, alpha, beta: s.gamma(alpha, 0, np.divide(1, beta)),
    ),
    "Beta": _Distribution({"alpha": None, "beta": None}, "unit", lambda s, alpha, beta: s.beta(alpha, beta)),
    "Dirichlet": _Distribution({"a": None}, "simplex", lambda s, a: s.dirichlet(a)),
}
_SIGNED = {"mu", "lower", "upper", "cov"}


@dataclass(frozen=True, init=False, repr=False)
class Prior:
    """A prior distribution, named and parametrised as in PyMC.

    Parameters
    ----------
    distribution : str
        Normal, StudentT, Cauchy, Laplace, MvNormal, Uniform, HalfNormal, HalfCauchy, Exponential,
        LogNormal, Gamma, Beta or Dirichlet.
    **parameters : float or array_like
        The distribution's parameters, such as ``mu`` and ``sigma``.

    Examples
    --------
    >>> Prior("Normal", mu=0, sigma=2.5)
    Normal(mu=0, sigma=2.5)
    """

    distribution: str
    parameters: dict[str, Any] = field(hash=False)

    def __init__(self, distribution: str, **parameters: Any) -> None:
        require_choice("prior distribution", distribution, _DISTRIBUTIONS)
        defaults = _DISTRIBUTIONS[distribution].parameters
        for name in parameters.keys() - defaults.keys():
            raise ModelError(unknown(f"parameter of {distribution}", name, defaults))
        given = {**defaults, **parameters}
        if missing := [name for name, value in given.items() if value is None]:
            raise ModelError(f"A {distribution} prior needs a value for {listed(missing)}.")
        values = {name: _checked(distribution, name, value) for name, value in given.items()}
        if distribution == "Uniform" and np.any(np.greater_equal(values["lower"], values["upper"])):
            raise ModelError("A Uniform prior needs lower below upper.")
        object.__setattr__(self, "distribution", distribution)
        object.__setattr__(self, "parameters", values)

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={_brief(value)}" for name, value in self.parameters.items())
        return f"{self.distribution}({shown})"

    def __getitem__(self, name: str) -> Any:
        return self.parameters[name]

    @property
    def support(self) -> Support:
        """The kind of values that the distribution can take."""
        return _DISTRIBUTIONS[self.distribution].support

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest values that the distribution can take."""
        if self.support == "bounded":
            return float(np.min(self["lower"])), float(np.max(self["upper"]))
        return {"real": (-math.inf, math.inf), "positive": (0.0, math.inf)}.get(self.support, (0.0, 1.0))

    def to_scipy(self) -> Any:
        """Return the same distribution as a frozen ``scipy.stats`` object."""
        return _frozen(self)

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-ready data, from which ``Prior(**data)`` makes the prior again."""
        return {"distribution": self.distribution, **self.parameters}


def choose_priors(defaults: Mapping[str, Prior], given: Mapping[str, Prior] | None) -> dict[str, Prior]:
    """Lay the user's priors over the defaults, refusing unknown names and impossible values."""
    if given is not None and not isinstance(given, Mapping):
        raise ModelError(
            f"priors must be a dict from names to Prior objects; the names: {listed(defaults, 40)}."
        )
    for name, prior in (given or {}).items():
        require_choice("prior", name, defaults)
        if not isinstance(prior, Prior):
            raise ModelError(f"The prior for {name!r} must be a Prior, such as {defaults[name]!r}.")
        low, high = defaults[name].bounds
        outside = prior.bounds[0] < low or prior.bounds[1] > high
        if outside or (prior.support == "simplex") != (defaults[name].support == "simplex"):
            raise ModelError(
                f"The prior {prior!r} allows values that {name!r} cannot take ({low:g} to {high:g}). "
                f"Use one like its default, {defaults[name]!r}."
            )
        shape = np.broadcast_shapes(*(np.shape(value) for value in defaults[name].parameters.values()))
        if any(np.shape(value) not in ((), shape) for value in prior.parameters.values()):
            raise ModelError(
                f"The prior for {name!r} has the wrong length; its default is {defaults[name]!r}."
            )
    return {**defaults, **(given or {})}


@lru_cache(maxsize=256)
def _frozen(prior: Prior) -> Any:
    import scipy.stats

    return _DISTRIBUTIONS[prior.distribution].freeze(scipy.stats, **prior.parameters)


def _checked(distribution: str, name: str, value: Any) -> Any:
    signed = name in _SIGNED or (distribution, name) == ("Cauchy", "alpha")
    try:
        numbers = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if not np.isfinite(numbers).all() or (not signed and (numbers <= 0).any()):
        wanted = "a finite number" if signed else "a positive number"
        raise ModelError(f"{name} of a {distribution} prior must be {wanted}, not {value!r}.")
    return numbers.tolist()


def _brief(value: Any) -> str:
    return f"[{', '.join(map(_brief, value))}]" if isinstance(value, list) else f"{value:.4g}"
