"""What steers a run: the learning rate as a function of the step, and the rules for a score that stops improving.

Only +, -, * and / are used, which give the same bits on every system. libm's cos and pow don't. To the rules, a lower
score is a better one.
"""

import inspect
import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import field
from numbers import Real
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

import msgspec
from msgspec import Meta

from timlet.errors import TimletError
from timlet.io.level1 import Counter
from timlet.kernels.runtime.language import power
from timlet.settings import MAX_COUNT, Count, Name, Rate, Settings, TypedSettings, checked
from timlet.support.own_code import find_function, name_of
from timlet.support.trigonometry import cosine

Curve: TypeAlias = Callable[[int], float]  # from the number of steps taken to the next one's rate

Factor: TypeAlias = Annotated[float, Meta(gt=0, le=1, description="a number above 0, up to 1")]
_Span: TypeAlias = Annotated[float, Meta(ge=0, le=2.0**40, description="a number of epochs or steps, from 0")]


class Schedule(TypedSettings):
    """Spans are counted in `unit`. Over the first `warmup`, the rate rises in a straight line."""

    warmup: _Span = field(default=0.0, kw_only=True)
    unit: Annotated[Literal["epochs", "steps"], Meta(description='"epochs" or "steps"')] = field(
        default="epochs", kw_only=True
    )

    _never_called: ClassVar[Mapping[str, str]] = {"__call__": "give the function itself as the schedule"}

    @property
    def stretches(self) -> bool:
        """Whether its shape depends on how many epochs the run is to have."""
        return False

    def curve(self, rate: float, steps_per_epoch: int, epochs: int) -> Curve:
        """`rate` is the optimizer's own. Outside `fit`, the other two may be 0 for not known."""
        steps_per_unit = steps_per_epoch if self.unit == "epochs" else 1
        if not steps_per_unit or (self.stretches and not steps_per_epoch * epochs):
            raise TimletError(
                'the schedule counts epochs, which only fit knows; for step, give unit="steps", and a cosine a length'
            )
        warmup = round(self.warmup * steps_per_unit)
        decay = self._decay(rate, steps_per_unit, warmup, steps_per_epoch * epochs)
        return lambda step: decay(step) if step >= warmup else decay(step) * ((step + 1) / warmup)

    def _decay(self, rate: float, steps_per_unit: int, warmup: int, total: int) -> Curve:
        raise NotImplementedError


class ConstantSchedule(Schedule, type="constant"):
    """A learning rate that stays constant after its warm-up."""

    def _decay(self, rate: float, steps_per_unit: int, warmup: int, total: int) -> Curve:
        return lambda _: rate


