"""The three models: ties and outcomes random together, ties alone, or outcomes alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from bison_pymc.common.arguments import Seed
from bison_pymc.common.errors import ModelError, listed, unknown
from ernm.analyses import Analyses
from ernm.chain import Chain
from ernm.moves import conditional_moves, free_moves
from ernm.network import Network
from ernm.simulation import Simulation, simulate
from ernm.specification import Specification
from ernm.taper import taper_weights

if TYPE_CHECKING:
    from ernm.causal import Trajectory
    from ernm.fit import Fit
    from ernm.inference.estimates import Estimate


class Model(Specification, Analyses):
    """P(ties, outcomes) ∝ exp(θ · statistics): what `ERNM`, `ERGM` and `MRF` share.

    Parameters
    ----------
    formula : str
        Terms joined by ``+``, such as ``"edges + gwesp(0.5) + homophily(smoke)"``.
    network : Network
        The data.
    outcome : str or list of str
        The random node attributes, each binary or categorical. Their missing values are integrated over.
    prior : Prior, list or dict, optional
        One prior for all coefficients, a list with one for each, or a dict by term or label. By default
        each is Normal(0, 10), divided by the size of the term's covariate if it has one.
    taper : bool or list of str
        Keep dependence terms near their observed values, which cures degeneracy. True tapers the terms of
        network structure, or without any the other dependence terms; a list names the terms.
    taper_scale : float
        r in the penalty (g − observed)² / (r² · observed). Larger is weaker.
    blocks : str, optional
        A node attribute across whose levels no tie can form.
    max_degree : int or dict, optional
        The most ties that a node can have; in a directed network ``{"out": 5}``, ``{"in": 5}`` or both.
    fixed : DataFrame or path, optional
        Dyads (``source, target``) that stay as observed.

    Attributes
    ----------
    labels : list of str
        The estimated coefficients, in formula order.
    terms : list of Term
        The formula's terms.
    outcomes : tuple of str
        The random attributes.
    options : dict
        The keyword arguments other than `outcome`, for building a related model.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (
            type(self),
            self.formula,
            self.network,
            self.outcomes,
            self.options,
            self._inherited,
        )

    def replace(self, **changes: Any) -> Self:
        """Return the model that the constructor gives with these arguments changed."""
        given = {"formula": self.formula, "network": self.network, "outcome": self.outcomes, **self.options}
        return type(self)(**given | changes)

    def with_network(self, network: Network) -> Self:
        """Return this same distribution for other data: its levels and its taper's centre are kept."""
        model = self.replace(network=network, _inherited=self.inheritance)
        if model.columns != self.columns:
            odd = listed(sorted(set(model.columns) ^ set(self.columns)))
            raise ModelError(f"The new network changes the statistics {odd}. Build a new model for it.")
        return model

    @property
    def inheritance(self) -> dict[str, Any]:
        """What the model takes from its data: each attribute's levels, and the taper's centre."""
        levels = {name: list(found.levels) for name, found in self.attributes.items()}
        return {"levels": levels} | ({"centre": self.centre.tolist()} if self.tapered else {})

    @cached_property
    def moves(self) -> dict[str, Any]:
        """The settings of a chain's proposals."""
        return free_moves(self)

    @cached_property
    def centre(self) -> np.ndarray:
        """The statistics on which a taper is centred, in the order of `columns`."""
        return np.array(self._inherited.get("centre", self.origin().statistics))

    @cached_property
    def _origins(self) -> dict[tuple[str, ...], Chain]:
        return {}

    def origin(self, switchable: Sequence[str] = ()) -> Chain:
        """Return the state that holds the data. Chains copy it; never move it."""
        key = tuple(switchable)
        if key not in self._origins:
            origin = Chain(self, 0, key)
            origin.toggle_all(self.constraints.start)
            self._origins.setdefault(key, origin)
        return self._origins[key]

    def chain(
        self,
        theta: Any = None,
        *,
        seed: Seed = None,
        switchable: Sequence[str] = (),
        conditional: bool = False,
    ) -> Chain:
        """Start a Markov chain at the data.

        Parameters
        ----------
        theta : array_like, dict or Series, optional
            The coefficients; zeros by default.
        seed : int, optional
            Seed of the chain's own random numbers.
        switchable : list of str
            Fixed attributes that the caller will change; the chain itself never does.
        conditional : bool
            Move only the missing outcomes and the missing or uncertain ties.
        """
        if conditional and not self.n_latent:
            raise ModelError("Nothing is missing or uncertain, so a conditional chain has nothing to move.")
        chain = Chain(self, seed, switchable)
        chain.origin = self.origin(switchable)
        chain.reset()
        if self.tapered:
            chain.tapered, chain.centre, chain.taper = 1, self.centre, taper_weights(self)
        for name, value in (conditional_moves(self) if conditional else {}).items():
            setattr(chain, name, value)
        if theta is not None:
            chain.set_theta(self.coefficients(theta))
        return chain

    def coefficients(self, theta: Any) -> np.ndarray:
        """Check coefficients, given in formula order or by label, and return them as a vector."""
        if isinstance(theta, Mapping) or (
            isinstance(theta, pd.Series) and theta.index.dtype.kind not in "iu"
        ):
            for name in set(theta.keys()) - set(self.labels):
                raise ModelError(unknown("coefficient", name, self.labels))
            theta = [theta.get(label, np.nan) for label in self.labels]
        try:
            values = np.atleast_1d(np.array(theta, dtype=float))
        except (TypeError, ValueError):
            values = np.array([np.nan])
        if values.shape != (len(self.labels),) or not np.isfinite(values).all():
            raise ModelError(f"theta needs one finite number for each of {listed(self.labels, 40)}.")
        return values

    def statistics(self) -> pd.Series:
        """Return the observed statistics in formula order, with a first guess at anything missing."""
        observed = pd.Series(self.origin().statistics, pd.Index(self.columns, name="term"), name="observed")
        return observed[self.formula_order].round(10) + 0.0

    def simulate(
        self,
        theta: Any,
        *,
        draws: int = 1000,
        thin: int | None = None,
        burn: int | None = None,
        seed: Seed = None,
        networks: bool = False,
        progress: bool | None = None,
    ) -> Simulation:
        """Simulate from the model, by one chain that starts at the data.

        Parameters
        ----------
        theta : array_like, dict or Series
            The coefficients.
        draws : int
            How many draws to keep.
        thin, burn : int, optional
            Proposals between draws and before the first; by default 10 and 500 sweeps.
        seed : int, optional
            Seed of the random numbers.
        networks : bool
            Keep every network, and not only the statistics and the last network.
        progress : bool, optional
            Whether to show progress; by default, where a person is watching.
        """
        thin = 10 * self.sweep if thin is None else thin
        burn = 500 * self.sweep if burn is None else burn
        return simulate(self, self.coefficients(theta), draws, thin, burn, seed, networks, progress)

    def fit(
        self,
        *,
        seed: Seed = None,
        draws: int | None = None,
        chains: int = 4,
        progress: bool | None = None,
        proposal: Literal["bridged", "random_walk"] = "bridged",
        auxiliary: int | None = None,
        cores: int | None = None,
    ) -> Fit:
        """Sample the posterior, by the exchange algorithm unless the likelihood is exact.

        Parameters
        ----------
        seed : int, optional
            The same seed gives the same draws on any number of cores.
        draws : int, optional
            Draws in each chain. By default, sample until R-hat ≤ 1.01 and ESS ≥ 400.
        chains : int
            The number of chains.
        progress : bool, optional
            Whether to show progress; by default, where a person is watching.
        proposal : {"bridged", "random_walk"}
            Long steps with a bridged auxiliary chain, or the Fisher-scaled random walk.
        auxiliary : int, optional
            Proposals in each auxiliary chain. By default it is measured, and checked afterwards.
        cores : int, optional
            The most threads to use; by default, one for each core.

        Raises
        ------
        ModelError
            If terms are collinear.
        DegeneracyError
            If the model puts its weight on networks unlike the data.
        """
        from ernm.inference.posterior import fit

        return fit(self, seed, draws, chains, progress, proposal, auxiliary, cores)

    def mple(self, *, seed: Seed = 0) -> Estimate:
        """Maximise the pseudo-likelihood. Its standard errors are too small under dependence."""
        from ernm.inference.estimates import mple

        return mple(self, seed)

    def mle(self, *, seed: Seed = None, progress: bool | None = None, cores: int | None = None) -> Estimate:
        """Maximise the likelihood, by Monte Carlo unless it is exact."""
        from ernm.inference.estimates import mle

        return mle(self, seed, progress, cores)

    def evolve(self, theta: Any, **options: Any) -> Trajectory:
        """Run the process in which ties and outcomes take turns to change, and keep its trajectory."""
        from ernm.causal import evolve

        return evolve(self, theta, **options)


class ERNM(Model):
    """An exponential-family random network model: ties and outcomes are random together.

    See `Model` for the parameters.
    """


class ERGM(Model):
    """An exponential-family random graph model: ties are random, and every attribute is fixed.

    See `Model` for the parameters; it takes no `outcome`.
    """

    has_outcomes = False


class MRF(Model):
    """A Markov random field: outcomes are random, and every tie is fixed.

    See `Model` for the parameters; it takes no constraints on ties.
    """

    random_ties = False


def _rebuild(
    kind: type[Model], formula: str, network: Network, outcomes: Any, options: Any, inherited: Any
) -> Model:
    return kind(formula, network, outcomes, **options, _inherited=inherited)
