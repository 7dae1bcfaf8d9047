"""Flat passes that combine the results of a batch's shards."""

from collections.abc import Callable, Sequence

from timlet.kernels.buffers import blocks
from timlet.kernels.elementwise import add_values
from timlet.kernels.moves import copy_values
from timlet.kernels.runtime.language import Call, Floats, kernel
from timlet.kernels.runtime.program import Program

_VALUES_IN_TASK = 32768


@kernel
def _scale(source: Floats, factor: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i] * factor[0]


def scaling(sources: Sequence[Floats], factors: Floats, targets: Sequence[Floats]) -> Callable[[], None]:
    """A function that sets each target to its source times what `factors` then holds for it."""
    tasks = [
        [_scale(source[block], factors[index:], target[block])]
        for index, (source, target) in enumerate(zip(sources, targets, strict=True))
        for block in blocks(len(source), _VALUES_IN_TASK)
    ]
    return Program([tasks], [], max(1, len(tasks) - 1))


def adding(pairs: Sequence[tuple[Floats, Floats]], copying: tuple[Floats, Floats] | None = None) -> Callable[[], None]:
    """A function that adds the second of each pair to the first, in turn, and then copies a source to a target."""

    def calls(block: slice) -> list[Call]:
        sums = [add_values(total[block], more[block], total[block], 0) for total, more in pairs]
        return [*sums, copy_values(copying[0][block], copying[1][block])] if copying else sums

    tasks = [calls(block) for block in blocks(len((copying or pairs[0])[0]), _VALUES_IN_TASK)]
    return Program([tasks], [], max(1, len(tasks)))
