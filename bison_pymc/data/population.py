"""Who could have met whom, and when."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bison_pymc.common.arguments import require_choice
from bison_pymc.common.arrays import distinct
from bison_pymc.common.errors import DataError, listed
from bison_pymc.common.ids import check_case, id_codes, id_column, locate
from bison_pymc.common.limits import MAX_NODES, require_at_most
from bison_pymc.common.tables import TableLike, find_column, read_table, refuse_rows
from bison_pymc.common.times import DAY, read_times
from bison_pymc.data.report import Report, check_carried


class Roster(NamedTuple):
    """For each individual: whether it belongs to this part of the study, its group and its stay."""

    present: NDArray[np.bool_]
    group: NDArray[np.intp]
    entry: NDArray[np.float64]
    exit: NDArray[np.float64]

    def pairs(self, directed: bool = False) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """List the pairs that could meet: in one group, with stays that overlap."""
        who = np.flatnonzero(self.present)
        overlap = self.entry[who, None] <= self.exit[who]
        possible = overlap & overlap.T & (self.group[who, None] == self.group[who])
        np.fill_diagonal(possible, False)
        first, second = np.nonzero(possible if directed else np.triu(possible))
        return who[first], who[second]

    def exposure(self, node: NDArray, start: NDArray, end: NDArray, amount: NDArray) -> NDArray[np.float64]:
        """Add up at [i, j] the `amount` of those records of i that fall within the stay of j."""
        size = self.present.size
        if np.isinf(self.entry).all() and np.isinf(self.exit).all():
            return np.broadcast_to(np.bincount(node, amount, size)[:, None], (size, size))
        totals = np.zeros((size, size))
        for who, rows in pd.Series(node).groupby(node).indices.items():
            totals[who] = amount_within(start[rows], end[rows], amount[rows], self.entry, self.exit)
        return totals


def amount_within(start: NDArray, end: NDArray, amount: NDArray, low: NDArray, high: NDArray) -> NDArray:
    """Add up, for each interval from `low` to `high`, the amounts of the records that touch it."""

    def before(times: NDArray, limits: NDArray, inclusive: bool) -> NDArray:
        order = np.argsort(times, kind="stable")
        running = np.concatenate([[0.0], np.cumsum(amount[order])])
        return running[np.searchsorted(times[order], limits, side="right" if inclusive else "left")]

    return before(start, high, inclusive=True) - before(end, low, inclusive=False)


class Population:
    """The optional table of individuals, with their groups and their dates of entry and exit.

    Where the table has columns named in `by`, it has a row for each individual in each part of the study.
    """

    def __init__(
        self,
        nodes: TableLike | None,
        *,
        id: str,
        by: Sequence[str],
        group: str | None,
        entry: str | None,
        exit: str | None,
        time: str | None,
        dayfirst: bool | None,
        outsiders: str,
    ) -> None:
        require_choice("value of outsiders=", outsiders, ["error", "drop"], DataError)
        check_carried([*by, *filter(None, [group])])
        named = [name for name in (group, entry, exit) if name]
        if nodes is None and named:
            raise DataError("group=, entry= and exit= name columns of the table of individuals: pass nodes=.")
        if bool(entry or exit) != bool(time):
            raise DataError(
                "time= dates the records for entry= and exit=. Give it with them, or leave it out."
            )
        self.group, self.time, self.dayfirst, self.outsiders = group, time, dayfirst, outsiders
        self.ids: list[str] = []
        self.by: list[str] = []
        self.rows: pd.DataFrame | None = None
        self._dated: set[bool] = set()
        if nodes is not None:
            table = read_table(nodes, columns=named, optional=["id", id, *by], what="node table")
            if table.empty:
                raise DataError("The node table has no rows.")
            self._read(
                table, find_column(table, id if id in table else "id", what="node table"), by, entry, exit
            )

    def _read(
        self, table: pd.DataFrame, id: str, by: Sequence[str], entry: str | None, exit: str | None
    ) -> None:
        node, self.ids = id_codes(table, id)
        self.by = [name for name in by if name in table]
        rows = pd.DataFrame({name: id_column(table, name) for name in self.by}, index=table.index)
        # The readers' reserved names cannot clash with the user's.
        rows["node_1"] = node
        refuse_rows(table, rows.duplicated(), "The node table must have one row for each individual")
        self._groups, self.group_labels = id_codes(table, self.group) if self.group else (0 * node, [])
        check_case(self.group_labels, what="groups")
        self._entry, self._exit = self._bound(table, entry, -np.inf), self._bound(table, exit, np.inf)
        refuse_rows(table, self._exit < self._entry, f"{exit!r} must not come before {entry!r}")
        self.rows = rows

    def _bound(self, table: pd.DataFrame, name: str | None, open_end: float) -> NDArray[np.float64]:
        if name is None:
            return np.full(len(table), open_end)
        values, dates = read_times(table, name, self.dayfirst)
        if not np.isnan(values).all():
            self._dated.add(dates)
        if dates and open_end > 0:
            values = np.where(
                values % DAY == 0, values + DAY - 1e-3, values
            )  # the day of exit counts in full
        return np.where(np.isnan(values), open_end, values)

    def times(self, table: pd.DataFrame) -> NDArray[np.float64]:
        """Read when each record was made, on the axis of the entries and exits."""
        if self.time is None:
            return np.zeros(len(table))
        values, dates = read_times(table, self.time, self.dayfirst)
        refuse_rows(table, np.isnan(values), f"Column {self.time!r} has missing values")
        if self._dated - {dates}:
            raise DataError(
                f"{self.time!r} and the times of entry and exit must all be dates, or all be numbers. "
                "A spreadsheet may have saved dates as serial numbers: format those cells as dates."
            )
        return values

    def admit(self, labels: Sequence[str], report: Report, what: str = "node table") -> NDArray[np.intp]:
        """Give each label's position among the individuals, or -1 for an outsider that may be dropped.

        Without a table of individuals, the first labels to be offered are the individuals.
        """
        self.ids = self.ids or list(labels)
        check_case([*self.ids, *labels])
        remedy = "Convert each population by itself, or pass nodes= with those that matter."
        require_at_most(len(self.ids), MAX_NODES, "individuals", remedy)
        positions = pd.Index(self.ids, dtype="str").get_indexer(pd.Index(labels, dtype="str"))
        strangers = [label for label, position in zip(labels, positions, strict=True) if position < 0]
        if strangers and self.outsiders == "drop":
            report.tell(f"Left out the records of {listed(strangers)}, not in the {what}.")
        elif strangers:
            try:
                locate(labels, self.ids, what=what)
            except DataError as error:
                raise DataError(f"{error} To leave their records out, pass outsiders='drop'.") from None
        return positions

    def roster(self, level: Mapping[str, object]) -> Roster:
        """Give the roster of the part of the study in which the `by` columns have these values."""
        size = len(self.ids)
        roster = Roster(
            np.full(size, self.rows is None),
            np.zeros(size, np.intp),
            np.full(size, -np.inf),
            np.full(size, np.inf),
        )
        if self.rows is not None:
            here = np.ones(len(self.rows), bool)
            for name in self.by:
                here &= (self.rows[name] == level[name]).to_numpy()
            node = self.rows["node_1"].to_numpy()[here]
            roster.present[node] = True
            roster.group[node] = self._groups[here]
            roster.entry[node], roster.exit[node] = self._entry[here], self._exit[here]
        return roster

    def check_present(self, roster: Roster, node: NDArray, time: NDArray | None) -> None:
        """Refuse records of individuals that the node table says were not there."""
        absent = ~roster.present[node]
        if time is not None:
            absent |= (time < roster.entry[node]) | (time > roster.exit[node])
        if absent.any():
            names = listed(self.ids[who] for who in np.unique(node[absent]))
            raise DataError(
                f"{names}: recorded before entry, after exit, or in a part of the study for which the node "
                "table has no such row. Correct the records or the node table."
            )


def split(table: pd.DataFrame, names: Sequence[str]) -> list[tuple[dict[str, object], NDArray[np.intp]]]:
    """List each combination of values in these columns with its rows, in natural order."""
    if not names:
        return [({}, np.arange(len(table)))]
    parts = pd.Series(np.arange(len(table))).groupby(combination_codes(table, names)).indices
    columns = {name: table[name].to_numpy() for name in names}
    return [({name: columns[name][rows[0]] for name in names}, rows) for _, rows in sorted(parts.items())]


def combination_codes(table: pd.DataFrame, names: Sequence[str]) -> NDArray[np.intp]:
    """Code the combinations of values in these columns, in natural order."""
    return distinct([np.zeros(len(table), np.intp), *(id_codes(table, name)[0] for name in names)])[0]


def label_columns(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Read columns of labels as clean text."""
    columns = {}
    for name in names:
        codes, labels = id_codes(table, name)
        check_case(labels, what=f"values of {name!r}")
        columns[name] = pd.array(labels, dtype="str").take(codes)
    return pd.DataFrame(columns, index=table.index)
