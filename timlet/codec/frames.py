"""pandas' data frames as tables."""

from typing import Any

import numpy as np
import pandas as pd

from timlet.codec.cells import Cells
from timlet.codec.options import DataSettings
from timlet.codec.table import Table
from timlet.errors import at
from timlet.support.names import tidy


def from_frame(frame: pd.DataFrame, options: DataSettings) -> Table:
    columns = [cells_of(series, options.decimal) for _, series in frame.items()]
    with at("the data frame"):
        return Table.of("the data frame", [tidy(str(name)) for name in frame], columns, options, has_header=True)


def from_inputs(frame: pd.DataFrame) -> Table:
    """For a frame that is given in place of an array: each column is an input, and True and False are numbers."""
    numeric = frame.astype(dict.fromkeys(frame.select_dtypes(bool), np.uint8))
    return from_frame(numeric, DataSettings(keep=tuple(range(frame.shape[1]))))


def cells_of(column: "pd.Series[Any]", decimal: str | None) -> Cells:
    if column.dtype.kind in "iuf":
        is_numpys = isinstance(column.dtype, np.dtype)
        return Cells(column.to_numpy() if is_numpys else column.to_numpy(float, na_value=np.nan))
    categorical = column.array if isinstance(column.array, pd.Categorical) else None
    positions, words = pd.factorize(column) if categorical is None else (categorical.codes, categorical.categories)
    return Cells(positions.astype(np.int32), list(map(str, words.tolist())), decimal)
