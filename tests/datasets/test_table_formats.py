"""Workbooks, Parquet and ARFF give what the same table gives as a CSV file."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import timlet
from timlet import datasets

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 900, 60), "D"),
        "area": np.where(np.arange(60) % 9, RNG.uniform(1, 9, 60).round(3), np.nan),
        "rooms": RNG.integers(1, 6, 60),
        "town": RNG.choice(["Århus", "Bern, Mitte", "None"], 60),
        "label": RNG.choice(["low", "high"], 60),
    }
)
ARFF_HEADER = """% houses
@relation houses
@attribute day DATE "yyyy-MM-dd"
@attribute area real
@attribute rooms integer
@attribute town {Århus, 'Bern, Mitte', None}
@attribute label {low, high}
@data
"""


def write(path):
    if path.suffix == ".arff":
        rows = TABLE.to_csv(header=False, index=False, na_rep="?", quotechar="'", lineterminator="\n")
        path.write_text(ARFF_HEADER + rows, "utf-8")
    else:
        {".xlsx": TABLE.to_excel, ".parquet": TABLE.to_parquet}[path.suffix](path, index=False)
    return path


def assert_read_as_csv(source):
    TABLE.to_csv("plain.csv", index=False)
    ours, theirs = datasets.load(source), datasets.load("plain.csv")
    np.testing.assert_array_equal(np.asarray(ours.train.x), np.asarray(theirs.train.x))
    assert (ours.classes, ours.train.y.tolist()) == (theirs.classes, theirs.train.y.tolist())


@pytest.mark.parametrize("ending", [".xlsx", ".parquet", ".arff"])
def test_each_format_alone_and_as_a_split_in_a_folder(ending):
    Path("set").mkdir()
    assert_read_as_csv(write(Path(f"set/train{ending}")))
    assert_read_as_csv("set")


def test_a_workbook_as_people_keep_it(caplog):
    with pd.ExcelWriter("t.xlsx") as book:
        TABLE[:3].to_excel(book, sheet_name="old")
        book.sheets["old"].sheet_state = "hidden"
        book.book.create_sheet("empty")
        TABLE.to_excel(book, sheet_name="houses", index=False, startrow=3, startcol=1)
        sheet = book.sheets["houses"]
        sheet["B1"], sheet["B66"], sheet["D66"] = "Houses; sold in 2024", "Total", TABLE.rooms.sum()
    assert_read_as_csv("t.xlsx")
    assert caplog.text.count("read the sheet 'houses'") == 1


def test_a_message_gives_the_row_of_the_sheet():
    TABLE.assign(rooms=[*TABLE.rooms[:-1], "many"]).to_excel("t.xlsx", index=False, startrow=2)
    with pytest.raises(timlet.TimletError, match=r"t.xlsx: line 63, column rooms: 'many'"):
        datasets.load("t.xlsx")


def test_parquet_gives_a_named_index_and_refuses_lists():
    TABLE.set_index("day").to_parquet("t.parquet")
    assert_read_as_csv("t.parquet")
    TABLE.assign(sizes=[[1, 2]] * 60).to_parquet("t.parquet")
    with pytest.raises(timlet.TimletError, match="the column sizes holds lists"):
        datasets.load("t.parquet")


def test_nominal_numbers_are_categories_and_sparse_rows_have_zeros():
    rows = "".join(f"{{0 {7 + n % 3}, 2 b}}\n{{0 7, 1 0.{n + 11}}}\n" for n in range(20))
    Path("t.arff").write_text(
        f"@relation t\n@attribute z {{7,8,9}}\n@attribute v real\n@attribute class {{a,b}}\n@data\n{rows}"
    )
    np.testing.assert_allclose(np.asarray(datasets.load("t.arff").train.x)[1:3], [[1, 0, 0, 0.11], [0, 1, 0, 0]])


@pytest.mark.parametrize(
    ("ending", "library", "extra"),
    [(".xlsx", "python_calamine", "excel"), (".parquet", "pyarrow.parquet", "parquet"), (".arff", "arff", "arff")],
)
def test_a_damaged_file_and_a_missing_library_each_give_a_message(ending, library, extra, monkeypatch):
    path = write(Path(f"t{ending}"))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(timlet.TimletError, match=f"t{ending}: not a readable"):
        datasets.load(path)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(timlet.TimletError, match=rf"timlet\[{extra}]"):
        datasets.load(path)


def test_a_cell_that_is_merged_down_its_column_counts_for_each_row():
    with pd.ExcelWriter("t.xlsx") as book:
        TABLE.assign(label=["low"] * 30 + ["high"] * 30).to_excel(book, index=False)
        book.sheets["Sheet1"].merge_cells("E2:E31")
    assert datasets.load("t.xlsx").train.y.tolist() == [1] * 30 + [0] * 30
