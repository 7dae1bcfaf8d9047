"""Turn a kernel into an object file with numba. The file needs neither numba nor Python to run."""

from collections.abc import Callable
from itertools import count
from typing import Any
from unittest.mock import patch

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_jitable, register_model

from timlet.kernels.runtime import language, target
from timlet.kernels.runtime.language import Kernel, array_type

# No exceptions and no reference counts: either would tie the code to the running interpreter.
_FREESTANDING = {"error_model": "numpy", "_nrt": False}


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, lane: ir.Type) -> None:
        self.lane = lane
        super().__init__(f"timlet_lanes_of_{lane}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        super().__init__(manager, kind, ir.VectorType(kind.lane, target.LANES))


_PLAIN_TYPES = {
    None: types.none,
    bool: types.boolean,
    int: types.int64,
    float: types.float32,
    language.Vector: _LanesType(ir.FloatType()),
    language.WideVector: _LanesType(ir.DoubleType()),
    language.Mask: _LanesType(ir.IntType(1)),
}


def _numba_type(annotation: Any) -> Any:
    if array := array_type(annotation):
        return types.Array(numba.from_dtype(array.dtype), array.ndim, "C")
    return _PLAIN_TYPES[annotation]


def _register_primitive(handle: Callable[..., Any], emit: Callable[..., Any]) -> None:
    _builder, *parameters, result = emit.__annotations__.values()
    signature = _numba_type(result)(*map(_numba_type, parameters))
    infer_global(
        handle, types.Function(type(emit.__name__, (ConcreteTemplate,), {"key": handle, "cases": [signature]}))
    )

    def lower(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        emitted = emit(builder, *values)
        return context.get_dummy_value() if result is None else emitted

    lower_builtin(handle, *signature.args)(lower)


def _unpack(context: Any, builder: ir.IRBuilder, block: ir.Value, kinds: list[Any]) -> list[ir.Value]:
    """Rebuild the arguments that `Kernel.__call__` packed."""
    words = (builder.load(builder.gep(block, [ir.IntType(64)(index)])) for index in count())
    arguments = []
    for kind in kinds:
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(next(words), array.data.type)
            shape = [next(words) for _ in range(kind.ndim)]
            strides = [context.get_constant(types.intp, kind.dtype.bitwidth // 8)]
            for extent in reversed(shape[1:]):
                strides.insert(0, builder.mul(strides[0], extent))
            context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
            arguments.append(array._getvalue())
        elif kind == types.float32:
            arguments.append(builder.fptrunc(builder.bitcast(next(words), ir.DoubleType()), ir.FloatType()))
        else:
            arguments.append(context.cast(builder, next(words), types.int64, kind))
    return arguments


def optimised_module(kernel: Kernel[...]) -> llvm.ModuleRef:
    """LLVM code whose one public function, `kernel.name`, takes the address of the packed arguments."""
    while language.HELPERS:
        register_jitable(forceinline=True, **_FREESTANDING)(language.HELPERS.pop())
    while language.PRIMITIVES:
        _register_primitive(*language.PRIMITIVES.pop())

    kinds = [_numba_type(parameter) for parameter in kernel.parameters]
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "boundscheck": False, **_FREESTANDING}
    body = numba.njit(types.none(*kinds), **options)(kernel.function).overloads[tuple(kinds)]

    def emit_call(context: Any, builder: ir.IRBuilder, _: Any, arguments: Any) -> Any:
        context.add_linking_libs([body.library])
        unpacked = _unpack(context, builder, arguments[0], kinds)
        return context.call_internal_no_propagate(builder, body.fndesc, body.signature, unpacked)[1]

    call_body = intrinsic(lambda _, block: (types.none(block), emit_call))
    entry = numba.cfunc(types.void(types.CPointer(types.int64)), **_FREESTANDING)(lambda block: call_body(block))

    module = llvm.parse_assembly(entry.inspect_llvm())
    module.get_function(entry.native_name).name = kernel.name
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != kernel.name:
            symbol.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(target.machine(), llvm.create_pipeline_tuning_options()))
    # LLVM would abort the process on loading a symbol that only numba provides.
    if foreign := [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]:
        raise TypeError(f"{kernel.name} is not freestanding: it calls {foreign}")
    return module


def compile_object(kernel: Kernel[...]) -> bytes:
    with patch.object(numba.config, "DISABLE_JIT", 0):  # that is for debugging; our kernels can't run as Python
        return target.machine().emit_object(optimised_module(kernel))
