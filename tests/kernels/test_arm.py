"""The kernels whose instructions we choose ourselves must compile for Arm."""

from tests.support import python

SCRIPT = """
import re
import llvmlite.binding as llvm
from llvmlite import ir
from timlet.kernels.runtime import target
target.VECTOR_REGISTERS, target.IS_X86 = 32, False
from timlet.kernels.matmul import product
from timlet.kernels.passes import layer_norm
from timlet.kernels.runtime import launcher
from timlet.kernels.runtime.compiler import optimised_module
from timlet.kernels.matmul.winograd import transform_kernel

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
arm = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine("generic", "+neon", opt=3)

def instructions(text):
    module = llvm.parse_assembly(re.sub(r'target (triple|datalayout) = .*|"target-(cpu|features)"="[^"]*"', "", text))
    return set(re.findall(r"^\\t([a-z][a-z0-9]*\\tv?)", arm.emit_assembly(module), re.M))

for kernel in (product._product, product._channelwise_product, layer_norm._forward, transform_kernel((3, 5), False)):
    assert "fmla\\tv" in instructions(str(optimised_module(kernel))), kernel.name
assert "zip1\\tv" in instructions(str(optimised_module(product._transpose)))

word = ir.IntType(64)
function = ir.Function(ir.Module(), ir.FunctionType(word, [word]), "modes")
builder = ir.IRBuilder(function.append_basic_block())
launcher.pause.__wrapped__(builder)
builder.ret(launcher.swap_float_mode.__wrapped__(builder, function.args[0]))
assert {"mrs\\t", "msr\\t"} <= instructions(str(function.module))
print(target.LANES)
"""


def test_the_kernels_compile_to_neon():
    assert python("-c", SCRIPT, NUMBA_CPU_NAME="generic")[0] == "4\n"
