"""What the three kinds of regression share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from bison_pymc.common.arguments import generator, require_choice, require_field_flags
from bison_pymc.common.convergence import check_run_length
from bison_pymc.common.display import Printed
from bison_pymc.common.limits import require_memory
from bison_pymc.common.prior import Prior
from bison_pymc.common.progress import progress_bar
from bison_pymc.common.threads import using_cores
from bison_pymc.regression.gaussian import is_gaussian, sample_gaussian
from bison_pymc.regression.problem import Draws, Problem
from bison_pymc.regression.sources import Run
from bison_pymc.regression.terms import Columns

if TYPE_CHECKING:
    import pymc as pm

    from bison_pymc.regression.fit import RegressionFit

METHODS = {
    "joint": "one joint model of the edges and the regression",
    "refit": "edges refitted with the regression's covariates, then the regression on each draw",
    "copula": "a joint model of the regression and the metrics' posterior, held in a Gaussian copula",
    "two_stage": "the regression on each draw of the edge fit as given",
}


@dataclass(frozen=True, eq=False, repr=False)
class Regression(Printed, ABC):
    """An immutable regression on uncertain networks; the base of the three kinds."""

    formula: str
    networks: Any
    _: KW_ONLY
    propagation: Literal["joint", "two_stage"] = "joint"
    priors: Mapping[str, Prior] | None = None
    problem: Problem = field(init=False)
    KIND: ClassVar[str]

    def __post_init__(self) -> None:
        require_field_flags(self)
        require_choice("value of propagation", self.propagation, ("joint", "two_stage"))

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__}: {self.formula}", f"Method: {METHODS[self.method]}"]
        return "\n".join([*lines, *self._describe()])

    @property
    @abstractmethod
    def method(self) -> str:
        """How uncertainty is carried through: ``"joint"``, ``"refit"``, ``"copula"`` or ``"two_stage"``."""

    def build(self, *, seed: int | None = None, network_draws: int = 100) -> pm.Model:
        """Return a PyMC model whose posterior is the regression's, to extend and sample.

        A joint regression is one model with its edges. The other methods need draws of the edges, so
        those are fitted here if need be, with this `seed`. A regression on each draw then holds a copy
        of its variables for each of `network_draws` draws, to be pooled over that dimension.
        """
        check_run_length(network_draws, 1)
        return self._build(Run(generator(seed), None, 4, None), network_draws)

    def fit(
        self,
        *,
        seed: int | None = None,
        draws: int | None = None,
        chains: int = 4,
        progress: bool | None = None,
        cores: int | None = None,
    ) -> RegressionFit:
        """Draw from the posterior.

        Parameters
        ----------
        seed : int, optional
            The same seed gives the same draws on any number of cores.
        draws : int, optional
            Draws in each chain. By default 1,000, or more if convergence needs them; for a regression on
            each draw of a given fit, as many as that fit has.
        chains : int
            The number of chains.
        progress : bool, optional
            Whether to show progress; by default, in a terminal or a notebook.
        cores : int, optional
            The most threads to use; by default, one for each core.
        """
        from threadpoolctl import threadpool_limits

        check_run_length(draws, chains)
        with using_cores(cores), threadpool_limits(1):
            return self._fit(Run(generator(seed), draws, chains, progress))

    @abstractmethod
    def _describe(self) -> list[str]: ...

    @abstractmethod
    def _build(self, run: Run, network_draws: int) -> pm.Model: ...

    @abstractmethod
    def _fit(self, run: Run) -> RegressionFit: ...

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def on_each_draw(self, responses: Iterable[np.ndarray], columns: Columns, count: int, run: Run) -> Draws:
        """Draw the parameters once for each of `count` responses, which come in blocks of (draw, row)."""
        problem, terms = self.problem, self.problem.terms
        cells = (len(terms.known) + terms.gaps.log_weights.size) * (len(terms.labels) + 4)
        if terms.uncertain or terms.gaps.rows.size or not is_gaussian(problem):
            require_memory(24 * count * cells, "The regression on every draw", "Ask for fewer with draws=.")
        with progress_bar("Regression", None, run.progress) as bar:
            if is_gaussian(problem):
                return sample_gaussian(problem, responses, columns, run.rng, bar.update)
            from bison_pymc.regression.ensemble import sample_ensemble
            from bison_pymc.regression.graph import build_on_draws

            model = build_on_draws(problem, np.concatenate(list(responses)), columns)
            return sample_ensemble(model, problem.variable_names, run.rng, bar.update)
