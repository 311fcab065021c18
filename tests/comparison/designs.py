"""Simulated studies for the tests and benchmarks of model comparison."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd
from scipy.special import expit


def dyad_study(
    rng, kind="count", *, nodes=8, repeats=1, sd=0.0, node_sd=0.0, site=0.0, level=-1.0, directed=False
):
    """Rows with `events` and `effort` (and `bouts`, for durations); `site` is the second site's effect."""
    pairs = np.array(list((permutations if directed else combinations)(range(nodes), 2)))
    omega = level + rng.normal(0, sd, len(pairs)) + rng.normal(0, node_sd, nodes)[pairs].sum(axis=1)
    dyad = np.tile(np.arange(len(pairs)), repeats)
    table = pd.DataFrame(pairs[dyad], columns=["node_1", "node_2"])
    table["period"] = np.repeat(np.arange(repeats), len(pairs))
    table["site"] = (rng.random(len(table)) < rng.uniform(0.1, 0.9, len(pairs))[dyad]) * 1
    effort, eta = rng.integers(3, 30, len(table)), omega[dyad] + site * table.site.to_numpy()
    if kind == "duration":
        bouts = rng.poisson(effort * expit(omega[dyad]))
        time = rng.gamma(bouts, expit(eta - 3) / expit(omega[dyad]))
        return table.assign(events=time, bouts=bouts, effort=effort * 1.0)
    events = rng.binomial(effort, expit(eta)) if kind == "binary" else rng.poisson(effort * np.exp(eta))
    return table.assign(events=events, effort=effort)


def flock_study(rng, *, nodes=20, flocks=150, seen_sd=0.0, liking=0.0, site=0.0, large_sd=0.0):
    """Sightings in flocks of very varied sizes.

    Individuals differ in how often they are seen by `seen_sd`, and in their taste for large flocks by
    `large_sd`. `liking` draws each flock toward one of four cliques, and `site` toward one half of the ids.
    """
    sizes = np.minimum(rng.geometric(5 / nodes, flocks), nodes - 2)
    where, ids = rng.integers(2, size=flocks), np.arange(nodes)
    appeal = rng.normal(0, seen_sd, nodes) + np.outer(
        np.log(sizes / sizes.mean()), rng.normal(0, large_sd, nodes)
    )
    appeal += liking * (rng.integers(4, size=(flocks, 1)) == ids % 4) + site * (
        where[:, None] == (ids < nodes / 2)
    )
    rank = np.argsort(np.argsort(-appeal - rng.gumbel(size=appeal.shape), axis=1), axis=1)
    flock, node = np.nonzero(rank < sizes[:, None])
    return pd.DataFrame({"flock": flock, "id": node, "site": where[flock], "day": flock // 3})
