"""The three models: ties and outcomes random together, ties alone, or outcomes alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from bison_pymc.common.errors import ModelError, listed, unknown
from bison_pymc.common.tables import TableLike
from bison_pymc.common.text import html_text
from ernm.chain import Chain, Seed
from ernm.constraints import Constraints, MaxDegree
from ernm.formula import parse
from ernm.moves import conditional_moves, free_moves
from ernm.network import Network
from ernm.priors import JointPrior, PriorLike
from ernm.simulation import Simulation, simulate
from ernm.taper import TaperLike, choose_tapered, taper_weights
from ernm.terms import Context, Term, build_term
from ernm.terms.base import check_size

if TYPE_CHECKING:
    from ernm.fit import Fit
    from ernm.inference.estimates import Estimate

MAX_OUTCOME_LEVELS = 50


class Model:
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

    random_ties: ClassVar[bool] = True
    has_outcomes: ClassVar[bool] = True

    def __init__(
        self,
        formula: str,
        network: Network,
        outcome: str | Sequence[str] | None = None,
        *,
        prior: PriorLike = None,
        taper: TaperLike = False,
        taper_scale: float = 2.0,
        blocks: str | None = None,
        max_degree: MaxDegree = None,
        fixed: TableLike | None = None,
        _inherited: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(network, Network):
            raise ModelError(
                f"The data must be an ernm.Network, not {type(network).__name__}. Build one with "
                "Network.from_tables, from_matrix or from_networkx."
            )
        self.formula, self.network, self._inherited = formula, network, _inherited or {}
        self.outcomes = self._read_outcomes(outcome)
        context = Context(network, self.outcomes, self._inherited.get("levels", {}))
        for name in self.outcomes:
            context.attribute(name)
        self.terms = [build_term(call, context) for call in parse(formula)]
        self.attributes = context.attributes
        self.labels = [label for term in self.terms if term.offset is None for label in term.labels]
        self.constraints = Constraints.read(network, blocks, max_degree, fixed)
        self.options: dict[str, Any] = {
            "prior": prior,
            "taper": taper,
            "taper_scale": taper_scale,
            "blocks": blocks,
            "max_degree": max_degree,
            "fixed": None if fixed is None else network.dyad_table(self.constraints.fixed),
        }
        self._check_terms()
        self._check_sample_space()
        self.prior = JointPrior.read(prior, [term for term in self.terms if term.offset is None])
        self.tapered = choose_tapered(self, taper, taper_scale)

    def _read_outcomes(self, outcome: str | Sequence[str] | None) -> tuple[str, ...]:
        names = [outcome] if isinstance(outcome, str) else list(outcome or ())
        if names and not self.has_outcomes:
            raise ModelError("An ERGM holds every attribute fixed. For a random outcome, use ERNM.")
        if self.has_outcomes and not names:
            raise ModelError("Name the random attribute with outcome=. For ties alone, use ERGM.")
        return tuple(dict.fromkeys(self.network.attribute(name).name for name in names))

    def _check_terms(self) -> None:
        if not self.labels:
            raise ModelError("The formula needs a term that is not an offset.")
        check_size(len(self.columns))
        for label in pd.Index(self.columns)[pd.Index(self.columns).duplicated()]:
            raise ModelError(f"The formula repeats a statistic: {label} = {label}. Remove one of them.")
        for term in self.terms:
            if self.order(term) == 0:
                raise ModelError(
                    f"{term.text} is constant in this {type(self).__name__}, since nothing in it is random. "
                    "Remove it, or use an ERNM whose outcome= includes its attribute."
                )
        for name in self.outcomes:
            if not 2 <= len(self.attributes[name].levels) <= MAX_OUTCOME_LEVELS:
                raise ModelError(
                    f"An outcome must be binary or categorical, with 2 to {MAX_OUTCOME_LEVELS} levels, but "
                    f"{name!r} has {len(self.attributes[name].levels)}. Recode it."
                )
            if not any(name in term.attributes for term in self.terms):
                raise ModelError(
                    f"No term involves the outcome {name!r}. Add one, such as nodecount({name})."
                )

    def _check_sample_space(self) -> None:
        given = [name for name in ("blocks", "max_degree", "fixed") if self.options[name] is not None]
        if not self.random_ties and given:
            raise ModelError(f"An MRF holds every tie fixed, so it has no use for {listed(given)}.")
        if not self.random_ties and len(self.network.uncertain):
            raise ModelError("An MRF conditions on the ties, but some are missing or uncertain. Use an ERNM.")
        if "blocks" in given and self.network.attribute(self.options["blocks"]).name in self.outcomes:
            raise ModelError("blocks must be a fixed attribute, not an outcome.")
        if (
            self.random_ties
            and self.constraints.n_dyads <= self.constraints.within_blocks(self.constraints.fixed).sum()
        ):
            raise ModelError("The constraints leave no dyad free to change. Relax them, or use an MRF.")

    def __repr__(self) -> str:
        random = ["ties"] * self.random_ties + list(self.outcomes)
        penalty = " − taper" if self.tapered else ""
        lines = [
            f"{type(self).__name__}: P({', '.join(random)}) ∝ exp(θ · g{penalty})",
            f"  {self.network!r}",
        ]
        width = max(map(len, self.labels))
        lines += [
            f"  {k:{width}}  θ ~ {prior!r}" for k, prior in zip(self.labels, self.prior.each, strict=True)
        ]
        lines += [f"  {term.text}" for term in self.terms if term.offset is not None]
        if np.count_nonzero(np.triu(self.prior.precision, 1)):
            lines.append("  The normal priors are correlated.")
        if self.tapered:
            lines.append(
                f"  taper = Σ (g − observed)² / (r² · observed), r = {self.options['taper_scale']:g},"
            )
            lines.append(f"    over {listed(self.tapered, 40)}")
        lines += [f"  {key} = {self.options[key]}" for key in ("blocks", "max_degree") if self.options[key]]
        lines += [f"  {len(self.constraints.fixed):,} fixed dyads"] * bool(len(self.constraints.fixed))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{html_text(self)}</pre>"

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

    def order(self, term: Term) -> int:
        """Return 0 if a term is constant, 1 if it leaves ties and outcomes independent, and more if not."""
        return self.random_ties * term.ties + sum(name in self.outcomes for name in term.attributes)

    @cached_property
    def columns(self) -> list[str]:
        """The statistics in the engine's order: those with estimated coefficients, then the offsets."""
        return self.labels + [
            label for term in self.terms if term.offset is not None for label in term.labels
        ]

    @property
    def formula_order(self) -> list[str]:
        """The statistics in the formula's order."""
        return [label for term in self.terms for label in term.labels]

    @property
    def offsets(self) -> np.ndarray:
        """The offsets' coefficients."""
        return np.array([value for term in self.terms if term.offset is not None for value in term.offset])

    @cached_property
    def scales(self) -> np.ndarray:
        """The size of a typical change in each of the estimated statistics."""
        return np.array([term.scale for term in self.terms if term.offset is None for _ in term.labels])

    @cached_property
    def dependent(self) -> np.ndarray:
        """Which of `columns` make ties or outcomes depend on each other."""
        labels = {label for term in self.terms if self.order(term) > 1 for label in term.labels}
        return np.array([label in labels for label in self.columns])

    @cached_property
    def missing_values(self) -> np.ndarray:
        """A row (outcome, node) of positions for each missing outcome."""
        gaps = [self.network.attribute(name).codes < 0 for name in self.outcomes]
        return np.argwhere(np.reshape(gaps, (len(gaps), self.network.n)))

    @cached_property
    def uncertain_ties(self) -> tuple[np.ndarray, np.ndarray]:
        """The missing and uncertain dyads that could hold a tie, and their log likelihood ratios."""
        possible = self.constraints.within_blocks(self.network.uncertain)
        return self.network.uncertain[possible], self.network.log_ratio[possible]

    @property
    def n_latent(self) -> int:
        """The number of ties and outcomes that were not observed exactly."""
        return len(self.missing_values) + len(self.uncertain_ties[0])

    @property
    def sweep(self) -> int:
        """The number of proposals in about one pass over the ties and outcomes."""
        ties = 2 * max(len(self.constraints.start), self.network.n)
        return self.random_ties * ties + len(self.outcomes) * self.network.n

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

    def effects(self, theta: Any, **options: Any) -> Any:
        """Estimate the effects of peers and of a treatment at known coefficients; see `Fit.effects`."""
        from ernm.causal import effects

        return effects(self, theta, **options)

    def policy(self, theta: Any, **options: Any) -> Any:
        """Simulate assigning a treatment, at known coefficients; see `Fit.policy`."""
        from ernm.causal import policy

        return policy(self, theta, **options)

    def evolve(self, theta: Any, **options: Any) -> Any:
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
