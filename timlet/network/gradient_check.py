"""Hold a layer's backward pass against the slopes of its own forward pass."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError, at
from timlet.kernels.operands import COST, WEIGHT
from timlet.layers import CostLayer, Dense, Layer, Reshape
from timlet.layers.base import Extents, Shape
from timlet.network.graph import INPUT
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
    name the smooth layer that it `stands_for`; in a network it is passed over. So is the cost, since one value
    of a large output moves it by less than its rounding.
    """
    if isinstance(subject, Network):
        outputs = subject.map_shapes()
        for node in subject.nodes:
            if not (node.layer.is_straight_through or isinstance(node.layer, CostLayer)):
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
        from timlet.network.plan import Plan  # loads LLVM
        from timlet.network.recording import Recording

        self.shapes = shapes
        network = Network(_around(layer, shapes), shapes[0] if len(shapes) == 1 else (8,), scaling=None)
        self._is_cost = isinstance(layer, CostLayer)
        self._plan = plan = Plan(network.nodes, network.storage, _SAMPLES, training=True)
        self._arrays = {"x": plan.raw} | {
            slot: network.parameters[f"tested/{slot}"] for slot in network.nodes[-1].spec.parameters
        }
        for name, values in self._arrays.items():
            values[...] = _noise(values.shape, name) * (1 if name == "x" else 0.5)
        self._mix = _noise(plan.output.shape, "mix")
        if self._is_cost:
            spread = (randomness.uniform(plan.labels.size, 0, "labels").reshape(plan.labels.shape) + 1) / 2
            plan.labels[...] = spread * (plan.output.shape[-1] if network.cost.labels == "classes" else 1)
        self._forward = Recording(plan, _SAMPLES).forward(scored=True).finish()
        self._at_rest = self._outputs()

    def gradients(self) -> dict[str, NDArray[np.float32]]:
        from timlet.network.recording import Recording  # loads LLVM

        plan = self._plan
        plan.map_gradients.at_output["tested"][...] = self._mix
        Recording(plan, _SAMPLES).forward(scored=True).backward(to_input=True).finish()()
        own = {slot: plan.gradients.views[f"tested/{slot}"] for slot in list(self._arrays)[1:]}
        return {"x": plan.map_gradients.at_output[INPUT]} | own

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
        return totals[[COST]] / totals[WEIGHT] if self._is_cost else self._plan.output.astype(np.float64)


def _around(layer: Layer, shapes: list[Shape]) -> list[Layer]:
    """A network has one input, so a layer that takes several gets each from a dense layer of its own."""
    if len(shapes) == 1:
        return [replace(layer, name="tested", inputs=None)]
    names = tuple(f"input{number}" for number in range(1, len(shapes) + 1))
    feeders = [(Dense(prod(s), inputs=(INPUT,)), Reshape(s, name=name)) for name, s in zip(names, shapes, strict=True)]
    return [*(feeder for pair in feeders for feeder in pair), replace(layer, name="tested", inputs=names)]


def _noise(shape: Shape, name: str) -> NDArray[np.float32]:
    return randomness.normal(prod(shape), 0, name).astype(np.float32).reshape(shape)
