import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ernm

THETA = [-1, 1.2]
OPTIONS = {"treatment": "z", "max_peers": 1, "draws": 100, "networks": 8}


def make_study(theta=THETA, **models):
    network = ernm.Network.from_networkx(nx.cycle_graph(150))
    network = network.with_attribute("z", np.arange(150) % 3 == 0).with_attribute("y", np.zeros(150))
    truth = ernm.MRF("nodecount(y) + logistic(y, z)", network, "y")
    models = models or {
        "right": lambda network: truth.replace(network=network),
        "dogmatic": lambda network: truth.replace(network=network, prior=ernm.Prior("Normal", sigma=0.05)),
    }
    return ernm.SimulationStudy(truth, theta, models, **OPTIONS)


def test_a_right_model_covers_the_truth_and_a_wrong_one_does_not():
    result = make_study().run(8, seed=1, workers=1)
    right, dogmatic = (result.summary().loc[name, "main"] for name in ("right", "dogmatic"))
    assert right["truth"] == pytest.approx(expit(0.2) - expit(-1))
    assert abs(right["bias"]) < 4 * right["rmse"] / 8**0.5
    assert right["coverage"] >= 0.75
    assert (dogmatic["coverage"], right["kl"]) == (0, 0)
    assert dogmatic["kl"] > 1
    assert result.table().loc["main", "dogmatic"] == f"{dogmatic['mean']:.2f} (0%)"


def test_a_study_resumes_with_the_same_results(tmp_path):
    study = make_study()
    study.run(1, seed=1, workers=1, checkpoint=tmp_path)
    resumed = make_study().run(2, seed=1, workers=1, checkpoint=tmp_path)
    pd.testing.assert_frame_equal(resumed.estimates, study.run(2, seed=1, workers=1).estimates)
    with pytest.raises(ernm.DataError, match="theta"):
        make_study([-1, 1]).run(2, seed=1, workers=1, checkpoint=tmp_path)


def test_a_degenerate_fit_is_a_finding_and_not_the_end():
    class Degenerate:
        def fit(self, **_):
            raise ernm.DegeneracyError("a second phase")

    result = make_study(bad=lambda _: Degenerate()).run(2, seed=1, workers=1)
    assert result.fits["problem"].tolist() == ["DegeneracyError: a second phase"] * 2
    assert not result.summary()["replicates"].any()
