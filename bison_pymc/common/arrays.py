"""Choosing, cutting and ranking the rows of arrays."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def spaced(available: int, wanted: int, *, repeat: bool = False) -> np.ndarray:
    """Choose positions evenly and in order; if too few are available, take each once or `repeat` them."""
    count = wanted if repeat else min(available, wanted)
    return np.arange(count) * available // max(count, 1)


def runs(stop: int, length: int, start: int = 0) -> list[slice]:
    """Cut a range into consecutive slices of this length, or of 1 if that is more."""
    length = max(length, 1)
    return [slice(first, min(first + length, stop)) for first in range(start, stop, length)]


def distinct(columns: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Rank the distinct combinations of some columns; return each row's rank, and a row of each rank."""
    ranks: np.ndarray = np.zeros(1, dtype=np.intp)
    for values in columns:
        codes, levels = pd.factorize(values, sort=True)
        ranks, _ = pd.factorize(ranks * len(levels) + codes, sort=True)
    example = np.empty(ranks.max(initial=-1) + 1, dtype=np.intp)
    example[ranks] = np.arange(len(ranks))
    return ranks, example


def covariate_span(values: np.ndarray) -> float:
    """Measure a covariate's size, for default priors: the gap between two values, or twice the sd of more."""
    low, high = values.min(), values.max()
    if low == high:
        return float(abs(high)) or 1.0
    return float(high - low if ((values == low) | (values == high)).all() else 2 * values.std())
