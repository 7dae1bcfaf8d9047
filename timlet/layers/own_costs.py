"""Costs that users write in NumPy."""

from collections.abc import Callable, Mapping
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet.codec.targets import Target
from timlet.codec.targets.soft_classes import SoftClasses
from timlet.errors import TimletError
from timlet.kernels.runtime.buffers import buffer
from timlet.layers.base import CostLayer, Frame, Kept, Shape, Spec, recorded
from timlet.layers.costs import MeanSquaredError, SoftmaxCost

_Method: TypeAlias = Callable[[NDArray[np.float32], NDArray[np.float32]], ArrayLike]


class NumPyCost(CostLayer):
    """Scores a batch with `cost` and `gradient`. The class beside it gives the labels and the outputs."""

    _target_slot: ClassVar[str] = "label"
    _never_called: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("forward", "backward", "score", "call", "__call__", "loss", "grad", "gradients"),
        "a cost has cost(self, x, target) and gradient(self, x, target)",
    )

    def cost(self, x: NDArray[np.float32], target: NDArray[np.float32]) -> ArrayLike:
        """One value for each sample."""
        raise TimletError(f"{type(self).__name__} has no method cost(self, x, target)")

    def gradient(self, x: NDArray[np.float32], target: NDArray[np.float32]) -> ArrayLike:
        """Of each sample's cost, in x's shape."""
        raise TimletError(f"{type(self).__name__} has no method gradient(self, x, target)")

    def built_in(self) -> CostLayer:
        """The cost of timlet's own that gives the same outputs."""
        kind = next(base for base in type(self).__mro__ if base in (MeanSquaredError, SoftmaxCost))
        return kind(**{key: value for key, value in vars(self).items() if key in kind.__dataclass_fields__})

    def _record_call(self, f: Frame, method: _Method, result: NDArray[np.float32]) -> None:
        x, target = buffer(*f.x.shape), getattr(f, self._target_slot)
        f.ops.copy(f.x, x)  # which may lie in a thread's own memory

        def call() -> None:
            values = method(x, target.copy())  # it may change both
            if np.shape(values) != result.shape:
                found = "None" if values is None else f"the shape {np.shape(values)}"
                raise TimletError(
                    f"{method.__qualname__} must return the shape {result.shape} for an x of {x.shape}, not {found}"
                )
            result[...] = values

        f.ops.python(call)

    @recorded
    def backward(self, f: Frame) -> None:
        slope = buffer(*f.x.shape)
        self._record_call(f, self.gradient, slope)
        f.ops.slope_backward(slope, f.dx)


class Cost(NumPyCost, MeanSquaredError):  # noqa: N818
    """A cost (loss) of your own for numbers. Subclass it with `type="..."`, and write `cost` and `gradient`.

    Both get a batch of the layer's inputs and of the targets, in the units of the network's `target_scaling`.
    """

    _target_slot = "scaled_label"

    @recorded
    def score(self, f: Frame) -> None:
        f.ops.standardize(f.label, f.target_mean, f.target_std, f.scaled_label)
        self._record_call(f, self.cost, f.cost)
        f.ops.add_up_costs(f.cost, f.totals)


class ClassCost(NumPyCost, SoftmaxCost):
    """The base class for a cost (loss) of your own for classes.

    Write it as a `Cost`. `x` has the logits, and `target` is one-hot or soft. `predict` gives their softmax.
    """

    def declare(self, x: Shape) -> Spec:
        plain = SoftmaxCost(soft_labels=self.soft_labels)
        if given := [
            key for key in vars(plain) if key not in vars(CostLayer()) and vars(self)[key] != vars(plain)[key]
        ]:
            raise TimletError(f"{given[0]} is a part of softmax_cost's formula, which {type(self).__name__} replaces")
        return Spec(output=x, kept={**SoftmaxCost().declare(x).kept, "label": Kept(x)})

    def target_for(self, x: Shape) -> Target:
        return SoftClasses(x)

    @recorded
    def score(self, f: Frame) -> None:
        y, label, hits = f.y, f.label, buffer(len(f.x), dtype=np.int32)
        self._record_call(f, self.cost, f.cost)
        f.ops.python(lambda: np.copyto(hits, (y.argmax(-1) == label.argmax(-1)).reshape(len(y), -1).sum(1)))
        f.ops.add_up_costs(f.cost, f.totals, hits, y[0].size // y.shape[-1])
