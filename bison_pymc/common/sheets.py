"""Find the table inside a text file or a workbook, and hand over its cells as trimmed text."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd

from bison_pymc.common.errors import DataError, listed
from bison_pymc.common.limits import require_memory

type Rows = list[list[str]]

# A comma comes late because it also serves as a decimal mark in files that use the others.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_TOTALS = ("total", "totals", "total:", "grandtotal")
_HEAD_ROWS = 60
COMMA_LOCALE = "comma_locale"
"""Key in a table's `attrs`: the file has semicolons, and nothing shows that its points mark decimals."""
_BYTES_IN_MEMORY_PER_BYTE = 16
_WORKBOOK_COMPRESSION = 10


def name_key(name: object) -> str:
    """Reduce a column's name to what matters: not its case, nor what stands between its words."""
    return re.sub(r"[\s_.\-]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def read_sheet(path: Path, columns: Sequence[str], what: str) -> pd.DataFrame:
    """Read the table in a file, taking for its header the first row that names `columns`."""
    if not path.is_file():
        raise DataError(f"There is no file {str(path)!r} to read the {what} from.")
    suffix = path.suffix.lower()
    if suffix in {".xls", ".ods", ".numbers", ".rds", ".rdata", ".gz", ".zip", ".parquet"}:
        raise DataError(f"{path.name} is not a CSV, TSV or xlsx file. Save it as one, or pass a DataFrame.")
    workbook = suffix in {".xlsx", ".xlsm"}
    size = path.stat().st_size * _BYTES_IN_MEMORY_PER_BYTE * (_WORKBOOK_COMPRESSION if workbook else 1)
    require_memory(size, f"reading {path.name}", "Split the file, or remove the columns that are not needed.")
    cells = _workbook_cells(path, columns) if workbook else _text_cells(path, columns)
    return _name_columns(cells, path)


def _text_cells(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    try:
        text = path.read_text(encoding="utf-8-sig").replace("\0", "")
    except UnicodeDecodeError as error:
        raise DataError(f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.") from error
    # A table pasted from Markdown keeps its fences, and the closing one would pass for a node.
    text = re.sub(r"(?m)^```\w*[ \t]*$", "", text) if "```" in text else text
    try:
        separator, head = _choose_separator(text, columns)
        start = _header_row(head, columns, path)
        width = max(len(row) for row in head[start:])
        cells = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            header=None,
            names=range(max(map(len, head))),
            dtype=str,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        ).iloc[start:, :width]
    except (csv.Error, pd.errors.ParserError) as error:
        raise DataError(
            f"{path.name} has a row with more cells than its header, or a quotation mark that is never "
            f"closed: {str(error).strip()}"
        ) from error
    cells = _trimmed(cells)
    body = [row for row in head[start + 1 :] if any(row)]
    if separator != "," and body and all(len(row) == len(head[start]) + 1 and row[-1] for row in body):
        cells.iloc[0] = ["", *cells.iloc[0, :-1]]  # R's write.table gives the row names no header cell
    if separator == ";" and not re.search(r"(?<![\d.])(0\.\d+|\d+\.(\d\d?|\d{4,}))(?![\d.])", text):
        cells.attrs[COMMA_LOCALE] = "possible"
    return cells


def _choose_separator(text: str, columns: Sequence[str]) -> tuple[str, Rows]:
    lines = [match.group() for match in islice(re.finditer(r".*\n|.+", text), _HEAD_ROWS)]
    heads = {
        mark: [
            [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=mark, skipinitialspace=True)
        ]
        for mark in _SEPARATORS
    }

    def merit(mark: str) -> tuple[int, bool]:
        rows = [row for row in heads[mark] if any(row)]
        named = max((_named(row, columns) for row in rows), default=0)
        return named, 2 * sum(len(row) > 1 for row in rows) > len(rows) and (mark != " " or not named)

    best = max(_SEPARATORS, key=merit)
    return best, heads[best]


def _workbook_cells(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    try:
        book = pd.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    except (BadZipFile, KeyError, ValueError, OSError) as error:
        raise DataError(f"{path.name} is not a readable xlsx workbook ({error}). Save it again.") from error
    sheets = {name: _trimmed(sheet) for name, sheet in book.items() if sheet.size}
    heads = {name: sheet.head(_HEAD_ROWS).to_numpy().tolist() for name, sheet in sheets.items()}
    named = {name: max(_named(row, columns) for row in head) for name, head in heads.items()}
    best = [name for name in sheets if named[name] == max(named.values())]
    if not best:
        raise DataError(f"{path.name} is empty.")
    if len(best) > 1 and named[best[0]] == len(columns):
        raise DataError(
            f"{path.name} has several sheets that could hold the table: {listed(best)}. "
            "Pass pandas.read_excel(path, sheet_name=..., dtype=str) instead of the path."
        )
    return sheets[best[0]].iloc[_header_row(heads[best[0]], columns, path) :]


def _named(row: list[str], columns: Sequence[str]) -> int:
    keys = {name_key(cell) for cell in row} if columns else set()
    return sum(name_key(column) in keys for column in columns)


def _header_row(head: Rows, columns: Sequence[str], path: Path) -> int:
    """Find the row that names most of `columns`, or else the first that is as full as the table."""
    filled = [sum(map(bool, row)) for row in head]
    if not any(filled):
        raise DataError(f"{path.name} is empty.")
    named = [_named(row, columns) for row in head]
    if any(named):
        return max(range(len(head)), key=lambda row: (named[row], named[row] and filled[row] > 1))
    # A matrix leaves its corner cell empty.
    return next(
        i
        for i, row in enumerate(head)
        if filled[i] and filled[i] + (not row[0]) >= max(filled) - (max(filled) > 3)
    )


def _trimmed(cells: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({label: column.fillna("").str.strip() for label, column in cells.items()})


def _name_columns(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Lift the first row into the header; drop empty rows, empty nameless columns and repeated headers."""
    header, body = cells.iloc[0], cells.iloc[1:]
    filled = body != ""
    keep = (header != "") | filled.any()
    last_named = header.index[header != ""][-1]
    stray = filled.loc[:, filled.columns > last_named].any(axis=1)
    if stray.any():
        row = stray.idxmax()
        raise DataError(
            f"Row {row + 1} of {path.name} has more cells than the header has names: "
            f"{listed(body.loc[row], 12)}. Name every column, and quote values that hold the separator."
        )
    suspects = body[body[last_named] == header[last_named]]
    repeats = suspects.index[(suspects == header).all(axis=1)] if keep.sum() > 1 else []
    body = body.loc[filled.any(axis=1) & ~body.index.isin(repeats), keep]
    if len(body) and any(name_key(cell) in _TOTALS for cell in body.iloc[-1, :2]):
        raise DataError(f"The last row of {path.name}, row {body.index[-1] + 1}, holds totals. Remove it.")
    names = [name or f"Unnamed: {position}" for position, name in enumerate(header[keep])]
    return body.set_axis(names, axis=1)
