"""The processor that kernels are compiled for: this one, unless numba's own variables name another."""

import os

import llvmlite.binding as llvm

TRIPLE: str = llvm.get_process_triple()
CPU_NAME: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
CPU_FEATURES: str = os.environ.get(
    "NUMBA_CPU_FEATURES", "" if CPU_NAME.lower() == "generic" else llvm.get_host_cpu_features().flatten()
)

IS_X86 = TRIPLE.startswith("x86_64")
_has = set(CPU_FEATURES.split(",")).__contains__
LANES = 16 if _has("+avx512f") else 8 if _has("+avx") or _has("+avx2") else 4
VECTOR_REGISTERS = 16 if IS_X86 and LANES < 16 else 32


def machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(CPU_NAME, CPU_FEATURES, opt=3, jit=True)
