"""Optimizers are frozen configuration. The trainer owns their moments, and level 3 stores those by name."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeAlias

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.errors import TimletError, suggest
from timlet.settings import Name, Positive, Rate, Settings, Share, TypedSettings, checked
from timlet.support.messages import either, option

if TYPE_CHECKING:
    from timlet.kernels.ops import Ops
    from timlet.kernels.passes.updates import Update

_Moments: TypeAlias = Mapping[str, NDArray[np.float32]]
_Patterns: TypeAlias = Annotated[
    Name | tuple[Name, ...], Meta(description='a name or a pattern, or a list of them, such as ["*/bias", "head"]')
]
_RateFactor: TypeAlias = Annotated[float, Meta(ge=0, le=1000, description="a number from 0 to 1,000")]
_TAKEN = {"name", "step", "learning_rate", "parameter", "gradient", "best", "average"}  # by `u`, or by level 3


class Group(Settings):
    """Parameters with a learning rate or a weight decay of their own.

    `match` names layers, as in "conv*", or arrays, as in "*/bias". Their rate is `rate_factor` times the others', so
    that it follows a schedule.
    """

    match: _Patterns
    rate_factor: _RateFactor | None = field(default=None, kw_only=True)
    weight_decay: Rate | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rate_factor is None and self.weight_decay is None:
            raise TimletError("a group needs a rate_factor or a weight_decay")

    def among(self, parameters: Sequence[str]) -> list[str]:
        """The parameters that it matches. A list may have patterns to spare, so that one list serves any network."""
        patterns = [self.match] if isinstance(self.match, str) else self.match

        def matches(name: str) -> bool:
            return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)

        found = [name for name in parameters if matches(name) or matches(name.rpartition("/")[0])]
        if not found:
            raise TimletError(f"groups: {self.match!r} matches no parameter; {suggest(self.match, parameters)}")
        return found


class ParameterUpdate:
    """What `Optimizer.update` gets. Write into `parameter`, and into each moment, which is here under its name.

    `step` counts from 1. `gradient` is clipped, and has the weight decay in it.
    """

    name: str
    step: int
    learning_rate: float
    parameter: NDArray[np.float32]
    gradient: NDArray[np.float32]

    def __init__(
        self, name: str, step: int, rate: float, parameter: NDArray[Any], gradient: NDArray[Any], moments: _Moments
    ) -> None:
        vars(self).update(moments, name=name, step=step, learning_rate=rate, parameter=parameter, gradient=gradient)

    def __getattr__(self, name: str) -> NDArray[np.float32]:
        raise AttributeError(
            f"there is no u.{name}; list it in the optimizer's `moments`, or else {suggest(name, vars(self))}"
        )

    def __setattr__(self, name: str, value: object) -> None:
        if value is not getattr(self, name):  # `u.parameter -= 1` assigns the same array
            raise TimletError(f"assigning to u.{name} would lose the result; write u.{name}[...] = ...")


class Optimizer(TypedSettings):
    """A rule that changes parameters by their gradients. Subclass it, name its `moments`, and write `update`.

    As in PyTorch, the gradient is first scaled down to a norm of `clip_norm`, over all the trained parameters, and
    `weight_decay` times each parameter is then added to it. `average` is the decay of a moving average of the weights.
    """

    learning_rate: Rate
    weight_decay: Rate = field(default=0.0, kw_only=True)
    clip_norm: Positive | None = field(default=None, kw_only=True)
    groups: Sequence[Any] | None = field(default=None, kw_only=True)  # each a Group
    average: Share | None = field(default=None, kw_only=True)

    moments: ClassVar[tuple[str, ...]] = ()  # the arrays that it keeps for each parameter. They start at zero.

    _if_assigned = "an optimizer never changes. Keep arrays in its `moments`; for the rate, set trainer.learning_rate"
    _never_called: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("record", "step", "update_step", "apply_gradients"), "a subclass of timlet.Optimizer defines update(self, u)"
    )

    @staticmethod
    def _if_unknown() -> str:
        how = either(python="import its module", shell=f"name its module with {option('modules')}")
        return f"timlet has sgd, adam, adamw and rmsprop. For one of your own, define its class first, or {how}"

    def __init_subclass__(cls, type: str = "") -> None:
        super().__init_subclass__(type or ("" if cls.__module__ == __name__ else cls.__name__))

    def __post_init__(self) -> None:
        groups, vars(self)["groups"] = self.groups, None
        super().__post_init__()
        if groups:
            listed = groups if isinstance(groups, list | tuple) else [groups]
            vars(self)["groups"] = tuple(checked("groups", group, Group) for group in listed)
        if not isinstance(self, CompiledOptimizer) and type(self).update is Optimizer.update:
            raise TimletError(f"{type(self).__name__} would change nothing: a subclass must define update(self, u)")
        names = self.moment_names()
        if isinstance(names, str) or any(not str(name).isidentifier() or name in _TAKEN for name in names):
            taken = ", ".join(sorted(_TAKEN))
            raise TimletError(f'moments must be a tuple of names, such as ("velocity",), other than {taken}')

    def table(self) -> dict[str, Any]:
        return super().table() | ({"groups": [group.table() for group in self.groups]} if self.groups else {})

    def moment_names(self) -> tuple[str, ...]:
        return self.moments

    def rules_for(self, parameters: Sequence[str]) -> dict[str, tuple[float, float]]:
        """Each parameter's rate factor and weight decay. Where several groups give one, the last counts."""
        factors, decays = dict.fromkeys(parameters, 1.0), dict.fromkeys(parameters, self.weight_decay)
        for group in self.groups or ():
            for values, value in ((factors, group.rate_factor), (decays, group.weight_decay)):
                if value is not None:
                    values.update(dict.fromkeys(group.among(parameters), value))
        return {name: (factors[name], decays[name]) for name in parameters}

    def update(self, u: ParameterUpdate) -> None:
        """Called once for each trained parameter, once the step is known to be finite."""
        raise NotImplementedError


class CompiledOptimizer(Optimizer):
    """One of timlet's own, which runs as a kernel over all the parameters."""

    _never_called = Optimizer._never_called | {  # type: ignore[operator]
        "update": "timlet's optimizers are compiled, so subclass timlet.Optimizer itself"
    }

    def record(self, ops: "Ops", update: "Update", moments: _Moments) -> None:
        raise NotImplementedError


class SGD(CompiledOptimizer, type="sgd"):
    """Stochastic gradient descent, with momentum if you give one.

    velocity = momentum * velocity + gradient; parameter -= learning_rate * velocity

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


class Adam(CompiledOptimizer, type="adam"):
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
    """Adam with decoupled weight decay.

    Adam, after parameter *= 1 - learning_rate * weight_decay (Loshchilov and Hutter, 2019).
    """

    weight_decay: Rate = field(default=0.01, kw_only=True)

    _decay_is_decoupled = True


class RMSprop(CompiledOptimizer, type="rmsprop"):
    """RMSprop, which divides each gradient by its recent size.

    v = alpha * v + (1 - alpha) * gradient^2; then SGD on gradient / (sqrt(v) + epsilon) (Hinton, 2012).
    """

    learning_rate: Rate = 0.001
    alpha: Share = 0.99
    epsilon: Positive = 1e-8
    momentum: Share = 0.0

    def moment_names(self) -> tuple[str, ...]:
        return ("moment2", "velocity") if self.momentum else ("moment2",)

    def record(self, ops: "Ops", update: "Update", moments: _Moments) -> None:
        settings = self.alpha, self.epsilon, self.momentum
        ops.rmsprop(update, self.weight_decay, moments["moment2"], moments.get("velocity"), *settings)
