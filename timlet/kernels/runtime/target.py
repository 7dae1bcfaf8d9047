"""The processor that kernels are compiled for: this one, unless numba's own variables name another.

TIMLET_EMULATED_FEATURES, such as "+avx512f,+avx512vnni", lays kernels out as if the processor had those features too.
LLVM then splits the vectors that are too wide for it, so any machine can test the code of a wider one.
"""

import os

import llvmlite.binding as llvm

TRIPLE: str = llvm.get_process_triple()
CPU_NAME: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
CPU_FEATURES: str = os.environ.get(
    "NUMBA_CPU_FEATURES", "" if CPU_NAME.lower() == "generic" else llvm.get_host_cpu_features().flatten()
)
EMULATED_FEATURES: str = os.environ.get("TIMLET_EMULATED_FEATURES", "")

_real = set(CPU_FEATURES.split(","))
_assumed = _real | set(EMULATED_FEATURES.split(","))

IS_X86 = TRIPLE.startswith("x86_64")
LANES = 16 if "+avx512f" in _assumed else 8 if _assumed & {"+avx", "+avx2"} else 4
VECTOR_REGISTERS = 16 if IS_X86 and LANES < 16 else 32

_vnni = {16: "+avx512vnni", 8: "+avxvnni"}.get(LANES)  # multiplies bytes, and adds them up in fours
HAS_VNNI, ASSUMES_VNNI = _vnni in _real, _vnni in _assumed


def machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(CPU_NAME, CPU_FEATURES, opt=3, jit=True)
