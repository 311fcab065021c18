"""The regression on each draw must sample the equal mixture of the conditional posteriors."""

import numpy as np
import pytest
from scipy import stats

import bison_pymc as bp
from tests.regression.studies import (
    N,
    assert_same_posterior,
    dyad_table,
    exact_fit,
    grid_moments,
    mixed,
    node_table,
    small_fit,
)

NODES = node_table()
MALE = (NODES["sex"] == "M").to_numpy(dtype=float)


@pytest.fixture(scope="module")
def few():
    """Eight draws of the network, few enough to integrate each conditional posterior on a grid."""
    fit = exact_fit(dyad_table(effort=1.0), NODES, draws=2)
    return fit, fit.metric("strength").values.reshape(8, N)


def two_stage(formula, fit, **options):
    kind = bp.DyadicRegression if formula.startswith("weight") else bp.NodalRegression
    # Eight networks in a row are poorly mixed chains, and say so.
    with pytest.warns(bp.ConvergenceWarning):
        return kind(formula, fit, propagation="two_stage", **options).fit(seed=1, draws=1000)


@pytest.mark.parametrize("own_priors", [False, True])
def test_metric_as_response_matches_quadrature(few, own_priors):
    fit, strength = few
    priors = {
        "intercept": bp.Prior("Normal", mu=14, sigma=1),
        "sex[M]": bp.Prior("Normal", mu=-1, sigma=2),
        "sigma": bp.Prior("Exponential", lam=1),
    }
    a, b, s = np.ix_(np.linspace(0, 30, 70), np.linspace(-20, 30, 70), np.linspace(0.5, 20, 70))
    moments = []
    for y in strength:
        log_p = sum(stats.norm.logpdf(y[i], a + b * (MALE[i] - 0.5), s) for i in range(N))
        if own_priors:
            log_p += stats.norm.logpdf(a, 14, 1) + stats.norm.logpdf(b, -1, 2) - s
        else:
            log_p += stats.norm.logpdf(a, y.mean(), 2.5 * y.std()) + stats.norm.logpdf(b, 0, 5 * y.std())
            log_p += stats.gamma.logpdf(s, 2, scale=y.std() / 2)
        moments.append(grid_moments(log_p, [a - 0.5 * b, b, s]))
    values = two_stage("strength ~ sex", fit, priors=priors if own_priors else None).values
    assert_same_posterior(np.column_stack([values["coefficients"], values["sigma"]]), *mixed(moments))


def test_dyadic_regression_with_node_effects_matches_quadrature(few):
    fit, _ = few
    omega, dyads = fit.weights(scale="link").values.reshape(8, -1), fit.dyads
    x = np.column_stack([np.ones(dyads.n_dyads), MALE[dyads.first] + MALE[dyads.second] - 1])
    z = np.eye(N)[dyads.first] + np.eye(N)[dyads.second]
    sizes, basis = np.linalg.eigh(z @ z.T)
    b, s, t = np.ix_(np.linspace(-2, 3, 80), np.linspace(0.4, 3.4, 76), np.arange(0.01, 2, 0.02))
    moments = []
    for y in omega:
        # The intercept's direction is an eigenvector too, so its prior adds to that variance.
        extra = (basis.T @ x[:, 0]) ** 2 * (2.5 * y.std()) ** 2
        rows = zip(basis.T @ (y - y.mean()), basis.T @ x[:, 1], sizes.clip(0), extra, strict=True)
        log_p = sum(stats.norm.logpdf(v, b * u, np.sqrt(s**2 + size * t**2 + e)) for v, u, size, e in rows)
        log_p += stats.norm.logpdf(b, 0, 2.5 * y.std() / x[:, 1].std()) + stats.norm.logpdf(t, 0, y.std())
        moments.append(grid_moments(log_p + stats.gamma.logpdf(s, 2, scale=y.std() / 2), [b, s, t]))
    values = two_stage("weight ~ sum(sex)", fit).values
    draws = np.column_stack([values["coefficients"][:, 1], values["dyad_sd"], values["node_sd"]])
    assert_same_posterior(draws, *mixed(moments))


def test_poisson_regression_on_draws_matches_quadrature(few):
    fit, strength = few
    y, years = NODES["young"].to_numpy(), NODES["years"].to_numpy()
    a, b = np.ix_(np.linspace(-1, 2, 150), np.linspace(-1.5, 1.5, 150))
    moments = []
    for x in strength:
        z = (x - x.mean()) / x.std()
        log_p = sum(stats.poisson.logpmf(y[i], years[i] * np.exp(a + b * z[i])) for i in range(N))
        log_p += stats.norm.logpdf(a, np.log((y.sum() + 0.5) / years.sum()), 2.5) + stats.norm.logpdf(
            b, 0, 1.5
        )
        moments.append(grid_moments(log_p, [a - b * x.mean() / x.std(), b / x.std()]))
    result = two_stage("young ~ strength", fit, family="poisson", exposure="years")
    assert_same_posterior(result.values["coefficients"], *mixed(moments))


def test_gibbs_and_hamiltonian_engines_agree_on_random_effects_and_gaps():
    nodes = NODES.assign(
        sex=NODES["sex"].mask(NODES.index < 2), age=NODES["age"].mask(NODES.index.isin([1, 5]))
    )
    options = {"propagation": "two_stage", "missing": "impute"}
    formula = "mass ~ log(strength) + sex + age + (1 | family) + (1 | years)"
    # A t prior takes the other engine, although with so many degrees of freedom it is normal.
    priors = [bp.Prior("Normal", mu=0, sigma=0.1), bp.Prior("StudentT", nu=1e6, mu=0, sigma=0.1)]
    gibbs, hamiltonian = (
        bp.NodalRegression(formula, small_fit(), nodes, priors={"age": prior}, **options)
        .fit(seed=1)
        .summary(random=True)
        for prior in priors
    )
    np.testing.assert_array_less(
        abs(gibbs["mean"] - hamiltonian["mean"]) / gibbs["sd"], 4.5 * (2 / 2000) ** 0.5
    )
    np.testing.assert_allclose(gibbs["sd"], hamiltonian["sd"], rtol=0.15)


def test_a_missing_trait_is_summed_out_of_the_posterior(few):
    fit, strength = few
    nodes = NODES.assign(sex=NODES["sex"].mask(NODES.index < 3))
    share = MALE[3:].mean()
    flat = {name: bp.Prior("Normal", mu=0, sigma=1e3) for name in ("intercept", "sex[M]")}
    a, b, s = np.ix_(np.linspace(-5, 30, 70), np.linspace(-20, 30, 70), np.linspace(0.5, 20, 70))
    moments = []
    for y in strength:
        log_p = sum(stats.norm.logpdf(y[i], a + b * MALE[i], s) for i in range(3, N))
        for i in range(3):
            as_female, as_male = stats.norm.logpdf(y[i], a, s), stats.norm.logpdf(y[i], a + b, s)
            log_p += np.logaddexp(np.log(1 - share) + as_female, np.log(share) + as_male)
        moments.append(grid_moments(log_p + stats.gamma.logpdf(s, 2, scale=y.std() / 2), [a, b, s]))
    values = two_stage("strength ~ sex", fit, nodes=nodes, missing="impute", priors=flat).values
    assert_same_posterior(np.column_stack([values["coefficients"], values["sigma"]]), *mixed(moments))
