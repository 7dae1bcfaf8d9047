"""Where the channels of a foreign model's input and output are. Files don't say, but their graphs show it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.steps import Array, Draft, Step
from timlet.interop.building.tensor import Tensor
from timlet.support.messages import shape_text

_KEEP_PLACES = (L.Reshape, L.Flatten, L.Dropout, L.ReLU, L.LeakyReLU, L.ELU, L.GELU, L.Sigmoid, L.Tanh, L.HardSwish)


def draft(
    convert: Callable[[Tensor], Tensor], declared: Sequence[int | None], given: Sequence[int] | None, as_is: bool
) -> Draft:
    """Convert a model for each layout that its input may have, and keep the one that moves the fewest values.

    `declared` is the file's shape for a sample, with None for a free size, and `given` the user's, channels last.
    """
    drafts: list[Draft] = []
    errors: list[TimletError] = []
    for moved in _layouts(declared, as_is):
        wanted = [*declared[1:], declared[0]] if moved else declared
        shape = given or wanted
        if len(shape) == len(wanted) and all(n and size in (n, None) for n, size in zip(shape, wanted, strict=True)):
            x = Tensor.of(Step(None, tuple(n for n in shape if n) or (1,)))
            x = x.move_axis(-1, 1) if moved else x.reshape(x.shape[: len(shape) + 1])
            try:
                drafts.append(_ended(x, convert(x), moved, as_is))
            except TimletError as error:
                errors.append(error)
    if drafts:
        return min(drafts, key=_moves)
    if errors:
        raise errors[0]
    known = "x".join(str(size or "?") for size in declared)
    if given:
        raise TimletError(f"the input shape {shape_text(given)} doesn't fit the model's, which is {known}")
    raise TimletError(f"the model's input is {known}; fix the free sizes with --input-shape, channels last")


def laid_out_as_input(draft: Draft) -> Draft:
    """An auto-encoder's output must meet its input value by value, also where the file has one of the two flat."""
    y, shape = Tensor.of(draft.output), draft.output.history()[0].shape
    if draft.moved_input == draft.moved_output or prod(y.shape) != prod(shape):
        return draft
    y = y.reshape((1, shape[-1], *shape[:-1])).move_axis(1, -1) if draft.moved_input else y.move_axis(-1, 1)
    return replace(draft, output=y.stored(shape), moved_output=draft.moved_input)


def _layouts(declared: Sequence[int | None], as_is: bool) -> list[bool]:
    """Whether the channels are first, likeliest first. That order decides where no layer cares."""
    if as_is or len(declared) not in (2, 3):
        return [False]
    first, last = (size or float("inf") for size in (declared[0], declared[-1]))
    return [True, False] if len(declared) == 3 and first < last else [False, True]


def _ended(x: Tensor, y: Tensor, moved_input: bool, as_is: bool) -> Draft:
    is_one_row = y.shape == (1, 1, y.step.shape[-1]) != x.shape  # of scores, and no signal of one channel
    if not as_is and y.rank in (3, 4) and y.shape[0] == 1 and not is_one_row:
        last = y.move_axis(1, -1)
        if (moved_input and (y.rank == 4 or last.in_order)) or (last.in_order and not y.in_order):
            return Draft(last.stored(), moved_input, moved_output=True)
    return Draft(y.stored(), moved_input)


def _moves(draft: Draft) -> tuple[int, int]:
    """How many permutes and reshapes the network will have."""
    needless = needless_permutes(draft.output)
    steps = [step for step in draft.output.history() if step not in needless]
    reshapes = [step for step in steps if isinstance(step.layer, L.Reshape) and step.sources[0] not in needless]
    return sum(isinstance(step.layer, L.Permute) for step in steps), len(reshapes)


def needless_permutes(output: Step) -> dict[Step, list[Step]]:
    """Each permute that alone reads a dense layer's values, one by one; and the steps back to that layer."""
    readers, found = output.reader_counts(), {}
    for step in output.history():
        if isinstance(step.layer, L.Permute):
            chain = list(step.sources)
            while readers[chain[-1]] == 1 and _takes_any_order(chain[-1]):
                chain += chain[-1].sources
            if readers[chain[-1]] == 1 and isinstance(chain[-1].layer, L.Dense):
                found[step] = chain
    return found


def absorb_permutes(output: Step) -> None:
    for step, chain in needless_permutes(output).items():
        assert isinstance(step.layer, L.Permute)
        order = np.arange(prod(step.shape)).reshape(chain[0].shape).transpose(step.layer.axes).ravel()
        for earlier in chain:
            _reorder(earlier, order)
        step.layer, step.name = L.Reshape(step.shape), None
    for step in output.history():
        if isinstance(step.layer, L.Reshape) and isinstance(step.sources[0].layer, L.Reshape):
            step.sources = step.sources[0].sources


def _takes_any_order(step: Step) -> bool:
    has_flat_arrays = isinstance(step.layer, L.BatchNorm | L.Rescale) and len(step.shape) == 1
    return has_flat_arrays or isinstance(step.layer, _KEEP_PLACES)


def _reorder(step: Step, order: Array) -> None:
    step.arrays = {slot: values[..., order] for slot, values in step.arrays.items()}
    if isinstance(layer := step.layer, L.Rescale):
        scale, offset = (
            tuple(np.take(v, order).tolist()) if np.size(v) > 1 else v for v in (layer.scale, layer.offset)
        )
        step.layer = replace(layer, scale=scale, offset=offset)
