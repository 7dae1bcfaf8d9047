"""What the launcher needs from the processor: atomic words, calls by address and the floating-point mode."""

from llvmlite import ir

from timlet.kernels.runtime.instructions import I32, I64, VOID, call, variable
from timlet.kernels.runtime.language import Words, primitive
from timlet.kernels.runtime.target import IS_X86

# Round to nearest, no traps, and denormals count as zero: they can cost a hundred cycles each.
KERNEL_FLOAT_MODE = 0x9FC0 if IS_X86 else 1 << 24


@primitive
def atomic_load(builder: ir.IRBuilder, words: Words, index: int) -> int:
    return builder.load_atomic(builder.gep(words, [index]), "acquire", 8)


@primitive
def atomic_store(builder: ir.IRBuilder, words: Words, index: int, value: int) -> None:
    builder.store_atomic(value, builder.gep(words, [index]), "release", 8)


@primitive
def atomic_add(builder: ir.IRBuilder, words: Words, index: int, amount: int) -> None:
    builder.atomic_rmw("add", builder.gep(words, [index]), amount, "acq_rel")


@primitive
def replace_if(builder: ir.IRBuilder, words: Words, index: int, expected: int, value: int) -> bool:
    return builder.extract_value(builder.cmpxchg(builder.gep(words, [index]), expected, value, "acq_rel", "acquire"), 1)


@primitive
def invoke(builder: ir.IRBuilder, function: int, argument: int) -> None:
    """Call the C function at an address."""
    builder.call(builder.inttoptr(function, ir.FunctionType(VOID, [I64]).as_pointer()), [argument])


@primitive
def address_in(builder: ir.IRBuilder, words: Words, index: int) -> int:
    return builder.ptrtoint(builder.gep(words, [index]), I64)


@primitive
def pause(builder: ir.IRBuilder) -> None:
    if IS_X86:
        call(builder, "llvm.x86.sse2.pause", VOID)
    else:
        call(builder, "llvm.aarch64.hint", VOID, I32(1))


@primitive
def swap_float_mode(builder: ir.IRBuilder, mode: int) -> int:
    if not IS_X86:
        old = call(builder, "llvm.aarch64.get.fpcr", I64)
        call(builder, "llvm.aarch64.set.fpcr", VOID, mode)
        return old
    old, new = variable(builder, I32(0)), variable(builder, builder.trunc(mode, I32))
    call(builder, "llvm.x86.sse.stmxcsr", VOID, old)
    call(builder, "llvm.x86.sse.ldmxcsr", VOID, new)
    return builder.zext(builder.load(old), I64)
