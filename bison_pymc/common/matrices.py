"""Square matrices with a row and a column for each node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bison_pymc.common.errors import DataError, listed
from bison_pymc.common.ids import check_case, id_column
from bison_pymc.common.limits import MAX_NODES, require_at_most
from bison_pymc.common.tables import TableLike, label_text, numeric_column, read_table

type MatrixLike = TableLike | NDArray | Any


def read_matrix(
    source: MatrixLike, *, ids: Sequence[str] | None = None, what: str = "matrix"
) -> tuple[NDArray[np.float64], list[str]]:
    """Read a table, or take a NumPy or SciPy array, as a square matrix with NaN in its empty cells.

    A table's rows are put in the order of its columns, by id. An array's nodes are `ids`, or 1, 2, 3 ...
    """
    if hasattr(source, "shape") and not isinstance(source, pd.DataFrame):
        _check_square(source.shape, what)
        labels = [label_text(name) for name in (range(1, source.shape[0] + 1) if ids is None else ids)]
        if len(labels) != source.shape[0]:
            raise DataError(f"The {what} has {source.shape[0]} rows, but there are {len(labels)} ids.")
        dense = source.toarray() if hasattr(source, "toarray") else np.asarray(source)
        values = _numbers(pd.DataFrame(dense).rename(columns=str))
    elif ids is not None:
        raise DataError(f"ids= labels an array. The {what} is a table, whose header gives the ids.")
    else:
        values, labels = _from_table(source, what)
    if len(set(labels)) < len(labels):
        index = pd.Index(labels)
        raise DataError(f"The {what} lists {listed(index[index.duplicated()])} twice. Merge or rename them.")
    check_case(labels)
    return values, labels


def with_row_labels(table: pd.DataFrame, labels: pd.Index) -> pd.DataFrame:
    """Put labels in a first column, as they would stand in a file."""
    side = pd.DataFrame({labels.name or "Unnamed: 0": labels})
    return pd.concat([side, table.reset_index(drop=True)], axis=1)


def _check_square(shape: tuple[int, ...], what: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise DataError(
            f"The {what} must be square, with a row and a column for each node, but its cells are "
            f"{' by '.join(map(str, shape))}. A table needs the ids along its top, and no totals or notes."
        )
    require_at_most(shape[0], MAX_NODES, f"nodes in the {what}", "Pass a table with one row a pair instead.")


def _from_table(source: TableLike, what: str) -> tuple[NDArray[np.float64], list[str]]:
    if isinstance(source, pd.DataFrame) and source.shape[0] == source.shape[1]:
        unlabelled = isinstance(source.index, pd.RangeIndex) and not source.index.equals(source.columns)
        source = with_row_labels(source, (source.columns if unlabelled else source.index).rename(None))
    table = read_table(source, what=what)
    header = [label_text(name) for name in table]
    side_name = _side_column(table, header)
    cells = table.drop(columns=[side_name] if side_name else [])
    _check_square(cells.shape, what)
    labels = [label_text(name) for name in cells]
    if side_name is None:
        return _numbers(cells), labels
    rows = id_column(table, side_name).tolist()
    if set(rows) != set(labels) and [name.removeprefix("X") for name in labels] == rows:
        labels = rows  # R puts an X before a name that starts with a digit
    if set(rows) != set(labels):
        check_case([*rows, *labels])
        odd = sorted(set(rows) ^ set(labels))
        raise DataError(f"The {what} has different ids down its side and along its top: {listed(odd)}.")
    position = {name: row for row, name in enumerate(rows)}
    return _numbers(cells, table[side_name])[[position[name] for name in labels]], labels


def _side_column(table: pd.DataFrame, header: list[str]) -> str | None:
    """Find the column of ids, which the header does not list among the nodes."""
    if table.empty:
        return None
    for position in (0, -1):
        cells = {label_text(cell) for cell in table.iloc[:, position]}
        if header[position] not in cells and 2 * len(cells & set(header)) > len(table):
            return str(table.columns[position])
    return str(table.columns[0]) if table.shape[1] == len(table) + 1 else None


def _numbers(cells: pd.DataFrame, side: pd.Series | None = None) -> NDArray[np.float64]:
    """Parse all the cells as one column, so that one style of number holds for the whole matrix."""
    values = cells.to_numpy(copy=True)
    if values.dtype == object:
        values[np.isin(values, ["-", "–", "—"])] = ""  # the usual mark on a diagonal
    try:
        flat = numeric_column(pd.DataFrame({"cells": values.ravel()}), "cells", allow_missing=True)
    except DataError:
        # Go over the columns to say where the fault is.
        for name, column in zip(cells, values.T, strict=True):
            beside = {} if side is None else {"id": side.to_numpy()}
            numeric_column(pd.DataFrame({**beside, name: column}), name, allow_missing=True)
        raise
    return flat.reshape(cells.shape)
