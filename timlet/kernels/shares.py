"""Flat passes that combine the results of a batch's shards."""

from collections.abc import Callable, Sequence

from timlet.kernels.buffers import blocks
from timlet.kernels.elementwise import add_to
from timlet.kernels.runtime.language import Floats, kernel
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


def adding(total: Floats, more: Floats) -> Callable[[], None]:
    tasks = [[add_to(total[block], more[block])] for block in blocks(len(total), _VALUES_IN_TASK)]
    return Program([tasks], [], max(1, len(tasks)))
