"""The table of ONNX operators that can be imported."""

from math import inf

from timlet import layers as L
from timlet.interop.building import operations
from timlet.interop.onnx import attention, converters, recurrent, sample_norms, windows
from timlet.interop.onnx.converters import Operator, among, stays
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
    "Gemm": Operator(converters.gemm, batch_after=stays),
    "MatMul": Operator(attention.matmul, batch_after=stays),
    "Attention": Operator(attention.operator, {"softcap": [0.0], "left_window_size": [-1], "right_window_size": [-1]}),
    **recurrent.OPERATORS,
    "MaxPool": Operator(lambda c: windows.pool(c, L.MaxPool), _POOLS),
    "AveragePool": Operator(
        lambda c: windows.pool(c, L.AvgPool, count_padding=bool(c.get("count_include_pad"))), _POOLS
    ),
    "GlobalAveragePool": Operator(lambda c: operations.reduce(c.x, L.GlobalAvgPool(), range(2, c.x.rank), True)),
    "GlobalMaxPool": Operator(lambda c: operations.reduce(c.x, L.GlobalMaxPool(), range(2, c.x.rank), True)),
    "ReduceMean": converters.reduction(L.GlobalAvgPool()),
    "ReduceMax": converters.reduction(L.GlobalMaxPool()),
    "ReduceSum": Operator(converters.reduce_sum),
    "Pad": Operator(windows.pad, {"mode": ["constant"]}),
    "Resize": Operator(
        windows.resize,
        {
            "mode": ["nearest", "linear"],
            "antialias": [0],
            "coordinate_transformation_mode": _COORDINATES.split(),
            "keep_aspect_ratio_policy": ["stretch"],
        },
    ),
    "Upsample": Operator(windows.resize, {"mode": ["nearest"]}),
    "BatchNormalization": Operator(converters.batch_norm, {"training_mode": [0], "spatial": [1]}),
    "LayerNormalization": Operator(converters.layer_norm, batch_after=stays),
    "InstanceNormalization": Operator(sample_norms.instance_norm),
    "GroupNormalization": Operator(sample_norms.group_norm),
    "LpNormalization": Operator(sample_norms.l2_norm, {"p": [2]}, batch_after=stays),
    "LRN": Operator(converters.lrn),
    "Dropout": Operator(converters.dropout, batch_after=stays),
    "Relu": converters.each(lambda c: L.ReLU()),
    "LeakyRelu": Operator(lambda c: operations.leaky_relu(c.x, shortest(c["alpha"]))),
    "PRelu": Operator(converters.prelu),
    "Elu": converters.each(lambda c: L.ELU(shortest(c["alpha"]))),
    "Selu": Operator(lambda c: operations.selu(c.x, c["alpha"], c["gamma"])),
    "Gelu": converters.each(lambda c: L.GELU(approximate=c["approximate"] == "tanh")),
    "Softplus": converters.each(lambda c: L.Softplus()),
    "Mish": converters.each(lambda c: L.Mish()),
    "Sigmoid": converters.each(lambda c: L.Sigmoid()),
    "Tanh": converters.each(lambda c: L.Tanh()),
    "HardSigmoid": Operator(lambda c: operations.hard_sigmoid(c.x, c["alpha"], c["beta"])),
    "HardSwish": converters.each(lambda c: L.HardSwish()),
    "Swish": Operator(lambda c: operations.silu(c.x), {"alpha": [1.0]}),
    "Softmax": converters.softmax(L.Softmax()),
    "LogSoftmax": converters.softmax(L.LogSoftmax()),
    "Clip": Operator(lambda c: operations.clip(c.x, c.scalar("min", 1, -inf), c.scalar("max", 2, inf))),
    "Max": converters.limit("low"),
    "Min": converters.limit("high"),
    "Abs": Operator(lambda c: operations.leaky_relu(c.x, -1.0)),
    "Neg": Operator(lambda c: operations.rescale(c.x, -1.0)),
    "Add": Operator(attention.add, batch_after=stays),
    "Sub": converters.arithmetic("-"),
    "Mul": converters.arithmetic("*"),
    "Div": converters.arithmetic("/"),
    "Sum": Operator(converters.total),
    "Mean": Operator(lambda c: operations.rescale(converters.total(c), 1 / len(c.inputs))),
    "Greater": Operator(converters.greater, gives="flags"),
    "Where": Operator(converters.where, takes=["flags"], gives="reals"),
    "Cast": Operator(lambda c: c.x, {"to": REALS}, ("reals", "integers"), "reals", stays),
    "Concat": Operator(converters.concat, batch_after=stays),
    "Slice": Operator(converters.slice_, batch_after=stays),
    "Split": Operator(converters.split, batch_after=stays, has_several_outputs=True),
    "Expand": Operator(converters.expand),
    "Gather": Operator(converters.gather, batch_after=converters.batch_after_gather),
    "Identity": Operator(lambda c: c.x, takes=_ANYTHING, batch_after=stays),
    "Reshape": Operator(converters.reshape, takes=_ANYTHING, batch_after=lambda c: converters.reshaping(c)[1]),
    "Flatten": Operator(converters.flatten, takes=_ANYTHING),
    "Squeeze": Operator(
        converters.squeeze, takes=_ANYTHING, batch_after=lambda c: c.batch.without(converters.squeezed_axes(c))
    ),
    "Unsqueeze": Operator(converters.unsqueeze, takes=_ANYTHING, batch_after=among(converters.unsqueezed_axes)),
    "Transpose": Operator(converters.transpose, takes=_ANYTHING, batch_after=among(converters.transposed_axes)),
    "DepthToSpace": Operator(converters.depth_to_space),
    "SpaceToDepth": Operator(converters.space_to_depth),
}
