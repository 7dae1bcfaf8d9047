"""What a pass's recorded calls ask of the machine: how many multiplies, and how much memory."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from timlet.kernels.matmul.product import PRODUCT_KERNELS
from timlet.kernels.passes import time_steps
from timlet.kernels.runtime.language import Call


class Load(NamedTuple):
    multiply_adds: int  # of float32, in the products that really run: Winograd's tiles save some
    bytes_passed: int  # the sizes of all the calls' arrays, which they can't touch more than
    footprint: int  # the same with each address counted once. It says which cache can hold them


def load_of(calls: Sequence[Call]) -> Load:
    spans = sorted(span for call in calls for span in _spans_of(call))
    footprint = reached = 0
    for start, end in spans:
        footprint += max(0, end - max(start, reached))
        reached = max(reached, end)
    return Load(sum(map(_count_multiply_adds, calls)), sum(end - start for start, end in spans), footprint)


def _spans_of(call: Call) -> Iterator[tuple[int, int]]:
    """The addresses come from the call's words, since placement has moved some of its arrays."""
    arrays = (argument for argument in call.arguments if isinstance(argument, np.ndarray))
    for position, array in zip(call.addresses, arrays, strict=True):
        yield call.words[position], call.words[position] + array.nbytes


def _count_multiply_adds(call: Call) -> int:
    given = dict(zip(call.kernel.function.__annotations__, call.arguments, strict=False))
    if call.kernel in PRODUCT_KERNELS:
        width = given["end_column"] - given["first_column"]
        return int(given["repeats"] * given["a_rows"].size * given["a_columns"].size * width)
    if call.kernel in (time_steps.forward, time_steps.backward):
        units = given["units"] if call.kernel is time_steps.backward else len(given["columns"])
        return int(len(given["steps"]) * len(given["hidden_rows"]) * time_steps.count_gates(given["cell"]) * units**2)
    return 0
