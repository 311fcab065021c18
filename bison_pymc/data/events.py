"""The reader for logs of interactions, with the effort spent in watching."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bison_pymc.common.arguments import require_flags
from bison_pymc.common.errors import DataError, listed, unknown
from bison_pymc.common.ids import id_codes, natural_sorted
from bison_pymc.common.sheets import name_key
from bison_pymc.common.tables import (
    TableLike,
    amount_column,
    label_text,
    read_table,
    refuse_rows,
)
from bison_pymc.data.effort import Effort
from bison_pymc.data.population import Population, Roster, label_columns, split
from bison_pymc.data.report import (
    Names,
    Report,
    as_names,
    check_carried,
    counted,
    dyad_table,
    labels_at,
    require_rows,
)


class Bouts(NamedTuple):
    """A table with one row a bout, and the table of dyads that gives their effort."""

    bouts: pd.DataFrame
    dyads: pd.DataFrame


def from_events(
    log: TableLike,
    *,
    dyad: tuple[str, str] = ("actor", "receiver"),
    directed: bool = True,
    where: Mapping[str, object] | None = None,
    focal: TableLike | None = None,
    sessions: TableLike | None = None,
    scans: TableLike | None = None,
    effort: str | float | None = None,
    id: str = "id",
    scan: str | None = None,
    recorded: Literal["both", "actor", "receiver"] = "both",
    count: str | None = None,
    duration: str | None = None,
    bouts: bool = False,
    by: Names = None,
    covariates: Names = None,
    nodes: TableLike | None = None,
    group: str | None = None,
    entry: str | None = None,
    exit: str | None = None,
    time: str | None = None,
    dayfirst: bool | None = None,
    outsiders: Literal["error", "drop"] = "error",
) -> pd.DataFrame | Bouts:
    """Turn a log of interactions into dyads, with zeros for the pairs that never interacted.

    Give the effort in one of four ways: `focal`, `sessions`, `scans`, or a number in `effort`.

    Parameters
    ----------
    log
        One row an interaction. Rows with no partner, or with the actor as its own, are left out.
    dyad
        The columns of the actor and the receiver.
    directed
        Whether A to B is kept apart from B to A.
    where
        Which rows of the log to use, as ``{"behaviour": "groom"}`` or with a list of values.
    focal
        Follows of single individuals: `id` and `effort`, in one row or many for each.
    sessions
        Watches in which everyone was in view: one row each, with its `effort`.
    scans
        Who was in view in each scan: `scan` and `id`. A pair's effort is the scans that held both.
    effort
        The column of `focal` or `sessions` that says how long each lasted (default "effort"); or a
        number, which is the length of each of their rows, or without them the effort of every pair.
    id
        The column of individuals in `focal` or `scans`.
    scan
        The column that labels scans (default "scan" with `scans`). A pair counts once in a scan.
    recorded
        Which of a focal individual's interactions were written down: ``"both"`` those it gave and those
        it received, so that a pair's effort is the sum of the two; or only those where it was the
        ``"actor"``, or the ``"receiver"``.
    count
        A column of the log with the number of interactions in each row.
    duration
        A column of the log with each bout's length. The result gains their total, `duration`.
    bouts
        Whether to return the single bouts too, with the log's other columns.
    by
        Columns in both the log and the table of effort, such as the session or the year. There is a row
        for each pair at each of their levels.
    covariates
        Columns of the table of effort, constant within a level of `by`, to carry into the result.
    nodes, group, entry, exit, dayfirst
        As in `from_groups`. Without `nodes`, the individuals are those of `focal` or `scans`, or else
        those of the log.
    time
        The column that dates each row of the table of effort, for `entry` and `exit`.
    outsiders
        Whether an id that is not among the individuals is an ``"error"``, or its rows are left out.

    Returns
    -------
    pandas.DataFrame or Bouts
        `node_1` (the actor), `node_2`, `events` and `effort`. A pair that could meet but was never
        watched has effort 0. ``attrs["report"]`` says what was merged or left out.
    """
    require_flags(directed=directed, bouts=bouts)
    report, by, where = Report(), as_names(by), dict(where or {})
    if len(as_names(dyad)) != 2:
        raise DataError(f"dyad= must name two different columns, not {dyad!r}.")
    if bouts and (duration is None or count):
        raise DataError("bouts=True needs duration=, and a log with one row a bout: no count=.")
    scan = scan or ("scan" if scans is not None else None)
    if scan and (count or duration):
        raise DataError("A scan records presence alone, so count= and duration= cannot go with scans.")
    if recorded != "both" and (focal is None or not directed):
        raise DataError(
            "recorded= describes focal follows of directed interactions: pass focal=, directed=True."
        )
    check_carried([*by, *as_names(covariates)], also=["duration"] if duration else [])
    population = Population(
        nodes, id=id, by=by, group=group, entry=entry, exit=exit, time=time, dayfirst=dayfirst,
        outsiders=outsiders,
    )  # fmt: skip
    watched = Effort(
        {"focal": focal, "sessions": sessions, "scans": scans}, effort, population, report,
        id=id, scan=scan, recorded=recorded, by=by, covariates=as_names(covariates),
    )  # fmt: skip
    columns = [*dyad, *where, *by, *(name for name in (scan, count, duration) if name)]
    records = read_table(log, columns=columns, optional=as_names(time), what="log")
    if records.empty:
        raise DataError("The log has no rows.")
    if not population.ids:
        everyone = {name for end in dyad for name in id_codes(records, end, allow_missing=True)[1]}
        population.admit(natural_sorted(everyone), report)
    records, ends = _interactions(_chosen(records, where), dyad, population, report, watched.roll)
    ends = ends if directed else np.sort(ends, axis=0)
    if scan:
        watched.check_in_view(records, ends)
        records, ends = _once_a_scan(records, ends, [*by, scan], report)
    values = {"events": amount_column(records, count, whole=True) if count else np.ones(len(records))}
    if duration:
        values["duration"] = amount_column(records, duration, whole=False)
    table = _tabulate(records, ends, values, watched, population, directed)
    report.attach(table, f"{counted(len(records), 'interaction')} became {counted(len(table), 'row')}.")
    if not bouts:
        return table
    single = dyad_table(population.ids, ends[0], ends[1], duration=values["duration"])
    rest = records.drop(columns=[*dyad, duration, *single], errors="ignore").assign(
        **label_columns(records, by)
    )
    if group:
        single[group] = _groups_of(records, ends[0], by, population)
    return Bouts(
        single.join(rest.drop(columns=as_names(group), errors="ignore").reset_index(drop=True)), table
    )


def _chosen(records: pd.DataFrame, where: Mapping[str, object]) -> pd.DataFrame:
    """Keep the rows with the wanted values, however their case, spacing and full stops were typed."""
    kept = np.ones(len(records), bool)
    for name, wanted in where.items():
        codes, labels = id_codes(records, name, allow_missing=True)
        keys = [_value_key(label) for label in labels]
        values = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
        for value in values:
            if _value_key(value) not in keys:
                raise DataError(f"In column {name!r} of the log: {unknown('value', value, labels)}")
        kept &= np.append(np.isin(keys, [_value_key(value) for value in values]), False)[codes]
    return records[kept]


def _value_key(value: object) -> str:
    text = label_text(value)
    return text if any(map(str.isdigit, text)) and not any(map(str.isalpha, text)) else name_key(text) or text


def _interactions(
    records: pd.DataFrame, dyad: tuple[str, str], population: Population, report: Report, roll: str
) -> tuple[pd.DataFrame, NDArray[np.intp]]:
    """Keep the rows between two different individuals of the study, and give their codes."""
    both = pd.concat([records[name].astype(object) for name in dyad]).to_frame("id")
    codes, labels = id_codes(both, "id", allow_missing=True)
    blank = (codes.reshape(2, -1) < 0).any(axis=0)
    ends = np.append(population.admit(labels, report, roll), -1)[codes].reshape(2, -1)
    known = (ends >= 0).all(axis=0)
    alone = known & (ends[0] == ends[1])
    reasons = {
        "with no partner": blank,
        "with the actor as its own partner": alone,
        "with an outsider": ~known & ~blank,
    }
    for reason, rows in reasons.items():
        if rows.any():
            report.tell(
                f"Left out {counted(int(rows.sum()), 'row')} {reason}: {listed(records.index[rows] + 1, 3)}."
            )
    return records[known & ~alone], ends[:, known & ~alone]


def _once_a_scan(
    records: pd.DataFrame, ends: NDArray[np.intp], keys: list[str], report: Report
) -> tuple[pd.DataFrame, NDArray[np.intp]]:
    again = label_columns(records, keys).assign(node_1=ends[0], node_2=ends[1]).duplicated().to_numpy()
    if again.any():
        report.tell(f"Merged {counted(int(again.sum()), 'repeated row')} of a pair within a scan.")
    return records[~again], ends[:, ~again]


def _groups_of(
    records: pd.DataFrame, node: NDArray[np.intp], by: list[str], population: Population
) -> object:
    codes = np.zeros(len(records), np.intp)
    for level, rows in split(label_columns(records, by), by):
        codes[rows] = population.roster(level).group[node[rows]]
    return labels_at(population.group_labels, codes)


def _tabulate(
    records: pd.DataFrame,
    ends: NDArray[np.intp],
    values: dict[str, NDArray[np.float64]],
    watched: Effort,
    population: Population,
    directed: bool,
) -> pd.DataFrame:
    by, size = watched.by, len(population.ids)
    logged = {tuple(level.values()): rows for level, rows in split(label_columns(records, by), by)}
    times = population.times(records) if population.time in records else None
    none = np.zeros(0, np.intp)
    parts = [(level, own, logged.pop(tuple(level.values()), none)) for level, own in watched.levels(records)]
    for rows in logged.values():
        refuse_rows(records.iloc[rows], rows >= 0, f"The table of effort has no row for this {listed(by)}")
    rosters = _rosters(parts, ends, watched, population)
    most = sum(int((np.bincount(roster.group[roster.present]) ** 2).sum()) for roster in rosters)
    require_rows(most // (1 if directed else 2), len(by), "Split the log into fewer parts with by=.")
    pieces: list[tuple[NDArray, ...]] = []
    carried = []
    for (level, own, rows), roster in zip(parts, rosters, strict=True):
        population.check_present(
            roster, ends[:, rows].ravel(), None if times is None else np.tile(times[rows], 2)
        )
        first, second = roster.pairs(directed)
        effort = watched.of_pairs(own, roster, first, second)
        pair = pd.Index(first * size + second).get_indexer(ends[0, rows] * size + ends[1, rows])
        problem = "These pairs interacted, but could not meet according to the node table"
        refuse_rows(records.iloc[rows], pair < 0, problem)
        refuse_rows(records.iloc[rows], effort[pair] == 0, "These pairs interacted, but have no effort")
        totals = [np.bincount(pair, amounts[rows], first.size) for amounts in values.values()]
        pieces.append((first, second, roster.group[first], np.full(first.size, len(pieces)), effort, *totals))
        carried.append(level | watched.covariates_of(own))
    first, second, group, part, effort, events, *lengths = map(np.concatenate, zip(*pieces, strict=True))
    if not first.size:
        raise DataError("No two individuals could have met, so there are no dyads.")
    table = dyad_table(population.ids, first, second, events=events.astype(np.int64), effort=effort)
    if lengths:
        table["duration"] = lengths[0]
    for name, column in pd.DataFrame(carried).items():
        table[name] = column.array.take(part)
    if population.group:
        table[population.group] = labels_at(population.group_labels, group)
    return table


def _rosters(parts: list, ends: NDArray[np.intp], watched: Effort, population: Population) -> list[Roster]:
    """Give each part's roster; where no individual is in two parts, the parts are separate populations."""
    rosters = [population.roster(level) for level, _, _ in parts]
    recorded = [np.union1d(watched.nodes_of(own), ends[:, rows]) for _, own, rows in parts]
    everyone = np.concatenate(recorded)
    if population.rows is None and len(parts) > 1 and np.unique(everyone).size == everyone.size:
        watched.report.tell(f"Formed pairs within each {listed(watched.by)} only: no individual is in two.")
        nodes = np.arange(len(population.ids))
        return [
            roster._replace(present=np.isin(nodes, own))
            for roster, own in zip(rosters, recorded, strict=True)
        ]
    return rosters
