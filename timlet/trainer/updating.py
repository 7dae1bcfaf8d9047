"""The end of a step: the optimizer's update, compiled or in NumPy, and then the moving average."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.kernels.ops import Ops
from timlet.kernels.passes.averaging import average
from timlet.kernels.passes.updates import (
    APPLIED,
    CLIPPED_BY,
    CONTROLS,
    LEARNING_RATE,
    STEP,
    GroupSpan,
    Update,
    record_check,
)
from timlet.network.plan import FlatArrays, Plan
from timlet.trainer.optimizers import CompiledOptimizer, Optimizer, ParameterUpdate


@dataclass(frozen=True)
class Updating:
    """Records the update. It stands apart from the stepper, so that no pass refers back to that.

    `averages` has those of the parameters and of the statistics, or nothing.
    """

    optimizer: Optimizer
    moments: Mapping[str, FlatArrays]
    control: NDArray[np.float64]
    averages: tuple[FlatArrays, ...] = ()

    def __call__(self, ops: Ops, plan: Plan, fused_update: bool) -> None:
        storage, optimizer = plan.storage, self.optimizer
        parameters, statistics = storage.parameters, storage.statistics
        limits = [(at, limit) for name, at in parameters.slices.items() if (limit := storage.declared[name].limit)]
        update = Update(
            parameters=parameters.flat,
            gradients=plan.gradients.flat,
            statistics=statistics.flat,
            next_statistics=plan.next_statistics.flat,
            totals=plan.totals,
            control=self.control,
            trained=parameters.slices_where(lambda layer: layer not in plan.frozen),
            moving=statistics.slices_where(lambda layer: layer not in plan.frozen),
            limits=limits,
            clip_norm=optimizer.clip_norm,
            may_fuse=fused_update,
        )
        if isinstance(optimizer, CompiledOptimizer):
            moments = {name: arrays.flat for name, arrays in self.moments.items()}
            optimizer.record(ops, replace(update, groups=self._groups(parameters)), moments)
        else:
            record_check(ops, replace(update, moving=()))
            ops.python(PythonUpdate(optimizer, update, plan, self.moments))
        if self.averages:
            decay, pairs = np.array([optimizer.average]), zip(self.averages, (parameters, statistics), strict=True)
            ops.parallel_stage([task for a, live in pairs for task in average(a.flat, live.flat, decay, self.control)])

    def _groups(self, parameters: FlatArrays) -> list[GroupSpan]:
        if not self.optimizer.groups:
            return []
        rules = self.optimizer.rules_for(list(parameters.slices))
        return [GroupSpan(span, *rules[name], np.zeros(CONTROLS)) for name, span in parameters.slices.items()]


class PythonUpdate:
    """A user's optimizer, as a call that a recorded program can make. If it fails, the step is taken back whole."""

    def __init__(self, optimizer: Optimizer, update: Update, plan: Plan, moments: Mapping[str, FlatArrays]) -> None:
        self._optimizer, self._update, self._moments = optimizer, update, moments
        self._parameters, self._gradients = plan.storage.parameters.views, plan.gradients.views
        rules = optimizer.rules_for(list(self._parameters))
        self._rules = {name: rule for name, rule in rules.items() if name.rpartition("/")[0] not in plan.frozen}

    def __call__(self) -> None:
        update, control = self._update, self._update.control
        if not control[APPLIED]:
            return
        changing = [update.parameters, *(arrays.flat for arrays in self._moments.values())]
        before = [values.copy() for values in changing]
        try:
            for name, (factor, decay) in self._rules.items():
                self._apply(name, float(control[LEARNING_RATE] * factor), decay)
        except BaseException:
            for values, kept in zip(changing, before, strict=True):
                values[...] = kept
            control[STEP] -= 1
            raise
        for span, limit in update.limits:
            np.clip(update.parameters[span], -limit, limit, out=update.parameters[span])
        for span in update.moving:
            update.statistics[span] = update.next_statistics[span]

    def _apply(self, name: str, rate: float, decay: float) -> None:
        control, parameter = self._update.control, self._parameters[name]
        gradient = self._gradients[name] * np.float32(control[CLIPPED_BY])
        if decay:
            gradient += np.float32(decay) * parameter
        moments = {moment: arrays.views[name] for moment, arrays in self._moments.items()}
        u = ParameterUpdate(name, int(control[STEP]), rate, parameter, gradient, moments)
        method = f"{type(self._optimizer).__name__}.update"
        if self._optimizer.update(u) is not None:  # type: ignore[func-returns-value]
            raise TimletError(f"{method} returned a value; write it in place: u.parameter[...] -= ...")
        for slot, values in {"parameter": parameter, **moments}.items():
            if not np.isfinite(values).all():
                raise TimletError(f"{method} made u.{slot} of {name} not finite, so step {u.step} was not applied")
