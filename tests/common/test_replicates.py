from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest

from bison_pymc.common.errors import DataError, ModelError
from bison_pymc.common.replicates import replicate_seed, run_replicates


def make_work(calls=None, fail_on=None):
    # A closure travels by value, so workers need not import this file.
    def work(seed):
        if seed == fail_on:
            raise RuntimeError("interrupted")
        if calls is not None:
            calls.append(seed)
        values = np.random.default_rng(seed).normal(size=2)
        table = {"mean": values, "draws": [values, values * np.nan], "covered": values > 0}
        return pd.DataFrame(table, index=pd.Index(["007", "NA"], name="term"))

    return work


def test_results_keep_their_values_and_types():
    table = run_replicates(make_work(), 2, seed=5, workers=1)
    expected = np.random.default_rng(replicate_seed(5, 1)).normal(size=2)
    assert table["replicate"].tolist() == [0, 0, 1, 1]
    assert table["term"].tolist() == ["007", "NA"] * 2
    assert table["mean"][2:].tolist() == expected.tolist() == table["draws"][2]
    assert table["covered"].dtype == bool


def test_seeds_depend_on_neither_workers_nor_length():
    alone = run_replicates(make_work(), 6, seed=1, workers=1)
    pd.testing.assert_frame_equal(run_replicates(make_work(), 4, seed=1, workers=2), alone[:8])
    assert alone["mean"].is_unique


def test_a_dask_cluster_gives_the_same_results(tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        remote = run_replicates(make_work(), 4, seed=1, checkpoint=tmp_path)
        where = run_replicates(lambda _: {"worker": distributed.get_worker().address}, 2, seed=1)
    pd.testing.assert_frame_equal(remote, run_replicates(make_work(), 4, seed=1, workers=1))
    assert where["worker"].str.contains("127.0.0.1").all()


def test_an_interrupted_study_resumes_where_it_stopped(tmp_path):
    run = partial(run_replicates, replicates=5, seed=1, workers=1)
    with pytest.raises(RuntimeError, match="replicate 3"):
        run(make_work(fail_on=replicate_seed(1, 3)), checkpoint=tmp_path)
    calls = []
    resumed = run(make_work(calls), checkpoint=tmp_path)
    assert calls == [replicate_seed(1, 3), replicate_seed(1, 4)]
    pd.testing.assert_frame_equal(resumed, run(make_work()))


@pytest.mark.parametrize(
    ("change", "named"),
    [({"seed": 2}, "seed"), ({"settings": {"nodes": 9}}, "nodes"), ({"work": lambda _: {}}, "function")],
)
def test_a_checkpoint_of_another_study_is_refused(tmp_path, change, named):
    study = {"work": make_work(), "replicates": 1, "seed": 1, "settings": {"nodes": 8}, "workers": 1}
    run_replicates(**study, checkpoint=tmp_path)
    with pytest.raises(DataError, match=named):
        run_replicates(**study | change, checkpoint=tmp_path)


def test_damaged_or_foreign_files_are_named(tmp_path):
    run = partial(run_replicates, make_work(), 1, seed=1, workers=1, checkpoint=tmp_path)
    run()
    (tmp_path / "0.json").write_text("[{")
    with pytest.raises(DataError, match=r"0\.json is damaged"):
        run()
    (tmp_path / "study.json").unlink()
    with pytest.raises(DataError, match="empty folder"):
        run()


@pytest.mark.parametrize(
    "change",
    [{"replicates": 0}, {"seed": None}, {"workers": 0}, {"work": float}, {"work": lambda _: {"a": object()}}],
)
def test_bad_arguments_are_refused(change):
    with pytest.raises(ModelError):
        run_replicates(**{"work": make_work(), "replicates": 1, "seed": 1, "workers": 1} | change)
