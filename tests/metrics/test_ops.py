import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.gradient import verify_grad

from bison_pymc.common.errors import ModelError
from bison_pymc.metrics import METRICS, matrix_metric, ops
from tests.metrics.test_table import REQUIRED, N, random_weights

# The Ops run their kernels in this mode too; the sampling test covers their compiled form.
UNCOMPILED = pytensor.compile.mode.Mode(linker="py", optimizer=None)
SMOOTH = [name for name, metric in METRICS.items() if metric.smooth]


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("directed", [False, True])
def test_tensor_form_equals_the_array_form_and_has_its_gradient(name, directed):
    directed = directed or name == "reciprocity"
    options = {"directed": directed, **REQUIRED.get(name, {})}
    stack = np.stack([random_weights(seed, directed, 1) for seed in (1, 2)])
    values = ops.metric(name, stack, **options).eval(mode=UNCOMPILED)
    np.testing.assert_allclose(values, matrix_metric(name, stack, **options), atol=1e-10)
    # Two components, so that the gradient must cope with pairs that have no edge or path.
    joined = np.equal.outer(np.arange(N) < 4, np.arange(N) < 4)
    verify_grad(
        lambda log_w: ops.metric(name, pt.exp(log_w) * joined, **options),
        [np.random.default_rng(1).normal(size=(N, N))],
        rng=np.random.default_rng(2),
        n_tests=1,
        eps=1e-5,
        mode=UNCOMPILED,
    )


def test_the_ops_sample_under_nutpie():
    first, second = np.triu_indices(5, 1)
    names = ["eigenvector", "pagerank", "katz", "closeness"]
    omega = np.random.default_rng(0).normal(size=(40_000, 10)) * 0.5
    prior = np.zeros((len(omega), 5, 5))
    prior[:, first, second] = prior[:, second, first] = np.exp(omega)
    prior_values = np.array([matrix_metric(name, prior)[:, 0] for name in names])
    target, noise = np.quantile(prior_values, 0.9, axis=1), 1.5 * prior_values.std(axis=1)
    weights = np.exp(-0.5 * (((prior_values.T - target) / noise) ** 2).sum(axis=1))

    with pm.Model():
        w = ops.adjacency(pt.exp(pm.Normal("omega", 0, 0.5, shape=10)), first, second, 5)
        pm.Normal("y", pt.stack([getattr(ops, name)(w)[0] for name in names]), noise, observed=target)
        idata = pm.sample(1000, chains=2, nuts_sampler="nutpie", random_seed=1, quiet=True)
    sampled = idata.posterior["omega"].mean(["chain", "draw"])
    np.testing.assert_allclose(sampled, np.average(omega, axis=0, weights=weights), atol=4 * 0.5 / 1000**0.5)


def test_metrics_without_a_gradient_are_refused():
    with pytest.raises(ModelError, match="no gradient"):
        ops.metric("betweenness", pt.matrix())
    with pytest.raises(ModelError, match="listed once"):
        ops.adjacency(pt.vector(), [0, 1], [1, 0], 2)
