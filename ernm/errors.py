"""The error that only network models raise."""

from bison_pymc.common.errors import ModelError


class DegeneracyError(ModelError):
    """The model puts its weight on networks unlike the data; the message names the term and the remedy."""
