"""Network metrics over posterior draws. Their PyTensor forms are in `bison_pymc.metrics.ops`."""

from bison_pymc.metrics.compute import compute_metric, matrix_metric, metric_draws
from bison_pymc.metrics.table import METRICS

__all__ = ["METRICS", "compute_metric", "matrix_metric", "metric_draws"]
