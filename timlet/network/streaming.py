"""Predict step by step, keeping the recurrent layers' state from one call to the next."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.kernels.runtime.buffers import buffer
from timlet.layers import Embedding, Masking, Unmask
from timlet.layers.recurrent import Recurrent
from timlet.network.editor import Draft
from timlet.network.graph import Node
from timlet.network.masks import goes_by_step
from timlet.network.network import Network
from timlet.network.plan import Plan
from timlet.settings import Count, checked
from timlet.support.messages import shape_text


class Stream:
    """A recurrent network that takes one time step at a call, for `samples` sequences side by side.

    After any number of steps, its output is what `predict` gives at the end of a sequence of just those. It has a copy
    of the network's weights as they are now.
    """

    def __init__(self, network: Network, samples: int = 1) -> None:
        from timlet.network.recording import Recording  # loads LLVM

        if not isinstance(network, Network):
            raise TimletError(f"Stream takes a Network, not {network!r}; timlet.load gives a checkpoint's")
        self._samples = checked("samples", samples, Count)
        self._sequences = _sequences_of(network)
        draft = Draft.of(network)
        inputs = {
            name: replace(each, shape=(1, *each.shape[1:]), encoding=None) if name in self._sequences else each
            for name, each in network.inputs.items()
        }
        draft.settings = replace(draft.settings, input_shape=None, inputs=inputs, encoding=None)
        self._network = draft.network()
        self._plan = plan = Plan(self._network.nodes, self._network.storage, self._samples, training=False)
        self._states = []
        for node in network.nodes:
            if isinstance(node.layer, Recurrent):
                self._states.append(buffer(2, self._samples, node.layer.units))
                plan.work[node.name] = {"carried": self._states[-1]}
        self._run = Recording(plan, self._samples, ()).forward(scored=False).finish()

    def predict(self, x: Any) -> Any:
        """The outputs after one more step. `x` is (samples, channels), or (samples,) ids; several go by name."""
        batch, plan = self._network.codec.samples(x), self._plan
        if batch.size != self._samples:
            raise TimletError(f"got a step of {batch.size} samples, but the stream was made for {self._samples}")
        plan.load(batch.take(slice(None)))
        self._run()
        outputs = {name: self._output(name) for name in plan.heads}
        return outputs if len(outputs) > 1 else outputs[plan.heads[0]]

    def reset(self, samples: Any = slice(None)) -> None:
        """Start new sequences: in all places, or in those that the index `samples` picks."""
        for state in self._states:
            state[:, samples] = 0

    def _output(self, name: str) -> NDArray[Any]:
        values = self._plan.maps[name]
        return np.array(values[:, 0] if name in self._sequences else values)


def _sequences_of(network: Network) -> set[str]:
    """The inputs and layers that go by time step. Any layer that needs other steps than the present one is refused."""
    sequences: set[str] = set()
    for node in reversed(network.nodes):
        if isinstance(node.layer, Recurrent) or node.name in sequences:
            sequences.update(node.sources)
    if not sequences:
        raise TimletError("the network has no recurrent layer, so it has no state to keep; use its predict")
    shapes = network.map_shapes()
    for node in network.nodes:
        if sequences.intersection(node.sources) or node.name in sequences:
            _check_goes_by_step(node, shape_text(shapes[node.sources[0]]))
            if len(node.spec.output) > 1:
                sequences.add(node.name)
    return sequences


def _check_goes_by_step(node: Node, shape: str) -> None:
    layer = node.layer
    if isinstance(layer, Recurrent):
        if layer.bidirectional or layer.reverse:
            raise TimletError(f"{node.name} starts from the end of a sequence, so it can't go step by step")
    elif not isinstance(layer, Embedding | Masking | Unmask) and not goes_by_step(layer):
        raise TimletError(f"{node.name} ({layer.type}) takes all of its {shape} input, so it can't go step by step")
