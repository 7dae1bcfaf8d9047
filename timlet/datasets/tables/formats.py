"""Tables that libraries read for us: workbooks, Parquet and ARFF. Each library is an extra."""

import contextlib
import csv
import io
import re
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from timlet.datasets.text_files import Text, check_unpacked_size
from timlet.errors import TimletError, at, needs_extra
from timlet.support.messages import say
from timlet.support.names import some_of

if TYPE_CHECKING:
    import pandas as pd

WORKBOOK_ENDINGS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
PARQUET_ENDINGS = ".parquet", ".pq"
ENDINGS = *WORKBOOK_ENDINGS, *PARQUET_ENDINGS, ".arff"

_Corner: TypeAlias = tuple[int, int]
_ARFF_DATE = re.compile(r"""^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)date\b.*""", re.IGNORECASE | re.MULTILINE)


class Sheet(Text):
    """A workbook's first filled sheet as a CSV file's text, so that titles, headers and sums are found alike."""

    @property
    def is_plain(self) -> bool:
        return False

    def _decoded(self) -> str:
        with needs_extra("excel"):
            import python_calamine
        with _reading("workbook", python_calamine.CalamineError, zipfile.BadZipFile):
            if zipfile.is_zipfile(self.path):
                with zipfile.ZipFile(self.path) as archive:
                    check_unpacked_size(self.path, sum(member.file_size for member in archive.infolist()))
            with python_calamine.load_workbook(self.path) as book:
                shown, has_merges = python_calamine.SheetVisibleEnum.Visible, self.path.suffix.lower() != ".ods"
                names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == shown]
                sheets = (book.get_sheet_by_name(name, load_merged_cells=has_merges) for name in names)
                if (sheet := next((each for each in sheets if each.height), None)) is None:
                    raise TimletError("it is empty")
                rows = sheet.to_python(skip_empty_area=False)
        if len(names) > 1:
            say(f"{self.name}: read the sheet {sheet.name!r} of {some_of(names)}; for another, move it to the front")
        return _as_csv(rows, sheet.merged_cell_ranges if has_merges else [])


def _as_csv(rows: list[list[Any]], merged: list[tuple[_Corner, _Corner]]) -> str:
    """A cell that is merged down a column counts for each of its rows. Empty columns are only spacing."""
    for (top, left), (bottom, right) in merged:
        if left == right < len(rows[0]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    columns = [column for column in zip(*rows, strict=True) if any(cell != "" for cell in column)]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*map(_as_shown, columns), strict=True))
    return text.getvalue()


def _as_shown(column: tuple[Any, ...]) -> list[Any]:
    """A workbook has no whole numbers, and the library gives a time at midnight as a bare date."""
    if datetime in map(type, column):
        column = tuple(datetime.combine(cell, time()) if type(cell) is date else cell for cell in column)
    return [repr(cell).removesuffix(".0") if isinstance(cell, float) else cell for cell in column]


def read_parquet(path: Path) -> "pd.DataFrame":
    """An index that has a name, such as a log's clock, is a column like any other."""
    with at(path):
        with needs_extra("parquet"):
            import pyarrow
            import pyarrow.parquet
        with _reading("Parquet file", pyarrow.ArrowException), pyarrow.parquet.ParquetFile(path) as file:
            if nested := [field.name for field in file.schema_arrow if pyarrow.types.is_nested(field.type)]:
                raise TimletError(f"the column {nested[0]} holds lists or records; give each value a column of its own")
            frame = file.read().to_pandas()
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(named) if named else frame


def read_arff(text: Text) -> "pd.DataFrame":
    """A nominal attribute is a category, even if its values are numbers."""
    content = _ARFF_DATE.sub(r"\1string", text.whole)  # the library knows no dates, and timlet reads them from text
    with at(text.name):
        with needs_extra("arff"):
            import arff
        with _reading("ARFF file", arff.ArffException):
            file = arff.loads(content)
    import pandas as pd

    frame = pd.DataFrame(file["data"], columns=[name for name, _ in file["attributes"]])
    return frame.astype({name: "category" for name, kind in file["attributes"] if isinstance(kind, list)})


@contextlib.contextmanager
def _reading(kind: str, *errors: type[Exception]) -> Iterator[None]:
    faults: tuple[type[Exception], ...] = ValueError, OverflowError, *errors
    try:
        yield
    except TimletError:
        raise
    except faults as error:
        raise TimletError(f"not a readable {kind} ({error})") from error
