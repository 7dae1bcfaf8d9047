"""Parts of arrays, as users name them: `conv1/weights[0, :, :, 2:4]`."""

import re
from types import EllipsisType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError, suggest
from timlet.io.stored import Stored, StoredArray
from timlet.support.messages import shape_text


def select(stored: Stored, text: str) -> StoredArray:
    """The array, or the part of one, that `text` names."""
    if text in stored.arrays:
        return stored.arrays[text]
    match = re.fullmatch(r"(.*?) *\[([^\[\]]*)\] *", text, re.DOTALL)
    name = match[1] if match else text
    if not match or name not in stored.arrays:
        own = [array.name for array in stored.arrays.values() if array.layer == name]
        hint = f"that layer has {', '.join(own)}" if own else suggest(name, stored.arrays)
        raise TimletError(f"there is no array {name!r}; {hint if stored.arrays else 'level 1 holds no arrays'}")
    array = stored.arrays[name]
    try:
        index = [_axis_index(part.strip()) for part in match[2].split(",")]
        values: NDArray[Any] = np.array(array.view()[tuple(index)])
    except (ValueError, IndexError, TypeError, OverflowError) as error:
        cause = error if isinstance(error, IndexError) else "write it as in NumPy, such as [0, 2:5, ..., -1]"
        raise TimletError(
            f"[{match[2]}] is no part of {name}, which is {shape_text(array.real_shape)}: {cause}"
        ) from None
    # Without a `...`, the axes that are not named come last.
    gap = index.index(...) if ... in index else len(index)
    named = [part for part in index if part is not ...]
    whole = [*named[:gap], *[slice(None)] * (len(array.axes) - len(named)), *named[gap:]]
    axes = tuple(axis for axis, part in zip(array.axes, whole, strict=True) if isinstance(part, slice))
    return StoredArray.of(text, values, array.level, axes)


def _axis_index(text: str) -> int | slice | EllipsisType:
    if text == "...":
        return ...
    return slice(*(int(bound) if bound.strip() else None for bound in text.split(":"))) if ":" in text else int(text)
