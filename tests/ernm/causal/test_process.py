import numpy as np
import pandas as pd
import pytest

import ernm
from tests.ernm.causal.enumeration import Enumeration, tiny_model


@pytest.mark.parametrize("options", [{}, {"max_degree": 3}, {"kind": ernm.MRF}], ids=str)
def test_the_process_settles_into_the_model(options):
    model, theta = tiny_model(**options)
    exact = Enumeration(model, theta)
    course = model.evolve(theta, steps=400_000, records=4000, seed=1).statistics[1:]
    gap = course.mean() - exact.p @ exact.statistics(exact.a, exact.y, exact.z)
    assert (gap.abs() < 5 * course.sem()).all()


def test_it_starts_from_nothing_and_changes_one_tie_and_one_outcome_a_step():
    model, theta = tiny_model(fixed=pd.DataFrame({"source": ["c"], "target": ["a"]}))
    course = model.evolve(theta, steps=60, networks=True, seed=1)
    assert course.statistics.index.tolist() == list(range(61))
    assert course.networks[0].ties.tolist() == [[0, 2]]
    assert not course.networks[0].nodes["y"].any()
    ties = np.array([network.to_matrix() for network in course.networks])
    outcomes = np.array([network.nodes["y"] for network in course.networks])
    assert np.abs(np.diff(ties, axis=0)).sum((1, 2)).max() == 2
    assert np.abs(np.diff(outcomes, axis=0)).sum(1).max() == 1
    recount = model.with_network(course.network).statistics()
    np.testing.assert_allclose(course.statistics.iloc[-1], recount, atol=1e-8)


def test_it_can_start_from_the_data():
    model, theta = tiny_model()
    first = model.evolve(theta, steps=1, start="observed").statistics.iloc[0]
    np.testing.assert_allclose(first, model.statistics())
