"""Where the channels of a foreign model's inputs and outputs are. Files don't say, but their graphs show it."""

from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import nullcontext
from dataclasses import replace
from math import prod
from typing import TypeAlias

import numpy as np

from timlet import layers as L
from timlet.codec.samples import Input
from timlet.errors import TimletError, at
from timlet.interop.building.steps import Array, Imported, ImportedHead, ImportedInput, Step
from timlet.interop.building.tensor import Tensor
from timlet.interop.choices import Choices
from timlet.support.messages import option, shape_text

Declared: TypeAlias = Sequence[int | None]  # a file's shape for one sample, with None for a free size
Convert: TypeAlias = Callable[[dict[str, Tensor]], dict[str, Tensor]]  # from inputs to outputs, by name

MAX_ENDS = 256  # of inputs, and of outputs


def in_best_layout(convert: Convert, declared: Mapping[str, Declared], choices: Choices, as_is: bool) -> Imported:
    """Convert a model with its inputs in several layouts, and keep the result that moves the fewest values.

    `as_is` says that the channels are known to be last.
    """
    _check_count(declared, "inputs")
    given = choices.by_name("input_shape", declared)
    shapes = {}
    for name, sizes in declared.items():
        with at(name) if len(declared) > 1 else nullcontext():
            shapes[name] = _possible_shapes(sizes, given.get(name), as_is)
    results: dict[frozenset[str], Imported] = {}
    moves: dict[frozenset[str], tuple[int, int]] = {}
    errors: dict[frozenset[str], TimletError] = {}

    def attempt(moved: frozenset[str]) -> None:
        if moved in results or moved in errors or any((name in moved) not in shapes[name] for name in shapes):
            return
        try:
            results[moved] = _converted(convert, {name: shapes[name][name in moved] for name in shapes}, moved, as_is)
            moves[moved] = _moves(results[moved])
        except TimletError as error:
            errors[moved] = error

    likeliest = frozenset(name for name in shapes if next(iter(shapes[name])))
    attempt(likeliest)
    attempt(frozenset(name for name in shapes if False not in shapes[name]))
    attempt(frozenset(name for name in shapes if True in shapes[name]))
    for name in shapes:  # one at a time, as there are too many combinations to try
        attempt(min(moves, key=moves.__getitem__, default=likeliest) ^ {name})
    if not results:
        raise errors[likeliest]
    return results[min(moves, key=moves.__getitem__)]


def lay_out_as(head: ImportedHead, target: ImportedInput) -> None:
    """Make an auto-encoder's output meet its input value by value, also where the file has one of the two flat."""
    y, shape = Tensor.of(head.step), target.step.shape
    if target.moved == head.moved or prod(y.shape) != prod(shape):
        return
    y = y.reshape((1, shape[-1], *shape[:-1])).move_axis(1, -1) if target.moved else y.move_axis(-1, 1)
    head.step, head.moved = y.stored(shape), target.moved


def _check_count(ends: Sized, noun: str) -> None:
    if len(ends) > MAX_ENDS:
        raise TimletError(f"the model has {len(ends):,} {noun}; the limit is {MAX_ENDS}")


def _possible_shapes(declared: Declared, given: Sequence[int] | None, as_is: bool) -> dict[bool, tuple[int, ...]]:
    """An input's shape here, by whether the file has its channels first. Where no layer cares, the first one counts."""
    layouts = [False]
    if not as_is and len(declared) in (2, 3):
        layouts = [True, False] if _looks_channels_first(declared) else [False, True]
    shapes = {}
    for moved in layouts:
        wanted = [*declared[1:], declared[0]] if moved else declared
        shape = given or wanted
        if len(shape) == len(wanted) and all(n and size in (n, None) for n, size in zip(shape, wanted, strict=True)):
            shapes[moved] = tuple(n for n in shape if n)
    if shapes:
        return shapes
    known = "x".join(str(size or "?") for size in declared)
    if given:
        raise TimletError(f"the input shape {shape_text(given)} doesn't fit the model's, which is {known}")
    raise TimletError(f"the model's input is {known}; fix the free sizes with {option('input_shape')}, channels last")


