"""Plots of edge fits. Each takes ``ax=``, returns the matplotlib Axes, and shows nothing by itself."""

from bison_pymc.plots.comparison import plot_comparison
from bison_pymc.plots.edges import plot_edges, plot_matrix, plot_ratio
from bison_pymc.plots.predictive import plot_predictive
from bison_pymc.plots.sociogram import plot_network

__all__ = ["plot_comparison", "plot_edges", "plot_matrix", "plot_network", "plot_predictive", "plot_ratio"]
