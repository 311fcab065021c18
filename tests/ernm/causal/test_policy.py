from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import ernm
from ernm import DataError, ModelError
from tests.ernm.causal.enumeration import Enumeration, assert_matches, tiny_model

ASK = {"treatment": "z", "seed": 1}


def exact_policy(model, theta, assignments, held=False):
    nobody = Enumeration(model, theta, [0] * model.network.n, held)
    rows = []
    for chosen in np.array(assignments, dtype=bool):
        after = Enumeration(model, theta, chosen, held)
        change = after.prevalence - nobody.prevalence
        total, spillover = change[chosen].mean(), change[~chosen].mean()
        rows.append([after.prevalence.mean(), change.mean(), total - spillover, spillover, total])
        if model.random_ties and not held:
            rows[-1] += list(tie_measures(after, chosen) - tie_measures(nobody, chosen))
    return np.mean(rows, axis=0)


def tie_measures(exact, chosen):
    degree = exact.a.sum(2) + exact.model.network.directed * exact.a.sum(1)
    alike = (exact.a * (exact.y[:, :, None] == exact.y[:, None])).sum((1, 2))
    counts = [degree.sum(1) / 2, (degree == 0).sum(1), degree[:, chosen].mean(1)]
    return np.array(
        [*(exact.p @ count for count in counts), exact.p @ alike / (exact.p @ exact.a.sum((1, 2)))]
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"directed": True}, {"taper": True, "max_degree": 3}, {"outcome": ["y", "z"]}, {"kind": ernm.MRF}],
    ids=str,
)
def test_a_given_assignment_matches_enumeration(options):
    model, theta = tiny_model(**options)
    given = pd.Series([1, 0, 0, 1, 1][: model.network.n], index=model.network.ids)
    summary = model.policy(theta, assignment=given[::-1], **ASK).summary()
    assert_matches(summary, exact_policy(model, theta, [given]), 0.1)
    assert summary["mc_error"][:5].max() <= 0.003


def test_a_coverage_averages_over_assignments():
    model, theta = tiny_model()
    pairs = [np.isin(range(5), pair) for pair in combinations(range(5), 2)]
    summary = model.policy(theta, coverage=0.4, hold_ties=True, **ASK).summary()
    assert_matches(summary.loc["40%"], exact_policy(model, theta, pairs, held=True))


@pytest.mark.parametrize("rule", ["degree", "fame", [9, 0, 5, 1, 2], lambda network: network.nodes["fame"]])
def test_a_rule_treats_the_highest_first(rule):
    model, theta = tiny_model(kind=ernm.MRF)
    model = model.replace(network=model.network.with_attribute("fame", [2.5, -1, 7, 0, 0]))
    summary = model.policy(theta, coverage=[0.4], rule=rule, networks=20_000, **ASK).summary()
    assert_matches(summary, exact_policy(model, theta, [[1, 0, 1, 0, 0]]))


def test_treating_all_or_none_has_no_direct_effect():
    model, theta = tiny_model(kind=ernm.MRF)
    summary = model.policy(theta, coverage=[0, 1], networks=5000, **ASK).summary()
    assert summary.loc["100%"].index.tolist() == ["prevalence", "overall", "total"]
    assert_matches(summary.loc["0%"].loc[["overall", "spillover"]], np.zeros(2))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({}, ModelError, "coverage="),
        ({"coverage": 50}, ModelError, "from 0 to 1"),
        ({"coverage": "half"}, ModelError, "from 0 to 1"),
        ({"coverage": [0.5, np.nan]}, ModelError, "from 0 to 1"),
        ({"rule": "degree", "assignment": [0] * 5}, ModelError, "a rule needs it"),
        ({"assignment": [0, 1]}, DataError, "each of the 5 nodes"),
        ({"assignment": [0, 1, 2, 0, 1]}, DataError, "1 for each node"),
        ({"assignment": [0, 1, np.nan, 0, 1]}, DataError, "missing for nodes c"),
        ({"coverage": 0.5, "rule": "degre"}, DataError, "degre"),
        ({"coverage": 0.5, "treatment": None}, ModelError, "treatment="),
    ],
    ids=str,
)
def test_bad_policies_are_refused(options, error, words):
    model, theta = tiny_model()
    with pytest.raises(error, match=words):
        model.policy(theta, **ASK | options)


def test_a_taper_that_would_cancel_the_policy_is_refused():
    model, theta = tiny_model(taper=["logistic_neighbors"])
    with pytest.raises(ModelError, match=r"logistic_neighbors\.y\.z"):
        model.policy(theta, coverage=0.5, **ASK)
