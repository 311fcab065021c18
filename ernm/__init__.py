"""Bayesian exponential-family random network models, and the causal effects that they imply."""

import lazy_loader

from bison_pymc import __version__ as __version__

# The names in __init__.pyi load on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
