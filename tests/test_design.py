import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bison_pymc.common.errors import DataError, ModelError
from bison_pymc.design import build_design
from bison_pymc.formula import parse_formula

TABLE = pd.DataFrame(
    {
        "x": ["1", "2", "4", "8", "3", "5", "7", "9"],
        "body mass": [2.0, 1, 5, 3, 9, 4, 4, 1],
        "sex": list("FMFMFMFM"),
        "site": ["s10", "s2", "s2", "s10"] * 2,
        "year": ["2010"] * 3 + ["2011"] * 5,
    }
)
X = TABLE["x"].astype(float).to_numpy()


def design(text, table=TABLE, **options):
    return build_design(parse_formula(text, response=False), table, **options)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("1", ()),
        ("~ x + `body mass`", ("x", "body mass")),
        ("x * sex", ("x", "sex[M]", "x:sex[M]")),
        ("x * sex - x:sex", ("x", "sex[M]")),
        ("x:sex", ("x:sex[F]", "x:sex[M]")),
        ("0 + sex + site", ("sex[F]", "sex[M]", "site[s10]")),
        ("sex - 1", ("sex[F]", "sex[M]")),
        ("sex:site", ("sex[F]:site[s10]", "sex[M]:site[s2]", "sex[M]:site[s10]")),
        ("(x + site):sex + sex", ("sex[M]", "x:sex[F]", "x:sex[M]", "site[s10]:sex[F]", "site[s10]:sex[M]")),
        ("C(year, reference=2011) + I(x^2) + log(x)", ("year[2010]", "x^2", "log(x)")),
    ],
)
def test_columns_follow_the_usual_coding(text, labels):
    assert design(text).labels == labels


def test_values_of_functions_and_interactions():
    expected = np.column_stack([np.log(X), (X - X.mean()) / X.std(ddof=1), X**2, X * (TABLE["sex"] == "M")])
    np.testing.assert_allclose(design("log(x) + scale(x) + x^2").matrix, expected[:, :3])
    np.testing.assert_allclose(design("x * sex").matrix[:, 2], expected[:, 3])


def test_response_may_stand_alone():
    formula = parse_formula("'n contacts'", response=True)
    assert (formula.response, formula.intercept, formula.fixed) == ("n contacts", True, ())
    assert parse_formula("y ~ log(a) + same(b) + (c | d)", response=True).variables == ("a", "b", "d", "c")


def test_random_terms():
    blocks = design("(1 + x | site) + (1 | year/sex)").random
    assert [block.name for block in blocks] == ["site", "x|site", "year", "year:sex"]
    assert [blocks[0].levels[code] for code in blocks[0].codes] == list(TABLE["site"])
    assert blocks[3].levels == ("2010:F", "2010:M", "2011:F", "2011:M")
    np.testing.assert_array_equal(blocks[1].values, X)
    assert [block.name for block in design("(0 + x | site)").random] == ["x|site"]


def test_new_rows_keep_levels_and_scales():
    original = design("scale(x) + C(sex, reference=M) + (1 | site)")
    new = original.on(TABLE.iloc[[2, 0]].assign(site=["s2", "elsewhere"]))
    np.testing.assert_allclose(new.matrix, original.matrix[[2, 0]])
    assert list(new.random[0].codes) == [0, -1]
    with pytest.raises(DataError, match=r"Unknown level of C.sex.* 'X'"):
        original.on(TABLE.assign(sex="X"))


def test_functions_of_two_nodes():
    nodes = TABLE.assign(id=list("abcdefgh"))
    i, j = np.triu_indices(8, 1)
    rows, ends = pd.DataFrame(index=range(28)), (nodes.iloc[i], nodes.iloc[j])
    result = design("same(sex) + absdiff(x) + sum(sex) + sender(x) + receiver(site)", rows, ends=ends)
    male, far = np.arange(8) % 2, (nodes["site"] == "s10").to_numpy()
    expected = [male[i] == male[j], abs(X[i] - X[j]), male[i] + male[j], X[i], far[j]]
    np.testing.assert_allclose(result.matrix, np.column_stack(expected))
    with pytest.raises(ModelError, match="needs a directed network"):
        design("sender(x)", rows, ends=ends, directed=False)
    with pytest.raises(ModelError, match=r"absdiff\(x\)"):
        design("x", rows, ends=ends)
    nodes.loc[2, "x"] = ""
    with pytest.raises(DataError, match=r"'x' is missing.* for c\."):
        design("sum(x)", rows, ends=(nodes.iloc[i], nodes.iloc[j]))


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        ("sx", {}, "Did you mean 'sex'"),
        ("lg(x)", {}, "Did you mean 'log'"),
        ("body mass", {}, "backticks"),
        ("y ~ x", {}, "takes no response"),
        ("x +", {}, "ends where"),
        ("x - sex", {}, "not in the model"),
        ("x:(1|site)", {}, "interaction"),
        ("__import__('os').system('true')", {}, "Cannot read"),
        ("(" * 500 + "x", {}, "nested"),
        ("x + z", {"z": 2 * X + 1}, "z is collinear with x"),
        ("x + z", {"z": 3}, "z: the value is the same"),
        ("sex", {"sex": "F"}, "in every row"),
        ("z", {"z": [np.nan, *X[1:]]}, "'z' is missing"),
        ("log(z)", {"z": X - 1}, "not a finite number"),
        ("log(sex)", {}, "needs numbers"),
        ("z", {"z": [*"1234567", "8 kg"]}, "looks numeric but holds '8 kg'"),
        ("sex", {"sex": list("FMFMFMfM")}, "letter case"),
        ("(1 | z)", {"z": "a"}, "one level"),
    ],
)
def test_bad_input_names_its_cause(text, change, message):
    with pytest.raises((DataError, ModelError), match=message):
        design(text, TABLE.assign(**change))


@given(st.permutations(range(8)))
def test_row_order_only_reorders_rows(order):
    text = "scale(x) * sex + site"
    np.testing.assert_allclose(design(text, TABLE.iloc[order]).matrix, design(text).matrix[order])


@given(st.text("xy~+-*:()|^=,`' 012.", max_size=12))
def test_any_text_parses_or_is_refused(text):
    try:
        assert parse_formula(text, response=True).text == text
    except ModelError as error:
        assert "Cannot read the formula" in str(error)
