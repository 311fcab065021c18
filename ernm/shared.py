"""The names that both packages offer."""

from bison_pymc.common.errors import ConvergenceWarning, DataError, DegeneracyError, ModelError
from bison_pymc.common.prior import Prior
from bison_pymc.common.text import write_table

__all__ = [
    "ConvergenceWarning",
    "DataError",
    "DegeneracyError",
    "ModelError",
    "Prior",
    "write_table",
]
