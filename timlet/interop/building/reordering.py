"""Moves that need no layer: a dense layer can give its values in any order, as a decoder's first one must."""

from dataclasses import replace
from math import prod

import numpy as np

from timlet import layers as L
from timlet.interop.building.steps import Array, Step

_KEEP_PLACES = (L.Reshape, L.Flatten, L.Dropout, L.ReLU, L.LeakyReLU, L.ELU, L.GELU, L.Sigmoid, L.Tanh, L.HardSwish)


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
