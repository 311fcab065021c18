"""The terms of a formula. Each is defined once, beside its change statistics, and found through `TERMS`."""

from functools import cache

from ernm.engine.state import ChangeStatistic
from ernm.terms import covariates, degree, homophily, node_changes, outcomes, partners
from ernm.terms.base import TERMS, Context, Term, build_term, register_term

__all__ = ["TERMS", "Context", "Term", "build_term", "compile_terms", "register_term"]


@cache
def compile_terms() -> list[int]:
    """Compile every built-in change statistic together, so that no later formula waits for the compiler."""
    homophily.references(1, 1)
    modules = (covariates, degree, homophily, node_changes, outcomes, partners)
    found = (value for module in modules for value in vars(module).values())
    return [value.address for value in found if isinstance(value, ChangeStatistic)]
