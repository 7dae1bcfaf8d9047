"""Layers that normalise a feature map: over the batch, over a sample's pixels, or over a pixel's channels."""

from collections.abc import Mapping
from dataclasses import field
from math import prod
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, NDArray

from timlet.errors import TimletError
from timlet.kernels.operands import Norm, Running
from timlet.layers.base import Frame, Kept, Layer, Parameter, Shape, Spec, axes_of, recorded
from timlet.settings import Count, Finite, Positive
from timlet.support.messages import shape_text


def _per_channel(x: Shape, init: float) -> Parameter:
    return Parameter(x[-1:], init, axes_of(x)[-1:])


def _gamma_and_beta(x: Shape, gamma: bool, beta: bool) -> dict[str, Parameter]:
    return {slot: _per_channel(x, init) for slot, init, wanted in (("gamma", 1, gamma), ("beta", 0, beta)) if wanted}


class BatchNorm(Layer, type="batch_norm"):
    """Batch normalisation.

    y = (x - mean) / sqrt(variance + epsilon) * gamma + beta, for each channel (Ioffe and Szegedy, 2015).

    Training uses the batch's mean and variance, and inference the running ones. `momentum` weights the old running
    value, as in Keras. A batch with one value for each channel has no variance, so it is treated as in inference.
    """

    momentum: Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")] = 0.9
    epsilon: Positive = 1e-3
    gamma: bool = True
    beta: bool = True

    on_padding = "ignores"  # with its running statistics; in training, a mask is refused
    scales_channels = True
    fuses = ("relu",)

    def scale_and_offset(self, arrays: Mapping[str, NDArray[Any]]) -> tuple[ArrayLike, ArrayLike]:
        scale = arrays.get("gamma", 1) / np.sqrt(arrays["variance"].astype(np.float64) + self.epsilon)
        return scale, arrays.get("beta", 0) - arrays["mean"] * scale

    def declare(self, x: Shape) -> Spec:
        statistics = {"mean": _per_channel(x, 0), "variance": _per_channel(x, 1)}
        work = {"batch_mean": x[-1:], "batch_variance": x[-1:]}
        return Spec(x, _gamma_and_beta(x, self.gamma, self.beta), statistics, work=work)

    @recorded
    def forward(self, f: Frame) -> None:
        running = Running(f.mean, f.variance, f.next_mean, f.next_variance, self.momentum)
        if self._uses_batch(f):
            f.ops.normalise_batch(f.x, f.y, self.norm(f), running, f.epilogue.ceiling)
            return
        f.ops.normalise_channels(f.x, f.y, self.norm(f), f.epilogue.ceiling)
        if f.training:
            f.ops.keep_statistics(running)

    @recorded
    def backward(self, f: Frame) -> None:
        dgamma, dbeta = (f.optional(slot) if f.needs_dparameters else None for slot in ("dgamma", "dbeta"))
        dx = f.dx if f.needs_dx else None
        f.ops.normalise_backward(f.x, f.dy, dx, self.norm(f), dgamma, dbeta, self._uses_batch(f))

    def _uses_batch(self, f: Frame) -> bool:
        return f.training and f.x.size > f.mean.size

    def norm(self, f: Frame) -> Norm:
        moments = (f.batch_mean, f.batch_variance) if self._uses_batch(f) else (f.mean, f.variance)
        return Norm(*moments, self.epsilon, f.optional("gamma"), f.optional("beta"))


class LayerNorm(Layer, type="layer_norm"):
    """Layer normalisation.

    Gives each pixel's channels mean 0 and variance 1, then applies gamma and beta (Ba et al., 2016).
    """

    epsilon: Positive = 1e-5
    gamma: bool = True
    beta: bool = True

    on_padding = "ignores"

    def declare(self, x: Shape) -> Spec:
        if x[-1] < 2:
            raise TimletError(f"needs at least 2 channels to normalise, but its input is {shape_text(x)}")
        kept = {"normalised": Kept(x), "inverse_std": Kept(x[:-1], axes=axes_of(x)[:-1])}
        return Spec(x, _gamma_and_beta(x, self.gamma, self.beta), kept=kept)

    @recorded
    def forward(self, f: Frame) -> None:
        gamma, beta = f.optional("gamma"), f.optional("beta")
        f.ops.normalise_pixels(f.x, f.y, gamma, beta, self.epsilon, f.normalised, f.inverse_std)

    @recorded
    def backward(self, f: Frame) -> None:
        if f.needs_dparameters and (self.gamma or self.beta):
            f.ops.normalise_pixels_grad_parameters(f.dy, f.normalised, f.optional("dgamma"), f.optional("dbeta"))
        if f.needs_dx:
            f.ops.normalise_pixels_grad_input(f.dy, f.optional("gamma"), f.normalised, f.inverse_std, f.dx)


