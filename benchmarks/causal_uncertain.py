"""Coverage of an ERNM's coefficients when ties are seen with error: sampled, against thresholded."""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import ernm
from bison_pymc.common.replicates import run_replicates

FORMULA = "edges + gwesp(0.5) + homophily(y) + nodecount(y)"
THETA = [-3.8, 0.7, 0.9, 0.0]
NODES, PERIODS, SEEN_IF_TIED, SEEN_IF_NOT = 100, 10, 0.35, 0.03


def replicate(seed):
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame({"id": range(NODES), "y": 0})
    model = ernm.ERNM(FORMULA, ernm.Network.from_matrix(np.zeros((NODES, NODES)), nodes), "y")
    truth = model.simulate(THETA, draws=1, burn=300_000, seed=rng).network
    pairs = np.column_stack(np.triu_indices(NODES, 1))
    tied = truth.to_matrix().to_numpy()[*pairs.T] == 1
    seen = rng.binomial(PERIODS, np.where(tied, SEEN_IF_TIED, SEEN_IF_NOT))
    each_hit, each_miss = np.log(SEEN_IF_TIED / SEEN_IF_NOT), np.log((1 - SEEN_IF_TIED) / (1 - SEEN_IF_NOT))
    evidence = truth.dyad_table(pairs).assign(log_ratio=seen * each_hit + (PERIODS - seen) * each_miss)
    networks = {
        "uncertain ties": truth.with_ties(pairs[:0]).with_tie_evidence(evidence),
        "seen at least twice": truth.with_ties(pairs[seen >= 2]),
        "seen at least three times": truth.with_ties(pairs[seen >= 3]),
    }
    tables = []
    for name, network in networks.items():
        draws = 400 if len(network.uncertain) else 150
        started = time.process_time()
        with warnings.catch_warnings(action="ignore", category=ernm.ConvergenceWarning):
            table = model.replace(network=network).fit(seed=seed, draws=draws, cores=1).summary()
        tables.append(table.assign(ties=name, truth=THETA, cpu_seconds=time.process_time() - started))
    return pd.concat(tables)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--checkpoint", help="a folder from which the study can be resumed")
    parser.add_argument("--workers", type=int)
    rows = run_replicates(replicate, **vars(parser.parse_args()), seed=1)
    rows["coverage"] = rows["truth"].between(rows["lower"], rows["upper"])
    columns = ["truth", "mean", "sd", "coverage", "ess", "cpu_seconds"]
    print(rows.groupby(["ties", "term"], sort=False)[columns].mean().round(2).to_string())


if __name__ == "__main__":
    main()
