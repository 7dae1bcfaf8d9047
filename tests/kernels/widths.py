"""The environments in which a process has each vector width. The tests run at this machine's, and at the others."""

from tests.support import AVX2
from timlet.kernels.runtime.target import LANES

_BY_LANES = {
    16: {"TIMLET_EMULATED_FEATURES": "+avx512f,+avx512vnni"},
    8: AVX2,
    4: AVX2 | {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": "+sse4.2"},  # which has no FMA
}
OTHER_WIDTHS = {lanes: environment for lanes, environment in _BY_LANES.items() if lanes != LANES}
WIDEST_OTHER = max(OTHER_WIDTHS)
