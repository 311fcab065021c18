"""Small studies that the regression tests share."""

from functools import cache

import numpy as np
import pandas as pd

import bison_pymc as bp

N = 14


def dyad_table(seed=0, n=N, effort=3.0, directed=False, level=0.0):
    rng = np.random.default_rng(seed)
    i, j = np.nonzero(~np.eye(n, dtype=bool)) if directed else np.triu_indices(n, 1)
    node = 0.4 * (np.arange(n) % 2) + rng.normal(0, 0.4, n)
    kin = rng.random(len(i))
    rate = np.exp(level - 1 + node[i] + node[j] + kin + rng.normal(0, 0.5, len(i)))
    ids = np.array([f"n{k + 1}" for k in range(n)])
    columns = {"node_1": ids[i], "node_2": ids[j], "events": rng.poisson(rate * effort), "effort": effort}
    return pd.DataFrame(columns | {"kin": kin})


def node_table(seed=0):
    rng, dyads = np.random.default_rng(seed + 100), dyad_table(seed)
    ids = [f"n{k + 1}" for k in range(N)]
    seen = dyads.melt("events", ["node_1", "node_2"]).groupby("value")["events"].sum()[ids].to_numpy()
    z = (seen - seen.mean()) / seen.std()
    columns = {
        "id": ids,
        "sex": ["F", "M"] * (N // 2),
        "age": rng.integers(1, 20, N).astype(float),
        "family": list("abcd" * N)[:N],
        "mass": 10 + z + rng.normal(0, 1.2, N),
        "young": rng.poisson(np.exp(1 + 0.4 * z)),
        "bred": (z + rng.normal(size=N) > 0).astype(int),
        "tries": 30,
        "years": rng.integers(1, 4, N),
        "alive": np.arange(N) % 3 == 0,
    }
    return pd.DataFrame(columns)


def exact_fit(dyads, nodes=None, draws=500, **options):
    """Independent edges need no sampler, so these fits are instant."""
    return bp.CountModel("events", dyads, nodes=nodes, edges=bp.Independent(), **options).fit(
        seed=1, draws=draws
    )


@cache
def small_fit():
    return exact_fit(dyad_table(), node_table())


def assert_same_posterior(draws, mean, sd, ess=None):
    """Compare draws shaped (draw, quantity) with known moments, within Monte Carlo error."""
    error = np.asarray(sd) / np.sqrt(ess or len(draws))
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - mean), 4.5 * error)
    np.testing.assert_array_less(np.abs(draws.std(axis=0) - sd), 6 * error)


def grid_moments(log_density, axes):
    """Return the first two moments of each axis under an unnormalised log density on their grid."""
    p = np.exp(log_density - log_density.max())
    return np.array([[(p * x**k).sum() / p.sum() for x in axes] for k in (1, 2)])


def mixed(moments):
    """Return the mean and sd of an equal mixture, from the first two moments of its parts."""
    first, second = np.mean(moments, axis=0)
    return first, np.sqrt(second - first**2)
