"""Coverage and bias of the regressions on simulated studies, beside the two-stage recipe.

python -m benchmarks.regression_calibration [--replicates 200] [--checkpoint FOLDER] [--workers N]
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import bison_pymc as bp
from bison_pymc.common.replicates import run_replicates
from bison_pymc.metrics import matrix_metric

N = 24
LEVEL, NODE_SD, DYAD_SD = -1.0, 0.4, 0.6
KINSHIP = ([0, 0.25, 0.5], [0.7, 0.2, 0.1])
EFFECTS = {"male": 0.3, "kinship": 2.0, "strength": 0.2, "betweenness": 0.6}
# A dyad's effort is the sum of the time for which its two animals were followed: (female, male).
SCENARIOS = {
    "sparse": {"followed": (0.2, 0.2), "effects": EFFECTS},
    "rich": {"followed": (5.0, 5.0), "effects": EFFECTS},
    "confounded": {"followed": (0.15, 0.6), "effects": EFFECTS},
    "null": {"followed": (0.15, 0.6), "effects": dict.fromkeys(EFFECTS, 0.0)},
    "large": {"followed": (0.2, 0.2), "effects": EFFECTS | {"male": 0.5}},
}
USUAL = ["sparse", "rich", "confounded", "null"]
# Each formula, with the terms that are scored and the names of their true values. The regressions of one
# analysis share a fit of the edges.
ANALYSES = {
    "response": {
        "weight ~ kinship + sum(male)": {"kinship": "kinship", "sum(male)": "male"},
        "strength ~ male": {"male": "difference"},
    },
    "predictor": {"y ~ strength + male": {"strength": "strength"}},
    "copula": {"z ~ log1p(betweenness) + male": {"log1p(betweenness)": "betweenness"}},
}
RUN = {"chains": 1, "draws": 1000, "progress": False}


def true_values(effects):
    """Add the expected strength of a male less that of a female."""
    kin = np.dot(KINSHIP[1], np.exp(effects["kinship"] * np.array(KINSHIP[0])))
    between_females = np.exp(LEVEL + NODE_SD**2 + DYAD_SD**2 / 2) * kin
    return effects | {"difference": (N / 2 - 1) * between_females * (np.exp(2 * effects["male"]) - 1)}


def simulate(scenario, rng):
    """Return the tables of one study, and every variable as it would be on the true network."""
    effects, male = scenario["effects"], np.arange(N) % 2
    i, j = np.triu_indices(N, 1)
    kinship = rng.choice(KINSHIP[0], len(i), p=KINSHIP[1])
    node = effects["male"] * male + rng.normal(0, NODE_SD, N)
    omega = LEVEL + node[i] + node[j] + effects["kinship"] * kinship + rng.normal(0, DYAD_SD, len(i))
    followed = np.take(scenario["followed"], male) * rng.uniform(0.5, 1.5, N)
    effort = followed[i] + followed[j]
    dyads = {"node_1": i, "node_2": j, "events": rng.poisson(np.exp(omega) * effort), "effort": effort}
    w = np.zeros((N, N))
    w[i, j] = w[j, i] = np.exp(omega)
    known = {"strength": w.sum(axis=1), "log1p(betweenness)": np.log1p(matrix_metric("betweenness", w))}
    nodes = {"id": np.arange(N), "male": male}
    nodes["y"] = effects["strength"] * known["strength"] + 0.5 * male + rng.normal(size=N)
    nodes["z"] = effects["betweenness"] * known["log1p(betweenness)"] + 0.5 * male + rng.normal(size=N)
    known |= nodes | {"weight": omega, "kinship": kinship, "sum(male)": male[i] + male[j]}
    return pd.DataFrame(dyads | {"kinship": kinship}), pd.DataFrame(nodes), known


def least_squares(formula, known):
    """Return each slope on the true network, with half the width of its 95% confidence interval."""
    response, *terms = formula.replace("~", "+").split(" + ")
    x = np.column_stack([*(known[term] for term in terms), np.ones(len(known[response]))])
    slopes, squares, *_ = np.linalg.lstsq(x, known[response])
    freedom = len(x) - x.shape[1]
    errors = np.sqrt(np.linalg.inv(x.T @ x).diagonal() * squares / freedom) * stats.t.ppf(0.975, freedom)
    return {term: {"known": slopes[k], "known_error": errors[k]} for k, term in enumerate(terms)}


def replicate(name, analysis, seed):
    dyads, nodes, known = simulate(SCENARIOS[name], np.random.default_rng(seed))
    truth, rows = true_values(SCENARIOS[name]["effects"]), []
    model = bp.CountModel(
        "events", dyads, nodes=nodes, edges=bp.Independent(bp.Prior("Normal", mu=0, sigma=1))
    )
    for propagation in ("joint", "two_stage"):
        network = model
        for formula, scored in ANALYSES[analysis].items():
            kind = bp.DyadicRegression if formula.startswith("weight") else bp.NodalRegression
            with warnings.catch_warnings(action="ignore", category=bp.ConvergenceWarning):
                fit = kind(formula, network, propagation=propagation).fit(seed=seed, **RUN)
            network, summary, best = fit.edge_fit, fit.summary(), least_squares(formula, known)
            common = {"formula": formula, "propagation": propagation, "zeros": (dyads["events"] == 0).mean()}
            common["divergences"] = fit.convergence.divergences
            rows += [
                {**common, "term": term, "truth": truth[key], **summary.loc[term], **best[term]}
                for term, key in scored.items()
            ]
    return pd.DataFrame(rows)


def tabulate(results):
    """Bias is a share of the effect or, where that is null, of the effect in the other scenarios.

    Least squares on the true network is unbiased, so measuring from it removes most simulation noise.
    """
    keys = {
        term: key for each in ANALYSES.values() for scored in each.values() for term, key in scored.items()
    }
    size = results["truth"].where(results["truth"] != 0, results["term"].map(keys).map(true_values(EFFECTS)))
    known = 100.0 * (abs(results["known"] - results["truth"]) < results["known_error"])
    results = results.assign(
        coverage=100.0 * results["truth"].between(results["lower"], results["upper"]),
        bias=100 * (results["mean"] - results["known"]) / size,
        median_bias=100 * (results["median"] - results["known"]) / size,
        plain_bias=100 * (results["mean"] - results["truth"]) / size,
        # Least squares takes no account of nodes, so it gives no interval for dyads.
        known_coverage=known.mask(results["formula"].str.startswith("weight")),
        diverged=100.0 * (results["divergences"] > 0),
    )
    cells = results.groupby(["propagation", "formula", "term", "scenario"])
    table = cells[
        ["coverage", "known_coverage", "bias", "median_bias", "plain_bias", "diverged", "zeros"]
    ].mean()
    return table.assign(bias_error=cells["bias"].sem(), ess=cells["ess"].median(), n=cells.size()).round(2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--analyses", nargs="+", choices=list(ANALYSES), default=list(ANALYSES))
    parser.add_argument("--scenarios", nargs="+", choices=list(SCENARIOS), default=USUAL)
    arguments = parser.parse_args()
    results = [
        run_replicates(
            partial(replicate, name, analysis),
            arguments.replicates,
            seed=list(SCENARIOS).index(name),
            checkpoint=arguments.checkpoint and arguments.checkpoint / f"{analysis}-{name}",
            settings={"scenario": SCENARIOS[name], "run": RUN},
            workers=arguments.workers,
        ).assign(scenario=name)
        for analysis in arguments.analyses
        for name in arguments.scenarios
    ]
    print(tabulate(pd.concat(results)).to_string())


if __name__ == "__main__":
    main()
