"""Bayesian inference of social networks: who is connected to whom, how surely, and what goes with it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bison_pymc import datasets, metrics, plots
    from bison_pymc.common.errors import ConvergenceWarning, DataError, ModelError
    from bison_pymc.common.prior import Prior
    from bison_pymc.common.text import write_table
    from bison_pymc.comparison import bridge_sampling, compare, nonrandom_test
    from bison_pymc.data import from_events, from_gbi, from_groups, from_matrix
    from bison_pymc.edges import (
        BinaryModel,
        Constant,
        CountModel,
        DurationModel,
        Dynamic,
        EdgeFit,
        EdgeModel,
        Hierarchical,
        Independent,
        Mixture,
    )
    from bison_pymc.loading import load
    from bison_pymc.metrics import ops
    from bison_pymc.regression import DyadicRegression, NetworkRegression, NodalRegression
    from bison_pymc.simulate import simulate_study

__version__ = "0.1.0"

# Names load on first use, so that importing this package, as ernm does, costs next to nothing.
_MODULES = {"datasets": "datasets", "metrics": "metrics", "ops": "metrics.ops", "plots": "plots"}
_HOMES = {
    "common.errors": "ConvergenceWarning DataError ModelError",
    "common.prior": "Prior",
    "common.text": "write_table",
    "comparison": "bridge_sampling compare nonrandom_test",
    "data": "from_events from_gbi from_groups from_matrix",
    "edges": "BinaryModel Constant CountModel DurationModel Dynamic EdgeFit EdgeModel Hierarchical Independent Mixture",
    "loading": "load",
    "regression": "DyadicRegression NetworkRegression NodalRegression",
    "simulate": "simulate_study",
}
_NAMES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted([*_NAMES, *_MODULES])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{_MODULES[name]}")
    if name in _NAMES:
        return getattr(import_module(f"{__name__}.{_NAMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
