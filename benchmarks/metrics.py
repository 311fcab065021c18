"""CPU time of ``fit.metric`` for each draw, beside a python-igraph loop over the same draws.

python -m benchmarks.metrics [NODES ...]
"""

import sys
import time

import igraph
import numpy as np
import pandas as pd

import bison_pymc as bp

PEERS = {
    "eigenvector": lambda graph, w: graph.eigenvector_centrality(weights=w.tolist()),
    "closeness": lambda graph, w: graph.closeness(weights=(1 / w).tolist()),
    "betweenness": lambda graph, w: graph.betweenness(weights=(1 / w).tolist()),
    "pagerank": lambda graph, w: graph.pagerank(weights=w.tolist()),
    "strength": lambda graph, w: graph.strength(weights=w.tolist()),
}
# The sd of ω between dyads, and how much weaker it is between five communities than within them.
NETWORKS = {"even": (0.3, 0), "skewed": (1.5, 0), "communities": (1.0, 3)}


def simulated_fit(n, spread, separation, rng):
    i, j = np.triu_indices(n, 1)
    events = rng.poisson(20 * np.exp(rng.normal(0, spread, len(i)) - separation * (i % 5 != j % 5)))
    table = pd.DataFrame({"node_1": i, "node_2": j, "events": events, "effort": 20})
    model = bp.CountModel("events", table, edges=bp.Independent())
    return model.fit(seed=1, draws=int(np.clip(2.5e6 / n**2, 5, 1000)))


def timed(work, *arguments):
    seconds = []
    for _ in range(3):
        start = time.process_time()
        result = work(*arguments)
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def compare(fit, name):
    graph = igraph.Graph(edges=fit.dyads.ends.T.tolist())
    weights = fit.take(slice(20))
    ours, our_seconds = timed(fit.metric, name)
    theirs, their_seconds = timed(lambda: [PEERS[name](graph, w) for w in weights])
    np.testing.assert_allclose(ours.values.reshape(-1, graph.vcount())[:20], theirs, rtol=1e-6, atol=1e-8)
    ours, theirs = 1e3 * our_seconds / (fit.chains * fit.draws), 1e3 * their_seconds / len(weights)
    return {"ms a draw": ours, "igraph": theirs, "ratio": theirs / ours}


def main():
    rng, rows = np.random.default_rng(), {}
    for n in map(int, sys.argv[1:] or [100]):
        for network, shape in NETWORKS.items():
            fit = simulated_fit(n, *shape, rng)
            rows |= {(n, name, network): compare(fit, name) for name in PEERS}
    print(pd.DataFrame(rows).T.sort_index().rename_axis(["nodes", "metric", "network"]).round(3).to_string())


if __name__ == "__main__":
    main()
