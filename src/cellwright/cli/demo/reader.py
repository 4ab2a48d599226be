"""Reads sales from CSV files with dates first and amounts last, however they were saved.

`cellwright demo` puts this file in its project, as the helper that the notebook imports.
"""

from __future__ import annotations

import csv
import io
import json
import re
from pathlib import Path

import pandas as pd  # type: ignore[import-untyped]

DATE = re.compile(r"(?i)(?!.*total)(?=.*\d\d)(\d+|[a-z]{3,9})([-./, ]+(\d+|[a-z]{3,9})){1,2}|\d{8}")
TIME = re.compile(r"(?i)[T ]+\d\d?:\d\d.*")
DATE_FORMATS = [
    order.replace("M", month).replace("Y", year)
    for order in ("Y M %d", "%d M Y", "M %d Y", "Y M", "M Y")
    for month in ("%m", "%b", "%B")
    for year in ("%Y", "%y")
] + ["%Y%m%d"]
# By decimal mark: how an amount looks, and what separates its thousands.
AMOUNTS = {
    ".": (r"[-+]?([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d*)(\.\d*)?([eE][-+]?\d+)?", ","),
    ",": (r"[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE][-+]?\d+)?", "."),
}


def read_sales(paths: list[str]) -> pd.DataFrame:
    """The columns `date` and `sales`. Raises ValueError for what could be read in two ways."""
    if not paths:
        raise ValueError("There are no files of sales to read.")
    rows = pd.DataFrame(
        [row for path in paths for row in _rows(path)],
        columns=["place", "date", "sales", "delimiter"],
    )
    # Amounts first, since in the wrong column one such as 1203.5 would pass for a month.
    amounts = _amounts(rows)
    return pd.DataFrame({"date": _dates(rows), "sales": amounts})


def _date_in(row: list[str]) -> str | None:
    text = TIME.sub("", row[0]).strip() if row else ""
    return re.sub(r"[-./, ]+", " ", text) if DATE.fullmatch(text) else None


def _rows(path: str) -> list[tuple[str, str, str, str]]:
    """Without titles, headers, totals and notes."""
    content = Path(path).read_bytes()
    text = content.decode(json.detect_encoding(content), "replace")
    tables = {
        mark: list(csv.reader(io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=True))
        for mark in ",;\t|"
    }
    mark = max(tables, key=lambda m: sum(bool(row[1:] and _date_in(row)) for row in tables[m]))
    found, width = [], 0
    for number, row in enumerate(tables[mark], 1):
        place, date = f"{path}, row {number}", _date_in(row)
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        has_amount = len(cells) > 1 and re.fullmatch(r"\W*\d[\d\W]*", cells[-1])
        if date and len(cells) > 1 and width in (0, len(cells)):
            width = len(cells)
            found.append((place, date, cells[-1], mark))
        elif date and width:
            raise ValueError(f"{place} should have {width} values, and has {len(cells)}.")
        elif width and has_amount and not re.search(r"(?i)total|sum", " ".join(cells)):
            raise ValueError(f"{place}: {cells[0]!r} is no date. Write it like 2025-01-31.")
        elif len(cells) > 1 and not (found or has_amount):
            width = len(cells)
    if not found:
        raise ValueError(f"{path} has no row that starts with a date and ends with an amount.")
    return found


def _dates(rows: pd.DataFrame) -> pd.Series:
    """Day first or month first, whichever leaves no month without sales."""
    tried = [pd.to_datetime(rows["date"], format=one, errors="coerce") for one in DATE_FORMATS]
    readings = [dates for dates in tried if dates.notna().all()]
    if not readings:
        odd = rows[max(tried, key=pd.Series.count).isna()].iloc[0]
        raise ValueError(f"{odd.place}: {odd.date!r} is no date like the others. Use 2025-01-31.")
    whole = [dates for dates in readings if _empty_months(dates).empty]
    if not whole:
        month = min(map(_empty_months, readings), key=len)[0]
        raise ValueError(f"There are no sales for {month}. Add that month, with 0 if it had none.")
    for other in whole[1:]:
        if not (differ := rows[other != whole[0]]).empty:
            odd = differ.iloc[0]
            raise ValueError(f"{odd.place}: {odd.date!r} could be two dates. Use 2025-01-31.")
    return whole[0]


def _empty_months(dates: pd.Series) -> pd.Index:
    months = dates.dt.to_period("M")
    return pd.period_range(months.min(), months.max()).difference(pd.Index(months))


def _amounts(rows: pd.DataFrame) -> pd.Series:
    texts = rows["sales"].str.replace("[ \u00a0\u202f'\u2019$€£¥]", "", regex=True)
    texts = texts.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace("\u2212", "-")
    tried = []
    for point, (pattern, thousands) in AMOUNTS.items():
        plain = texts.where(texts.str.fullmatch(pattern)).str.replace(thousands, "")
        tried.append(pd.to_numeric(plain.str.replace(point, "."), errors="coerce"))
    readings = [amounts for amounts in tried if amounts.notna().all()]
    if not readings:
        best = max(tried, key=pd.Series.count)
        odd = rows[best.isna()].iloc[0]
        advice = "Use 1234.50" if best.count() else "Put the dates first, and the amounts last"
        raise ValueError(f"{odd.place}: {odd.sales!r} is no amount. {advice}.")
    # Where commas separate the values, they are no decimal marks.
    unclear = rows[(readings[0] != readings[-1]) & (rows["delimiter"] != ",")]
    if not unclear.empty:
        odd = unclear.iloc[0]
        raise ValueError(f"{odd.place}: {odd.sales!r} could be two amounts. Write it like 1234.50.")
    return readings[0]
