"""What a checkpoint says of each layer."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from timlet.dumps.order import INPUT
from timlet.dumps.statistics import ArraySummary, constant_share, distinct_samples
from timlet.io.stored import Stored

_COMMON_KEYS = ("name", "type", "inputs", "output_shape")
_SHARES = ("softmax", "softmax_cost", "sigmoid_cost")  # an unlikely class may well be 0 throughout
_ENOUGH_VALUES = 16  # for each unit, to tell a dead one from a quiet one


@dataclass(frozen=True)
class LayerFigures:
    """`dead` is the share of the output's channels that don't respond to the traced samples."""

    name: str
    type: str
    inputs: list[str]
    table: dict[str, Any]
    weights: list[ArraySummary]
    output: ArraySummary | None
    gradient_norm: float | None  # over all its parameters
    gain: float | None  # the gradient's norm at its input, over that at its output
    dead: float | None

    def described(self) -> dict[str, Any]:
        """The layer's table of level 1, with its arrays named and its figures added."""
        return self.table | {
            "settings": {key: value for key, value in self.table.items() if key not in _COMMON_KEYS},
            "weights": [array.name for array in self.weights],
            "parameters": sum(math.prod(array.shape) for array in self.weights),
            "feature_map": self.output,
            "gradient_norm": self.gradient_norm,
            "dead": self.dead,
        }


def layer_figures(stored: Stored, summaries: Mapping[str, ArraySummary]) -> list[LayerFigures]:
    weights = defaultdict(list)
    for array in stored.arrays.values():
        if array.level == 2:
            weights[array.layer].append(summaries[array.name])
    seen = summaries.get(f"{INPUT}/feature_map")
    samples = distinct_samples(stored.arrays[seen.name]) if seen and seen.min is not None else 0
    layers = []
    for table in stored.manifest["layer"]:
        name, output = table["name"], summaries.get(f"{table['name']}/feature_map")
        gradients = [found for array in weights[name] if (found := summaries.get(f"{array.name}_gradient"))]
        norms = [found.norm for found in gradients if found.norm is not None and not found.non_finite]
        norm = math.hypot(*norms) if gradients and len(norms) == len(gradients) else None
        dead = _dead_share(stored, output, samples) if output and table["type"] not in _SHARES else None
        inputs = [str(source) for source in table.get("inputs", ())]
        dx, dy = (summaries.get(f"{layer}/gradient") for layer in (next(iter(inputs), None), name))
        gain = dx.norm / dy.norm if dx and dy and dx.norm is not None and dy.norm else None
        layers.append(LayerFigures(name, table["type"], inputs, table, weights[name], output, norm, gain, dead))
    return layers


def _dead_share(stored: Stored, output: ArraySummary, samples: int) -> float | None:
    array = stored.arrays[output.name]
    if samples < 2 or output.min is None or len(array.shape) < 2:
        return None
    if output.min == output.max:
        return 1.0
    return constant_share(array) if samples * math.prod(array.shape[1:-1]) >= _ENOUGH_VALUES else None
