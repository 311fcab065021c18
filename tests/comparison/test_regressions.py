"""Evidence and LOO of regressions, against closed forms given each draw of the network."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import bison_pymc as bp
from tests.comparison.designs import dyad_study

pytestmark = pytest.mark.filterwarnings("ignore:Pareto k")

SIGMAS = np.geomspace(0.02, 6, 60)


@pytest.fixture(scope="module")
def edges():
    rng = np.random.default_rng(1)
    data = dyad_study(rng, nodes=12, sd=0.4, node_sd=0.5)
    rates = (data.events / data.effort).to_numpy()
    strength = np.bincount(data.node_1, rates, 12) + np.bincount(data.node_2, rates, 12)
    nodes = pd.DataFrame(
        {"id": range(12), "y": 10 + strength + rng.normal(0, 3, 12), "age": rng.normal(size=12)}
    )
    return bp.CountModel("events", data, nodes=nodes).fit(seed=1)


def standard(values):
    return (values - values.mean(axis=-1, keepdims=True)) / values.std(axis=-1, keepdims=True)


def marginal(y, x, rows=slice(None), shape=2):
    """log p(y[rows]) for each draw under the default priors, with coefficients and sigma integrated out."""
    y, x = np.broadcast_arrays(y, x)
    scale, z, x = y.std(axis=1), standard(y)[:, rows], standard(x)[:, rows]
    values, vectors = np.linalg.eigh(2.5**2 * (1 + x[:, :, None] * x[:, None]))
    rotated, spread = np.einsum("dij,di->dj", vectors, z), np.sqrt(values + SIGMAS[:, None, None] ** 2)
    prior = stats.gamma.logpdf(SIGMAS, shape, scale=1 / shape) + np.log(
        SIGMAS * np.log(SIGMAS[1] / SIGMAS[0])
    )
    return logsumexp(stats.norm.logpdf(rotated, 0, spread).sum(axis=2) + prior[:, None], axis=0) - z.shape[
        1
    ] * np.log(scale)


def test_metric_as_predictor(edges):
    fit = bp.NodalRegression("y ~ strength", edges).fit(seed=1)
    y, strength = edges.model.traits.y.to_numpy(), edges.metric("strength").to_numpy().reshape(-1, 12)[::2]
    response = logsumexp(marginal(y, strength, shape=5)) - np.log(len(strength))
    evidence, alone = fit.log_evidence(), edges.log_evidence()
    assert evidence.value == pytest.approx(
        alone.value + response, abs=3 * np.hypot(evidence.error, alone.error) + 0.05
    )
    left_out = [
        logsumexp(marginal(y, strength, np.arange(12) != k, shape=5)) - np.log(len(strength))
        for k in range(12)
    ]
    result = fit.loo(draws=4000)
    reliable = result.pareto_k.to_numpy() < result.good_k
    assert reliable.sum() >= 8
    np.testing.assert_allclose(result.elpd_i[reliable], (response - np.array(left_out))[reliable], atol=0.15)
    table = bp.compare({"a": fit, "b": fit}, "evidence")
    assert table.log_evidence["a"] == pytest.approx(response, abs=3 * table.error["a"] + 0.05)


def test_a_network_metric_as_predictor():
    rng = np.random.default_rng(2)
    studies = [bp.simulate_study("count", 5, parameters={"intercept": k / 5}, seed=k).data for k in range(8)]
    rows = pd.concat([each.assign(group=k) for k, each in enumerate(studies)])
    edges = bp.CountModel("events", rows, group="group").fit(seed=1)
    density = edges.metric("density").to_numpy().reshape(-1, 8)[::2]
    y = density.mean(axis=0) + rng.normal(size=8)
    fit = bp.NetworkRegression("y ~ density", edges, pd.DataFrame({"group": range(8), "y": y})).fit(seed=1)
    response = logsumexp(marginal(y, density, shape=5)) - np.log(len(density))
    table = bp.compare({"a": fit, "b": fit}, "evidence")
    assert table.log_evidence["a"] == pytest.approx(response, abs=3 * table.error["a"] + 0.05)


def test_metric_as_response(edges):
    fit = bp.NodalRegression("strength ~ age", edges, propagation="two_stage").fit(seed=1)
    y, age = fit.metrics["strength"][::20], edges.model.traits.age.to_numpy()
    expected = [(marginal(y, age) - marginal(y, age, np.arange(12) != k)).mean() for k in range(12)]
    np.testing.assert_allclose(fit.loo(draws=4000).elpd_i, expected, atol=0.25)
    with pytest.raises(bp.ModelError, match=r"two-stage.*no marginal likelihood"):
        fit.log_evidence()
    other = bp.NodalRegression("eigenvector ~ age", edges, propagation="two_stage").fit(seed=1, draws=500)
    for rival in (other, edges):
        with pytest.raises(bp.ModelError, match="different data"):
            bp.compare({"a": fit, "b": rival})


def test_a_joint_dyadic_regression_is_compared_as_an_edge_fit(edges):
    fit = bp.DyadicRegression("weight ~ absdiff(age)", edges).fit(seed=1)
    assert fit.log_evidence() == fit.edge_fit.log_evidence()
    assert bp.compare({"age": fit, "none": edges}, "evidence").index[0] == "none"
