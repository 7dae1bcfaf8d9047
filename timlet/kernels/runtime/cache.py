"""Load each kernel's machine code, from the user's cache where it can.

numba's own cache needs numba imported, misses edits in other files, and raises where it can't write.
This one is keyed on the processor and on all that a kernel imports. A file that fails its checksum is compiled again.
"""

import contextlib
import functools
import os
import re
import secrets
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import xxhash

from timlet.kernels.runtime import target
from timlet.kernels.runtime.language import Kernel
from timlet.support import paths, randomness, system
from timlet.support.messages import say

_CHECKSUM_BYTES = 16
_PACKAGE = Path(__file__).parents[2]
_IMPORT = re.compile(r"from timlet\.([\w.]+) import (\([^)]*|.*)")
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


def is_at_hand(kernel: Kernel[...]) -> bool:
    """Whether it is loaded, or has a file in the cache."""
    return kernel in _addresses or os.access(path_of(kernel), os.R_OK)


def path_of(kernel: Kernel[...]) -> Path:
    module = Path(kernel.function.__code__.co_filename)  # it may lie outside this package
    return cache_folder() / f"{kernel.name}-{_digest_of_sources(module)}"


def compiled_sources(module: Path) -> set[Path]:
    """The files whose code or constants may end up in a module's kernels: itself, the compiler, and their imports."""
    found, waiting = set(), [module, Path(__file__).with_name("compiler.py")]
    while waiting:
        if (source := waiting.pop()) not in found:
            found.add(source)
            waiting += _imported_by(source)
    return found


@functools.cache
def _imported_by(source: Path) -> list[Path]:
    """Those of timlet's modules that can be compiled. Parsing every file would slow a warm start."""
    modules: list[str] = []
    for package, names in _IMPORT.findall(source.read_text("utf-8")):
        modules += package, *(f"{package}.{name}" for name in re.findall(r"\b[a-z_]\w*", names))
    return [_compilable()[module] for module in modules if module in _compilable()]


@functools.cache
def _compilable() -> dict[str, Path]:
    paths = *(_PACKAGE / "kernels").rglob("*.py"), Path(randomness.__file__)
    return {".".join(path.relative_to(_PACKAGE).with_suffix("").parts): path for path in paths}


@functools.cache
def _digest_of_sources(module: Path) -> str:
    contents = sorted(source.read_bytes() for source in compiled_sources(module))
    return xxhash.xxh3_64_hexdigest(b"".join(contents))


@functools.cache
def cache_folder() -> Path:
    key = f"{llvmlite.__version__} {target.TRIPLE} {target.CPU_NAME} {target.CPU_FEATURES} {target.EMULATED_FEATURES}"
    return paths.cache_folder("kernels") / xxhash.xxh3_64_hexdigest(key.encode())


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())


@functools.cache
def _announce_compiling() -> None:
    say("Compiling kernels for this processor. It takes some seconds, and they are kept for next time.")


def _object_code(kernel: Kernel[...]) -> bytes:
    path = path_of(kernel)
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
        try:
            aside.write_bytes(xxhash.xxh3_128_digest(code) + code)
            aside.replace(path)  # Windows refuses while another process reads its own copy
        finally:
            aside.unlink(missing_ok=True)
    return code