def _looks_channels_first(declared: Declared) -> bool:
    first, last = (size or float("inf") for size in (declared[0], declared[-1]))
    return len(declared) == 3 and first < last


def _converted(convert: Convert, shapes: Mapping[str, Sequence[int]], moved: frozenset[str], as_is: bool) -> Imported:
    inputs, tensors = {}, {}
    for name, shape in shapes.items():
        step = Step(None, tuple(shape) or (1,))
        inputs[name] = ImportedInput(step, Input(step.shape, scaling="none"), name in moved)
        tensors[name] = Tensor.of(step).move_axis(-1, 1) if name in moved else Tensor.of(step).reshape((1, *shape))
    outputs, heads = convert(tensors), {}
    _check_count(outputs, "outputs")
    for name, y in outputs.items():
        # One row of scores is no signal of one channel.
        is_one_row = y.shape == (1, 1, y.step.shape[-1]) and all(x.shape != y.shape for x in tensors.values())
        is_moved = False
        if not as_is and y.rank in (3, 4) and y.shape[0] == 1 and not is_one_row:
            is_stored_last = y.move_axis(1, -1).in_order
            is_moved = (bool(moved) and (y.rank == 4 or is_stored_last)) or (is_stored_last and not y.in_order)
        heads[name] = ImportedHead((y.move_axis(1, -1) if is_moved else y).stored(), is_moved)
    return Imported(inputs, heads)


def _moves(model: Imported) -> tuple[int, int]:
    """How many permutes and reshapes the network will have."""
    needless = _needless_permutes(model)
    steps = [step for step in model.steps() if step not in needless]
    reshapes = [step for step in steps if isinstance(step.layer, L.Reshape) and step.sources[0] not in needless]
    return sum(isinstance(step.layer, L.Permute) for step in steps), len(reshapes)


def _needless_permutes(model: Imported) -> dict[Step, list[Step]]:
    """Each permute that alone reads a dense layer's values, one by one; and the steps back to that layer."""
    readers, found = model.reader_counts(), {}
    for step in model.steps():
        if isinstance(step.layer, L.Permute):
            chain = list(step.sources)
            while readers[chain[-1]] == 1 and _takes_any_order(chain[-1]):
                chain += chain[-1].sources
            if readers[chain[-1]] == 1 and isinstance(chain[-1].layer, L.Dense):
                found[step] = chain
    return found


def absorb_permutes(model: Imported) -> None:
    """Do without the permutes after dense layers, which can give their values in any order."""
    for step, chain in _needless_permutes(model).items():
        assert isinstance(step.layer, L.Permute)
        order = np.arange(prod(step.shape)).reshape(chain[0].shape).transpose(step.layer.axes).ravel()
        for earlier in chain:
            _reorder(earlier, order)
        step.layer, step.name = L.Reshape(step.shape), None
    for step in model.steps():
        if isinstance(step.layer, L.Reshape) and isinstance(step.sources[0].layer, L.Reshape):
            step.sources = step.sources[0].sources


def _takes_any_order(step: Step) -> bool:
    has_flat_arrays = isinstance(step.layer, L.BatchNorm | L.Rescale) and len(step.shape) == 1
    is_by_value = step.layer is not None and (step.layer.elementwise or step.layer.training_only)
    return has_flat_arrays or is_by_value or isinstance(step.layer, L.Reshape | L.Flatten)


def _reorder(step: Step, order: Array) -> None:
    step.arrays = {slot: values[..., order] for slot, values in step.arrays.items()}
    if isinstance(layer := step.layer, L.Rescale):
        scale, offset = (
            tuple(np.take(v, order).tolist()) if np.size(v) > 1 else v for v in (layer.scale, layer.offset)
        )
        step.layer = replace(layer, scale=scale, offset=offset)
