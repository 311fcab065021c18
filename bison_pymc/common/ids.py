"""Node ids: always text, and the only thing that tables are joined by."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bison_pymc.common.errors import DataError, listed
from bison_pymc.common.tables import TableLike, check_case, find_column, label_text, read_table, refuse_rows

__all__ = ["align_nodes", "check_case", "id_codes", "id_column", "locate", "natural_sorted"]

# NA is not here: it is a likely enough name.
_EMPTY = {"", "NaN", "nan", "n/a", "N/A", "#N/A"}
_SHEET_ERRORS = {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}


def natural_sorted(labels: Iterable[str]) -> list[str]:
    """Sort labels as people do: n2 before n10, and numbers by their value."""

    def key(label: str) -> tuple[int, float, list[str | int], str]:
        if re.fullmatch(r"-?\d+(\.\d+)?", label):
            return 0, float(label), [], label
        parts = re.split(r"(\d+)", label.casefold())
        return 1, 0.0, [int(part) if odd % 2 else part for odd, part in enumerate(parts)], label

    return sorted(labels, key=lambda label: key(str(label)))


def id_codes(
    table: pd.DataFrame, name: str, *, allow_missing: bool = False
) -> tuple[NDArray[np.intp], list[str]]:
    """Read a column of labels as positions in the naturally sorted list of its distinct labels.

    An empty cell is refused, or with `allow_missing` has the position -1.
    """
    codes, distinct = pd.factorize(table[find_column(table, name)])
    texts = [label_text(value) for value in distinct.tolist()]
    spoilt = [code for code, text in enumerate(texts) if text in _SHEET_ERRORS]
    refuse_rows(table, np.isin(codes, spoilt), f"Column {name!r} holds a spreadsheet's error; correct it")
    labels = natural_sorted(set(texts) - _EMPTY)
    position = {label: index for index, label in enumerate(labels)}
    codes = np.array([*(position.get(text, -1) for text in texts), -1], dtype=np.intp)[codes]
    if not allow_missing:
        refuse_rows(table, codes < 0, f"Column {name!r} has empty cells; fill them or remove the rows")
    return codes, labels


def id_column(table: pd.DataFrame, name: str) -> NDArray[np.object_]:
    """Read a column of ids as trimmed text, in which 12 and 12.0 match and 007, 2E9 and NA are kept."""
    codes, labels = id_codes(table, name)
    return np.array(labels, dtype=object)[codes]


def align_nodes(
    table: TableLike, ids: Sequence[str] | NDArray, *, id: str = "id", what: str = "node table"
) -> pd.DataFrame:
    """Give the rows of a table of traits in the order of `ids`, numbered from 0.

    Rows for other nodes are left out. A node with no row, or with several, is named in a `DataError`.
    """
    nodes = read_table(table, columns=[id], what=what)
    known = pd.Index(id_column(nodes, id), dtype="str")
    if known.has_duplicates:
        raise DataError(
            f"The {what} has several rows for {listed(known[known.duplicated()].unique())}. "
            "Keep one row for each node."
        )
    return nodes.assign(**{id: known}).iloc[locate(ids, known, what=what)].reset_index(drop=True)


def locate(ids: Sequence[str] | NDArray, known: Sequence[str] | pd.Index, *, what: str) -> NDArray[np.intp]:
    """Give the position of each id among the distinct `known` ones, naming those that `what` lacks."""
    wanted = pd.Index(ids, dtype="str")
    rows = pd.Index(known, dtype="str").get_indexer(wanted)
    missing = wanted[rows < 0].unique()
    if missing.size:
        check_case([*known, *missing])
        unpadded = {label.lstrip("0") for label in known}
        zeros = any(label.lstrip("0") in unpadded for label in missing)
        hint = " Leading zeros count: read ids as text in every table." if zeros else ""
        raise DataError(f"The {what} has no row for {listed(missing)}. Add them, or correct the ids.{hint}")
    return rows
