"""Saliency: the gradient of one output by the input (Simonyan et al., 2014)."""

import copy
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Batch, Codec, Head
from timlet.codec.targets import Target, Unscored
from timlet.errors import TimletError, suggest
from timlet.kernels.runtime.buffers import blocks
from timlet.layers.base import CostLayer
from timlet.network.graph import Node, leading_to
from timlet.network.plan import Plan, Storage
from timlet.network.recording import Recording
from timlet.support.messages import counted
from timlet.support.names import positions_in, some_of

_VALUES_IN_CHUNK, _MOST_SAMPLES_IN_CHUNK = 1 << 22, 256


def input_gradients(
    nodes: tuple[Node, ...], storage: Storage, batch: Batch, output: Any, head: str | None
) -> dict[str, NDArray[np.float32]]:
    """For each float input, as `Network.gradients` describes. The pass ends before any cost layer."""
    codec = storage.codec
    head = _chosen_head(codec, head)
    node, target = next(node for node in nodes if node.name == head), codec.heads[head].target
    is_cost = isinstance(node.layer, CostLayer)
    end = node.sources[0] if is_cost else head
    channels = None if output is None else _chosen_channels(target, output, batch.size)
    units = storage.target_scaling[head][1] if is_cost else np.ones(target.shape, np.float32)
    plan = _plan_up_to(end, target, nodes, storage, batch.size)

    found = {name: np.empty((batch.size, *x.shape[1:]), np.float32) for name, x in plan.raw.items()}
    passes: dict[int, Any] = {}
    for chunk in blocks(batch.size, plan.capacity):
        if (size := chunk.stop - chunk.start) not in passes:
            forward = Recording(plan, size).forward(scored=False).finish()
            passes[size] = forward, Recording(plan, size).forward(scored=False).backward(to_input=True).finish()
        forward, forward_and_backward = passes[size]
        plan.load(batch.take(chunk))
        if channels is None:
            forward()
            chosen = plan.maps[end][:size].reshape(size, -1, target.shape[-1]).sum(1).argmax(1)
        else:
            chosen = channels[chunk]
        is_chosen = chosen.reshape(size, *[1] * len(target.shape)) == np.arange(target.shape[-1])
        plan.map_gradients.at_output[end][:size] = is_chosen * units
        forward_and_backward()
        for name, values in found.items():
            values[chunk] = plan.map_gradients.at_output[name][:size] / storage.scaling[name][1, 0]
    return {name: values for name, values in found.items() if codec.inputs[name].dtype == "float32"}


def _chosen_head(codec: Codec, head: str | None) -> str:
    if all(each.dtype != "float32" for each in codec.inputs.values()):
        raise TimletError("every input holds whole numbers, which have no gradient")
    if head is None and len(codec.heads) > 1:
        raise TimletError(f"say which head the gradients are of, with head=: {some_of(codec.heads)}")
    if head is not None and head not in codec.heads:
        raise TimletError(f"there is no head called {head!r}; {suggest(head, codec.heads)}")
    return head or next(iter(codec.heads))


def _chosen_channels(target: Target, output: Any, samples: int) -> NDArray[np.intp]:
    given, count = np.asarray(output), target.shape[-1]
    if given.shape not in ((), (samples,)):
        raise TimletError(f"output is one name or position, or one for each of {counted(samples, 'sample')}")
    distinct, places = np.unique(given, return_inverse=True)
    numbers = distinct if given.dtype.kind in "iu" else positions_in(target.names, list(map(str, distinct)))
    if (unknown := distinct[(numbers < 0) | (numbers >= count)]).size:
        choices = f"a position from 0 to {count - 1}, or a name as text: {some_of(target.names)}"
        raise TimletError(f"there is no output {unknown.tolist()[0]!r}; give {choices}")
    return np.broadcast_to(numbers[places].astype(np.intp).ravel(), samples)


def _plan_up_to(end: str, target: Target, nodes: tuple[Node, ...], storage: Storage, samples: int) -> Plan:
    """A plan on the same parameters, whose only head is that layer."""
    needed, shortened = leading_to(nodes, [end]), copy.copy(storage)
    shortened.codec = Codec(storage.codec.inputs, {end: Head(Unscored(target.shape))})
    kept = [node for node in nodes if node.name in needed]
    values = sum(prod(each.shape) for each in storage.codec.inputs.values()) + sum(prod(n.spec.output) for n in kept)
    capacity = max(1, min(samples, _MOST_SAMPLES_IN_CHUNK, _VALUES_IN_CHUNK // values))
    return Plan(kept, shortened, capacity, training=False)
