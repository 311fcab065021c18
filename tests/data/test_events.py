import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bison_pymc.common.errors import DataError
from bison_pymc.data import from_events
from tests.data.naive import as_dict

LOG = pd.DataFrame(
    {"actor": list("aaba"), "receiver": list("bbac"), "day": [1, 1, 2, 2], "seconds": [5.0, 7, 1, 2]}
)
FOCAL = pd.DataFrame({"id": list("abacd"), "day": [1, 1, 2, 2, 2], "effort": [1.0, 2, 4, 8, 16]})


@given(st.lists(st.permutations("abcd"), min_size=1), st.booleans())
def test_counts_match_a_recount(rows, directed):
    pairs = [tuple(row[:2] if directed else sorted(row[:2])) for row in rows]
    log = pd.DataFrame([row[:2] for row in rows], columns=["actor", "receiver"])
    table = from_events(log, focal=FOCAL, directed=directed)
    hours = FOCAL.groupby("id").effort.sum()
    assert len(table) == (12 if directed else 6)
    assert all(
        counts == (pairs.count(pair), hours[list(pair)].sum()) for pair, counts in as_dict(table).items()
    )
    assert table.equals(from_events(log[::-1], focal=FOCAL[::-1], directed=directed))


def test_one_sided_follows():
    assert as_dict(from_events(LOG, focal=FOCAL, recorded="actor"))["a", "b"] == (2, 5)
    assert as_dict(from_events(LOG, focal=FOCAL, recorded="receiver"))["a", "b"] == (2, 2)


def test_unwatched_pairs_keep_a_row_with_no_effort():
    counts = as_dict(from_events(LOG, focal=FOCAL, by="day", directed=False), "day")
    assert (counts["a", "b", "1"], counts["a", "d", "1"], counts["c", "d", "1"]) == ((2, 3), (0, 1), (0, 0))


def test_effort_counts_only_while_both_are_there():
    nodes = pd.DataFrame({"id": list("abcd"), "born": [None, None, 2, 2], "died": [None, 2, None, None]})
    stays = {"nodes": nodes, "entry": "born", "exit": "died", "time": "day"}
    assert as_dict(from_events(LOG, focal=FOCAL, **stays))["a", "c"] == (1, 12)
    sessions = pd.DataFrame({"day": [1, 2, 3], "effort": [1, 2, 4]})
    counts = as_dict(from_events(LOG, sessions=sessions, **stays))
    assert [counts[pair][1] for pair in [("a", "b"), ("a", "c"), ("b", "c")]] == [3, 6, 2]


def test_scans_count_a_pair_once():
    scans = pd.DataFrame({"day": [1, 1, 2, 2, 2, 3, 3], "id": list("ababcbc")})
    table = from_events(LOG, scans=scans, scan="day", directed=False)
    assert as_dict(table) == {("a", "b"): (2, 2), ("a", "c"): (1, 1), ("b", "c"): (0, 2)}
    assert "Merged 1 repeated row" in table.attrs["report"]
    with pytest.raises(DataError, match="both of these individuals"):
        from_events(LOG, scans=scans.drop(4), scan="day")


def test_bouts_and_totals_agree():
    bouts, dyads = from_events(LOG, effort=100, duration="seconds", bouts=True, directed=False)
    assert bouts.columns.tolist() == ["node_1", "node_2", "duration", "day"]
    assert bouts.groupby(["node_1", "node_2"]).duration.sum().tolist() == [13, 2]
    assert dyads.duration.tolist() == [13, 2, 0]


def test_separate_populations_get_no_pairs_between_them():
    log = pd.DataFrame({"actor": ["a", "c"], "receiver": ["b", "d"], "troop": ["x", "y"]})
    expected = {("a", "b", "x"): (1, 1), ("c", "d", "y"): (1, 1)}
    assert as_dict(from_events(log, effort=1, by="troop", directed=False), "troop") == expected
    nodes = pd.DataFrame({"id": list("abcd"), "troop": list("xxyy")})
    assert (
        as_dict(from_events(log, effort=1, nodes=nodes, group="troop", directed=False), "troop") == expected
    )


def test_where_forgives_spelling_and_left_out_rows_are_told():
    log = pd.DataFrame({"actor": list("aaaaa"), "receiver": ["b", "b", "b", "", "a"]})
    log["act"] = ["Groom", "groom.", "bite", "groom", "groom"]
    table = from_events(log, effort=1, where={"act": "groom"})
    assert table.events.tolist() == [2, 0]
    assert "1 row with no partner" in table.attrs["report"]
    assert "its own partner" in table.attrs["report"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one way"),
        ({"effort": FOCAL}, "as focal="),
        ({"focal": FOCAL[:3]}, "no row for c.*outsiders"),
        ({"focal": FOCAL.assign(effort=0)}, "have no effort"),
        ({"focal": FOCAL.assign(effort=-1)}, "negative"),
        ({"focal": FOCAL.assign(day=1), "by": "day"}, "no row for this day"),
        ({"focal": FOCAL, "covariates": "day"}, "one value in each level"),
        ({"effort": 1, "where": {"actor": "z"}}, "Unknown value 'z'"),
        ({"effort": 1, "recorded": "actor"}, "pass focal="),
        ({"effort": 1, "bouts": True}, "needs duration="),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(DataError, match=message):
        from_events(LOG, **options)


@pytest.mark.reference
def test_baboon_dyads_from_the_raw_log(shared):
    folder = shared / "data/animals/baboon_bouts"
    table = from_events(
        shared / "data/as_saved/baboons_obs_data.txt",
        dyad=("Actor", "Recipient"),
        where={"Behavior": "Grooming"},
        duration="Duration",
        focal=folder / "focal_effort.csv",
        effort="visible_s",
        outsiders="drop",
    )
    expected = pd.read_csv(folder / "dyads.csv")[["actor", "receiver", "n_bouts", "effort_s", "total_s"]]
    assert table.to_numpy().tolist() == expected.to_numpy().tolist()


@pytest.mark.reference
def test_mouse_sessions(shared):
    folder = shared / "data/animals/mice"
    table = from_events(
        folder / "events.csv",
        sessions=folder / "sessions.csv",
        effort="hours",
        by="session",
        covariates="observer",
    )
    expected = pd.read_csv(folder / "dyad_sessions.csv", dtype={"session": str})
    columns = ["actor", "receiver", "count", "hours", "session", "observer"]
    assert table.to_numpy().tolist() == expected[columns].to_numpy().tolist()
