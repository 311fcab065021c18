"""How fast a chain forgets."""

import numpy as np


def autocorrelations(draws: np.ndarray) -> np.ndarray:
    """Return (lag, quantity) autocorrelations of (chain, draw, quantity), about the mean of all chains."""
    length = draws.shape[1]
    spectrum = np.abs(np.fft.rfft(draws - draws.mean(axis=(0, 1)), 2 * length, axis=1)) ** 2
    products = np.fft.irfft(spectrum.mean(axis=0), axis=0)[:length] / np.arange(length, 0, -1)[:, None]
    moving = np.ptp(draws, axis=(0, 1)) > 1e-9 * np.abs(draws).max(axis=(0, 1))
    return np.divide(products, products[0], out=np.zeros_like(products), where=moving)


def autocorrelation_time(draws: np.ndarray) -> np.ndarray:
    """Return the draws needed for one effective draw of each quantity in (chain, draw, quantity).

    The autocorrelations are summed until a pair of them is no longer positive (Geyer 1992).
    """
    correlations = autocorrelations(draws)
    pairs = correlations[:-1:2] + correlations[1::2]
    return np.maximum(2 * np.minimum.accumulate(np.maximum(pairs, 0)).sum(axis=0) - 1, 1)


def decay_time(draws: np.ndarray) -> np.ndarray:
    """Estimate the same from few draws: sum the autocorrelations to 0.25, then assume a geometric tail."""
    correlations = np.clip(autocorrelations(draws), 0, 0.99)
    low = np.vstack([correlations[:-1] < 0.25, np.ones(draws.shape[2], dtype=bool)])
    lag, quantity = low.argmax(axis=0), np.arange(draws.shape[2])
    last = correlations[lag, quantity]
    return np.maximum(2 * (correlations.cumsum(axis=0)[lag, quantity] - last) / (1 - last) - 1, 1)
