"""Shuffled gatherings, and the statistic by which they are compared with the real ones.

One gathering adds to many dyads at once, so the dyads' likelihood understates what chance can do. Here the
null model is that of Bejder, Fletcher and Bräger (1998): every arrangement of the sightings is equally
likely, given the size of each gathering and how often each individual was seen. The statistic is L, the
likelihood ratio that preferences would have if dyads were independent. Shuffled data give its distribution
under the null, which turns it into a normal score; the Bayes factor is that of the score (Johnson 2005).
"""

from collections.abc import Iterator

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import gammaln

from bison_pymc.common.arrays import distinct
from bison_pymc.common.limits import require_memory
from bison_pymc.data.gatherings import Gatherings

type Floats = NDArray[np.float64]
type Codes = NDArray[np.integer]

_SWEEPS_BETWEEN, _SWEEPS_FIRST = 3, 30


class Shuffler:
    """Exchanges identities between tracks, a track being one individual's sightings in one unit.

    Parameters
    ----------
    gatherings
        The sightings.
    stratum
        For each unit; identities are exchanged within a stratum and a block only.
    network
        For each unit, the first index of `dyad_of`.
    dyad_of
        Shaped (network, individual, individual): each pair's dyad, or -1.
    size_ratio
        Tracks are exchanged within classes of their number of companions, each this wide as a ratio.
    """

    def __init__(
        self, gatherings: Gatherings, stratum: Codes, network: Codes, dyad_of: Codes, size_ratio: float
    ) -> None:
        size, units = len(gatherings.ids), len(gatherings.traits)
        need = units * size + 30 * (np.bincount(gatherings.gathering) ** 2.0).sum()
        require_memory(need, "shuffling the gatherings", "Test one season or site at a time.")
        track, first = distinct([gatherings.unit, gatherings.node])
        visits = sparse.csr_array((np.ones(track.size, np.int32), (track, gatherings.gathering)))
        meetings = visits @ visits.T
        size_class = np.floor(np.log(np.diff(meetings.indptr) + 0.5) / np.log(size_ratio))
        block, _ = distinct([gatherings.block[first], stratum[gatherings.unit[first]], size_class])
        order = np.argsort(block, kind="stable")
        block, self.unit, self.node = (
            block[order],
            gatherings.unit[first[order]],
            gatherings.node[first[order]],
        )
        self.low, self.high = np.searchsorted(block, block), np.searchsorted(block, block, side="right")
        self.met = np.argsort(order)[np.array(sparse.triu(meetings, 1).coords)]
        self.network, self.dyad_of = network[self.unit], dyad_of
        self.seen = np.zeros((units, size), bool)
        self.seen[self.unit, self.node] = True

    def counts(self, n_dyads: int) -> NDArray[np.int64]:
        """Count the units in which each dyad is together, as the identities now stand."""
        return _count(self.met, self.node, self.network, self.dyad_of, n_dyads)

    def shuffles(self, count: int, n_dyads: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
        """Yield the counts of a series of shuffles."""
        for index in range(count):
            sweeps = _SWEEPS_BETWEEN if index else _SWEEPS_FIRST
            _exchange(self.node, self.unit, self.low, self.high, self.seen, sweeps * self.node.size, rng)
            yield self.counts(n_dyads)


@numba.njit(cache=True, nogil=True)
def _exchange(
    node: Codes, unit: Codes, low: Codes, high: Codes, seen: NDArray, tries: int, rng: np.random.Generator
) -> None:
    for _ in range(tries):
        a = int(rng.random() * node.size)
        b = low[a] + int(rng.random() * (high[a] - low[a]))
        # A refused exchange counts as a step; skipping it would favour arrangements with many exchanges.
        if unit[a] == unit[b] or not (seen[unit[a], node[b]] or seen[unit[b], node[a]]):
            seen[unit[a], node[a]] = seen[unit[b], node[b]] = False
            node[a], node[b] = node[b], node[a]
            seen[unit[a], node[a]] = seen[unit[b], node[b]] = True


@numba.njit(cache=True, nogil=True)
def _count(met: Codes, node: Codes, network: Codes, dyad_of: Codes, n_dyads: int) -> NDArray[np.int64]:
    counts = np.zeros(n_dyads + 1, np.int64)
    for pair in range(met.shape[1]):
        a, b = met[0, pair], met[1, pair]
        counts[dyad_of[network[a], node[a], node[b]]] += 1
    return counts[:n_dyads]


class Expectation:
    """Rescales the dyads' expected counts to agree with the data on what the null model allows.

    Parameters
    ----------
    baseline
        Each dyad's expected count before rescaling.
    design
        A log-linear model's columns; there may be none.
    """

    def __init__(self, baseline: Floats, design: sparse.csr_array) -> None:
        self.baseline, self.design, self.transposed = baseline, design, design.T.tocsr()
        self._solver: Floats | None = None

    def __call__(self, counts: NDArray) -> Floats:
        """Fit the log-linear model to the counts, with a weak ridge that keeps it finite."""
        if not self.design.shape[1]:
            return self.baseline
        coefficients, expected, last = np.zeros(self.design.shape[1]), self.baseline, np.inf
        for _ in range(100):
            gradient = self.transposed @ (counts - expected) - 0.1 * coefficients
            # One inverse serves shuffle after shuffle, for as long as it keeps the steps shrinking.
            if self._solver is None or gradient @ self._solver @ gradient > 0.5 * last:
                information = (self.transposed @ (self.design * expected[:, None])).toarray()
                self._solver = np.linalg.inv(information + 0.1 * np.eye(coefficients.size))
            step = self._solver @ gradient
            last = gradient @ step
            if last < 1e-3:
                break
            coefficients += step / max(1, np.abs(self.design @ step).max())
            expected = self.baseline * np.exp(self.design @ coefficients)
        return expected


class PreferenceRatio:
    """log L for each `cv`: Poisson counts whose means vary by a Gamma factor, against plain Poisson ones."""

    def __init__(self, cv: Floats) -> None:
        self.shape = cv[:, None] ** -2
        self._expected: Floats | None = None

    def __call__(self, counts: NDArray, expected: Floats) -> Floats:
        """Give log L for these counts."""
        if expected is not self._expected:
            self._expected, self._logs = expected, np.log1p(expected / self.shape)
            self._fixed = expected.sum() - self.shape[:, 0] * self._logs.sum(axis=1)
        frequency = np.bincount(counts)
        values = np.flatnonzero(frequency)
        rising = gammaln(values + self.shape) - gammaln(self.shape) - values * np.log(self.shape)
        return self._fixed + rising @ frequency[values] - self._logs @ counts
