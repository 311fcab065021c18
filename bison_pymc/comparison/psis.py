"""From pointwise log-likelihoods to ArviZ's leave-one-out result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from bison_pymc.common.errors import ConvergenceWarning, warn

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData


def smooth(log_likelihood: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give rows of each point's elpd, its in-sample log density and its Pareto k, from (draw, point).

    A point whose likelihood is the same in every draw needs no weights, and has k = 0.
    """
    from arviz_stats.base import array_stats

    points = np.ascontiguousarray(log_likelihood.T)
    within = logsumexp(points, axis=1) - np.log(points.shape[1])
    result = np.array([within, within, np.zeros(len(points))])
    if (varies := np.ptp(points, axis=1) > 1e-9).any():
        log_weights, result[2, varies] = array_stats.psislw(points[varies], axis=-1)
        result[0, varies] = logsumexp(log_weights + points[varies], axis=1)
    return result


def loo_result(pointwise: NDArray[np.float64], draws: int, unit: str, labels: Any) -> ELPDData:
    """Wrap the rows that `smooth` gives, and warn of unreliable points."""
    import xarray as xr
    from arviz_stats.utils import ELPDDataLOO

    elpd, within, k = pointwise
    good_k = min(1 - 1 / np.log10(draws), 0.7)
    if bad := int((k > good_k).sum()):
        warn(
            f"Pareto k is above {good_k:.2f} for {bad:,} of {k.size:,} {unit}s, whose terms of the elpd are "
            "unreliable; pareto_k names them. Pass more draws=, or check whether the model suits them.",
            ConvergenceWarning,
        )
    return ELPDDataLOO(
        elpd=float(elpd.sum()),
        se=float(np.sqrt(elpd.size * elpd.var())),
        p=float((within - elpd).sum()),
        n_samples=draws,
        n_data_points=elpd.size,
        scale="log",
        warning=bool(bad),
        good_k=good_k,
        elpd_i=xr.DataArray(elpd, {unit: labels}, name="elpd_i"),
        pareto_k=xr.DataArray(k, {unit: labels}, name="pareto_k"),
    )