class StepSchedule(Schedule, type="step"):
    """A learning rate that falls in steps.

    The rate is multiplied by `factor` after `every` units, or after each number of units in `at`.
    """

    every: Count | None = None
    at: Annotated[tuple[Count, ...], Meta(description="a list of whole numbers from 1, such as [30, 60]")] | None = None
    factor: Factor = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.every is None) == (self.at is None):
            raise TimletError("a step schedule takes either `every` or `at`, as in every = 30 or at = [30, 60]")

    def _decay(self, rate: float, steps_per_unit: int, warmup: int, total: int) -> Curve:
        if self.every:
            period = self.every * steps_per_unit
            return lambda step: rate * power(self.factor, step // period)
        drops = sorted(time * steps_per_unit for time in self.at or ())
        return lambda step: rate * power(self.factor, bisect_right(drops, step))


class ExponentialSchedule(Schedule, type="exponential"):
    """A learning rate that falls exponentially.

    The rate is multiplied by `factor` after each unit.
    """

    factor: Factor = 0.95

    def _decay(self, rate: float, steps_per_unit: int, warmup: int, total: int) -> Curve:
        return lambda step: rate * power(self.factor, step // steps_per_unit)


class CosineSchedule(Schedule, type="cosine"):
    """A learning rate that falls along a cosine.

    Half a cosine wave (Loshchilov and Hutter, 2017), step by step from the warm-up's end down to `final_rate`.

    It gets there after `length` units, by default at the end of the run, and stays there.
    """

    length: Count | None = None
    final_rate: Rate = 0.0

    @property
    def stretches(self) -> bool:
        return self.length is None

    def _decay(self, rate: float, steps_per_unit: int, warmup: int, total: int) -> Curve:
        span = max(1, (self.length * steps_per_unit if self.length else total) - warmup)
        final, height = self.final_rate, rate - self.final_rate

        def decay(step: int) -> float:
            if step - warmup >= span:
                return final
            half = cosine(math.pi / 2 * (max(0, step - warmup) / span))  # (1 + cos 2a) / 2 is cos a, squared
            return final + height * (half * half)

        return decay


class FunctionSchedule(Schedule, type="function"):
    """A learning rate that follows a function of your own.

    The rate is multiplied by `function(units done)`, as by PyTorch's LambdaLR. Level 1 records its name.
    """

    function: Any

    def __post_init__(self) -> None:
        if callable(given := self.function):
            try:
                inspect.signature(given).bind(0)
            except TypeError:
                raise TimletError(
                    "a schedule takes one argument, the epochs or steps done, and gives a factor for the learning rate"
                ) from None
            vars(self).update(function=name_of(given), _given=given)
        checked("function", self.function, Name)
        super().__post_init__()

    def own_code(self) -> dict[str, Callable[..., Any]]:
        return {self.function: vars(self).get("_given") or find_function(self.function)}

    def _decay(self, rate: float, steps_per_unit: int, warmup: int, total: int) -> Curve:
        function = self.own_code()[self.function]

        def decay(step: int) -> float:
            factor = function(done := step // steps_per_unit)
            if not isinstance(factor, Real) or not 0 <= float(factor) < math.inf:
                raise TimletError(f"the schedule {self.function}({done}) gave {factor!r}, not a finite number from 0")
            return rate * float(factor)

        return decay


_Epochs: TypeAlias = Annotated[int, Meta(ge=0, le=MAX_COUNT, description="a whole number of epochs, from 0")]


class Wait(msgspec.Struct):
    """A rule's memory: the score to beat, the epochs that have failed to, and those that are still not counted."""

    score: float = math.inf
    epochs: Counter = 0
    cooldown: Counter = 0

    def note(self, score: float, margin: float) -> None:
        if score < self.score - (margin if math.isfinite(self.score) else 0):
            self.score, self.epochs = score, 0
        else:
            self.epochs += 1


class EarlyStopping(Settings):
    """A rule that stops training when validation no longer improves.

    End on the best weights once `patience` epochs in a row have not bettered the score by more than `min_delta`.
    """

    patience: Count = 10
    min_delta: Rate = 0.0

    def is_due(self, wait: Wait) -> bool:
        return wait.epochs >= self.patience


class ReduceOnPlateau(Settings):
    """A rule that lowers the learning rate when validation no longer improves.

    Multiply the rate by `factor` once more than `patience` epochs in a row have not bettered the score by the
    share `threshold`. The `cooldown` epochs after that are not counted. This is PyTorch's ReduceLROnPlateau.
    """

    factor: Factor = 0.1
    patience: _Epochs = 10
    threshold: Annotated[float, Meta(ge=0, lt=1, description="a share from 0 to below 1")] = 1e-4
    cooldown: _Epochs = 0
    min_learning_rate: Rate = 0.0

    def next_scale(self, wait: Wait, score: float, scale: float, rate: float) -> float:
        """What the optimizer's `rate` is multiplied by after an epoch with this score, where it was `scale` before."""
        wait.note(score, self.threshold * abs(wait.score))
        if wait.cooldown:
            wait.cooldown, wait.epochs = wait.cooldown - 1, 0
        if wait.epochs <= self.patience:
            return scale
        wait.cooldown, wait.epochs = self.cooldown, 0
        return min(scale, max(scale * self.factor, self.min_learning_rate / rate if rate else 0.0))
