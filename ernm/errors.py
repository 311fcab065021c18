"""The errors of network models."""

from bison_pymc.common.errors import ConvergenceWarning, DataError, ModelError

__all__ = ["ConvergenceWarning", "DataError", "DegeneracyError", "ModelError"]


class DegeneracyError(ModelError):
    """The model puts its weight on networks unlike the data; the message names the term and the remedy."""
