"""Coverage and bias of a regression across networks, beside the two-stage recipe.

python -m benchmarks.network_calibration [replicates]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd

import bison_pymc as bp
from benchmarks.regression_calibration import DYAD_SD, LEVEL, NODE_SD, RUN, least_squares
from bison_pymc.common.replicates import run_replicates

GROUPS, SIZE, GROUP_SD = 16, 8, 0.3
FORMULA = "log(density) ~ cover"
# The effect of cover, and the effort in groups without and with it.
SCENARIOS = {"sparse": (0.5, 0.5, 0.5), "confounded": (0.5, 0.4, 1.6), "null": (0.0, 0.4, 1.6)}


def replicate(scenario, seed):
    rng, (effect, *effort) = np.random.default_rng(seed), SCENARIOS[scenario]
    cover, (i, j) = np.arange(GROUPS) % 2, np.triu_indices(SIZE, 1)
    node = rng.normal(0, NODE_SD, (GROUPS, SIZE))
    level = LEVEL + effect * cover + rng.normal(0, GROUP_SD, GROUPS)
    rates = np.exp(level[:, None] + node[:, i] + node[:, j] + rng.normal(0, DYAD_SD, (GROUPS, len(i))))
    group = np.repeat(np.arange(GROUPS), len(i))
    dyads = pd.DataFrame({"node_1": np.tile(i, GROUPS), "node_2": np.tile(j, GROUPS), "group": group})
    dyads["effort"] = np.take(effort, cover[group])
    dyads["events"] = rng.poisson(rates.ravel() * dyads["effort"])
    model = bp.CountModel("events", dyads, group="group", edges=bp.Independent(bp.Prior("Normal")))
    groups = pd.DataFrame({"group": range(GROUPS), "cover": cover})
    known = least_squares(FORMULA, {"log(density)": np.log(rates.mean(axis=1)), "cover": cover})["cover"]
    rows = []
    for propagation in ("joint", "two_stage"):
        with warnings.catch_warnings(action="ignore", category=bp.ConvergenceWarning):
            fit = bp.NetworkRegression(FORMULA, model, groups, propagation=propagation).fit(seed=seed, **RUN)
        slope = fit.summary().loc["cover"]
        rows.append(
            {
                "propagation": propagation,
                "coverage": 100.0 * (slope["lower"] < effect < slope["upper"]),
                "bias": 100 * (slope["mean"] - known["known"]) / SCENARIOS["sparse"][0],
                "known_coverage": 100.0 * (abs(known["known"] - effect) < known["known_error"]),
                "zeros": (dyads["events"] == 0).mean(),
            }
        )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    replicates = int(sys.argv[1]) if sys.argv[1:] else 200
    for seed, name in enumerate(SCENARIOS):
        cells = run_replicates(partial(replicate, name), replicates, seed=seed).groupby("propagation")
        table = cells.mean().drop(columns="replicate").assign(bias_error=cells["bias"].sem())
        print(f"{name}\n{table.round(2)}", flush=True)
