"""Network metrics over posterior draws. Their PyTensor forms are in `bison_pymc.metrics.ops`."""

import lazy_loader

from bison_pymc.metrics.compute import compute_metric, matrix_metric, metric_draws
from bison_pymc.metrics.table import METRICS

__all__ = ["METRICS", "compute_metric", "matrix_metric", "metric_draws"]
# The Ops need PyTensor, which is slow to import.
__getattr__ = lazy_loader.attach(__name__, submodules=["ops"])[0]
