"""Dates and times as numbers on one axis."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bison_pymc.common.arguments import require_flags
from bison_pymc.common.errors import DataError
from bison_pymc.common.tables import distinct_texts, numeric_column, refuse_rows

DAY = 86_400.0
_YEAR_LAST = r"^(\d{1,2})([./-])(\d{1,2})[./-](\d{4}|\d{2})\b"


class Times(NamedTuple):
    """A column's times: seconds since 1970 if they are `dates`, else its own numbers. Missing is NaN."""

    values: NDArray[np.float64]
    dates: bool


def read_times(table: pd.DataFrame, name: str, dayfirst: bool | None) -> Times:
    """Read a column of numbers or of dates, refusing dates that could be read in two ways."""
    require_flags(dayfirst=dayfirst or False)
    codes, texts = distinct_texts(table[name])
    if texts.dropna().str.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?").all():
        return Times(numeric_column(table, name, allow_missing=True), dates=False)
    parts = texts.str.extract(_YEAR_LAST).dropna()
    if dayfirst is None:
        dayfirst = _day_comes_first(parts, texts, name)
    # With the month first, pandas has no second reading to fall back on, except one that is refused here.
    ordered = texts.str.replace(_YEAR_LAST, r"\3/\1/\4" if dayfirst else r"\1/\3/\4", regex=True)
    no_month = (parts[2 if dayfirst else 0].astype(int) > 12).reindex(texts.index, fill_value=False)
    no_year = ~texts.str.contains(r"\d{4}|\d+\W\w+\W\d\d(?!:)") | texts.str.fullmatch(r"[\d:]+\s*\w*")
    stamps = pd.to_datetime(ordered.mask(no_month | no_year), format="mixed", errors="coerce", utc=True)
    unread = (stamps.isna() & texts.notna()).to_numpy()
    refuse_rows(table, unread[codes], f"Column {name!r} must hold dates, such as 2024-01-31, or only numbers")
    seconds = (stamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    return Times(seconds[codes], dates=True)


def _day_comes_first(parts: pd.DataFrame, texts: pd.Series, name: str) -> bool:
    first, second = parts[0].astype(int), parts[2].astype(int)
    if (first > 12).any() or (parts[1] == ".").all():
        return True
    if (second > 12).any() or (first == second).all():
        return False
    example = texts[(first != second).idxmax()]
    raise DataError(
        f"In column {name!r}, {example!r} could have the day or the month first. "
        "Pass dayfirst=True or dayfirst=False."
    )
