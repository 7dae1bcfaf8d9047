"""Follow padding through a graph, so that it reaches no result.

A layer starts a mask by keeping `real_steps`, which is 1 at a real step and 0 at padding. The mask goes with that
layer's output, and with all that is made of it, for as long as that is a sequence. Values at padded steps are finite,
and mean nothing. Each layer's `on_padding` says how it keeps them out.
"""

from collections.abc import Sequence
from dataclasses import replace

from timlet import layers as L
from timlet.errors import TimletError
from timlet.layers.base import Layer, OnPadding, Shape, Spec
from timlet.support.messages import shape_text

REAL_STEPS = "real_steps"
_PADDING_LABEL = -100  # as in PyTorch
_TO_COUNT_IT = "To let the padding count, put an unmask layer before it"


def rule_for(layer: Layer) -> OnPadding:
    """What a layer that is written out for a sequence does with padding. For some, that depends on their settings."""
    match layer:
        case L.Conv2D() | L.DepthwiseConv2D():
            return "ignores" if (layer.kernel, layer.stride, layer.padding) == ((1, 1), (1, 1), (0,) * 4) else "zeros"
        case L.Concat() | L.Slice():
            return "ignores" if layer.axis else "refuses"
        case L.Permute():
            return "refuses" if layer.axes[0] else "ignores"
    return "ignores" if layer.elementwise or layer.training_only else layer.on_padding


def goes_by_step(layer: Layer) -> bool:
    """Whether it treats each step of a sequence alone, and all of them alike."""
    return rule_for(layer) == "ignores" and layer.type != "position_embedding"


def passes_mask_on(layer: Layer, spec: Spec) -> bool:
    return len(spec.output) > 1 and not isinstance(layer, L.Unmask)


def mask_read(name: str, layer: Layer, spec: Spec, x: Shape, masks: Sequence[str | None]) -> str | None:
    """The layer that keeps the mask for this one, whose inputs have these `masks`. Of several, the first counts."""
    if REAL_STEPS in spec.kept:
        return name
    if not (mask := next(filter(None, masks), None)):
        return None
    if rule_for(layer) == "refuses":
        raise TimletError(f"it can't leave out the padding that {mask} marks. {_TO_COUNT_IT}")
    if len(spec.output) > 1 and spec.output[:-1] != x[:1]:
        raise TimletError(
            f"it makes {shape_text(spec.output)} of {shape_text(x)}, which loses track of the padding that {mask} "
            'marks. Keep each step in its place, as a convolution does with stride 1 and padding = "same". '
            + _TO_COUNT_IT
        )
    return mask


def check_statistics_skip_padding(layer: Layer, mask: str | None) -> None:
    """For a layer that is trained. With its running statistics, a batch norm treats each step alone."""
    if mask and isinstance(layer, L.BatchNorm):
        raise TimletError(
            f"the statistics of {layer.name} would count the padding that {mask} marks. Use layer_norm, or freeze it"
        )


def ignoring_padding(layer: Layer, mask: str | None) -> Layer:
    """A softmax cost at every step needs a label that doesn't count, for the padded ones."""
    if mask and isinstance(layer, L.SoftmaxCost) and layer.ignore_label is None and not layer.soft_labels:
        return replace(layer, ignore_label=_PADDING_LABEL)
    return layer


def padding_value(layer: Layer) -> float:
    """What stands at the padded steps in the input of a layer that starts a mask."""
    return layer.value if isinstance(layer, L.Masking) else 0
