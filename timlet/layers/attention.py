"""The parts of a transformer: self-attention, a learned position embedding, and the encoder block."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from math import sqrt
from typing import Any, Self

from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.kernels.numerics import LONGEST_CHAIN
from timlet.kernels.operands import Window
from timlet.kernels.runtime.buffers import buffer
from timlet.layers.activations import GELU
from timlet.layers.base import Block, Frame, Kept, Layer, Normal, Parameter, Shape, Spec, Uniform, axes_of, recorded
from timlet.layers.blocks import Path, Residual
from timlet.layers.convolution import Conv2D
from timlet.layers.dropout import Dropout
from timlet.layers.normalisation import LayerNorm
from timlet.settings import Count
from timlet.support.messages import shape_text

MAX_STEPS = LONGEST_CHAIN
MAX_ATTENTION_WEIGHTS = 1 << 27  # for each sample, as for a feature map
_ONE_STEP = Window(size=(1, 1))


class Attention(Layer, type="attention"):
    """Multi-head self-attention over a signal of (steps, channels), whose shape it keeps (Vaswani et al., 2017).

    Each head gives softmax(query . key / sqrt(head_size)) @ values, and the heads' results are projected back.
    A `causal` step attends only to itself and to earlier steps. By default the heads share out the channels.
    """

    heads: Count
    causal: bool = False
    head_size: Count | None = None
    bias: bool = True

    on_padding = "masks"

    def declare(self, x: Shape) -> Spec:
        if len(x) != 2:
            raise TimletError(f"needs an input of steps x channels, but gets {shape_text(x)}")
        (steps, channels), size = x, self._head_size(x)
        if steps > MAX_STEPS or self.heads * steps**2 > MAX_ATTENTION_WEIGHTS:
            raise TimletError(
                f"takes up to {MAX_STEPS:,} steps and {MAX_ATTENTION_WEIGHTS:,} attention weights for each sample, "
                f"but has {self.heads} x {steps:,} x {steps:,}; shorten the signal with a strided convolution"
            )
        inner, heads = self.heads * size, (self.heads, size)
        head_axes, projection_axes = ("heads", "features"), ("projections", "heads", "features")
        start = Uniform(sqrt(6 / (channels + inner)))
        parameters = {
            "weights": Parameter((channels, 3, *heads), start, ("channels", *projection_axes)),
            "bias": Parameter((3, *heads), axes=projection_axes),
            "output_weights": Parameter((*heads, channels), start, (*head_axes, "channels")),
            "output_bias": Parameter((channels,), axes=("channels",)),
        }
        kept = {
            "projections": Kept((steps, 3, *heads), axes=("length", *projection_axes)),
            "attention": Kept((self.heads, steps, steps), axes=("heads", "queries", "keys")),
            "context": Kept((steps, *heads), axes=("length", *head_axes)),
        }
        wanted = {slot: array for slot, array in parameters.items() if self.bias or not slot.endswith("bias")}
        return Spec(x, wanted, kept=kept, multiply_adds=steps * inner * (4 * channels + 2 * steps))

    def written_out(self, x: Shape) -> Self:
        return replace(self, head_size=self._head_size(x))

    def _head_size(self, x: Shape) -> int:
        if self.head_size is None and x[-1] % self.heads:
            raise TimletError(f"{self.heads} heads can't share {x[-1]} channels evenly; change them, or give head_size")
        return self.head_size or x[-1] // self.heads

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.convolve(_by_step(f.x), f.weights, f.optional("bias"), _by_step(f.projections), _ONE_STEP)
        f.ops.attend(f.projections, f.attention, f.context, self.causal, f.optional("real_steps"))
        f.ops.convolve(_by_step(f.context), f.output_weights, f.optional("output_bias"), _by_step(f.y), _ONE_STEP)

    @recorded
    def backward(self, f: Frame) -> None:
        ops = f.ops
        dcontext, dprojections = (ops.temporary(buffer(*kept.shape)) for kept in (f.context, f.projections))
        if f.needs_dparameters:
            dbias = f.optional("doutput_bias")
            ops.convolve_grad_weights(_by_step(f.context), _by_step(f.dy), f.doutput_weights, dbias, _ONE_STEP)
        ops.convolve_grad_input(_by_step(f.dy), f.output_weights, _by_step(dcontext), _ONE_STEP)
        ops.attend_backward(f.projections, f.attention, dcontext, dprojections, self.causal)
        if f.needs_dparameters:
            ops.convolve_grad_weights(_by_step(f.x), _by_step(dprojections), f.dweights, f.optional("dbias"), _ONE_STEP)
        if f.needs_dx:
            ops.convolve_grad_input(_by_step(dprojections), f.weights, _by_step(f.dx), _ONE_STEP)


def _by_step(batch: NDArray[Any]) -> NDArray[Any]:
    """As images of one column, with all of a step's values for channels."""
    return batch.reshape(*batch.shape[:2], 1, -1)


class PositionEmbedding(Layer, type="position_embedding"):
    """Adds a learned vector to each step of a sequence.

    y = x + weights, which has a learned vector for each step. Without one, attention can't tell the steps' order.
    """

    on_padding = "ignores"

    def declare(self, x: Shape) -> Spec:
        if len(x) < 2:
            raise TimletError(f"needs an input of steps x channels, or an image, but gets {shape_text(x)}")
        return Spec(x, {"weights": Parameter(x, Normal(0.02), axes_of(x))})

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.add_positions(f.x, f.weights, f.y)

    @recorded
    def backward(self, f: Frame) -> None:
        if f.needs_dparameters:
            f.ops.grad_positions(f.dy, f.dweights)
        if f.needs_dx:
            f.ops.copy(f.dy, f.dx)


@dataclass(frozen=True)
class TransformerEncoder(Block):
    """One block of a transformer's encoder.

    Attention and then two dense layers at each step, each half a `Residual` with a layer norm.

    `width` is the input's channels, and `hidden` is four times that by default. With `norm_first`, each half normalises
    its input, and otherwise its sum. Like any block, it becomes plain layers. `name` names the last.
    """

    width: int
    heads: int
    hidden: int | None = None
    _: KW_ONLY
    causal: bool = False
    dropout: float = 0.0
    activation: Layer = GELU()  # noqa: RUF009 (a layer never changes)
    norm_first: bool = True
    name: str | None = None

    def __iter__(self) -> Iterator[Path]:
        hidden = 4 * self.width if self.hidden is None else self.hidden
        dropping = [Dropout(self.dropout)] if self.dropout else []
        attending = [Attention(self.heads, self.causal), *dropping]
        mixing = [Conv2D(hidden, 1), self.activation, *dropping, Conv2D(self.width, 1), *dropping]
        for body, name in ((attending, None), (mixing, self.name)):
            if self.norm_first:
                yield Residual([LayerNorm(), body], name=name)
            else:
                yield [Residual(body), LayerNorm(name=name)]
