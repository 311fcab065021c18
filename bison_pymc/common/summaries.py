"""Tables that summarise posterior draws."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bison_pymc.common.convergence import diagnose
from bison_pymc.common.errors import ModelError

if TYPE_CHECKING:
    import xarray as xr

SUMMARY_COLUMNS = ["mean", "sd", "median", "lower", "upper"]


def summary_probabilities(prob: float) -> np.ndarray:
    """Return the probabilities of the median and of the ends of the equal-tailed interval."""
    if not isinstance(prob, Real) or not 0 < prob < 1:
        raise ModelError(f"prob must lie between 0 and 1, as in prob=0.95; got {prob!r}.")
    return np.array([0.5, (1 - prob) / 2, (1 + prob) / 2])


def describe(draws: np.ndarray, prob: float = 0.95) -> np.ndarray:
    """Return a row of `SUMMARY_COLUMNS` for each column of a (draw, quantity) array."""
    # One vectorised sort is several times faster than np.quantile's repeated partitions.
    ordered = np.array(draws.T, order="C")
    ordered.sort(axis=1)
    position = summary_probabilities(prob) * (len(draws) - 1)
    below, above = ordered[:, np.floor(position).astype(int)], ordered[:, np.ceil(position).astype(int)]
    quantiles = below + (above - below) * (position % 1)
    quantiles[np.isnan(ordered[:, -1])] = np.nan
    spread = ordered.std(axis=1, ddof=min(1, len(draws) - 1), dtype=float)
    return np.column_stack([ordered.mean(axis=1, dtype=float), spread, quantiles])


def summarize(
    draws: np.ndarray, labels: Sequence[str], *, prob: float = 0.95, diagnostics: bool = True
) -> pd.DataFrame:
    """Summarise draws shaped (chain, draw, term).

    Parameters
    ----------
    draws : ndarray
        The draws.
    labels : sequence of str
        The name of each term.
    prob : float
        Probability of the equal-tailed interval.
    diagnostics : bool
        Whether to add the bulk ``ess`` and ``r_hat``.

    Returns
    -------
    DataFrame
        ``mean, sd, median, lower, upper``, indexed by term.
    """
    chains, length, terms = draws.shape
    rows = describe(draws.reshape(chains * length, terms), prob)
    table = pd.DataFrame(rows, index=pd.Index(list(labels), name="term"), columns=SUMMARY_COLUMNS)
    if diagnostics:
        table["ess"], table["r_hat"] = diagnose(draws)
    return table


def describe_known(draws: np.ndarray, prob: float) -> np.ndarray:
    """Do as `describe`, over the draws of each quantity that are not NaN."""
    summary_probabilities(prob)
    known = np.isfinite(draws)
    rows = describe(draws, prob)
    for column in np.flatnonzero(known.any(axis=0) & ~known.all(axis=0)):
        rows[column] = describe(draws[known[:, column], column, None], prob)
    rows[~known.any(axis=0)] = np.nan
    return rows


def check_table(observed: np.ndarray, simulated: np.ndarray, index: pd.Index, prob: float) -> pd.DataFrame:
    """Summarise simulated statistics, shaped (draw, statistic), beside the data's: one row, or one a draw.

    ``p_value`` is twice the share of simulations at or beyond the observed value on its rarer side.
    """
    table = pd.DataFrame(describe_known(simulated, prob), index, SUMMARY_COLUMNS)
    table.insert(0, "observed", pd.DataFrame(observed).mean().to_numpy())
    gaps = pd.DataFrame(simulated - observed)
    # Running sums of one statistic can differ by rounding alone.
    gaps = gaps.mask(gaps.abs() <= 1e-8 * pd.DataFrame(simulated).abs().max(), 0)
    tails = np.minimum((gaps >= 0).sum(), (gaps <= 0).sum()) / gaps.count()
    return table.assign(p_value=np.minimum(1, 2 * tails.to_numpy()))


def summarize_draws(draws: xr.DataArray, *, prob: float = 0.95) -> pd.DataFrame:
    """Summarise any labelled draws, such as those of a metric.

    Parameters
    ----------
    draws : xarray.DataArray
        With a dimension ``draw``, and perhaps ``chain``.
    prob : float
        Probability of the equal-tailed interval.

    Returns
    -------
    DataFrame
        ``mean, sd, median, lower, upper``, indexed by the other dimensions.

    Examples
    --------
    >>> bp.summarize_draws(fit.metric("eigenvector"))
    """
    if "draw" not in getattr(draws, "dims", ()):
        raise ModelError('summarize_draws takes a DataArray of draws, such as fit.metric("strength").')
    others = [dim for dim in draws.dims if dim not in ("chain", "draw")]
    levels = [draws.get_index(dim) for dim in others] or [pd.Index([draws.name], name="term")]
    index = pd.MultiIndex.from_product(levels) if len(levels) > 1 else levels[0]
    values = draws.transpose(..., *others).to_numpy().reshape(-1, len(index))
    return pd.DataFrame(describe_known(values, prob), index, SUMMARY_COLUMNS)
