"""What a Keras model says about its training: which layers are frozen, and what has no equal here."""

from timlet.interop.keras.config import KerasLayer

_LEFT_OUT = {
    "_regularizer": "The model's regularizers are left out; the optimizer's weight_decay can stand in for L2.",
    "_constraint": "The model's constraints on its weights are left out, so training may break them.",
    "noise_shape": "Dropout's noise_shape is left out, so it drops single values here.",
}
_PRUNED = "The pruned weights are plain zeros here, which training is free to change."


def frozen_layers(model: KerasLayer, version: int) -> set[KerasLayer]:
    """A frozen model freezes all inside it, but in Keras 3 a layer of a nested one can be thawed again."""
    frozen = [layer for layer in model.walk() if not layer.trainable]
    return {inner for layer in frozen for inner in (layer.walk() if version < 3 or layer is model else [layer])}


def notes(layer: KerasLayer) -> list[str]:
    given = [key for key, value in layer.config.items() if value]
    found = [note for ending, note in _LEFT_OUT.items() if any(key.endswith(ending) for key in given)]
    return found + [_PRUNED] * layer.is_pruned