class _SampleNorm(Layer):
    """Gives each group of a sample's channels mean 0 and variance 1 over all pixels, then applies gamma and beta."""

    epsilon: Positive = field(default=1e-5, kw_only=True)
    gamma: bool = field(default=True, kw_only=True)
    beta: bool = field(default=True, kw_only=True)

    on_padding = "refuses"

    def group_count(self, x: Shape) -> int:
        raise NotImplementedError

    def declare(self, x: Shape) -> Spec:
        groups = self.group_count(x)
        if x[-1] % groups:
            raise TimletError(f"{groups} groups can't share {x[-1]} channels evenly")
        if prod(x) == groups:
            raise TimletError(f"needs at least 2 values in each group to normalise, but its input is {shape_text(x)}")
        kept = {"normalised": Kept(x), "inverse_std": Kept((groups,), axes=("groups",))}
        return Spec(x, _gamma_and_beta(x, self.gamma, self.beta), kept=kept)

    @recorded
    def forward(self, f: Frame) -> None:
        gamma, beta = f.optional("gamma"), f.optional("beta")
        f.ops.normalise_groups(f.x, f.y, gamma, beta, self.epsilon, f.normalised, f.inverse_std)

    @recorded
    def backward(self, f: Frame) -> None:
        if f.needs_dparameters and (self.gamma or self.beta):
            f.ops.normalise_pixels_grad_parameters(f.dy, f.normalised, f.optional("dgamma"), f.optional("dbeta"))
        if f.needs_dx:
            f.ops.normalise_groups_grad_input(f.dy, f.optional("gamma"), f.normalised, f.inverse_std, f.dx)


class GroupNorm(_SampleNorm, type="group_norm"):
    """Group normalisation.

    Normalises each of a sample's `groups` of neighbouring channels over all its pixels (Wu and He, 2018).
    """

    groups: Count

    def group_count(self, x: Shape) -> int:
        return self.groups


class InstanceNorm(_SampleNorm, type="instance_norm"):
    """Instance normalisation.

    Normalises each channel of a sample over its pixels (Ulyanov et al., 2016).
    """

    def group_count(self, x: Shape) -> int:
        return x[-1]


class L2Norm(Layer, type="l2_norm"):
    """Scales each pixel's channels to length 1.

    y = x / max(|x|, 1e-12), where |x| is the Euclidean length of a pixel's channels.
    """

    on_padding = "ignores"

    def declare(self, x: Shape) -> Spec:
        return Spec(x, kept={"length": Kept(x[:-1], axes=axes_of(x)[:-1])})

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.normalise_length(f.x, f.y, f.length)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.normalise_length_backward(f.y, f.dy, f.dx, f.length)


class LRN(Layer, type="lrn"):
    """Local response normalisation.

    y = x * (k + alpha / size * the sum of x^2 over `size` neighbouring channels)^-beta, as in Caffe.
    """

    size: Annotated[int, Meta(ge=1, le=4095, description="an odd whole number from 1 to 4,095")] = 5
    alpha: Annotated[float, Meta(ge=0, le=3e38, description="a finite number of 0 or more")] = 1e-4
    beta: Finite = 0.75
    k: Positive = 1.0

    on_padding = "ignores"

    def declare(self, x: Shape) -> Spec:
        if self.size % 2 == 0:
            raise TimletError(f"size must be odd, so that the window has a centre, not {self.size}")
        return Spec(output=x, kept={"scale": Kept(x)})

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.normalise_locally(f.x, f.y, f.scale, self.size, self.alpha, self.beta, self.k)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.normalise_locally_backward(f.x, f.y, f.scale, f.dy, f.dx, self.size, self.alpha, self.beta)
