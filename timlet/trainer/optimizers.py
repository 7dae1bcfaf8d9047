"""Optimizers are frozen configuration. The trainer owns their moments, and level 3 stores those by name."""

from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.settings import Positive, Rate, Share, TypedSettings

if TYPE_CHECKING:
    from timlet.kernels.ops import Ops
    from timlet.kernels.passes.updates import Update

_Moments: TypeAlias = Mapping[str, NDArray[np.float32]]


class Optimizer(TypedSettings):
    """As in PyTorch, the gradient is first scaled down to a norm of `clip_norm`, over all the trained parameters, and
    `weight_decay` times each parameter is then added to it.
    """

    learning_rate: Rate
    weight_decay: Rate = field(default=0.0, kw_only=True)
    clip_norm: Positive | None = field(default=None, kw_only=True)

    def moment_names(self) -> tuple[str, ...]:
        """The arrays that it keeps for each parameter. They start at zero."""
        raise NotImplementedError

    def record(self, ops: "Ops", update: "Update", moments: _Moments) -> None:
        raise NotImplementedError


class SGD(Optimizer, type="sgd"):
    """velocity = momentum * velocity + gradient; parameter -= learning_rate * velocity

    This is PyTorch's form. Caffe's puts the rate inside the velocity, which differs once the rate changes.
    With `nesterov`, the parameter moves by momentum * velocity + gradient instead.
    """

    learning_rate: Rate = 0.01
    momentum: Share = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and not self.momentum:
            raise TimletError("nesterov needs a momentum, such as 0.9")

    def moment_names(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def record(self, ops: "Ops", update: "Update", moments: _Moments) -> None:
        if self.momentum:
            ops.sgd_with_momentum(update, self.weight_decay, moments["velocity"], self.momentum, self.nesterov)
        else:
            ops.sgd(update, self.weight_decay)


class Adam(Optimizer, type="adam"):
    """Adam (Kingma and Ba, 2015). At step t, with running means m of the gradient and v of its square:

    parameter -= learning_rate * m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + epsilon)
    """

    learning_rate: Rate = 0.001
    beta1: Share = 0.9
    beta2: Share = 0.999
    epsilon: Positive = 1e-8

    _decay_is_decoupled: ClassVar[bool] = False

    def moment_names(self) -> tuple[str, ...]:
        return "moment1", "moment2"

    def record(self, ops: "Ops", update: "Update", moments: _Moments) -> None:
        means, betas = (moments["moment1"], moments["moment2"]), (self.beta1, self.beta2)
        ops.adam(update, self.weight_decay, means, betas, self.epsilon, self._decay_is_decoupled)


class AdamW(Adam, type="adamw"):
    """Adam, after parameter *= 1 - learning_rate * weight_decay (Loshchilov and Hutter, 2019)."""

    weight_decay: Rate = field(default=0.01, kw_only=True)

    _decay_is_decoupled = True


class RMSprop(Optimizer, type="rmsprop"):
    """v = alpha * v + (1 - alpha) * gradient^2; then SGD on gradient / (sqrt(v) + epsilon) (Hinton, 2012)."""

    learning_rate: Rate = 0.001
    alpha: Share = 0.99
    epsilon: Positive = 1e-8
    momentum: Share = 0.0

    def moment_names(self) -> tuple[str, ...]:
        return ("moment2", "velocity") if self.momentum else ("moment2",)

    def record(self, ops: "Ops", update: "Update", moments: _Moments) -> None:
        settings = self.alpha, self.epsilon, self.momentum
        ops.rmsprop(update, self.weight_decay, moments["moment2"], moments.get("velocity"), *settings)
