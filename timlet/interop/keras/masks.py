"""Where a Keras mask ends: at any layer that doesn't know of masks. An `unmask` layer then stands there."""

from dataclasses import replace
from typing import Any

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.steps import Step
from timlet.interop.building.tensor import Tensor
from timlet.interop.keras.config import CELLS, WRAPPERS, KerasLayer, Link, links
from timlet.layers.recurrent import Recurrent

_OTHERS_THAT_KNOW = """
    Activation ActivityRegularization Add AlphaDropout Average BatchNormalization Concatenate Dense Dropout ELU
    GaussianDropout GaussianNoise GlobalAveragePooling1D GroupNormalization Identity LayerNormalization LeakyReLU
    MultiHeadAttention Multiply PReLU ReLU Softmax SpatialDropout1D Subtract UnitNormalization
"""
_KNOW_OF_MASKS = {*CELLS, *WRAPPERS, *_OTHERS_THAT_KNOW.split()}
_DROPPED_BY_CELLS_FROM = 3, 16  # from this release on, recurrent layers and wrappers read a mask and don't pass it on
_KEYWORDS = "mask", "query_mask", "value_mask", "key_mask"
_JOINING = "All Any BroadcastTo Cast Concatenate ExpandDims LogicalAnd LogicalOr OnesLike"


def before(layer: KerasLayer, operand: Any) -> Any:
    """An operand as this layer sees it."""
    return operand if layer.kind.split()[0] in _KNOW_OF_MASKS else _unmasked(operand)


def after(layer: KerasLayer, y: Tensor, release: tuple[int, ...]) -> Tensor:
    """A layer's output as the next layers see it."""
    return _unmasked(y) if release >= _DROPPED_BY_CELLS_FROM and layer.class_name in (*CELLS, *WRAPPERS) else y


def _unmasked(x: Any) -> Any:
    if not (isinstance(x, Tensor) and x.step.is_masked):
        return x
    if _has_attended(x.step):
        raise TimletError(
            "it ends a mask after attention, whose outputs at padded steps differ between Keras' releases"
        )
    return replace(x, step=x.step.moved(L.Unmask()))


def _has_attended(end: Step) -> bool:
    """Whether the values at padded steps come from attention. A recurrent layer makes them anew."""
    found, waiting = set(), [end]
    while waiting:
        if (step := waiting.pop()) not in found and step.is_masked and not isinstance(step.layer, Recurrent):
            found.add(step)
            waiting += step.sources
    return any(isinstance(step.layer, L.Attention) for step in found)


def drop_automatic_masks(model: KerasLayer) -> None:
    """Older releases of Keras 3 write out the operations that make their masks, and give those to layers by keyword.

    Any other mask is the user's own, and is left as a setting that no converter allows.
    """
    sought = [(call[0][:1], _padding_of(layer)) for layer in model.layers for call in layer.calls]
    joining, masks = {f"keras.ops.{name}" for name in _JOINING.split()}, set()
    for layer in model.layers:  # each comes after those that it reads
        for number, (arguments, keywords) in enumerate(layer.calls):
            given = [*arguments, *keywords.values()]
            starts = layer.kind == "keras.ops.NotEqual" and (given[:1], given[-1]) in sought
            if starts or (layer.kind in joining and links(given) and masks.issuperset(links(given))):
                masks.add(Link(layer.name, number))
            for key in _KEYWORDS:
                if isinstance(keywords.get(key), Link | list):
                    keywords[key] = None if masks.issuperset(links(keywords[key])) else "the model's own"


def _padding_of(layer: KerasLayer) -> float | None:
    return 0 if layer.config.get("mask_zero") else layer.config.get("mask_value")
