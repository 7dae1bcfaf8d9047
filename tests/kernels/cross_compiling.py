"""Compile kernels for a processor that need not be this one. The tests take a few; this takes all, in some minutes:

    python -m tests.kernels.cross_compiling arm vnni

The target is fixed when `timlet.kernels` is imported, so each one needs a process of its own.
"""

import gc
import importlib
import os
import pkgutil
import re
import subprocess
import sys

import llvmlite.binding as llvm

# Each is its triple, its name and its features.
PROCESSORS = {
    "arm": ("aarch64-linux-gnu", "generic", "+neon"),
    "vnni": ("x86_64-linux-gnu", "cascadelake", "+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni"),
    "avx_vnni": ("x86_64-linux-gnu", "alderlake", "+avx2,+fma,+avxvnni"),
}


class Compiler:
    def __init__(self, processor):
        assert "timlet.kernels.runtime.target" not in sys.modules
        triple, name, features = PROCESSORS[processor]
        is_x86 = triple.startswith("x86_64")
        os.environ.update(NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features * is_x86, TIMLET_EMULATED_FEATURES="")
        from timlet.kernels.runtime import target

        if not is_x86:
            target.VECTOR_REGISTERS, target.IS_X86 = 32, False
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self._machine = llvm.Target.from_triple(triple).create_target_machine(name, features, opt=3)

    def assembly_of_text(self, text):
        for_any_target = re.sub(r'target (triple|datalayout) = .*|"target-(cpu|features)"="[^"]*"', "", text)
        return self._machine.emit_assembly(llvm.parse_assembly(for_any_target))

    def assembly(self, kernel):
        from timlet.kernels.runtime.compiler import optimised_module

        return self.assembly_of_text(str(optimised_module(kernel)))


def all_kernels():
    import timlet.kernels
    from timlet.kernels.runtime.language import Kernel

    for module in pkgutil.walk_packages(timlet.kernels.__path__, "timlet.kernels."):
        importlib.import_module(module.name)
    return sorted((found for found in gc.get_objects() if type(found) is Kernel), key=lambda kernel: kernel.name)


def compile_all(processor):
    compiler = Compiler(processor)
    for kernel in all_kernels():
        # numba makes this machine's code on the way, and the launcher has instructions that only its own has.
        if processor != "arm" or kernel.function.__module__ != "timlet.kernels.runtime.launcher":
            print(processor, kernel.name, len(compiler.assembly(kernel).splitlines()), "lines", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        compile_all(sys.argv[1])
    else:
        for each in sys.argv[1:] or PROCESSORS:
            subprocess.run([sys.executable, "-m", __spec__.name, each], check=True)
