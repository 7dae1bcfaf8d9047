"""Load each kernel's machine code, from the user's cache where it can.

numba's own cache needs numba imported, misses edits in other files, and raises where it can't write.
This one is keyed on all the kernel sources and the processor, and a file that fails its checksum is compiled again.
"""

import contextlib
import functools
import secrets
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import platformdirs
import xxhash

from timlet.kernels.runtime import target
from timlet.kernels.runtime.language import Kernel
from timlet.support import randomness, system
from timlet.support.messages import say

_CHECKSUM_BYTES = 16
_lock = system.lock_that_forks_wait_for()  # within it, LLVM and numba hold locks of their own
_addresses: dict[Kernel[...], int] = {}


def address_of(kernel: Kernel[...]) -> int:
    if kernel not in _addresses:
        with _lock:
            if kernel not in _addresses:
                _engine().add_object_file(llvm.ObjectFileRef.from_data(_object_code(kernel)))
                _engine().finalize_object()
                _addresses[kernel] = _engine().get_function_address(kernel.name)
    return _addresses[kernel]


def compiled_sources() -> list[Path]:
    """The files whose code or constants may end up in machine code."""
    return [*sorted(Path(__file__).parents[1].rglob("*.py")), Path(randomness.__file__)]


@functools.cache
def cache_folder() -> Path:
    key = xxhash.xxh3_64(f"{llvmlite.__version__} {target.TRIPLE} {target.CPU_NAME} {target.CPU_FEATURES}".encode())
    for source in compiled_sources():
        key.update(source.read_bytes())
    return platformdirs.user_cache_path("timlet") / "kernels" / key.hexdigest()


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())


@functools.cache
def _announce_compiling() -> None:
    say("Compiling kernels for this processor. It takes some seconds, and they are kept for next time.")


def _object_code(kernel: Kernel[...]) -> bytes:
    own_source = Path(kernel.function.__code__.co_filename).read_bytes()  # it may lie outside this package
    path = cache_folder() / f"{kernel.name}-{xxhash.xxh3_64_hexdigest(own_source)}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_CHECKSUM_BYTES] == xxhash.xxh3_128_digest(code := stored[_CHECKSUM_BYTES:]):
            return code

    _announce_compiling()
    from timlet.kernels.runtime.compiler import compile_object

    code = compile_object(kernel)
    with contextlib.suppress(OSError):  # a cache that can't be written only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        aside = path.with_name(f".{secrets.token_hex(8)}")
        aside.write_bytes(xxhash.xxh3_128_digest(code) + code)
        aside.replace(path)
    return code
