"""The formulas of an `Epilogue`. The layers' own kernels use these too, so fusing them changes no bit."""

from llvmlite import ir

from timlet.kernels.runtime.instructions import F32, VECTOR, broadcast, fused_multiply_add
from timlet.kernels.runtime.language import Vector, primitive


def emit_normalised(builder: ir.IRBuilder, x: Vector, centre: Vector, scale: Vector, offset: Vector) -> Vector:
    return fused_multiply_add(builder, builder.fsub(x, centre), scale, offset)


def emit_has_relu(builder: ir.IRBuilder, ceiling: float) -> bool:
    return builder.fcmp_unordered("!=", ceiling, F32(0))


def emit_rectified(builder: ir.IRBuilder, x: Vector, ceiling: float) -> Vector:
    """In this form NaN propagates."""
    zeros, top = VECTOR(None), broadcast(builder, ceiling)
    capped = builder.select(builder.fcmp_ordered("<", top, x), top, x)
    return builder.select(builder.fcmp_ordered("<=", x, zeros), zeros, capped)


def emit_finished(builder: ir.IRBuilder, x: Vector, ceiling: float) -> Vector:
    """After the ReLU, if there is one."""
    return builder.select(emit_has_relu(builder, ceiling), emit_rectified(builder, x, ceiling), x)


normalised, finished = primitive(emit_normalised), primitive(emit_finished)
