"""Clark and Handcock's simulation study (their Tables 2 and 3): 100 networks, four models."""

import argparse
import time

import numpy as np
import pandas as pd

import ernm

TIES = "edges + gwesp(0.5) + gwdegree(0.5)"
OUTCOMES = "nodecount(y) + logistic(y, z) + logistic_neighbors(y, z) + logistic_neighbors(y, y)"
THETA = [-4.5, 1, 1, 1, -1, 1, 0.1, 0.1]
MODELS = {
    "ERNM": lambda network: ernm.ERNM(f"{TIES} + homophily(y) + {OUTCOMES}", network, "y"),
    "MRF": lambda network: ernm.MRF(f"homophily(y) + {OUTCOMES}", network, "y"),
    "ERGM + logistic": lambda network: ernm.Logistic(
        network, "y", "z", ties=ernm.ERGM(f"{TIES} + homophily(y)", network)
    ),
    "Logistic": lambda network: ernm.Logistic(network, "y", "z"),
}


def true_model(n=100):
    nodes = pd.DataFrame({"id": range(n), "z": np.arange(n) % 2, "y": 0})
    return MODELS["ERNM"](ernm.Network.from_matrix(np.zeros((n, n)), nodes))


def markdown(table):
    rows = [["", *table.columns], ["---"] * (table.shape[1] + 1), *table.itertuples()]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--checkpoint", help="a folder from which the study can be resumed")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--short", action="store_true", help="fix 4 × 250 draws and 40 networks for each")
    arguments = parser.parse_args()
    started = time.perf_counter()
    effort = {"fit": {"draws": 250}, "networks": 40} if arguments.short else {}
    study = ernm.SimulationStudy(
        true_model(), THETA, MODELS, treatment="z", weighting="pooled", ego="all", **effort
    )
    result = study.run(
        arguments.replicates, seed=1, checkpoint=arguments.checkpoint, workers=arguments.workers
    )
    summary = result.summary()
    print(markdown(result.table()))
    print(markdown(summary["kl"].unstack("model", sort=False).round(2)))
    print(summary.groupby("model", sort=False)[["rmse", "width", "coverage", "replicates"]].mean().round(3))
    fits = result.fits.assign(problem=result.fits["problem"].str[:45])
    seconds = fits.groupby("model", sort=False)["cpu_seconds"].agg(["sum", "median", "max"])
    print(f"\nCPU seconds\n{seconds.round(1)}")
    print(fits[fits["problem"] != ""].value_counts(["model", "problem"]).to_string())
    print(f"{seconds['sum'].sum() / 60:.1f} CPU minutes; {(time.perf_counter() - started) / 60:.1f} elapsed")


if __name__ == "__main__":
    main()
