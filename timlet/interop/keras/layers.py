"""The table of Keras layers and operations that can be imported."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import operations
from timlet.interop.building.tensor import Tensor
from timlet.interop.keras import converters, sequences
from timlet.interop.keras.attention import MULTI_HEAD_ATTENTION
from timlet.interop.keras.converters import ACTIVATIONS, Call, Converter

_LEAST_DEVIATION = 1e-7  # Keras's epsilon()
_REGULARISING = "ActivityRegularization AlphaDropout GaussianDropout GaussianNoise"
_AUGMENTING = (
    "AugMix CutMix MixUp RandAugment RandomBrightness RandomColorDegeneration RandomColorJitter RandomContrast "
    "RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur RandomGrayscale RandomHue RandomInvert "
    "RandomPerspective RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear "
    "RandomTranslation RandomZoom"
)
_FLOATS = ["float16", "bfloat16", "float32", "float64"]


def _batch_norm(c: Call) -> Tensor:
    if len(axes := c.axes()) > 1:
        raise TimletError(f"it keeps the axes {axes}")
    arrays = {slot.removeprefix("moving_"): values for slot, values in c.weights.items()}
    return operations.batch_norm(c.x, axes[0], arrays, c["momentum"], c["epsilon"])


def _group_norm(c: Call) -> Tensor:
    (axis,) = c.axes()
    if c["axis"] not in (-1, 1):
        raise TimletError(f"its axis is {c['axis']}, and not 1 or -1")
    return operations.group_norm(
        c.x, axis, c.x.shape[axis] if c["groups"] == -1 else c["groups"], c["epsilon"], c.weights
    )


def _normalization(c: Call) -> Tensor:
    axes = c.axes(default=[])
    shape = [extent if axis in axes else 1 for axis, extent in enumerate(c.x.shape)]
    given = (np.asarray(c.weights.get(key, c.first_of(key)), np.float64) for key in ("mean", "variance"))
    mean, variance = (values.reshape(shape if values.size > 1 else ()) for values in given)
    std = np.maximum(np.sqrt(variance), _LEAST_DEVIATION)
    if c.first_of("invert"):
        return operations.rescale(c.x, std, mean)
    return operations.rescale(operations.rescale(c.x, offset=-mean), 1 / std)


def _arithmetic(operator: str) -> Converter:
    def convert(c: Call) -> Tensor:
        operands = c.operands + [c[key] for key in ("x1", "x2", "y") if key in c.settings]
        rank = max(x.rank for x in operands if isinstance(x, Tensor))
        operands = [
            x.reshape((1,) * (1 + rank - x.rank) + x.shape[1:]) if isinstance(x, Tensor) else x for x in operands
        ]
        if operator == "+" and all(isinstance(x, Tensor) for x in operands):
            return operations.add(operands)
        return functools.reduce(functools.partial(operations.arithmetic, operator), operands)

    return Converter(convert)


def _reduction(layer: L.Layer) -> Converter:
    return Converter(
        lambda c: operations.reduce(c.x, layer, c.axes(default=0), bool(c.first_of("keepdims"))),
        {"weights": [None], "initial": [None]},
    )


def _activation_operation(convert: Callable[[Call], Tensor]) -> Converter:
    def converted(c: Call) -> Tensor:
        if c.settings.get("axis", -1) is None:  # which in TensorFlow means the last axis
            raise TimletError("it works across the samples of a batch")
        return convert(c)

    return Converter(converted)


def _noted(note: str, convert: Callable[[Call], Tensor]) -> Converter:
    def converted(c: Call) -> Tensor:
        y = convert(c)
        y.step.notes.append(note)
        return y

    return Converter(converted)


def _left_out(kind: str) -> Converter:
    return _noted(f"{kind} does nothing outside training, and is left out.", lambda c: c.x)


def _for(kinds: str, converter: Converter) -> dict[str, Converter]:
    return {kind.replace("#", str(rank)): converter for kind in kinds.split() for rank in (1, 2)}


_dropout = Converter(lambda c: operations.dropout(c.x, c["rate"]))

LAYERS: dict[str, Converter] = {
    "Dense": Converter(lambda c: operations.dense(c.x, c.weights["kernel"], c.weights.get("bias"))),
    **_for("Conv#D", Converter(converters.convolution)),
    **_for("DepthwiseConv#D", Converter(converters.depthwise)),
    **_for("SeparableConv#D", Converter(converters.separable)),
    **_for("Conv#DTranspose", Converter(converters.transposed, {"output_padding": [None], "groups": [1]})),
    **_for("MaxPooling#D", Converter(converters.pool(L.MaxPool))),
    **_for("AveragePooling#D", Converter(converters.pool(L.AvgPool))),
    **_for("GlobalMaxPooling#D", Converter(converters.global_pool(L.GlobalMaxPool()))),
    **_for("GlobalAveragePooling#D", Converter(converters.global_pool(L.GlobalAvgPool()))),
    **_for("ZeroPadding#D", Converter(converters.border("padding", 1))),
    **_for("Cropping#D", Converter(converters.border("cropping", -1))),
    **_for("UpSampling#D", Converter(converters.upsampling, {"interpolation": ["nearest", "bilinear"]})),
    **_for(
        "BatchNormalization BatchNormalizationV1 SyncBatchNormalization", Converter(_batch_norm, {"renorm": [False]})
    ),
    "LayerNormalization": Converter(
        lambda c: operations.layer_norm(c.x, c.axes(), c.weights.get("gamma"), c.weights.get("beta"), c["epsilon"]),
        {"rms_scaling": [False]},
    ),
    "GroupNormalization": Converter(_group_norm),
    "UnitNormalization": Converter(lambda c: operations.across(c.x, c.axes(), L.L2Norm())),
    "MultiHeadAttention": MULTI_HEAD_ATTENTION,
    "Normalization": Converter(_normalization),
    "Rescaling": Converter(lambda c: operations.rescale(c.x, c["scale"], c["offset"])),
    "Flatten": Converter(converters.flatten),
    **_for("Reshape keras.ops.Reshape tf.reshape", Converter(converters.reshape)),
    **_for("keras.ops.ExpandDims tf.expand_dims", Converter(converters.expand_dims)),
    **_for("keras.ops.Squeeze tf.compat.v1.squeeze", Converter(converters.squeeze)),
    **_for("keras.ops.Transpose tf.compat.v1.transpose", Converter(converters.transpose)),
    **_for("keras.ops.GetItem tf.__operators__.getitem", Converter(converters.subscript)),
    **_for("keras.ops.Cast tf.cast", Converter(lambda c: c.x, {"dtype": _FLOATS})),
    "Resizing": Converter(converters.resizing, {"interpolation": ["bilinear", "nearest"]}),
    "Permute": Converter(lambda c: c.x.transpose([0, *c["dims"]])),
    **_for("Activation Identity InputLayer", Converter(lambda c: c.x)),
    **_for("ReLU keras.ops.ReLU", Converter(ACTIVATIONS["relu"], {"threshold": [0]})),
    "LeakyReLU": Converter(ACTIVATIONS["leaky_relu"]),
    "PReLU": Converter(lambda c: operations.learned_relu(c.x, c.weights["alpha"])),
    "ELU": Converter(ACTIVATIONS["elu"]),
    "Softmax": Converter(ACTIVATIONS["softmax"]),
    **{
        f"keras.ops.{name.title().replace('_', '')}": _activation_operation(convert)
        for name, convert in ACTIVATIONS.items()
    },
    **{f"tf.{area}.{name}": Converter(convert) for name, convert in ACTIVATIONS.items() for area in ("nn", "math")},
    "Dropout": _dropout,
    **_for("SpatialDropout#D", _noted("Spatial dropout drops single values here, not channels.", _dropout.convert)),
    **{kind: _left_out(kind) for kind in _REGULARISING.split()},
    **{kind: replace(_left_out(kind), augments=True) for kind in _AUGMENTING.split()},
    **_for("Add keras.ops.Add tf.__operators__.add tf.math.add tf.raw_ops.Add tf.raw_ops.AddV2", _arithmetic("+")),
    **_for("Subtract keras.ops.Subtract tf.math.subtract tf.raw_ops.Sub", _arithmetic("-")),
    **_for("Multiply keras.ops.Multiply tf.math.multiply tf.raw_ops.Mul", _arithmetic("*")),
    **_for("keras.ops.Divide keras.ops.TrueDivide tf.math.truediv tf.math.divide tf.raw_ops.RealDiv", _arithmetic("/")),
    "Average": Converter(lambda c: operations.rescale(operations.add(c.operands), 1 / len(c.operands))),
    **_for(
        "Concatenate keras.ops.Concatenate tf.concat",
        Converter(lambda c: operations.concat(c.operands, c.axes(default=0)[0])),
    ),
    **_for("keras.ops.Mean keras.ops.Average tf.math.reduce_mean", _reduction(L.GlobalAvgPool())),
    **_for("keras.ops.Max tf.math.reduce_max", _reduction(L.GlobalMaxPool())),
}
LAYERS |= sequences.table(LAYERS)
