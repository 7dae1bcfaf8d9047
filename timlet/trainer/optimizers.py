"""Optimizers are frozen configuration. The trainer owns their moments, and level 3 stores those by name."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, TypeAlias

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.settings import TypedSettings

if TYPE_CHECKING:
    from timlet.kernels.ops import Ops
    from timlet.kernels.updates import Update

_Rate: TypeAlias = Annotated[float, Meta(ge=0, le=1e30, description="a finite number of 0 or more")]
_Decay: TypeAlias = Annotated[float, Meta(ge=0, lt=1, description="a number from 0 up to, but not including, 1")]
_Moments: TypeAlias = Mapping[str, NDArray[np.float32]]


class Optimizer(TypedSettings):
    learning_rate: _Rate

    def moment_names(self) -> tuple[str, ...]:
        """The arrays that it keeps for each parameter. They start at zero."""
        raise NotImplementedError

    def record(self, ops: "Ops", update: "Update", moments: _Moments) -> None:
        raise NotImplementedError


class SGD(Optimizer, type="sgd"):
    """velocity = momentum * velocity + gradient; parameter -= learning_rate * velocity

    This is PyTorch's form. Caffe's puts the rate inside the velocity, which differs once the rate changes.
    """

    learning_rate: _Rate = 0.01
    momentum: _Decay = 0.0

    def moment_names(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def record(self, ops: "Ops", update: "Update", moments: _Moments) -> None:
        if self.momentum:
            ops.sgd_with_momentum(update, moments["velocity"], self.momentum)
        else:
            ops.sgd(update)


class Adam(Optimizer, type="adam"):
    """Adam (Kingma and Ba, 2015). At step t, with running means m of the gradient and v of its square:

    parameter -= learning_rate * m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + epsilon)
    """

    learning_rate: _Rate = 0.001
    beta1: _Decay = 0.9
    beta2: _Decay = 0.999
    epsilon: Annotated[float, Meta(ge=1e-30, le=1e30, description="a number of 1e-30 or more")] = 1e-8

    def moment_names(self) -> tuple[str, ...]:
        return "moment1", "moment2"

    def record(self, ops: "Ops", update: "Update", moments: _Moments) -> None:
        ops.adam(update, moments["moment1"], moments["moment2"], (self.beta1, self.beta2), self.epsilon)
