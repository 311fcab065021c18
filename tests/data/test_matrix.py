import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from bison_pymc.common.errors import DataError
from bison_pymc.data import from_matrix
from tests.data.naive import as_dict

IDS = ["a", "b", "c"]
COUNTS = np.array([[0, 1, 2], [1, 0, 0], [2, 0, 0]])
EFFORT = np.array([[0, 4, 5], [4, 0, 6], [5, 6, 0]])
EXPECTED = {("a", "b"): (1, 4), ("a", "c"): (2, 5), ("b", "c"): (0, 6)}
FORMS = st.sampled_from([np.asarray, np.triu, np.tril, lambda m: np.where(np.tri(3), np.nan, m)])


def labelled(matrix):
    return pd.DataFrame(matrix, IDS, IDS)


@given(st.permutations(IDS), st.permutations(IDS), FORMS, FORMS)
def test_triangles_in_any_order_read_as_undirected(order, other, form, other_form):
    counts = pd.DataFrame(form(labelled(COUNTS).loc[order, order]), order, order)
    effort = pd.DataFrame(other_form(labelled(EFFORT).loc[other, other]), other, other)
    assert as_dict(from_matrix(counts.loc[other], effort)) == EXPECTED


def test_arrays():
    assert as_dict(from_matrix(sparse.csr_array(COUNTS), EFFORT, ids=IDS)) == EXPECTED
    assert as_dict(from_matrix(COUNTS, 9))["1", "3"] == (2, 9)


@pytest.mark.parametrize(
    "text",
    [
        ",a,b,c\na,0,1,2\nb,1,0,0\nc,2,0,0\n",
        "Contacts\n\nid;a;b;c\na;-;1;2\nb;;-;0\nc;;;-\n",
        "a,b,c\nNA,1,2\n1,NA,0\n2,0,NA\n",
    ],
)
def test_files_as_saved(tmp_path, text):
    (tmp_path / "m.csv").write_text(text)
    assert as_dict(from_matrix(tmp_path / "m.csv", labelled(EFFORT))) == EXPECTED


def test_directed_cells_are_not_copied():
    counts = as_dict(from_matrix(np.triu(COUNTS), EFFORT, directed=True, ids=IDS))
    assert (counts["a", "b"], counts["b", "a"]) == ((1, 4), (0, 4))


def test_empty_cells_are_not_zeros():
    table = from_matrix(np.where(COUNTS, COUNTS, np.nan), 1, ids=IDS)
    assert set(as_dict(table)) == {("a", "b"), ("a", "c")}
    assert "Left out 1 pair" in table.attrs["report"]


@pytest.mark.parametrize(
    ("counts", "effort", "message"),
    [
        (labelled(COUNTS + np.triu(COUNTS)), 1, r"not symmetric.*directed=True.*\[a, b\]"),
        (labelled(COUNTS), labelled(EFFORT * (EFFORT != 5)), r"no effort.*\[a, c\]"),
        (labelled(-COUNTS), 1, "negative"),
        (labelled(COUNTS), labelled(EFFORT).iloc[:2, :2], "no row for c"),
        (labelled(COUNTS).rename(index={"c": "d"}), 1, "different ids.*c, d"),
        (labelled(np.where(COUNTS, COUNTS, np.nan)), EFFORT, "empty count"),
        (COUNTS[:2], 1, "square"),
    ],
)
def test_bad_matrices_are_refused(counts, effort, message):
    with pytest.raises(DataError, match=message):
        from_matrix(counts, effort)
