"""The kernels whose instructions we choose ourselves must compile for processors that the tests may not run on."""

import re

from llvmlite import ir

from tests.kernels.cross_compiling import Compiler
from tests.support import python, x86_only


def check_arm():
    compiler = Compiler("arm")
    from timlet.kernels.integer.rescaling import _RECTIFIED
    from timlet.kernels.matmul import product
    from timlet.kernels.matmul.winograd import transform_kernel
    from timlet.kernels.passes import layer_norm
    from timlet.kernels.runtime import launcher

    for kernel in product._product, product._channelwise_product, layer_norm._forward, transform_kernel((3, 5), False):
        assert "\tfmla\tv" in compiler.assembly(kernel), kernel.name
    assert "\tzip1\tv" in compiler.assembly(product._transpose)
    assert re.search(r"\tsm(ull|lal)\tv", compiler.assembly(_RECTIFIED.one_row._kernel))

    word = ir.IntType(64)
    function = ir.Function(ir.Module(), ir.FunctionType(word, [word]), "modes")
    builder = ir.IRBuilder(function.append_basic_block())
    launcher.pause.__wrapped__(builder)
    builder.ret(launcher.swap_float_mode.__wrapped__(builder, function.args[0]))
    assert {"mrs", "msr"} <= set(compiler.assembly_of_text(str(function.module)).split())


def check_vnni():
    compiler = Compiler("vnni")
    from timlet.kernels.integer.rescaling import _RECTIFIED

    assembly = compiler.assembly(_RECTIFIED.one_row._kernel)
    assert re.search(r"\tvpdpbusd\t.*%zmm", assembly)
    assert not {"vpdpbusds", "vpmaddubsw"} & set(assembly.split())  # these saturate


def test_the_kernels_compile_to_neon():
    python("-c", "from tests.kernels.test_other_processors import check_arm; check_arm()")


@x86_only
def test_int8_products_compile_to_vnni():
    python("-c", "from tests.kernels.test_other_processors import check_vnni; check_vnni()")
