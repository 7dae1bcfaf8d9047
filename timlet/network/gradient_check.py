"""Hold a layer's backward pass against the slopes of its own forward pass."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError, at
from timlet.kernels.operands import COST, WEIGHT
from timlet.layers import Layer
from timlet.layers.base import CostLayer, Extents, Shape
from timlet.network.network import Network
from timlet.settings import checked
from timlet.support import randomness

_SAMPLES = 3
_MOST_POSITIONS = 128  # that are tried in each array
_NUDGE = 2.0**-7


def check_gradients(
    subject: Layer | Network, *shapes: Sequence[int], stands_for: Layer | None = None, tolerance: float = 3e-3
) -> None:
    """Raise a `TimletError` that names the first wrong gradient of a layer, or of any layer of a network.

    A layer needs the shape of one sample for each of its inputs. It runs in training mode, on seeded random inputs and
    parameters. `tolerance` is a share of each array's largest gradient. A straight-through layer has no slopes, so
    name the smooth layer that it `stands_for`; in a network it is passed over. So is a built-in cost. One of
    your own is tried on a few pixels, since one value of a large output moves it by less than its rounding.
    """
    if isinstance(subject, Network):
        outputs = subject.map_shapes()
        for node in subject.nodes:
            if isinstance(node.layer, CostLayer):
                *pixels, channels = node.spec.output
                if node.layer.own_code():
                    check_gradients(node.layer, (*(min(n, 3) for n in pixels), channels), tolerance=tolerance)
            elif not node.layer.is_straight_through:
                check_gradients(node.layer, *(outputs[source] for source in node.sources), tolerance=tolerance)
        return
    if not isinstance(subject, Layer) or not shapes:
        raise TimletError("check_gradients takes a network, or a layer and its input's shape, such as (4, 4, 3)")
    tested = _Rig(subject, [checked("the input's shape", shape, Extents) for shape in shapes])
    probed = tested if stands_for is None else _Rig(stands_for, tested.shapes)
    with at(subject.name or subject.type):
        for name, claimed in tested.gradients().items():
            _compare(name, claimed, probed, tolerance)


def _compare(name: str, claimed: NDArray[np.float32], rig: "_Rig", tolerance: float) -> None:
    positions = randomness.permutation(claimed.size, 0, name, 0)[:_MOST_POSITIONS]
    slopes = np.array([rig.slopes(name, position) for position in positions])
    if not np.isfinite(slopes).all():
        raise TimletError(
            "forward is not finite on the check's inputs and parameters, which are random and of either sign"
        )
    if not np.isfinite(claimed).all():
        raise TimletError(f"backward gives values for d{name} that are not finite")
    # At a kink, such as ReLU's, the slope on one side is still right.
    errors = np.abs(slopes - claimed.ravel()[positions, None]).min(axis=1)
    scale = max(np.abs(slopes[:, 1]).max(), np.abs(claimed).max())
    if errors.max() > tolerance * scale:
        worst = int(errors.argmax())
        place = [int(index) for index in np.unravel_index(positions[worst], claimed.shape)]
        raise TimletError(
            f"backward gives {claimed.ravel()[positions[worst]]:.6g} for d{name} at {place}, "
            f"but the slope of forward there is {slopes[worst, 1]:.6g}"
        )


class _Rig:
    """The layer alone in a network. Its objective is the cost, or else a fixed random mix of its outputs."""

    def __init__(self, layer: Layer, shapes: list[Shape]) -> None:
        from timlet.network.plan import Plan
        from timlet.network.recording import Recording

        self.shapes = shapes
        names = ["x"] if len(shapes) == 1 else [f"xs[{number}]" for number in range(len(shapes))]
        tested = replace(layer, name="tested", inputs=tuple(names), weights_of=None)
        network = Network([tested], inputs=dict(zip(names, shapes, strict=True)), scaling=None)
        self._is_cost = isinstance(layer, CostLayer)
        self._plan = plan = Plan(network.nodes, network.storage, _SAMPLES, training=True)
        for name, ids in plan.raw.items():
            if vocabulary := network.inputs[name].vocabulary:  # ids have no gradient
                ids.flat[:] = randomness.random_bits(ids.size, 0, name) % np.uint64(vocabulary)
        self._arrays = {name: x for name, x in plan.raw.items() if x.dtype == np.float32} | {
            slot: network.parameters[f"tested/{slot}"] for slot in network.nodes[-1].spec.parameters
        }
        for name, values in self._arrays.items():
            values[...] = _noise(values.shape, name) * (1 if name in names else 0.5)
        self._output = plan.maps["tested"]
        self._mix = _noise(self._output.shape, "mix")
        if (labels := plan.batch.get("tested")) is not None:
            shares = (randomness.uniform(labels.size, 0, "labels").reshape(labels.shape) + 1) / 2
            labels[...] = shares * (self._output.shape[-1] if labels.dtype.kind == "i" else 1)
        plan.reconstructs = {}  # an auto-encoder's target is held still, as in training
        self._forward = Recording(plan, _SAMPLES).forward(scored=True).finish()
        self._at_rest = self._outputs()

    def gradients(self) -> dict[str, NDArray[np.float32]]:
        from timlet.network.recording import Recording  # loads LLVM

        plan = self._plan
        plan.map_gradients.at_output["tested"][...] = self._mix
        Recording(plan, _SAMPLES).forward(scored=True).backward(to_input=True).finish()()
        return {
            name: plan.map_gradients.at_output[name] if name in plan.raw else plan.gradients.views[f"tested/{name}"]
            for name in self._arrays
        }

    def slopes(self, name: str, position: int) -> tuple[float, float, float]:
        """Below, across and above the value at a flat position."""
        values = self._arrays[name].reshape(-1)
        centre, sides = values[position], []
        for nudge in (-_NUDGE, _NUDGE):
            values[position] = centre + nudge
            change = (self._outputs() - self._at_rest) * (1 if self._is_cost else self._mix)
            sides.append(float(change.sum()) / (float(values[position]) - float(centre)))
        values[position] = centre
        return sides[0], (sides[0] + sides[1]) / 2, sides[1]

    def _outputs(self) -> NDArray[Any]:
        self._forward()
        totals = self._plan.totals
        return totals[:, COST] / totals[:, WEIGHT] if self._is_cost else self._output.astype(np.float64)


def _noise(shape: Shape, name: str) -> NDArray[np.float32]:
    return randomness.normal(prod(shape), 0, name).astype(np.float32).reshape(shape)
