"""The table of ONNX operators that can be imported."""

from math import inf

from timlet import layers as L
from timlet.interop.building import features, pointwise
from timlet.interop.onnx import shapes, values, windows
from timlet.interop.onnx.call import Operator
from timlet.interop.onnx.fusing import REALS
from timlet.support.arrays import shortest

NEWEST_OPSET = 29  # an operator that a later one redefines may have another meaning

_ANYTHING = ("reals", "integers", "flags")
_PADDINGS = {"auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")}
_POOLS = _PADDINGS | {"dilations": ([1], [1, 1])}
_COORDINATES = "asymmetric half_pixel half_pixel_symmetric pytorch_half_pixel align_corners tf_half_pixel_for_nn"

OPERATORS: dict[str, Operator] = {
    "Conv": Operator(windows.convolution, _PADDINGS),
    "ConvTranspose": Operator(windows.transposed, _PADDINGS | {"group": [1]}),
    "Gemm": Operator(values.gemm),
    "MatMul": Operator(values.matmul),
    "MaxPool": Operator(lambda c: windows.pool(c, L.MaxPool), _POOLS),
    "AveragePool": Operator(
        lambda c: windows.pool(c, L.AvgPool, count_padding=bool(c.get("count_include_pad"))), _POOLS
    ),
    "GlobalAveragePool": Operator(lambda c: features.reduce(c.x, L.GlobalAvgPool(), range(2, c.x.rank), True)),
    "GlobalMaxPool": Operator(lambda c: features.reduce(c.x, L.GlobalMaxPool(), range(2, c.x.rank), True)),
    "ReduceMean": values.reduction(L.GlobalAvgPool()),
    "ReduceMax": values.reduction(L.GlobalMaxPool()),
    "ReduceSum": Operator(values.reduce_sum),
    "Pad": Operator(windows.pad, {"mode": ["constant"]}),
    "Resize": Operator(
        windows.resize,
        {
            "mode": ["nearest"],
            "coordinate_transformation_mode": _COORDINATES.split(),
            "keep_aspect_ratio_policy": ["stretch"],
        },
    ),
    "Upsample": Operator(windows.resize, {"mode": ["nearest"]}),
    "BatchNormalization": Operator(values.batch_norm, {"training_mode": [0], "spatial": [1]}),
    "LayerNormalization": Operator(values.layer_norm),
    "LRN": Operator(values.lrn),
    "Dropout": Operator(values.dropout),
    "Relu": values.each(lambda c: L.ReLU()),
    "LeakyRelu": Operator(lambda c: pointwise.leaky_relu(c.x, shortest(c["alpha"]))),
    "PRelu": Operator(values.prelu),
    "Elu": values.each(lambda c: L.ELU(shortest(c["alpha"]))),
    "Selu": Operator(lambda c: pointwise.selu(c.x, c["alpha"], c["gamma"])),
    "Gelu": values.each(lambda c: L.GELU(approximate=c["approximate"] == "tanh")),
    "Sigmoid": values.each(lambda c: L.Sigmoid()),
    "Tanh": values.each(lambda c: L.Tanh()),
    "HardSigmoid": Operator(lambda c: pointwise.hard_sigmoid(c.x, c["alpha"], c["beta"])),
    "HardSwish": values.each(lambda c: L.HardSwish()),
    "Swish": Operator(lambda c: pointwise.silu(c.x), {"alpha": [1.0]}),
    "Softmax": values.softmax(L.Softmax()),
    "LogSoftmax": values.softmax(L.LogSoftmax()),
    "Clip": Operator(lambda c: pointwise.clip(c.x, c.scalar("min", 1, -inf), c.scalar("max", 2, inf))),
    "Max": values.limit("low"),
    "Min": values.limit("high"),
    "Abs": Operator(lambda c: pointwise.leaky_relu(c.x, -1.0)),
    "Neg": Operator(lambda c: pointwise.rescale(c.x, -1.0)),
    "Add": values.arithmetic("+"),
    "Sub": values.arithmetic("-"),
    "Mul": values.arithmetic("*"),
    "Div": values.arithmetic("/"),
    "Sum": Operator(values.total),
    "Mean": Operator(lambda c: pointwise.rescale(values.total(c), 1 / len(c.inputs))),
    "Greater": Operator(values.greater, gives="flags"),
    "Where": Operator(values.where, takes=["flags"], gives="reals"),
    "Cast": Operator(lambda c: c.x, {"to": REALS}, ("reals", "integers"), "reals"),
    "Concat": Operator(shapes.concat),
    "Slice": Operator(shapes.slice_),
    "Split": Operator(shapes.split),
    "Expand": Operator(shapes.expand),
    "Gather": Operator(shapes.gather),
    "Identity": Operator(lambda c: c.x, takes=_ANYTHING),
    "Reshape": Operator(shapes.reshape, takes=_ANYTHING),
    "Flatten": Operator(shapes.flatten, takes=_ANYTHING),
    "Squeeze": Operator(shapes.squeeze, takes=_ANYTHING),
    "Unsqueeze": Operator(shapes.unsqueeze, takes=_ANYTHING),
    "Transpose": Operator(shapes.transpose, takes=_ANYTHING),
    "DepthToSpace": Operator(shapes.depth_to_space),
    "SpaceToDepth": Operator(shapes.space_to_depth),
}
