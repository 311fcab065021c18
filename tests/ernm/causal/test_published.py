import numpy as np
import pytest

import ernm
from benchmarks import causal_cases as cases
from benchmarks.causal_study import THETA, true_model


def test_the_simulation_study_has_the_published_truth():
    found = true_model().effects(THETA, treatment="z", networks=8000, **cases.POOLED).summary()
    np.testing.assert_allclose(found["mean"], cases.TABLE_2, atol=0.03)


@pytest.mark.reference
def test_the_published_coefficients_give_the_published_peer_effects():
    model = ernm.ERNM(f"{cases.TIES} + {cases.SMOKING}", cases.read("add_health"), "smoke")
    found = model.effects(cases.TABLE_4, max_peers=7, networks=160, **cases.POOLED).summary()
    np.testing.assert_allclose(found["mean"], cases.TABLE_5, atol=0.03)


@pytest.mark.reference
@pytest.mark.filterwarnings("ignore::ernm.ConvergenceWarning")
def test_a_study_with_missing_treatments_goes_from_files_to_effects():
    formula = cases.diffusion("edges + nodecount(detail)", "adopted6", "detail")
    model = ernm.ERNM(formula, cases.read("medical_innovation"), ["adopted6", "detail"], blocks="city")
    fit = model.fit(seed=1, draws=100)
    effects = fit.effects(treatment="detail", max_peers=2, draws=50, seed=1).summary()
    assert effects["estimable"].all()
    assert (effects["mc_error"] < effects["sd"] / 2).all()
    check = fit.gof(draws=50, seed=1)
    assert (check.summary().loc["model", "p_value"] > 0.1).all()
    assert check.observed["model", "nodecount.detail.1"].std() > 0
    assert check.observed["model", "edges"].eq(240).all()
