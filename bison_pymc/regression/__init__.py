"""Regressions on dyads, nodes and networks that carry the uncertainty of the edges."""

from bison_pymc.regression.dyadic import DyadicRegression
from bison_pymc.regression.fit import RegressionFit
from bison_pymc.regression.nodal import NetworkRegression, NodalRegression

__all__ = ["DyadicRegression", "NetworkRegression", "NodalRegression", "RegressionFit"]
