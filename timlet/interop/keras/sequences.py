"""Keras' recurrent layers and embeddings, and the wrappers Bidirectional and TimeDistributed."""

from dataclasses import replace
from typing import Any

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import operations, sequences
from timlet.interop.building.steps import history
from timlet.interop.building.tensor import Tensor
from timlet.interop.keras.converters import Call, Converter

_CELLS = {"LSTM": L.LSTM, "GRU": L.GRU, "SimpleRNN": L.RNN}
_ONLY: dict[str, list[Any]] = {
    "cell_activation": ["tanh", "relu"],
    "recurrent_activation": ["sigmoid"],
    "return_state": [False],
    "time_major": [False],
    "initial_state": [None],
    "merge_mode": ["concat", "sum", "ave", "mul"],
    "has_unlike_halves": [False],
}


def _masking(c: Call) -> Tensor:
    if c.x.step.layer and all(isinstance(step.layer, L.Rescale | None) for step in history(c.x.step)):
        raise TimletError("it looks for padding in an input that has been scaled")
    return Tensor.of(c.x.stored().then(L.Masking(c["mask_value"])))


def _recurrent(cell: str, prefixes: tuple[str, ...]) -> Converter:
    """`prefixes` start the slots of each direction's weights."""

    def convert(c: Call) -> Tensor:
        if len(c.operands) > 1:
            raise TimletError("it is given a state to start from")
        is_reversed, is_plain = bool(c.first_of("go_backwards")), len(prefixes) == 1
        if is_reversed and (c["return_sequences"] or not is_plain):
            raise TimletError("it gives its outputs in reverse order")
        kernel, recurrent, bias = (
            np.stack([c.weights[prefix + slot] for prefix in prefixes]) if slot in c.weights else None
            for slot in ("kernel", "recurrent_kernel", "bias")
        )
        assert kernel is not None
        assert recurrent is not None
        keys = {"return_sequences": c["return_sequences"], "activation": c["cell_activation"], "reverse": is_reversed}
        if c.x.step.is_masked and c["return_sequences"] and is_plain:
            keys["holds_output"] = not c.first_of("zero_output_for_mask")
        if cell == "GRU":
            keys["reset_after"] = bool(c.first_of("reset_after"))
        biases = None if bias is None else bias.reshape(len(bias), -1, bias.shape[-1])
        y = sequences.recur(c.x, _CELLS[cell], kernel, recurrent, biases, **keys)
        if c.first_of("dropout") or c.first_of("recurrent_dropout"):
            y.step.notes.append("The dropout inside recurrent layers is left out.")
        if c.first_of("stateful"):
            y.step.notes.append(
                "Each sequence starts from a state of zeros here. To keep the state, use timlet.Stream."
            )
        return y if is_plain else _merged(y, c["merge_mode"])

    return Converter(convert, _ONLY)


def _merged(y: Tensor, mode: str) -> Tensor:
    if mode == "concat":
        return y
    units = y.shape[-1] // 2
    first, second = y.step.then(L.Slice(0, units)), y.step.then(L.Slice(units))
    step = first.then(L.Multiply() if mode == "mul" else L.Add(), second)
    return Tensor.of(step.then(L.Rescale(0.5)) if mode == "ave" else step)


def _along_each_step(converter: Converter) -> Converter:
    """A layer with a window over (length, channels), as that for images of (steps, length, channels)."""

    def convert(c: Call) -> Tensor:
        sizes = {key: c.first_of(key) for key in ("kernel_size", "pool_size", "strides", "dilation_rate")}
        settings = {key: [1, *np.ravel(size).tolist()] for key, size in sizes.items() if size}
        weights = {slot: values[None] if slot == "kernel" else values for slot, values in c.weights.items()}
        return converter.convert(replace(c, settings={**c.settings, **settings}, weights=weights))

    return Converter(convert, {**converter.only, "data_format": ["channels_last"]})


def _pool_each_step(pool: L.Layer) -> Converter:
    return Converter(lambda c: operations.reduce(c.x, pool, [2], c["keepdims"]), {"data_format": ["channels_last"]})


def table(plain: dict[str, Converter]) -> dict[str, Converter]:
    """The entries for sequences. `plain` has those of the layers that TimeDistributed may wrap."""
    by_step = ("Dense", "Activation", "Dropout", "ReLU", "LeakyReLU", "ELU")
    windows = ("Conv1D", "MaxPooling1D", "AveragePooling1D")
    return {
        "Masking": Converter(_masking),
        "Embedding": Converter(lambda c: sequences.embed(c.x, c.weights["embeddings"], bool(c.first_of("mask_zero")))),
        "RepeatVector": Converter(lambda c: Tensor.of(c.x.stored((1, c.x.shape[-1])).then(L.Upsample(c["n"])))),
        **{cell: _recurrent(cell, ("",)) for cell in _CELLS},
        **{f"Bidirectional {cell}": _recurrent(cell, ("", "backward_")) for cell in _CELLS},
        **{f"TimeDistributed {kind}": plain[kind] for kind in by_step},
        **{f"TimeDistributed {kind}": _along_each_step(plain[kind]) for kind in windows},
        **{
            f"TimeDistributed {kind}": replace(plain[kind], only={**plain[kind].only, "axis": [-1, [-1]]})
            for kind in ("BatchNormalization", "LayerNormalization", "Softmax")
        },
        "TimeDistributed GlobalAveragePooling1D": _pool_each_step(L.GlobalAvgPool()),
        "TimeDistributed GlobalMaxPooling1D": _pool_each_step(L.GlobalMaxPool()),
        "TimeDistributed Flatten": Converter(
            lambda c: c.x.reshape((*c.x.shape[:2], -1)), {"data_format": ["channels_last"]}
        ),
    }
