"""What a checkpoint remembers of its split: the rule, and enough to recognise the data, but nothing for each row."""

from typing import Annotated, Literal, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.support.arrays import distinct

SplitBy: TypeAlias = Annotated[Literal["group", "time", "sample"], Meta(description='"group", "time" or "sample"')]
_Word: TypeAlias = Annotated[int, Meta(ge=0, le=1 << 32)]

_MARKS = 32
_LOW = np.uint64(1 << 56)  # one hash in 256 is below it


class HeldOut(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How `count` of a source's `samples` were kept for validation.

    `digest` is a `sketch` of the samples that were trained on. `group`, `clock` and `hop` say where the groups and the
    times came from, and how recordings were cut. `draw`, `cut` and `spared` belong to a `Lottery`, and `gap` and
    `spans` to a `Timeline`. `earlier` has the records of other data that the weights were trained on before.

    With a `count` but no rule `by`, the samples were chosen by position, and `digest` is of those held out.
    """

    samples: int
    count: int
    seed: int
    digest: str
    by: Literal["group", "time", "content", "row"] | None = None
    share: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    group: tuple[str, ...] = ()
    clock: str = ""
    hop: _Word = 0
    has_time_last: bool = False  # in windows that are given as an array
    draw: _Word = 0
    cut: _Word = 0
    spared: tuple[_Word, ...] = ()
    gap: _Word = 0
    spans: tuple[tuple[_Word, _Word], ...] = ()
    earlier: tuple["HeldOut", ...] = ()

    @property
    def is_by_position(self) -> bool:
        return self.count > 0 and self.by is None


def top_bits(hashes: NDArray[np.uint64]) -> NDArray[np.uint32]:
    return np.right_shift(hashes, np.uint64(32), out=np.empty(hashes.shape, np.uint32), casting="unsafe")


def sketch(hashes: NDArray[np.uint64], chosen: NDArray[np.bool_]) -> str:
    """The few smallest of the chosen hashes: a random sample that no order changes (MinHash; Broder, 1997)."""
    lowest = distinct(top_bits(hashes[chosen & (hashes < _LOW)]))  # enough in a large table, which saves a sort
    marks = lowest if len(lowest) >= _MARKS else distinct(top_bits(hashes[chosen]))
    return marks[:_MARKS].astype(">u4").tobytes().hex()


def marks_in(digest: str) -> NDArray[np.uint32]:
    try:
        return np.frombuffer(bytes.fromhex(digest), ">u4").astype(np.uint32)
    except ValueError:  # edited by hand, so it recognises nothing
        return np.empty(0, np.uint32)


def recognises(record: HeldOut, hashes: NDArray[np.uint64]) -> bool:
    """Whether these samples hold much of the training data, or are largely part of it. A stray copy is not enough."""
    marks, ours = marks_in(record.digest), top_bits(hashes)
    if not len(marks):
        return False
    in_range = distinct(ours[ours <= marks.max()] if len(marks) == _MARKS else ours)
    found = int(np.isin(marks, in_range).sum())
    if record.by == "row":  # any other table of this kind has the same few rows
        return found == len(marks) and len(hashes) == record.samples
    return 4 * found >= len(marks) or (found >= 2 and 2 * found >= len(in_range))
