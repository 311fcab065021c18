import networkx as nx
import numpy as np
import pandas as pd
import pytensor.tensor as pt
import pytest

import bison_pymc as bp
from bison_pymc.metrics import METRICS, matrix_metric, metric_draws
from bison_pymc.metrics.layout import measure_tensor
from bison_pymc.metrics.table import find_measure
from tests.metrics.test_ops import UNCOMPILED
from tests.regression.studies import dyad_table, exact_fit, node_table

OPTIONS = {"degree": {"threshold": 0.7}, "assortativity": {"trait": "sex"}}


@pytest.fixture(scope="module")
def grouped():
    tables = [
        dyad_table(1, n=5, directed=True).assign(troop="b"),
        dyad_table(2, n=7, directed=True).assign(troop="a"),
    ]
    return exact_fit(
        pd.concat(tables).sample(frac=1, random_state=0), node_table(), 6, directed=True, group="troop"
    )


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_is_that_of_its_own_group_and_draw(grouped, name):
    options = OPTIONS.get(name, {})
    values = grouped.metric(name, **options).isel(chain=2, draw=3)
    weights = grouped.weights().isel(chain=2, draw=3).to_dataframe().query("dyad_group == 'b'")
    w = weights.pivot(index="node_1", columns="node_2", values="weight").fillna(0)
    expected = matrix_metric(
        name, w, directed=True, **({"trait": list("FMFMF")} if "trait" in options else options)
    )
    own = values.sel(node=w.index + "@b") if METRICS[name].level == "node" else values.sel(group="b")
    np.testing.assert_allclose(own, expected, atol=1e-9)
    if METRICS[name].smooth:
        inside = measure_tensor(
            grouped.model,
            find_measure(name, **options),
            pt.as_tensor(grouped.take([15])[0]),
            lambda _, x: pt.as_tensor(x),
        )
        np.testing.assert_allclose(inside.eval(mode=UNCOMPILED), values, atol=1e-9)


def test_sets_that_never_meet_share_no_edges():
    other = dyad_table(2, n=4).replace(r"^n", "m", regex=True)
    fit = exact_fit(pd.concat([dyad_table(1, n=5), other]), draws=5)
    np.testing.assert_allclose(fit.metric("eigenvector").groupby("group").max(), 1)
    np.testing.assert_allclose(fit.metric("density"), fit.weights().mean("dyad"))
    assert fit.metric("degree", threshold=0).sel(node=["n1", "m1"]).mean(
        ["chain", "draw"]
    ).values.tolist() == [4, 3]


def test_functions_of_a_matrix_or_a_graph(grouped):
    pairs = [
        (grouped.metric(lambda w: w.sum(axis=0)), grouped.metric("in_strength")),
        (grouped.metric(lambda g: g.out_degree(weight="weight"), graph=True), grouped.metric("strength_out")),
        (
            grouped.metric(nx.betweenness_centrality, graph=True, weight="distance"),
            grouped.metric("betweenness", normalized=True),
        ),
        (grouped.metric(nx.density, graph=True, threshold=0.7), grouped.metric("density", threshold=0.7)),
    ]
    for actual, expected in pairs:
        assert actual.dims == expected.dims
        np.testing.assert_allclose(actual, expected, atol=1e-8)
    with pytest.raises(bp.ModelError, match="one number, or one for each"):
        grouped.metric(lambda w: w)
    with pytest.raises(bp.ModelError, match="alpha is too large"):
        grouped.metric("katz", alpha=10)


def test_tidy_draws(grouped):
    table = metric_draws(grouped, ["density", "strength", "eigenvector"])
    assert list(table) == ["chain", "draw", "group", "id", "density", "strength", "eigenvector"]
    row = table.set_index(["chain", "draw", "group", "id"]).loc[1, 4, "b", "n2"]
    assert row["strength"] == grouped.metric("strength").sel(chain=1, draw=4, node="n2@b")
    assert row["density"] == grouped.metric("density").sel(chain=1, draw=4, group="b")
    assert len(table) == 4 * 6 * 12
