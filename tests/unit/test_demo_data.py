"""The demo's reader, on one table as different programs and people save it."""

import pandas as pd
import pytest

from cellwright.cli.demo.reader import read_sales

DAYS = [
    day
    for month in pd.date_range("2023-01", periods=24, freq="MS")
    for day in (month + pd.Timedelta(days=n) for n in (2, 10))
]
AMOUNTS = [1200.5 + number for number in range(len(DAYS))]


def table(dates="%Y-%m-%d", amount="{:.2f}".format, mark=",", days=DAYS):
    rows = (f"{day:{dates}}{mark}{amount(x)}\n" for day, x in zip(days, AMOUNTS, strict=False))
    return f"date{mark}sales\n{''.join(rows)}"


def german(amount):
    return f"{amount:,.2f} €".translate(str.maketrans(",.", ".,"))


def read(tmp_path, content):
    path = tmp_path / "sales.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_sales([str(path)])


@pytest.mark.parametrize(
    "content",
    [
        table("%d/%m/%Y"),
        table("%m/%d/%y"),
        table("%d-%b-%Y 09:30"),
        table("%d.%m.%Y", german, ";"),
        table(amount='"${:,.2f}"'.format),
        table(mark="\t").encode("utf-16"),
        f"Ventes à Málaga, 2024\n\n{table()}Total,58752\nSource: the till\n".encode("latin-1"),
    ],
    ids=range(7),
)
def test_the_same_sales_are_read(tmp_path, content):
    sales = read(tmp_path, content)
    assert (list(sales["date"]), list(sales["sales"])) == (DAYS, AMOUNTS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("date,sales\n01/02/2024,1\n02/01/2024,2\n", "row 2: .* could be two dates"),
        (table(amount=lambda x: "1,200", mark=";"), "row 2: .* could be two amounts"),
        (table(days=DAYS[:2] + DAYS[4:]), "no sales for 2023-02"),
        (table().replace(",1200.50", ","), "row 2 should have 2 values"),
        (table(amount="{:,.2f}".format), "row 2 should have 2 values"),
        (table().replace("2023-01-11", "soon"), "row 3: 'soon' is no date"),
        (table().replace("1201.50", "n/a"), "row 3: 'n/a' is no amount"),
        ("sales,date\n1203.5,2023-01-03\n", "Put the dates first"),
    ],
    ids=range(8),
)
def test_what_is_unclear_is_named(tmp_path, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, content)
