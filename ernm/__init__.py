"""Bayesian exponential-family random network models, and the causal effects that they imply."""

from importlib import import_module
from typing import Any

from bison_pymc.common.errors import ConvergenceWarning, DataError, ModelError
from bison_pymc.common.prior import Prior
from ernm.engine.state import ChangeStatistic
from ernm.errors import DegeneracyError
from ernm.models import ERGM, ERNM, MRF
from ernm.network import Network
from ernm.terms import Term, register_term

# Imported on first use.
_LAZY = {
    "Fit": "ernm.fit",
    "load": "ernm.saving",
    "compare": "ernm.inference.evidence",
    "Logistic": "ernm.causal.logistic",
    "compare_effects": "ernm.causal.comparison",
    "SimulationStudy": "ernm.causal.study",
}

__all__ = [
    "ERGM",
    "ERNM",
    "MRF",
    "ChangeStatistic",
    "ConvergenceWarning",
    "DataError",
    "DegeneracyError",
    "ModelError",
    "Network",
    "Prior",
    "Term",
    "register_term",
]
__all__ += list(_LAZY)


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'ernm' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__
