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
_STRIPPED_BY_ATTENTION_FROM = 3, 7  # attention takes the mask off its input, for all later readers of that too
_KEYWORDS = "mask", "query_mask", "value_mask", "key_mask"
_JOINING = "All Any BroadcastTo Cast Concatenate ExpandDims LogicalAnd LogicalOr OnesLike"


class Masks:
    """Follows masks through one walk of a model, by the rules of the release that saved it."""

    def __init__(self, release: tuple[int, ...]) -> None:
        self._release = release
        self._stripped: set[Step] = set()

    def before(self, layer: KerasLayer, operands: list[Any]) -> list[Any]:
        """The operands as this layer sees them. A join keeps a mask only if all of them have one."""
        steps = {x.step for x in operands if isinstance(x, Tensor)}
        have_masks = all(step.is_masked for step in steps) and self._stripped.isdisjoint(steps)
        if layer.kind == "MultiHeadAttention" and self._release >= _STRIPPED_BY_ATTENTION_FROM:
            self._stripped |= steps
        return operands if have_masks and layer.kind.split()[0] in _KNOW_OF_MASKS else list(map(_unmasked, operands))

    def after(self, layer: KerasLayer, y: Tensor) -> Tensor:
        """A layer's output as the next layers see it."""
        is_dropped = self._release >= _DROPPED_BY_CELLS_FROM and layer.class_name in (*CELLS, *WRAPPERS)
        return _unmasked(y) if is_dropped else y


def _unmasked(x: Any) -> Any:
    if not (isinstance(x, Tensor) and x.step.is_masked):
        return x
    if _has_attended(x.step):
        raise TimletError(
            "Keras drops the mask here, and so counts attention's outputs at padded steps, which it leaves undefined"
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
    joining = {f"keras.ops.{name}" for name in _JOINING.split()}
    masks: set[Link] = set()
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
